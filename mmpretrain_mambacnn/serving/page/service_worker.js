// Answers requests from the files that installer.js has cached, so that the app opens offline.

const SCOPE = self.registration.scope;

async function findCachedResponse(url) {
  const cache = await caches.open(`mambacnn:${SCOPE}`);
  const name = url.split(/[?#]/)[0].slice(SCOPE.length) || "index.html";
  const configResponse = await cache.match(`${SCOPE}app.json`);
  if (name === "app.json" || !configResponse) return configResponse;
  const file = (await configResponse.json()).files[name];
  return file && cache.match(`${SCOPE}${name}?sha256=${file.sha256}`);
}

self.addEventListener("install", () => self.skipWaiting());
self.addEventListener("activate", (event) => event.waitUntil(self.clients.claim()));
self.addEventListener("fetch", (event) => {
  const { request } = event;
  // The installer's own downloads are marked "no-store".
  if (request.method !== "GET" || request.cache === "no-store" || !request.url.startsWith(SCOPE)) return;
  event.respondWith(findCachedResponse(request.url).catch(() => null).then((response) => response ?? fetch(request)));
});
