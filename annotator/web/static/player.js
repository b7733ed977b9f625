// Which frame is on screen. A picture and its shapes are always shown together.

import { clamp } from "./dom.js";
import { coalesced } from "./edits.js";
import { Frames } from "./frames.js";
import { offerRelink } from "./relink.js";
import { notify, withdraw } from "./status.js";

/**
 * @typedef {{frame: number, picture: ImageBitmap, isDraft: boolean}} Picture
 * @typedef {Picture & {shapes: import("./api.js").Shape[]}} Shown
 */

const PICTURES_AHEAD = 3;
const SHAPES_AHEAD = 16;
const LONGEST_STEP = 16; // the server decodes on from where it is
const REST_MILLISECONDS = 250; // a jump sooner than this after the last is part of a search
const WAIT_MILLISECONDS = 30;

const sleep = (/** @type {number} */ ms) => new Promise((resolve) => setTimeout(resolve, ms));

export class Player {
  /** @type {Shown|null} */ shown = null;
  wanted = 0;
  /** @type {object|null} stands for the playback under way */ #playback = null;
  /** @type {Promise<void>|null} */ #loading = null;
  /** @type {Error|null} */ #problem = null;
  /** @type {number|null} */ #declinedAt = null;
  /** @type {ImageBitmap|null} a draft whose exact picture has come */ #outdone = null;
  #isSearching = false;
  #landedAt = -Infinity;
  #isClosed = false;
  #asked = 0;
  #direction = 1;

  /**
   * @param {import("./labels.js").Labels} labels
   * @param {() => void} onChange
   */
  constructor(labels, onChange) {
    this.labels = labels;
    this.frames = new Frames(labels.video);
    this.last = labels.video.frameCount - 1;
    this.onChange = onChange;
  }

  get isPlaying() {
    return this.#playback !== null;
  }

  /** @param {number} frame */
  seek(frame) {
    this.#playback = null;
    return this.#show(frame);
  }

  /** Stop on the frame that is showing, not the one on its way. */
  pause(frame = this.shown?.frame ?? this.wanted) {
    if (this.isPlaying) this.seek(frame);
  }

  /** Show a shape that an edit has just made, ahead of the next sync.
   * @param {import("./api.js").Shape|null} shape */
  showAtOnce(shape) {
    if (!shape || this.shown?.frame !== shape.frame) return;
    const others = this.shown.shapes.filter((each) => each.track !== shape.track);
    this.shown = { ...this.shown, shapes: [...others, shape] };
    this.onChange();
  }

  reload() {
    return this.#show(this.wanted);
  }

  close() {
    this.#playback = null;
    this.#isClosed = true;
    this.frames.close();
  }

  /**
   * Plays every frame, slowing down rather than skip one, unless `gate` names a later frame.
   * @param {number} direction
   * @param {(frame: number) => number|"wait"|"stop"} gate
   * @returns {Promise<boolean>} false if something else took over
   */
  async play(direction = 1, gate = (frame) => frame) {
    const playback = (this.#playback = {});
    const interval = 1000 / this.labels.video.fps;
    let due = performance.now();
    this.onChange();
    while (this.#playback === playback) {
      const next = this.wanted + direction;
      const verdict = next < 0 || next > this.last ? "stop" : gate(next);
      if (verdict === "stop") {
        this.pause();
        return true;
      }
      const now = performance.now();
      due = verdict === "wait" ? now + WAIT_MILLISECONDS : Math.max(due + interval, now - interval);
      await sleep(due - now);
      if (verdict !== "wait" && this.#playback === playback) await this.#show(verdict);
    }
    return false;
  }

  /** One load at a time, of the newest wish, so that scrubbing never builds a backlog. */
  #show(/** @type {number} */ frame) {
    const wanted = clamp(Math.round(frame), 0, this.last);
    this.#direction = Math.sign(wanted - this.wanted) || this.#direction;
    this.wanted = wanted;
    this.#asked += 1;
    this.#loading ??= this.#load();
    this.onChange();
    return this.#loading;
  }

  async #load() {
    try {
      for (let answered = 0; answered !== this.#asked; ) {
        answered = this.#asked;
        const frame = this.wanted;
        const isNear = Math.abs(frame - (this.shown?.frame ?? frame)) <= 1;
        const wasDraft = this.shown?.isDraft;
        const [picture, shapes] = await Promise.all([this.#pictureOf(frame), this.labels.shapesOn(frame)]);
        if (this.#isClosed) return;
        if (this.shown?.isDraft && this.shown.picture !== picture.picture) this.shown.picture.close();
        this.shown = { ...picture, shapes };
        this.frames.trim(frame);
        if (this.#problem) withdraw(this.#problem);
        this.onChange();
        if (picture.isDraft) this.#sharpen();
        else if (isNear && !wasDraft) this.#fetchAhead(frame);
      }
    } catch (error) {
      this.#playback = null;
      const failed = this.wanted;
      this.wanted = this.shown?.frame ?? this.wanted;
      this.#problem = /** @type {Error} */ (error);
      notify(this.#problem);
      this.#offerRelink(failed);
      if (failed !== this.wanted) this.#sharpen();
      this.onChange();
    } finally {
      this.#loading = null;
    }
  }

  /** @param {number} frame @returns {Promise<Picture>} */
  async #pictureOf(frame) {
    const { shown } = this;
    const step = frame - (shown?.frame ?? -Infinity);
    if (step === 0 && shown?.isDraft && shown.picture !== this.#outdone) return shown;
    if (this.isPlaying || (step >= -1 && step <= LONGEST_STEP)) {
      return { frame, picture: await this.frames.picture(frame), isDraft: false };
    }
    this.#isSearching = performance.now() - this.#landedAt < REST_MILLISECONDS;
    const draft = await this.frames.draft(frame);
    const picture = draft ?? (await this.frames.picture(frame));
    this.#landedAt = performance.now();
    return { frame, picture, isDraft: draft !== null };
  }

  /** Replace the draft on screen. Apart from other loads, so that the next jump need not wait. */
  #sharpen = coalesced(async () => {
    const { shown } = this;
    if (shown?.isDraft && this.#isSearching) await sleep(REST_MILLISECONDS); // decoding would slow the next jump
    if (!shown?.isDraft || shown.frame !== this.wanted || this.#isClosed) return;
    await this.frames.picture(shown.frame).catch(() => {}); // reloading tries again, and says why not
    if (this.shown?.picture !== shown.picture || this.#isClosed) return;
    this.#outdone = shown.picture;
    this.reload();
  });

  /** @param {number} frame the one that failed to load */
  async #offerRelink(frame) {
    if (this.#declinedAt === frame) return; // or each colleague's edit would ask again
    this.#declinedAt = frame;
    if (!(await offerRelink(this.labels.video))) return;
    this.#declinedAt = null;
    this.seek(frame);
  }

  #fetchAhead(/** @type {number} */ frame) {
    const ahead = (/** @type {number} */ by) => clamp(frame + by * this.#direction, 0, this.last);
    for (let by = 1; by <= PICTURES_AHEAD; by++) this.frames.picture(ahead(by));
    this.labels.shapesOn(ahead(this.isPlaying ? SHAPES_AHEAD : PICTURES_AHEAD)).catch(() => {});
  }
}
