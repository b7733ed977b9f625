// Long work that the page starts: its progress, a way to cancel it, and how it ended.

import { get, send, UNREACHABLE } from "./api.js";
import { button, byId, element } from "./dom.js";
import { showActivity, showFraction } from "./status.js";

const RETRY_MILLISECONDS = 1000;

export class Errand {
  /** @type {AbortController|null} */ #running = null;
  #text = element("p", { role: "status" });
  #bar = element("progress", { hidden: true, ariaLabel: "Progress" });
  #cancel = button("Cancel", () => this.#running?.abort(new Error("Cancelled. Nothing was changed.")), { hidden: true });

  /** @param {string} id of the element that it is shown in */
  constructor(id) {
    this.id = id;
    byId(id).append(this.#text, this.#cancel, this.#bar);
    addEventListener("beforeunload", (event) => this.isRunning && event.preventDefault());
  }

  get isRunning() {
    return this.#running !== null;
  }

  /**
   * @template T @param {(signal: AbortSignal) => Promise<T>} work
   * @returns {Promise<T|Error>} an error is shown too
   */
  async run(work) {
    if (this.#running) return new Error("Wait for the work under way.");
    this.#setRunning(new AbortController());
    this.report("Starting", null);
    try {
      return await work(/** @type {any} */ (this.#running).signal);
    } catch (error) {
      this.say("error", /** @type {Error} */ (error).message);
      return /** @type {Error} */ (error);
    } finally {
      this.#setRunning(null);
      showActivity(this.id, "");
    }
  }

  /** Have the server do it, and follow it to its answer.
   * @param {string} path @param {object} body @param {AbortSignal} signal @returns {Promise<any>} */
  async ask(path, body, signal) {
    const { errand } = await send(`${path}?wait=false`, body);
    for (;;) {
      try {
        // It may finish before it can stop, so only the server knows how it ended.
        if (signal.aborted) await send(`errands/${errand}`, {}, "DELETE");
        const { answer, message, fraction } = await get(`errands/${errand}`);
        if (answer) return answer;
        this.report(message, fraction);
      } catch (error) {
        if (/** @type {Error} */ (error).message !== UNREACHABLE || signal.aborted) throw error;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
      }
    }
  }

  /** @param {string} message @param {number|null} fraction */
  report(message, fraction) {
    this.say("busy", `${message}…`);
    showFraction(this.#bar, fraction);
    showActivity(this.id, message, fraction);
  }

  /** @param {"plain"|"busy"|"warning"|"error"} tone @param {...(string|Node)} parts */
  say(tone, ...parts) {
    byId(this.id).dataset.tone = tone;
    this.#text.replaceChildren(...parts);
  }

  /** @param {AbortController|null} running */
  #setRunning(running) {
    this.#running = running;
    this.#bar.hidden = this.#cancel.hidden = !running;
    byId(this.id).closest("dialog, #export-form")?.toggleAttribute("data-running", Boolean(running));
  }
}
