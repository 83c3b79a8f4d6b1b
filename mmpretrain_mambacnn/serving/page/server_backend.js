// The backend of `mambacnn serve`: it sends each image to the HTTP API.

import { OutageError, ImageError } from "./errors.js";

const MIN_IDLE_TIMEOUT_MS = 15000;
const MAX_IDLE_TIMEOUT_MS = 120000;
const OUTAGE_STATUSES = [408, 429, 502, 503, 504];

export class ServerBackend {
  privacyText = "Photos go to the computer that serves this page, which does not keep them.";
  #config;
  #idleTimeoutMs = MIN_IDLE_TIMEOUT_MS;

  constructor(config) {
    this.#config = config;
  }

  async load() {}

  async predict(blob) {
    // A browser may hide a response that arrives during the upload, so check the size first.
    const limit = this.#config.limits.upload_bytes;
    const sizeError = new ImageError(`The file is larger than ${limit / 1e6} MB.`);
    if (blob.size > limit) throw sizeError;
    const { status, response } = await this.#postImage(blob);
    if (status === 413) throw sizeError;
    if (status === 422) {
      throw new ImageError(
        "This file can't be read as a photo. It may be damaged, of another kind, or have too many pixels.",
      );
    }
    if (OUTAGE_STATUSES.includes(status)) throw new OutageError("The server is busy.");
    if (status !== 200 || !["ok", "uncertain"].includes(response?.status)) throw new Error(`api/predict: status ${status}`);
    const base64 = response.preview.split(",")[1];
    return { ...response, preview: Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)).buffer };
  }

  // Unlike fetch, XMLHttpRequest reports upload progress, which tells a slow link from a dead one.
  #postImage(blob) {
    const request = new XMLHttpRequest();
    let timer;
    return new Promise((resolve, reject) => {
      const handleTimeout = () => {
        // The timeout doubles, so that a slow server gets to finish.
        this.#idleTimeoutMs = Math.min(2 * this.#idleTimeoutMs, MAX_IDLE_TIMEOUT_MS);
        request.abort();
        reject(new OutageError("The server is not answering."));
      };
      const restartTimer = () => {
        clearTimeout(timer);
        timer = setTimeout(handleTimeout, this.#idleTimeoutMs);
      };
      request.onprogress = request.upload.onprogress = restartTimer;
      request.onload = () => resolve(request);
      request.onerror = () => reject(new OutageError());
      request.open("POST", "api/predict?preview=true");
      request.responseType = "json";
      restartTimer();
      request.send(blob);
    }).finally(() => clearTimeout(timer));
  }
}
