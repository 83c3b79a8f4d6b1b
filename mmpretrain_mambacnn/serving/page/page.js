// The entry point: shows the stored results, starts the backend that app.json names, and runs the queue.

import { bindControls } from "./controls.js";
import { DeviceBackend } from "./device_backend.js";
import { downloadConfig } from "./download.js";
import { OutageError, waitBeforeRetry } from "./errors.js";
import { canInstall, installApp, readFile, watchForUpdates } from "./installer.js";
import { processQueue } from "./queue.js";
import { formatClassName } from "./records.js";
import { ResultList } from "./result_list.js";
import { ServerBackend } from "./server_backend.js";
import { ResultStore } from "./store.js";
import { renderSummary } from "./summary.js";

const MAX_START_ATTEMPTS = 3;
const getElement = (id) => document.getElementById(id);
const showConnection = (text) => (getElement("connection").textContent = text);

/** Install the exported app for offline use. If the browser forbids that, it still runs online. */
async function enableOfflineUse(config) {
  const status = getElement("offline-status");
  if (!canInstall) {
    status.textContent = isSecureContext ? "Not available offline" : "Offline use needs HTTPS";
    return;
  }
  try {
    await installApp(config, (bytes, total) => {
      showConnection(`Downloading for offline use: ${Math.round(bytes / 1e6)} of ${Math.round(total / 1e6)} MB`);
    });
  } catch (error) {
    if (error instanceof OutageError) throw error;
    console.error(error);
    status.textContent = "Not available offline";
    return;
  }
  status.textContent = "✓ Works offline";
}

async function createBackend(config) {
  if (config.backend === "server") return new ServerBackend(config);
  await enableOfflineUse(config);
  showConnection("Loading the model…");
  return new DeviceBackend(config, (name) => readFile(config, name));
}

/** Return {config, backend}, retrying through outages. The backend is null if the model cannot run here. */
async function startBackend() {
  for (let attempt = 1, errorCount = 0; ; attempt++) {
    let config;
    try {
      config = await downloadConfig("no-cache");
      const backend = await createBackend(config);
      await backend.load();
      return { config, backend };
    } catch (error) {
      if (error instanceof OutageError || !config) {
        showConnection((config ? error : new OutageError()).message);
      } else {
        console.error(error);
        if (++errorCount === MAX_START_ATTEMPTS) return { config, backend: null };
      }
      await waitBeforeRetry(attempt);
    }
  }
}

const store = new ResultStore();
const resultList = new ResultList(getElement("results"), store);
let isRenderScheduled = false;
store.addEventListener("storageerror", () => (getElement("storage-warning").hidden = false));
store.addEventListener("change", () => {
  if (isRenderScheduled) return;
  isRenderScheduled = true;
  requestAnimationFrame(() => {
    isRenderScheduled = false;
    renderSummary([...store.records.values()]);
    resultList.render();
  });
});

const [{ config, backend }] = await Promise.all([startBackend(), store.load().then(() => bindControls(store))]);
getElement("classes").textContent = config.classes.map(formatClassName).join(", ");
getElement("scope").hidden = false;
getElement("synthetic").hidden = !config.synthetic;
// This also runs if the model failed to load, since an update may fix that.
if (config.backend === "device" && canInstall) watchForUpdates(config, () => (getElement("update").hidden = false));
if (backend) {
  getElement("privacy").textContent = `${backend.privacyText} Results stay in this browser until you clear them.`;
  showConnection("");
  processQueue(store, backend, config, showConnection);
} else {
  showConnection("The model can't run in this browser. Close other tabs and reload, or update the browser.");
}
