// A list to tick from, with a search and one box for all that the search shows.

import { element } from "./dom.js";

/** @template T */
export class Checklist {
  /** @type {{value: T, row: HTMLElement, box: HTMLInputElement}[]} */ #items = [];

  /** @param {HTMLElement} root @param {string} noun in the plural */
  constructor(root, noun) {
    this.root = root;
    this.noun = noun;
    const [all, search] = root.querySelectorAll("input");
    this.all = all;
    this.search = search;
    this.all.onchange = () => this.#shown().forEach(({ box }) => (box.checked = this.all.checked));
    this.search.oninput = () => this.#draw();
    root.addEventListener("change", () => this.#draw());
  }

  /** Those that were listed before keep their tick.
   * @param {[T, string][]} choices values and titles @param {(value: T) => boolean} isTicked */
  fill(choices, isTicked) {
    const before = new Map(this.#items.map(({ value, box }) => [value, box.checked]));
    this.#items = choices.map(([value, title]) => {
      const box = element("input", { type: "checkbox", checked: before.get(value) ?? isTicked(value) });
      return { value, box, row: element("li", {}, element("label", { title }, box, element("span", {}, title))) };
    });
    this.root.querySelector("ul")?.replaceChildren(...this.#items.map(({ row }) => row));
    this.search.value = "";
    this.#draw();
  }

  /** Null for all, so that those added meanwhile count too. */
  get chosen() {
    const ticked = this.#items.filter(({ box }) => box.checked);
    return ticked.length < this.#items.length ? ticked.map(({ value }) => value) : null;
  }

  #shown() {
    return this.#items.filter(({ row }) => !row.hidden);
  }

  #draw() {
    const wanted = this.search.value.trim().toLowerCase();
    for (const { row } of this.#items) row.hidden = !row.textContent?.toLowerCase().includes(wanted);
    const ticked = this.#shown().map(({ box }) => box.checked);
    this.all.checked = !ticked.includes(false);
    this.all.indeterminate = ticked.includes(false) && ticked.includes(true);
    const title = this.chosen ? `${this.chosen.length} of ${this.#items.length} ${this.noun}` : `All ${this.noun}`;
    /** @type {HTMLElement} */ (this.all.nextElementSibling).textContent = title;
  }
}
