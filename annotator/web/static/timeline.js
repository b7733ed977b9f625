// The ruler and one row for each object: scrubbing, marking a range and zooming.

import { byId, clamp } from "./dom.js";
import { GUTTER, ROW, paintRows, paintRuler } from "./timeline-paint.js";

/** @import { Session } from "./session.js" */

const FEWEST_FRAMES = 30;
const WHEEL_ZOOM = 0.003;

export class Timeline {
  /** @type {Session|null} */ #session = null;
  /** @type {number|undefined} */ #selected;
  /** @type {number|null} where a range being marked began */ #anchor = null;
  #start = 0;
  #length = 1;
  #followed = 0;

  constructor() {
    const area = byId("timeline");
    area.onpointerdown = (/** @type {PointerEvent} */ event) => this.#press(event);
    area.onpointermove = (/** @type {PointerEvent} */ event) => {
      if (area.hasPointerCapture(event.pointerId)) this.#dragTo(this.#frameAt(event));
    };
    area.addEventListener("wheel", (/** @type {WheelEvent} */ event) => this.#wheel(event), { passive: false });
    byId("row-list").onscroll = () => this.draw();
    new ResizeObserver(() => this.draw()).observe(area);
  }

  /** @param {Session} session */
  open(session) {
    [this.#session, this.#start, this.#length] = [session, 0, session.video.frameCount];
  }

  /** @param {number} factor @param {number} [round] the frame that stays where it is */
  zoom(factor, round = this.#session?.player.wanted ?? 0) {
    const frameCount = this.#session?.video.frameCount ?? 1;
    const length = Math.min(frameCount, Math.max(FEWEST_FRAMES, this.#length / factor));
    const start = round - ((round - this.#start) * length) / this.#length;
    this.#length = length;
    this.#scrollTo(start);
  }

  /** @param {number} frame */
  follow(frame) {
    if (frame !== this.#followed && (frame < this.#start || frame >= this.#start + this.#length)) {
      this.#scrollTo(frame - this.#length / 2);
    }
    this.#followed = frame;
    const share = (frame + 0.5 - this.#start) / this.#length;
    byId("playhead").style.setProperty("--at", share);
    byId("playhead").hidden = share < 0 || share > 1;
  }

  draw() {
    const session = this.#session;
    if (!session || !byId("ruler").clientWidth) return;
    const { labels, selected, range } = session;
    const list = byId("row-list");
    byId("row-space").style.height = `${labels.tracks.length * ROW}px`;
    if (selected && selected.id !== this.#selected) {
      const top = labels.tracks.indexOf(selected) * ROW;
      list.scrollTop = clamp(list.scrollTop, top + ROW - list.clientHeight, top);
    }
    this.#selected = selected?.id;
    const perFrame = (byId("ruler").clientWidth - GUTTER) / this.#length;
    const axis = { start: this.#start, stop: this.#start + this.#length, perFrame };
    paintRuler(byId("ruler"), axis, labels);
    paintRows(byId("rows"), axis, session, list.scrollTop);
    byId("marked").hidden = !range;
    for (const side of /** @type {const} */ (["start", "stop"])) {
      const share = ((range?.[side] ?? 0) - this.#start) / this.#length;
      byId("marked").style.setProperty(`--${side}`, clamp(share, 0, 1));
    }
    this.follow(this.#followed);
  }

  /** @param {number} start */
  #scrollTo(start) {
    this.#start = clamp(start, 0, (this.#session?.video.frameCount ?? 1) - this.#length);
    this.draw();
  }

  /** @param {MouseEvent} event */
  #frameAt(event) {
    const { left, width } = byId("ruler").getBoundingClientRect();
    const share = (event.clientX - left - GUTTER) / (width - GUTTER);
    return Math.floor(this.#start + clamp(share, 0, 0.999999) * this.#length);
  }

  /** @param {PointerEvent} event */
  #press(event) {
    const session = this.#session;
    if (!session || event.target === byId("row-list")) return; // its scroll bar
    const row = Math.floor((event.offsetY + byId("row-list").scrollTop) / ROW);
    const track = event.target === byId("rows") ? session.labels.tracks[row] : undefined;
    if (track) session.select(track.id);
    if (event.offsetX < GUTTER) return;
    byId("timeline").setPointerCapture(event.pointerId);
    this.#anchor = event.shiftKey ? this.#frameAt(event) : null;
    this.#dragTo(this.#frameAt(event));
  }

  /** @param {number} frame */
  #dragTo(frame) {
    this.#session?.player.seek(frame);
    if (this.#anchor === null) return;
    const [start, last] = [Math.min(this.#anchor, frame), Math.max(this.#anchor, frame)];
    this.#session?.mark({ start, stop: last + 1 });
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (event.shiftKey || sideways) {
      const pixels = sideways ? event.deltaX : event.deltaY;
      this.#scrollTo(this.#start + (pixels * this.#length) / byId("ruler").clientWidth);
    } else if (event.ctrlKey || event.target === byId("ruler")) {
      this.zoom(Math.exp(-event.deltaY * WHEEL_ZOOM), this.#frameAt(event));
    } else return;
    event.preventDefault();
  }
}
