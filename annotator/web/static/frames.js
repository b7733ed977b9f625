// Pictures by frame number, with those nearest the last one asked for kept decoded.

import { request } from "./api.js";
import { clamp } from "./dom.js";

const BUDGET_BYTES = 256 * 2 ** 20;
const FEWEST_KEPT = 8;
const MOST_KEPT = 120;
const SIDES = [960, 1280, 1920, 2560]; // pictures are sent no larger than the screen shows them

/** The garbage collector does not know how large they are. @param {Promise<ImageBitmap>} picture */
const free = (picture) => picture.then((bitmap) => bitmap.close(), () => {});

export class Frames {
  /** @type {Map<number, Promise<ImageBitmap>>} */ #pictures = new Map();
  /** @type {[number, Promise<ImageBitmap>][]} at an earlier size; one is on screen */ #outdated = [];
  #side = 0;
  #renderingKey;

  /** @param {import("./api.js").Video} video */
  constructor(video) {
    this.video = video;
    this.#renderingKey = video.renderingKey;
    this.longest = Math.max(video.width, video.height);
  }

  /** @param {number} scale screen pixels per picture pixel @returns {boolean} whether to reload */
  suitScale(scale) {
    const side = Math.min(this.longest, SIDES.find((each) => each >= this.longest * scale) ?? Infinity);
    if (side === this.#side) return false;
    this.#side = side;
    this.#invalidate();
    return true;
  }

  setRenderingKey(key) {
    if (key !== this.#renderingKey) this.#invalidate();
    this.#renderingKey = key;
  }

  #invalidate() {
    this.#outdated.push(...this.#pictures);
    this.#pictures.clear();
  }

  /** @param {number} frame @returns {Promise<ImageBitmap>} */
  picture(frame) {
    let picture = this.#pictures.get(frame);
    if (!picture) {
      picture = request(`videos/${this.video.id}/frames/${frame}?side=${Math.max(16, this.#side)}`)
        .then((response) => response.blob())
        .then((blob) => createImageBitmap(blob));
      picture.catch(() => this.#pictures.delete(frame));
      this.#pictures.set(frame, picture);
    }
    return picture;
  }

  /** A rough picture, where the server has one and the exact one is not at hand. It is not kept.
   * @param {number} frame @returns {Promise<ImageBitmap|null>} */
  async draft(frame) {
    if (this.#pictures.has(frame)) return null;
    const blob = await (await request(`videos/${this.video.id}/drafts/${frame}`)).blob();
    return blob.size ? createImageBitmap(blob) : null;
  }

  close() {
    this.#pictures.forEach(free);
    this.#pictures.clear();
  }

  /** Free the pictures farthest from the one on screen. @param {number} shown */
  trim(shown) {
    const shrink = Math.min(1, this.#side / this.longest);
    const bytes = this.video.width * this.video.height * shrink ** 2 * 4;
    const kept = clamp(Math.floor(BUDGET_BYTES / bytes), FEWEST_KEPT, MOST_KEPT);
    const nearestFirst = [...this.#pictures].sort(([a], [b]) => Math.abs(a - shown) - Math.abs(b - shown));
    for (const [frame, picture] of nearestFirst.slice(kept)) {
      this.#pictures.delete(frame);
      free(picture);
    }
    for (const [frame, picture] of this.#outdated.splice(0)) if (frame !== shown) free(picture);
  }
}
