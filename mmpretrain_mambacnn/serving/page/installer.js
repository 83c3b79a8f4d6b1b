// Copies the exported app into Cache Storage, where service_worker.js finds it.
//
// A file is stored under its name and its SHA-256. app.json lists the files and is stored last, so
// an update takes effect whole or not at all, and downloads only the files that changed. The page
// downloads them because a browser ends a service worker's event after a few minutes.

import { downloadBlob, downloadConfig } from "./download.js";
import { OutageError, waitBeforeRetry } from "./errors.js";

const CACHE_NAME = `mambacnn:${new URL(".", location).href}`;
const UPDATE_INTERVAL_MS = 60 * 60 * 1000;
const partialDownloads = new Map();

export const canInstall = "serviceWorker" in navigator && "caches" in self;

const getFileKey = (config, name) => new URL(`${name}?sha256=${config.files[name].sha256}`, location).href;
const listFileKeys = (config) => Object.keys(config.files).map((name) => getFileKey(config, name));
const openCache = () => caches.open(CACHE_NAME);

/** Return one of the app's files as a Blob, from the cache if it is there. */
export async function readFile(config, name) {
  const response = await self.caches?.match(getFileKey(config, name)).catch(() => null);
  return response ? response.blob() : downloadFile(config, name);
}

async function downloadFile(config, name, onProgress) {
  const key = getFileKey(config, name);
  if (!partialDownloads.has(key)) partialDownloads.set(key, []);
  const blob = await downloadBlob(key, { chunks: partialDownloads.get(key), onProgress });
  // Some hosts insert markup into HTML. Without HTTPS there is no `crypto.subtle`.
  if (crypto.subtle && !name.endsWith(".html")) {
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", await blob.arrayBuffer()));
    if (Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") !== config.files[name].sha256) {
      throw new OutageError("The download was damaged.");
    }
  }
  return blob;
}

/** Cache every file of `config` and activate the service worker. `onProgress` gets (bytes, total). */
export async function installApp(config, onProgress) {
  const cache = await openCache();
  const cachedKeys = new Set((await cache.keys()).map((request) => request.url));
  const names = Object.keys(config.files).filter((name) => !cachedKeys.has(getFileKey(config, name)));
  const totalBytes = names.reduce((sum, name) => sum + config.files[name].size, 0);
  const byteCounts = names.map(() => 0);
  const cacheFile = async (name, index) => {
    const blob = await downloadFile(config, name, (byteCount) => {
      byteCounts[index] = byteCount;
      onProgress?.(byteCounts.reduce((sum, count) => sum + count), totalBytes);
    });
    const headers = { "Content-Type": config.files[name].media_type };
    await cache.put(getFileKey(config, name), new Response(blob, { headers }));
  };
  // All downloads end before a retry can start, so that no two append to one partial file.
  const failure = (await Promise.allSettled(names.map(cacheFile))).find(({ status }) => status === "rejected");
  if (failure) throw failure.reason;
  await cache.put("app.json", new Response(JSON.stringify(config)));
  const registration = await navigator.serviceWorker.getRegistration();
  if (registration?.active && registration.scope === new URL(".", location).href) return;
  await navigator.serviceWorker.register("service_worker.js").catch((error) => {
    // A TypeError is a failed request. Anything else means that service workers are forbidden.
    throw error instanceof TypeError ? new OutageError() : error;
  });
  await navigator.serviceWorker.ready;
}

async function deleteUnusedFiles(...configs) {
  const cache = await openCache();
  const usedKeys = new Set([new URL("app.json", location).href, ...configs.flatMap(listFileKeys)]);
  for (const request of await cache.keys()) {
    if (!usedKeys.has(request.url)) await cache.delete(request);
  }
}

/** Install the host's version, and return whether it differs from `runningConfig`. */
async function installUpdate(runningConfig) {
  const config = await downloadConfig("no-store");
  if (config.backend !== "device") {
    // `mambacnn serve` now runs at this address, and the installed copy would hide it.
    await caches.delete(CACHE_NAME);
    await (await navigator.serviceWorker.getRegistration())?.unregister();
    return true;
  }
  await installApp(config);
  await deleteUnusedFiles(config, runningConfig);
  return JSON.stringify(config) !== JSON.stringify(runningConfig);
}

/** Check for an update now, hourly, and when the app returns to the screen or the network. */
export function watchForUpdates(runningConfig, onUpdate) {
  let isChecking = false;
  const checkForUpdate = async () => {
    if (isChecking || document.hidden) return;
    isChecking = true;
    for (let attempt = 1; attempt <= 3; attempt++) {
      try {
        if (await installUpdate(runningConfig)) onUpdate();
        break;
      } catch {
        await waitBeforeRetry(attempt); // Being offline is normal: the installed version stays.
      }
    }
    isChecking = false;
  };
  addEventListener("online", checkForUpdate);
  document.addEventListener("visibilitychange", checkForUpdate);
  setInterval(checkForUpdate, UPDATE_INTERVAL_MS);
  checkForUpdate();
}
