// Derived values of a stored record, shared by the cards, the summary and the CSV.

/** The groups in display order, with their headings. */
export const GROUP_TITLES = {
  diseased: "Sick",
  uncertain: "Not sure",
  error: "No answer",
  healthy: "Healthy",
  pending: "Waiting",
};

/** Return a key of `GROUP_TITLES`. Custom models have names such as "Tomato___healthy". */
export function getGroup({ status, label }) {
  if (status !== "ok") return status;
  return /(?<![a-z]|not.|non.)healthy/i.test(label) ? "healthy" : "diseased";
}

export const formatClassName = (name) => name.replace(/_+/g, " ");
export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function formatTitle(record) {
  return record.status === "ok" ? capitalizeText(formatClassName(record.label)) : GROUP_TITLES[record.status];
}

/** Format the label's probability, never as 100%. */
export function formatConfidence({ label, probabilities }) {
  const percent = Math.round(100 * probabilities[label]);
  return percent > 99 ? "over 99%" : `${percent}%`;
}

/** Name the center of an evidence box, as `Prediction.evidence_location` does. */
export function formatLocation([left, top, right, bottom]) {
  const row = ["top", "", "bottom"][Math.min(Math.floor(1.5 * (top + bottom)), 2)];
  const column = ["left", "", "right"][Math.min(Math.floor(1.5 * (left + right)), 2)];
  return `${row} ${column}`.trim() || "centre";
}

/** Format epoch milliseconds as local "YYYY-MM-DD HH:MM:SS". */
export function formatTime(milliseconds) {
  const offset = 60000 * new Date(milliseconds).getTimezoneOffset();
  return new Date(milliseconds - offset).toISOString().slice(0, 19).replace("T", " ");
}

/** Return a Map from each value of `getKey` to its records. */
export function groupRecords(records, getKey) {
  const groups = new Map();
  for (const record of records) {
    const key = getKey(record);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(record);
  }
  return groups;
}
