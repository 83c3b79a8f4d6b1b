// The card of one image. Users' text enters the page only through `textContent` and `value`.

import { formatClassName, formatConfidence, formatLocation, formatTime, formatTitle, getGroup } from "./records.js";

const MARK_COLOR = [255, 0, 200];
const MAX_MARK_ALPHA = 140;
// A heat map whose maximum is below this would be invisible.
const MIN_VISIBLE_HEAT = 0.1;

export const cloneTemplate = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);

/** Shows a record with one status. A new status gets a new card. */
export class Card {
  element = cloneTemplate("card-template");
  #previewUrl;
  #isRemoved = false;

  constructor(record, store) {
    const { id, name } = record;
    this.element.id = id;
    this.element.className = getGroup(record);
    this.#setText("h3", formatTitle(record));
    this.#setText(".name", name);
    this.#setText(".time", record.capture_time ? `Taken ${record.capture_time}` : `Added ${formatTime(record.added_time)}`);
    this.#showVerdict(record);

    this.#find("input").onchange = ({ target }) => store.updateRecord(id, { plot: target.value.trim() });
    this.#find(".remove").onclick = () => confirm(`Remove the result for ${name}?`) && store.deleteRecords([id]);
    this.#find(".retry").hidden = !record.can_retry;
    this.#find(".retry").onclick = () =>
      store.updateRecord(id, { status: "pending", message: undefined, can_retry: false, attempt_count: 0 });
    this.#find(".toggle-marks").onclick = ({ target }) => {
      target.textContent = this.#find(".image").classList.toggle("unmarked") ? "Show marks" : "Hide marks";
    };
    if (["ok", "uncertain"].includes(record.status)) {
      store.getPreview(id).then((preview) => preview && !this.#isRemoved && this.#showPreview(record, preview));
    }
  }

  setPlot(plot) {
    if (this.#find(".plot-badge").textContent === plot) return;
    this.#setText(".plot-badge", plot);
    this.#find("input").value = plot;
  }

  remove() {
    this.#isRemoved = true;
    this.element.remove();
    URL.revokeObjectURL(this.#previewUrl);
  }

  #find(selector) {
    return this.element.querySelector(selector);
  }

  #setText(selector, text) {
    this.#find(selector).textContent = text ?? "";
  }

  #showVerdict(record) {
    this.#setText(".advice", record.symptoms ? `Check by eye: ${record.symptoms}` : record.message);
    if (record.status === "uncertain") {
      this.#setText(".confidence", "This is not a diagnosis. The plant may not be a tomato.");
    } else if (record.status === "ok") {
      this.#setText(".confidence", `Confidence ${formatConfidence(record)}. It can be wrong.`);
    }
    if (record.look_alike) {
      this.#setText(".look-alike", `It can look like ${formatClassName(record.look_alike)}. A plant clinic can tell them apart.`);
    }
  }

  #showPreview(record, { jpeg, heatMap }) {
    this.#previewUrl = URL.createObjectURL(new Blob([jpeg], { type: "image/jpeg" }));
    Object.assign(this.#find("img"), { src: this.#previewUrl, alt: `Photo ${record.name}` });
    this.#find(".image").hidden = false;
    if (getGroup(record) !== "diseased") {
      this.#find(".content").prepend(this.#find(".image")); // The text flows around a thumbnail.
      return;
    }
    const sentences = [];
    if (heatMap?.some((row) => row.some((value) => value >= MIN_VISIBLE_HEAT))) {
      drawHeatMap(this.#find("canvas"), heatMap);
      sentences.push("The pink heat map shows what counted most for this answer, not the extent of the damage.");
    }
    if (record.evidence_box) {
      drawBox(this.#find(".evidence-box"), record.evidence_box);
      sentences.push(`Look in the box, at the ${formatLocation(record.evidence_box)}.`);
    }
    this.#setText(".evidence span", sentences.join(" "));
    this.#find(".evidence").hidden = !sentences.length;
  }
}

/** Draw one pixel for each cell. The browser interpolates as it stretches the canvas. */
function drawHeatMap(canvas, heatMap) {
  Object.assign(canvas, { width: heatMap[0].length, height: heatMap.length, hidden: false });
  const pixels = Uint8ClampedArray.from(heatMap.flat().flatMap((value) => [...MARK_COLOR, MAX_MARK_ALPHA * value]));
  canvas.getContext("2d").putImageData(new ImageData(pixels, canvas.width), 0, 0);
}

function drawBox(element, [left, top, right, bottom]) {
  element.style.inset = [top, 1 - right, 1 - bottom, left].map((fraction) => `${100 * fraction}%`).join(" ");
  element.hidden = false;
}
