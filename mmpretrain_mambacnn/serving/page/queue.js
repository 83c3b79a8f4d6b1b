// Sends pending images to a backend, one at a time.
//
// A backend has `load()`, `privacyText`, and `predict(blob)`, which returns the record of
// `POST /api/predict?preview=true` with the preview as an ArrayBuffer, or throws.

import { OutageError, ImageError, waitBeforeRetry } from "./errors.js";

// An unexpected error, or a crash of the page, is retried this often for one image.
const MAX_ATTEMPTS = 3;

/** Process `store`'s pending records forever. `onOutage` gets a message, or "" after recovery. */
export async function processQueue(store, backend, config, onOutage) {
  const outageCounts = new Map();
  let failureCount = 0;
  for (;;) {
    // Preferring the fewest outages keeps one failing upload from blocking the others.
    const getOutageCount = ({ id }) => outageCounts.get(id) ?? 0;
    const [record] = store.listPendingRecords().sort((a, b) => getOutageCount(a) - getOutageCount(b));
    if (!record) {
      onOutage("");
      await new Promise((resolve) => store.addEventListener("change", resolve, { once: true }));
      continue;
    }
    try {
      await processRecord(store, backend, config, record);
      failureCount = 0;
      onOutage("");
    } catch (error) {
      if (error instanceof OutageError) {
        outageCounts.set(record.id, getOutageCount(record) + 1);
        onOutage(`${error.message} No photo is lost.`);
        await store.updateRecord(record.id, { attempt_count: 0 });
      } else {
        console.error(error);
      }
      await waitBeforeRetry(++failureCount);
    }
  }
}

async function processRecord(store, backend, config, { id, attempt_count = 0 }) {
  if (attempt_count >= MAX_ATTEMPTS) {
    const message = "Something went wrong while this photo was checked.";
    return store.updateRecord(id, { status: "error", message, can_retry: true });
  }
  await store.updateRecord(id, { attempt_count: attempt_count + 1 });
  try {
    const result = await backend.predict(await readImageFile(store, id));
    const preview = { jpeg: result.preview, heatMap: result.heat_map };
    await store.updateRecord(id, describeResult(result, config), preview);
  } catch (error) {
    if (!(error instanceof ImageError)) throw error;
    // A tab that was opened meanwhile may have finished this image, and deleted its file.
    if (store.records.get(id)?.status !== "pending") return;
    await store.updateRecord(id, { status: "error", message: error.message });
  }
}

/** Return the file, or throw ImageError if it is unreadable, which would look like an outage. */
async function readImageFile(store, id) {
  const file = await store.getFile(id);
  if (!file) throw new ImageError("The page closed before this photo was saved. Add it again.");
  try {
    await file.slice(0, 1).arrayBuffer();
    await file.slice(-1).arrayBuffer();
    if (!file.size) await file.arrayBuffer();
  } catch {
    throw new ImageError("This file can't be opened. It may have been moved or deleted. Add it again.");
  }
  if (!file.size) throw new ImageError("This file can't be read: it is empty.");
  return file;
}

/** Select the fields to store. They include the texts, so a record outlasts a change of model. */
function describeResult({ status, label, probabilities, reason, evidence_box, capture_time, synthetic }, config) {
  const fields = { status, capture_time, synthetic };
  if (status !== "ok") return { ...fields, reason, message: config.advice[reason] ?? config.advice.low_confidence };
  const lookUp = (table) => (Object.hasOwn(table, label) ? table[label] : undefined);
  return { ...fields, label, probabilities, evidence_box, symptoms: lookUp(config.symptoms), look_alike: lookUp(config.look_alikes) };
}
