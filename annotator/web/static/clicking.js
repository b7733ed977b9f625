// What surrounds a click: the frame encoded ahead, the mask under the pointer, earlier clicks.

import { get, send } from "./api.js";

/** @import { Mask, Prompt } from "./api.js" */

const PREPARE_AFTER_MILLISECONDS = 350;
const PREVIEW_AFTER_MILLISECONDS = 60;

export class Clicking {
  /** @type {{frame: number, mask: Mask}|null} */ #preview = null;
  /** @type {{click: number[], category: string}|null} */ #pointer = null;
  /** @type {{key: string, prompt: Prompt|null}} */ #prompt = { key: "", prompt: null };
  /** @type {number|null} */ #restingOn = null;
  #prepareTimer = 0;
  #previewTimer = 0;
  #isPreviewing = false;

  /** @param {import("./session.js").Session} session */
  constructor(session) {
    this.session = session;
  }

  /** The clicks and readings behind the selected keyframe, if it is on screen. */
  get prompt() {
    return this.#prompt.key.startsWith(this.#promptPlace()) ? this.#prompt.prompt : null;
  }

  /** What a click would make where the pointer rests. */
  get preview() {
    const { player, selected } = this.session;
    return !selected && this.#preview?.frame === player.shown?.frame ? this.#preview?.mask : undefined;
  }

  /** @param {number[]|null} click @param {string} [category] */
  hover(click, category = "") {
    clearTimeout(this.#previewTimer);
    this.#pointer = click && { click, category };
    if (click) this.#previewTimer = setTimeout(() => this.#loadPreview(), PREVIEW_AFTER_MILLISECONDS);
    else if (this.#preview) this.#show(null);
  }

  frameChanged() {
    const { player, labels } = this.session;
    if (!player.isPlaying) this.#loadPrompt();
    const canClick = !player.isPlaying && labels.change !== null && !labels.readOnly;
    const frame = canClick && player.shown?.frame === player.wanted && !player.shown.isDraft ? player.wanted : null;
    if (frame === this.#restingOn) return; // a job's news must not put it off
    this.#restingOn = frame;
    clearTimeout(this.#prepareTimer);
    if (frame !== null) this.#prepareTimer = setTimeout(() => this.#prepare(frame), PREPARE_AFTER_MILLISECONDS);
  }

  close() {
    clearTimeout(this.#prepareTimer);
    this.hover(null);
  }

  /** @param {{frame: number, mask: Mask}|null} preview */
  #show(preview) {
    this.#preview = preview;
    this.session.on.onFrame();
  }

  async #loadPreview() {
    const { player, video, wouldMakeObject } = this.session;
    const [pointer, frame] = [this.#pointer, player.wanted];
    if (!pointer || !wouldMakeObject || player.isPlaying || this.#isPreviewing) return;
    this.#isPreviewing = true;
    const mask = await send(`videos/${video.id}/frames/${frame}/preview`, pointer).catch(() => null);
    this.#isPreviewing = false;
    if (this.#pointer) this.#show(mask && { frame, mask });
    if (this.#pointer !== pointer) this.#loadPreview();
  }

  #promptPlace() {
    return `${this.session.target.id}/${this.session.player.shown?.frame}/`;
  }

  async #loadPrompt() {
    const { shape, labels } = this.session;
    const key = `${this.#promptPlace()}${labels.change}/${shape?.isKeyframe}`;
    if (key === this.#prompt.key) return;
    const wanted = (this.#prompt = { key, prompt: shape?.isKeyframe ? this.prompt : null });
    if (!shape?.isKeyframe) return;
    wanted.prompt = await get(`tracks/${shape.track}/frames/${shape.frame}/prompt`).catch(() => null);
    this.session.on.onFrame();
  }

  /** @param {number} frame */
  async #prepare(frame) {
    const { player, video } = this.session;
    // A failure here will be reported by the click itself.
    await send(`videos/${video.id}/frames/${frame}/prepare`).catch(() => {});
    if (frame === player.wanted) this.#loadPreview();
  }
}
