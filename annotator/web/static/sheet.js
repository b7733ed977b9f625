// The contact sheet: crops of one object over hundreds of frames, to accept or to open.

import { request } from "./api.js";
import { button, byId, clamp, element, nameFrames, setText } from "./dom.js";
import { save, travel } from "./edits.js";
import { nameOf } from "./keys.js";
import { notify } from "./status.js";

/** @import { Session } from "./session.js" */

const PAGE_TILES = 300;
const STRIP_TILES = 20;
const TILE_PIXELS = 160;
const SMALLEST_TILE = 64;

/** @type {Sheet|null} */ let shown = null;

/** @param {Session} session @param {import("./api.js").Track} track */
export function openSheet(session, track) {
  session.player.pause();
  byId("sheet").showModal();
  shown = new Sheet(session, track);
}

export const drawSheet = () => shown?.draw();

class Sheet {
  /** @type {HTMLElement[]} */ #tiles = [];
  #loading = new AbortController();
  #start = 0;
  #step = 1;
  #renderingKey;

  /** @param {Session} session @param {import("./api.js").Track} track */
  constructor(session, track) {
    this.session = session;
    this.track = track;
    const { start, stop } = session.scope;
    /** @type {number[]|null} the ends of the chosen range, the fixed one first */
    this.ends = session.range ? [start, stop - 1] : null;
    setText("sheet-title", `${track.category} ${track.id}`);
    byId("sheet-step").onchange = () => this.#show(this.#start);
    byId("sheet-size").oninput = () => byId("tiles").style.setProperty("--size", `${byId("sheet-size").value}px`);
    byId("sheet-previous").onclick = () => this.#show(this.#start - 1);
    byId("sheet-next").onclick = () => this.#show(this.#page.stop);
    // Accepting clears the choice, so a second press in haste would accept the whole page.
    byId("sheet-accept").onclick = (/** @type {MouseEvent} */ event) => event.detail < 2 && this.#apply("accept");
    byId("sheet-absent").onclick = () => this.#apply("absent");
    byId("sheet-open").onclick = () => this.#open(this.ends?.[1] ?? this.#start);
    byId("sheet").onkeydown = (/** @type {KeyboardEvent} */ event) => this.#key(event);
    byId("sheet").onclose = () => {
      this.#release();
      if (shown === this) shown = null;
    };
    const room = innerWidth * (innerHeight - 140);
    const tiles = Math.min(PAGE_TILES, session.video.frameCount);
    byId("sheet-size").value = Math.max(SMALLEST_TILE, 0.9 * Math.sqrt(room / tiles));
    byId("sheet-size").oninput();
    this.#show(start);
  }

  get #page() {
    const stop = Math.min(this.session.video.frameCount, this.#start + PAGE_TILES * this.#step);
    return { start: this.#start, stop };
  }

  /** The chosen range, or else the page. */
  get #scope() {
    return this.ends ? { start: Math.min(...this.ends), stop: Math.max(...this.ends) + 1 } : this.#page;
  }

  draw() {
    if (this.#renderingKey === this.session.labels.renderingKey) this.drawKinds();
    else this.#show(this.#start);
  }

  drawKinds() {
    const { start, stop } = this.#scope;
    const spans = this.session.labels.timeline(this.track.id);
    let at = 0;
    for (const tile of this.#tiles) {
      const frame = Number(tile.textContent);
      while (spans[at]?.stop <= frame) at++;
      tile.dataset.kind = spans[at]?.kind ?? "untracked";
      tile.ariaLabel = `Frame ${frame}, ${tile.dataset.kind?.replace("_", " ")}`;
      tile.ariaPressed = String(Boolean(this.ends) && start <= frame && frame < stop);
    }
    setText("sheet-accept", `Accept ${nameFrames(this.#scope)}`);
    byId("sheet-absent").disabled = byId("sheet-open").disabled = !this.ends;
  }

  /** @param {number} frame a frame of the page to show */
  #show(frame) {
    this.#release();
    this.#renderingKey = this.session.labels.renderingKey;
    if (this.#tiles.length) this.ends = null;
    this.#step = Number(byId("sheet-step").value);
    this.#start = frame - (frame % (PAGE_TILES * this.#step));
    const { start, stop } = this.#page;
    this.#tiles = Array.from({ length: Math.ceil((stop - start) / this.#step) }, (_, at) => {
      const own = start + at * this.#step;
      const choose = (/** @type {MouseEvent} */ event) => this.#choose(own, event.shiftKey);
      return button(String(own), () => {}, { onclick: choose, ondblclick: () => this.#open(own), tabIndex: -1 });
    });
    byId("tiles").replaceChildren(...this.#tiles);
    byId("sheet-previous").disabled = start === 0;
    byId("sheet-next").disabled = stop === this.session.video.frameCount;
    const here = Math.floor((frame - start) / this.#step);
    this.#tiles[here].tabIndex = 0;
    this.#tiles[here].focus();
    this.drawKinds();
    this.#load(here - (here % STRIP_TILES)).catch((error) => this.#loading.signal.aborted || notify(error));
  }

  /** In order from the frame in question, which is the quickest to decode. @param {number} first */
  async #load(first) {
    const { signal } = (this.#loading = new AbortController());
    const side = Math.round(TILE_PIXELS * Math.min(2, devicePixelRatio));
    const offsets = [...this.#tiles.keys()].filter((at) => at % STRIP_TILES === 0);
    for (const offset of [...offsets.filter((e) => e >= first), ...offsets.filter((e) => e < first)]) {
      const tiles = this.#tiles.slice(offset, offset + STRIP_TILES);
      const query = `start=${tiles[0].textContent}&count=${tiles.length}&step=${this.#step}&side=${side}`;
      const strip = await createImageBitmap(await (await request(`tracks/${this.track.id}/sheet?${query}`)).blob());
      if (signal.aborted) return strip.close();
      // On canvases, because Chromium keeps decoded images long after they have left the page.
      tiles.forEach((tile, at) => {
        const crop = tile.appendChild(element("canvas", { width: side, height: side }));
        crop.getContext("2d", { willReadFrequently: true }).drawImage(strip, -at * side, 0);
      });
      strip.close();
    }
  }

  #release() {
    this.#loading.abort();
    for (const crop of this.#tiles.flatMap((tile) => [...tile.getElementsByTagName("canvas")])) crop.width = 0;
  }

  /** @param {number} frame @param {boolean} isExtending */
  #choose(frame, isExtending) {
    this.ends = [isExtending && this.ends ? this.ends[0] : frame, frame];
    this.drawKinds();
  }

  /** @param {number} frame */
  #open(frame) {
    byId("sheet").close();
    this.session.mark(null);
    this.session.player.seek(frame);
    byId("canvas").focus();
  }

  /** @param {string} action */
  #apply(action) {
    save(`tracks/${this.track.id}/${action}`, this.#scope);
    this.ends = null;
    this.drawKinds();
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    const at = this.#tiles.indexOf(/** @type {HTMLElement} */ (event.target));
    const across = getComputedStyle(byId("tiles")).gridTemplateColumns.split(" ").length;
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across }[event.key];
    const pressed = nameOf(event);
    if (pressed === "Ctrl+Z" || pressed === "Ctrl+Shift+Z") travel(event.shiftKey ? "redo" : "undo", this.session.video.id);
    else if (at < 0 || pressed.startsWith("Ctrl")) return;
    else if (pressed === "Y" && !event.repeat) this.#apply("accept");
    else if (event.key === "Enter") this.#open(Number(this.#tiles[at].textContent));
    else if (move) {
      const next = this.#tiles[clamp(at + move, 0, this.#tiles.length - 1)];
      if (!this.ends) this.#choose(Number(this.#tiles[at].textContent), false);
      next.focus();
      this.#choose(Number(next.textContent), event.shiftKey);
    } else return;
    event.preventDefault();
  }
}
