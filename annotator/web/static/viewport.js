// Zoom and pan: the mapping between picture pixels and the canvas's CSS pixels.

import { clamp } from "./dom.js";

const MARGIN = 6;
const LARGEST_SCALE = 48;
const KEPT_IN_SIGHT = 60;

export class Viewport {
  scale = 1;
  left = 0;
  top = 0;
  #isFitted = true;
  #size = { width: 1, height: 1 };

  /** @param {{width: number, height: number, pixelAspect: number}} picture */
  constructor(picture) {
    this.picture = picture;
  }

  get scaleX() {
    return this.scale * this.picture.pixelAspect;
  }

  /** @param {number} width @param {number} height */
  resize(width, height) {
    this.#size = { width, height };
    if (this.#isFitted) this.fit();
  }

  fit() {
    this.scale = this.#fittingScale();
    this.left = (this.#size.width - this.picture.width * this.scaleX) / 2;
    this.top = (this.#size.height - this.picture.height * this.scale) / 2;
    this.#isFitted = true;
  }

  /** Keeps the point under (x, y) still. @param {number} factor */
  zoom(factor, x = this.#size.width / 2, y = this.#size.height / 2) {
    const [column, row] = this.toPicture(x, y);
    const smallest = this.#fittingScale() / 2;
    this.scale = clamp(this.scale * factor, smallest, Math.max(smallest, LARGEST_SCALE));
    const [movedX, movedY] = this.toCanvas(column, row);
    this.pan(x - movedX, y - movedY);
  }

  /** @param {number} dx @param {number} dy */
  pan(dx, dy) {
    const [width, height] = [this.picture.width * this.scaleX, this.picture.height * this.scale];
    this.left = clamp(this.left + dx, KEPT_IN_SIGHT - width, this.#size.width - KEPT_IN_SIGHT);
    this.top = clamp(this.top + dy, KEPT_IN_SIGHT - height, this.#size.height - KEPT_IN_SIGHT);
    this.#isFitted = false;
  }

  /** @param {number} x @param {number} y @returns {[number, number]} */
  toPicture(x, y) {
    return [(x - this.left) / this.scaleX, (y - this.top) / this.scale];
  }

  /** @param {number} x @param {number} y @returns {[number, number]} */
  toCanvas(x, y) {
    return [this.left + x * this.scaleX, this.top + y * this.scale];
  }

  /** Pan, if need be, so that the middle of the box is in sight. @param {number[]} box */
  reveal([x0, y0, x1, y1]) {
    const [x, y] = this.toCanvas((x0 + x1) / 2, (y0 + y1) / 2);
    const { width, height } = this.#size;
    if (x < 0 || y < 0 || x > width || y > height) this.pan(width / 2 - x, height / 2 - y);
  }

  #fittingScale() {
    const { width, height, pixelAspect } = this.picture;
    const room = (/** @type {number} */ side) => Math.max(1, side - 2 * MARGIN);
    return Math.min(room(this.#size.width) / (width * pixelAspect), room(this.#size.height) / height);
  }
}
