// Inlined into index.html. A browser never repeats a failed request for a script or a style sheet,
// so this reloads the page, once the server responds again. Results are stored, and survive that.
{
  const LOAD_TIMEOUT_MS = 20000;
  const RETRY_DELAY_MS = 1000;
  let isRecovering = false;

  const reloadWhenReachable = async (url) => {
    if (isRecovering) return;
    isRecovering = true;
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
      const status = document.getElementById("connection");
      if (status) status.textContent = "The page did not load fully. Trying again…";
      const options = { cache: "no-store", signal: AbortSignal.timeout(LOAD_TIMEOUT_MS) };
      const response = await fetch(url, options).catch(() => null);
      if (response?.ok) return location.reload();
    }
  };

  const handleResourceError = ({ target }) => {
    if (target.matches?.("script, link[rel=stylesheet]")) reloadWhenReachable(target.src ?? target.href);
  };
  addEventListener("error", handleResourceError, true);
  const timer = setTimeout(() => reloadWhenReachable("page.js"), LOAD_TIMEOUT_MS);
  addEventListener("DOMContentLoaded", () => clearTimeout(timer));
}
