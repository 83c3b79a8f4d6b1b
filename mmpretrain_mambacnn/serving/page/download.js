// HTTP downloads with an idle timeout.

import { OutageError } from "./errors.js";

const IDLE_TIMEOUT_MS = 15000;

/**
 * Download `url` as a Blob, appending to `chunks`. After a failure, passing the same array again
 * resumes the download. `onProgress` receives the number of bytes so far.
 */
export async function downloadBlob(url, { cache = "no-store", chunks = [], onProgress } = {}) {
  const controller = new AbortController();
  let timer;
  const restartTimer = () => {
    clearTimeout(timer);
    timer = setTimeout(() => controller.abort(), IDLE_TIMEOUT_MS);
  };
  try {
    restartTimer();
    let byteCount = chunks.reduce((sum, chunk) => sum + chunk.length, 0);
    const headers = byteCount ? { Range: `bytes=${byteCount}-` } : {};
    const response = await fetch(url, { cache, headers, signal: controller.signal });
    if (response.status !== 206) byteCount = chunks.length = 0;
    if (!response.ok) throw new Error(`${url}: status ${response.status}`);
    const reader = response.body.getReader();
    for (let item; !(item = await reader.read()).done; restartTimer()) {
      chunks.push(item.value);
      onProgress?.((byteCount += item.value.length));
    }
    return new Blob(chunks.splice(0));
  } catch {
    throw new OutageError();
  } finally {
    clearTimeout(timer);
  }
}

/** Download app.json. The service worker answers with the installed copy unless `cache` is "no-store". */
export async function downloadConfig(cache) {
  return JSON.parse(await (await downloadBlob("app.json", { cache })).text());
}
