// The progress count, and the totals by group, by condition and by row or plot.

import { formatClassName, formatConfidence, formatTitle, getGroup, groupRecords } from "./records.js";

const getElement = (id) => document.getElementById(id);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
const formatImageCount = (count) => `${count} ${count === 1 ? "photo" : "photos"}`;
const plotCollator = new Intl.Collator(undefined, { numeric: true });

/** Render the summary of `records`, which are in the order in which they were added. */
export function renderSummary(records) {
  const groups = groupRecords(records, getGroup);
  const countGroup = (group) => groups.get(group)?.length ?? 0;
  const doneCount = records.length - countGroup("pending");
  getElement("instructions").hidden = records.length > 0;
  getElement("summary").hidden = !records.length;
  getElement("progress-text").textContent = `${doneCount} of ${formatImageCount(records.length)} checked`;
  Object.assign(getElement("progress"), { max: records.length || 1, value: doneCount, hidden: !countGroup("pending") });
  for (const link of getElement("counts").children) {
    const count = countGroup(link.hash.slice(1));
    link.firstElementChild.textContent = count;
    link.classList.toggle("zero", !count);
  }
  const conditions = [...groupRecords(groups.get("diseased") ?? [], formatTitle)].sort((a, b) => b[1].length - a[1].length);
  getElement("conditions").replaceChildren(
    ...conditions.map(([title, { length }]) => createElement("li", { textContent: `${title}: ${formatImageCount(length)}` })),
  );
  renderPlots(records);
  renderLatest(records, doneCount);
}

function renderPlots(records) {
  const plots = [...groupRecords(records, ({ plot }) => plot)].map(([plot, members]) => {
    const groups = groupRecords(members, getGroup);
    const counts = ["diseased", "uncertain", "healthy"].map((group) => groups.get(group)?.length ?? 0);
    return { plot, counts, conditions: new Set(groups.get("diseased")?.map(({ label }) => formatClassName(label))) };
  });
  plots.sort((a, b) => b.counts[0] - a.counts[0] || plotCollator.compare(a.plot, b.plot));
  const rows = plots.map(({ plot, counts, conditions }) => {
    const header = createElement("th", { scope: "row", textContent: plot || "No label" });
    header.append(createElement("small", { textContent: [...conditions].join(", ") }));
    const row = createElement("tr", { className: counts[0] ? "diseased" : "" });
    row.append(header, ...counts.map((count) => createElement("td", { textContent: count })));
    return row;
  });
  getElement("plots").hidden = !plots.some(({ plot }) => plot);
  getElement("plots").querySelector("tbody").replaceChildren(...rows);
}

/** Show the newest result beside the camera button, since its card may be far down the page. */
function renderLatest(records, doneCount) {
  const button = getElement("latest");
  const record = records.at(-1);
  button.hidden = !record;
  if (!record) return;
  const isBusy = doneCount < records.length;
  const confidence = record.status === "ok" ? `, ${formatConfidence(record)}` : "";
  const text = isBusy ? `${doneCount} of ${records.length} checked…` : `Last: ${formatTitle(record)}${confidence}`;
  button.className = isBusy ? "pending" : getGroup(record);
  button.textContent = text;
  button.onclick = () => {
    const target = getElement(isBusy ? "summary" : record.id);
    target.scrollIntoView();
    target.focus({ preventScroll: true });
  };
  if (!isBusy && getElement("announcement").textContent !== text) getElement("announcement").textContent = text;
}
