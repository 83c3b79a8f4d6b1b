// The backend of `mambacnn export-web`: it runs the model in a worker on this device.

import { OutageError, ImageError } from "./errors.js";

const WORKER_TIMEOUT_MS = 180000;
const UNREADABLE_TEXT =
  "This browser can't read the file as a photo. It may be damaged, or of another kind than JPEG or PNG.";

export class DeviceBackend {
  privacyText = "Photos are checked on this device, and never leave it.";
  #config;
  #readFile;
  #worker = null;

  /** `readFile` maps the name of one of the app's files to a promise of its Blob. */
  constructor(config, readFile) {
    this.#config = config;
    this.#readFile = readFile;
  }

  async load() {
    const { model_file, runtime_file, metadata, preview_side } = this.#config;
    const [model, runtime] = [await this.#readFile(model_file), await this.#readFile(runtime_file)];
    this.#worker = new Worker("inference_worker.js", { type: "module" });
    await this.#callWorker("loadModel", { model, runtime, metadata, previewSide: preview_side });
  }

  async predict(blob) {
    const isJpeg = new Uint8Array(await blob.slice(0, 2).arrayBuffer()).join() === "255,216";
    const limit = this.#config.limits[isJpeg ? "jpeg_pixels" : "pixels"];
    if ((await countPixels(blob)) > limit) {
      throw new ImageError(`The photo has more than ${limit / 1e6} megapixels. Use a smaller copy.`);
    }
    if (!this.#worker) await this.load();
    const result = await this.#callWorker("classifyImage", { blob, isJpeg });
    if (!result) throw new ImageError(UNREADABLE_TEXT);
    return result;
  }

  /** After a failure the runtime's state is unknown, so the next image gets a new worker. */
  async #callWorker(method, parameters) {
    let timer;
    try {
      return await new Promise((resolve, reject) => {
        timer = setTimeout(() => reject(new Error(`${method} timed out`)), WORKER_TIMEOUT_MS);
        this.#worker.onmessage = ({ data }) => ("error" in data ? reject(new Error(data.error)) : resolve(data.result));
        // An error event without a message means that the worker's scripts could not be fetched.
        this.#worker.onerror = ({ message }) => reject(message ? new Error(message) : new OutageError());
        this.#worker.postMessage({ method, parameters });
      });
    } catch (error) {
      this.#worker.terminate();
      this.#worker = null;
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }
}

/** Read the pixel count from the header. An image element decodes no pixels until it is drawn. */
function countPixels(blob) {
  const image = new Image();
  return new Promise((resolve, reject) => {
    image.onload = () => resolve(image.naturalWidth * image.naturalHeight);
    image.onerror = () => reject(new ImageError(UNREADABLE_TEXT));
    image.src = URL.createObjectURL(blob);
  }).finally(() => URL.revokeObjectURL(image.src));
}
