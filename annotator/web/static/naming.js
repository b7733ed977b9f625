// Asks what an object is when it was clicked before it was named.

import { byId } from "./dom.js";
import { nameOf } from "./keys.js";

export class NamePrompt {
  /** @type {((name: string) => void)|null} */ #onName = null;
  /** @type {() => void} */ #onAnswer = () => {};
  suggestion = ""; // the last category used, so that Enter repeats it

  /** @param {{onUndo: () => void}} on */
  constructor(on) {
    const field = byId("name");
    field.onblur = () => document.hasFocus() && this.answer(field.value); // not on switching windows
    field.onkeydown = (/** @type {KeyboardEvent} */ event) => {
      const isUndo = nameOf(event) === "Ctrl+Z";
      if (!isUndo && (event.key !== "Escape" || event.isComposing)) return;
      event.preventDefault();
      this.answer("");
      if (isUndo) on.onUndo();
    };
    // More clicks on the object, or picking a category, must not take the question for answered.
    for (const id of ["canvas", "category-chips"]) {
      byId(id).addEventListener("mousedown", (/** @type {MouseEvent} */ event) => {
        if (this.isOpen) event.preventDefault();
      });
    }
  }

  get isOpen() {
    return this.#onName !== null;
  }

  /** @param {(name: string) => void} onName @returns {Promise<void>} once it is answered, or not */
  ask(onName) {
    this.answer(byId("name").value);
    this.#onName = onName;
    [byId("hint").hidden, byId("naming").hidden] = [true, false];
    byId("name").value = this.suggestion;
    byId("name").focus();
    byId("name").select();
    return new Promise((resolve) => (this.#onAnswer = resolve));
  }

  /** @param {string} text empty to leave the object unnamed */
  answer(text) {
    const [onName, name] = [this.#onName, text.trim()];
    this.#onName = null;
    if (document.activeElement === byId("name")) byId("canvas").focus();
    this.#onAnswer();
    [byId("hint").hidden, byId("naming").hidden] = [false, true];
    if (!onName || !name) return;
    this.suggestion = name;
    onName(name);
  }
}
