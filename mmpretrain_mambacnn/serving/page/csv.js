// Writes records as CSV, with the column names of `mambacnn predict`.

import { formatLocation, formatTime } from "./records.js";

const SYNTHETIC_TEXT = "Trained on synthetic leaves.";

/** Quote a cell. As in `io.files`, an apostrophe keeps a spreadsheet from running it as a formula. */
function formatCell(value) {
  const text = String(value ?? "");
  const escaped = /^\s*[=+\-@]/.test(text) ? `'${text}` : text;
  return /[",;\t\r\n]/.test(escaped) ? `"${escaped.replaceAll('"', '""')}"` : escaped;
}

/** Return a CSV Blob with one row for each record. Only `ok` records have a class or probabilities. */
export function createCsv(records) {
  const classes = [...new Set(records.flatMap(({ probabilities }) => Object.keys(probabilities ?? {})))];
  const columns = [
    ["path", (record) => record.name],
    ["status", (record) => record.status],
    ["diagnosis", (record) => record.label],
    ["confidence", (record) => record.probabilities?.[record.label].toFixed(4)],
    ["row_or_plot", (record) => record.plot],
    ["capture_time", (record) => record.capture_time],
    ["added_time", (record) => formatTime(record.added_time)],
    ["reason", (record) => record.reason],
    ["look_alike", (record) => record.look_alike],
    ["evidence", (record) => record.evidence_box && formatLocation(record.evidence_box)],
    ...classes.map((name) => [name, (record) => record.probabilities?.[name]?.toFixed(4)]),
    ["message", (record) => [record.message, record.synthetic && SYNTHETIC_TEXT].filter(Boolean).join(" ")],
  ];
  const rows = [columns.map(([name]) => name), ...records.map((record) => columns.map(([, getValue]) => getValue(record)))];
  // Without the byte order mark, Excel reads UTF-8 as the local code page.
  return new Blob(["\ufeff", ...rows.map((row) => `${row.map(formatCell).join(",")}\r\n`)], { type: "text/csv" });
}
