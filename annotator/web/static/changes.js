// What re-tracking changed after the last correction.

import { get } from "./api.js";
import { counted } from "./dom.js";
import { notify } from "./status.js";

/** @import { Frames, Shape } from "./api.js" */

export class Changes {
  /** @type {{track: number, ranges: Frames[]}|null} */ last = null;
  /** @type {number|null} */ #expected = null;
  /** @type {{frame: number, shape: Shape|null}|null} */ #before = null;

  /** @param {import("./session.js").Session} session */
  constructor(session) {
    this.session = session;
  }

  /** The shape that the one on screen replaced. */
  get before() {
    const { player, selected } = this.session;
    const shape = this.#before?.shape;
    return shape?.frame === player.shown?.frame && shape?.track === selected?.id ? shape : null;
  }

  /** @param {number} track it has just been corrected */
  expect(track) {
    this.#expected = track;
  }

  /** @param {number[]} changed tracks */
  async synced(changed) {
    if (this.last && changed.includes(this.last.track)) this.last = this.#before = null;
    const track = this.#expected;
    if (track === null || this.session.labels.isBeingTracked(track)) return;
    this.#expected = null;
    /** @type {Frames[]} */
    const ranges = await get(`tracks/${track}/changed`).catch(() => []);
    const count = ranges.reduce((sum, { start, stop }) => sum + stop - start, 0);
    if (count < 2) return; // only the corrected frame
    this.last = { track, ranges };
    notify(`The correction changed ${counted(count, "frame")}, underlined in the timeline.`);
    this.frameChanged();
    this.session.on.onLabels();
  }

  async frameChanged() {
    const { wanted: frame, isPlaying } = this.session.player;
    const isChanged = this.last?.ranges.some(({ start, stop }) => start <= frame && frame < stop);
    if (!this.last || !isChanged || isPlaying || this.#before?.frame === frame) return;
    /** @type {{frame: number, shape: Shape|null}} */
    const before = (this.#before = { frame, shape: null });
    before.shape = await get(`tracks/${this.last.track}/frames/${frame}/before`).catch(() => null);
    this.session.on.onFrame();
  }
}
