// The buttons and inputs that act on the whole walk.

import { createCsv } from "./csv.js";
import { formatTime } from "./records.js";

const PLOT_STORAGE_KEY = `mambacnn:${new URL(".", location).pathname}:plot`;
const getElement = (id) => document.getElementById(id);

export function bindControls(store) {
  bindPlotInput();
  bindImageInputs(store);
  getElement("download").onclick = () => saveCsv([...store.records.values()]);
  getElement("clear").onclick = () => {
    const question = `Clear all ${store.records.size} results from this device? Download the CSV first if you need it.`;
    if (confirm(question)) store.deleteRecords([...store.records.keys()]);
  };
  getElement("apply-update").onclick = () => location.reload();
  // The page's bottom padding follows the height of the fixed controls.
  new ResizeObserver(([{ target }]) => {
    document.documentElement.style.setProperty("--controls-height", `${target.offsetHeight}px`);
  }).observe(getElement("controls"));
}

/** Add 1 to the last number in `plot`, keeping leading zeros: "B-09" becomes "B-10". */
function incrementPlot(plot) {
  if (!/\d/.test(plot)) return `${plot.trim() || "Row"} 1`;
  return plot.replace(/\d+(?=\D*$)/, (digits) => String(BigInt(digits) + 1n).padStart(digits.length, "0"));
}

function bindPlotInput() {
  const input = getElement("plot");
  input.onkeydown = ({ key }) => key === "Enter" && input.blur();
  getElement("next-plot").onclick = () => {
    input.value = incrementPlot(input.value);
    input.dispatchEvent(new Event("input"));
  };
  try {
    input.value ||= localStorage.getItem(PLOT_STORAGE_KEY) ?? "";
    input.oninput = () => localStorage.setItem(PLOT_STORAGE_KEY, input.value);
  } catch {
    // Storage is disabled, which the result store reports.
  }
}

function bindImageInputs(store) {
  const addFiles = (files) => {
    if (!files.length) return;
    store.addFiles([...files], getElement("plot").value.trim());
    navigator.storage?.persist?.(); // Asks the browser not to evict the results.
  };
  for (const [buttonId, inputId] of [["take", "camera"], ["choose", "files"]]) {
    const input = getElement(inputId);
    getElement(buttonId).onclick = () => input.click();
    input.onchange = () => {
      addFiles(input.files);
      input.value = ""; // Otherwise choosing the same file again fires no event.
    };
    input.onchange(); // Files may have been selected before this script ran.
  }
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    addFiles(event.dataTransfer.files);
  });
}

function saveCsv(records) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(createCsv(records));
  link.download = `leaf-check-${formatTime(Date.now()).slice(0, 16).replace(" ", "-").replace(":", "")}.csv`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
