// Decodes images and runs the ONNX graph, off the main thread. The graph holds all region logic.

import { readCaptureTime } from "./exif.js";
import * as ort from "./onnxruntime.js";
import { decodeImage, encodePreview, resizeImage } from "./pixels.js";

let session, settings;

async function loadModel({ model, runtime, metadata, previewSide }) {
  // More threads need cross-origin isolation, which most static hosts can't provide.
  ort.env.wasm.numThreads = 1;
  ort.env.wasm.wasmBinary = await runtime.arrayBuffer();
  session = await ort.InferenceSession.create(await model.arrayBuffer(), { logSeverityLevel: 3 });
  settings = { ...metadata, previewSide };
}

/** Return the same record as `POST /api/predict?preview=true`, or null if `blob` is undecodable. */
async function classifyImage({ blob, isJpeg }) {
  const image = await decodeImage(blob, settings.min_side, isJpeg);
  if (!image) return null;
  const [height, width = height] = [settings.fixed_size ?? settings.input_size].flat();
  const { data } = resizeImage(image, width, height, 3);
  const input = new ort.Tensor("uint8", new Uint8Array(data.buffer), [1, height, width, 3]);
  return {
    ...createRecord(await session.run({ image: input })),
    capture_time: isJpeg ? await readCaptureTime(blob) : undefined,
    preview: await encodePreview(image, settings.previewSide),
  };
}

function createRecord({ probabilities, uncertain, reason, evidence_box, heat_map }) {
  const { classes, reasons, synthetic } = settings;
  const values = [...probabilities.data];
  if (!values.every(Number.isFinite)) throw new Error("The probabilities are not finite");
  const record = {
    status: uncertain.data[0] ? "uncertain" : "ok",
    label: classes[values.indexOf(Math.max(...values))],
    probabilities: Object.fromEntries(classes.map((name, index) => [name, values[index]])),
    synthetic,
  };
  if (uncertain.data[0]) return { ...record, reason: reason && reasons[Number(reason.data[0])] };
  // A box around the whole frame gives no location.
  if (evidence_box && evidence_box.data.join() !== "0,0,1,1") record.evidence_box = [...evidence_box.data];
  if (heat_map) {
    const [, rowCount, columnCount] = heat_map.dims;
    const getRow = (_, row) => [...heat_map.data.subarray(row * columnCount, (row + 1) * columnCount)];
    record.heat_map = Array.from({ length: rowCount }, getRow);
  }
  return record;
}

self.onmessage = async ({ data: { method, parameters } }) => {
  try {
    self.postMessage({ result: await { loadModel, classifyImage }[method](parameters) });
  } catch (error) {
    self.postMessage({ error: String(error) });
  }
};
