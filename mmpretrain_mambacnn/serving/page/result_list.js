// The cards, in one section for each group.

import { Card, cloneTemplate } from "./card.js";
import { GROUP_TITLES, getGroup, groupRecords } from "./records.js";

// A section shows this many more cards at a time, which bounds the cost of a long walk.
const PAGE_SIZE = 50;

export class ResultList {
  #store;
  #sections = new Map();

  constructor(container, store) {
    this.#store = store;
    for (const group of Object.keys(GROUP_TITLES)) {
      const element = Object.assign(cloneTemplate("group-template"), { id: group, hidden: true });
      const section = { element, cards: new Map(), limit: PAGE_SIZE };
      element.classList.add(group);
      element.querySelector(".more").onclick = () => {
        section.limit += PAGE_SIZE;
        this.render();
      };
      container.append(element);
      this.#sections.set(group, section);
    }
  }

  /** Show the newest images of each group first, leaving unchanged cards in the DOM. */
  render() {
    const groups = groupRecords([...this.#store.records.values()].reverse(), getGroup);
    for (const [group, { element, cards, limit }] of this.#sections) {
      const records = groups.get(group) ?? [];
      element.hidden = !records.length;
      element.querySelector("h2").textContent = `${GROUP_TITLES[group]} (${records.length})`;
      element.querySelector(".more").hidden = records.length <= limit;
      this.#renderCards(element.querySelector(".cards"), cards, records.slice(0, limit));
    }
  }

  #renderCards(container, cards, records) {
    const visibleIds = new Set(records.map(({ id }) => id));
    for (const [id, card] of cards) {
      if (visibleIds.has(id)) continue;
      card.remove();
      cards.delete(id);
    }
    let nextElement = container.firstElementChild;
    for (const record of records) {
      if (!cards.has(record.id)) cards.set(record.id, new Card(record, this.#store));
      const card = cards.get(record.id);
      card.setPlot(record.plot);
      if (card.element === nextElement) nextElement = nextElement.nextElementSibling;
      else container.insertBefore(card.element, nextElement);
    }
  }
}
