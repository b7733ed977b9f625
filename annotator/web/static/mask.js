// Painting COCO run-length masks.

/** @typedef {{counts: string|null, colour: string, opacity: number}} Painted */

/**
 * Each count is in groups of five bits, offset by 48, and from the fourth on is a difference.
 * @param {string} counts
 * @returns {number[]} lengths of runs down the columns, zeros first
 */
function decodeRuns(counts) {
  /** @type {number[]} */
  const runs = [];
  for (let at = 0; at < counts.length; ) {
    let [value, weight, group] = [0, 1, 0];
    do {
      group = counts.charCodeAt(at++) - 48;
      value += (group & 31) * weight;
      weight *= 32;
    } while (group & 32);
    if (group & 16) value -= weight;
    runs.push(runs.length > 2 ? value + runs[runs.length - 2] : value);
  }
  return runs;
}

/** @param {string} counts @param {number} height of the frame
 * @returns {{first: number, columns: number[][]}} the start and stop rows of each column's runs */
function columnsOf(counts, height) {
  const runs = decodeRuns(counts);
  const first = Math.floor(runs[0] / height);
  /** @type {number[][]} */
  const columns = [];
  for (let index = 0, at = 0; index < runs.length; index++) {
    const end = at + runs[index];
    while (index % 2 && at < end) {
      const column = Math.floor(at / height);
      const stop = Math.min(end, (column + 1) * height);
      (columns[column - first] ??= []).push(at - column * height, stop - column * height);
      at = stop;
    }
    at = end;
  }
  return { first, columns };
}

/** @param {number[]} a @param {number[]} b @returns {number[]} the runs that both hold */
function shared(a, b = []) {
  const both = [];
  for (let i = 0, j = 0; i < a.length && j < b.length; ) {
    const [start, stop] = [Math.max(a[i], b[j]), Math.min(a[i + 1], b[j + 1])];
    if (start < stop) both.push(start, stop);
    if (a[i + 1] < b[j + 1]) i += 2;
    else j += 2;
  }
  return both;
}

/** @param {string} colour #rrggbb @param {number} opacity @returns {number} one RGBA pixel */
function packed(colour, opacity) {
  const channels = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  return new Uint32Array(Uint8Array.of(...channels, opacity * 255).buffer)[0];
}

const sheet = new OffscreenCanvas(1, 1);
const sheetContext = /** @type {OffscreenCanvasRenderingContext2D} */ (sheet.getContext("2d"));
let image = new ImageData(1, 1);

/**
 * All go on one layer, at the canvas's own resolution, so that the cost follows the screen's size
 * and not the video's. Where masks overlap, the later one is seen.
 * @param {CanvasRenderingContext2D} context in CSS pixels
 * @param {import("./viewport.js").Viewport} view @param {Painted[]} masks
 */
export function paintMasks(context, view, masks) {
  if (!masks.some((each) => each.counts)) return;
  const { width, height } = context.canvas;
  if (image.width !== width || image.height !== height) {
    image = new ImageData(width, height);
    Object.assign(sheet, { width, height });
  }
  const pixels = new Uint32Array(image.data.buffer).fill(0);
  const density = context.getTransform().a;
  const dirty = { left: width, top: height, right: 0, bottom: 0 };
  for (const { counts, colour, opacity } of masks) {
    if (!counts) continue;
    const { left, columns } = onScreen(columnsOf(counts, view.picture.height), view, density, width);
    const edge = Math.max(1, Math.round(1.5 * density));
    const [solid, tint] = [packed(colour, 1), packed(colour, opacity)];
    columns.forEach((runs, at) => {
      const x = left + at;
      if (!runs.length || x < 0 || x >= width) return;
      const inner = runs.map((row, i) => row + (i % 2 ? -edge : edge));
      const inside = shared(shared(inner, columns[at - edge]), columns[at + edge]);
      fillColumn(pixels, width, x, runs, solid);
      fillColumn(pixels, width, x, inside, tint);
      dirty.top = Math.max(0, Math.min(dirty.top, runs[0]));
      dirty.bottom = Math.min(height, Math.max(dirty.bottom, runs[runs.length - 1]));
      [dirty.left, dirty.right] = [Math.min(dirty.left, x), Math.max(dirty.right, x + 1)];
    });
  }
  /** @type {[number, number, number, number]} */
  const area = [dirty.left, dirty.top, dirty.right - dirty.left, dirty.bottom - dirty.top];
  if (area[2] <= 0 || area[3] <= 0) return;
  sheetContext.putImageData(image, 0, 0, ...area);
  context.save();
  context.resetTransform();
  context.drawImage(sheet, ...area, ...area);
  context.restore();
}

/**
 * @param {ReturnType<typeof columnsOf>} mask @param {import("./viewport.js").Viewport} view
 * @param {number} density @param {number} width of the canvas
 */
function onScreen({ first, columns }, view, density, width) {
  const [across, down] = [view.scaleX * density, view.scale * density];
  const [offsetX, offsetY] = [view.left * density, view.top * density];
  const margin = Math.ceil(2 * density); // so that the canvas's edge is not taken for the mask's
  const left = Math.max(-margin, Math.round(offsetX + first * across));
  const right = Math.min(width + margin, Math.round(offsetX + (first + columns.length) * across));
  const scaled = Array.from({ length: Math.max(0, right - left) }, (_, at) => {
    const runs = columns[Math.floor((left + at + 0.5 - offsetX) / across) - first] ?? [];
    return runs.map((row) => Math.round(offsetY + row * down));
  });
  return { left, columns: scaled };
}

/** @param {Uint32Array} pixels @param {number} width @param {number} x @param {number[]} runs
 * @param {number} value */
function fillColumn(pixels, width, x, runs, value) {
  for (let i = 0; i < runs.length; i += 2) {
    const stop = Math.min(pixels.length, runs[i + 1] * width);
    for (let at = Math.max(0, runs[i]) * width + x; at < stop; at += width) pixels[at] = value;
  }
}
