// Painting the picture, its shapes, and whatever is being drawn on it.

import { paintMasks } from "./mask.js";

/**
 * @import { Box, Mask, Shape } from "./api.js"
 * @import { Gesture } from "./canvas.js"
 * @import { Viewport } from "./viewport.js"
 * @typedef {Shape & {name: string, colour: string, isSelected: boolean, hasHandles: boolean}} Drawn
 * @typedef {{frame: number, picture: ImageBitmap, shapes: Drawn[], proposals: Mask[],
 *   preview?: Mask, before?: Shape|null, gestures: Gesture[]}} Scene
 * @typedef {{track: number, area: Box}} Tag where an object's name is on the canvas
 */

const TAG_HEIGHT = 18;
const HANDLE = 7;
const DOUBT_COLOUR = "#fbbf24";

/** @param {CanvasRenderingContext2D} context @param {Viewport} view @param {Scene} scene
 * @returns {Tag[]} */
export function paintScene(context, view, scene) {
  const { width, height } = view.picture;
  context.save();
  context.transform(view.scaleX, 0, 0, view.scale, view.left, view.top);
  context.imageSmoothingEnabled = view.scale < 4; // close up, show the pixels that are labelled
  context.drawImage(scene.picture, 0, 0, width, height);
  context.restore();
  const white = (/** @type {Mask|Shape} */ mask, /** @type {number} */ opacity) => {
    return { ...mask, colour: "#ffffff", opacity };
  };
  paintMasks(context, view, [
    ...(scene.before ? [white(scene.before, 0)] : []),
    ...scene.shapes.map((each) => ({ ...each, opacity: each.isSelected ? 0.4 : 0.28 })),
    ...scene.proposals.map((each, at) => white(each, at ? 0.08 : 0.45)),
    ...(scene.preview ? [white(scene.preview, 0.25)] : []),
  ]);
  for (const ghost of [scene.proposals[0], scene.before?.counts ? null : scene.before]) {
    if (ghost?.box) paintGesture(context, view, { box: ghost.box });
  }
  const tags = scene.shapes.flatMap((shape) => paintBox(context, view, shape));
  for (const gesture of scene.gestures) paintGesture(context, view, gesture);
  return tags;
}

/** @param {Viewport} view @param {Box} box @returns {Box} in the canvas's pixels */
export const onCanvas = (view, [x0, y0, x1, y1]) => [...view.toCanvas(x0, y0), ...view.toCanvas(x1, y1)];

/** @param {Box} box @returns {{at: number[], sides: number[]}[]} and the numbers of it that each moves */
export function handlesOf([left, top, right, bottom]) {
  /** @type {[number, number[]][][]} */
  const [columns, rows] = [
    [[left, [0]], [right, [2]], [(left + right) / 2, []]],
    [[top, [1]], [bottom, [3]], [(top + bottom) / 2, []]],
  ];
  return columns
    .flatMap(([x, across]) => rows.map(([y, down]) => ({ at: [x, y], sides: [...across, ...down] })))
    .filter(({ sides }) => sides.length);
}

/** @param {CanvasRenderingContext2D} context @param {Viewport} view @param {Drawn} shape
 * @returns {Tag[]} */
function paintBox(context, view, shape) {
  if (!shape.box) return [];
  const box = onCanvas(view, shape.box);
  const [left, top, right, bottom] = box;
  context.strokeStyle = context.fillStyle = shape.colour;
  context.lineWidth = shape.isSelected || !shape.counts ? 2 : 1;
  context.setLineDash(shape.isOccluded ? [6, 4] : []);
  context.strokeRect(left, top, right - left, bottom - top);
  context.setLineDash([]);
  const tagTop = top < TAG_HEIGHT ? top : top - TAG_HEIGHT;
  const tagRight = left + context.measureText(shape.name).width + 10;
  context.fillRect(left - context.lineWidth / 2, tagTop, tagRight - left, TAG_HEIGHT);
  context.fillStyle = isDark(shape.colour) ? "#ffffff" : "#0b0c0f";
  context.fillText(shape.name, left + 4, tagTop + 10);
  if (shape.isDoubtful) {
    context.fillStyle = "#0b0c0f";
    context.fillRect(tagRight - 1, tagTop, 16, TAG_HEIGHT);
    context.fillStyle = DOUBT_COLOUR;
    context.fillText("?", tagRight + 4, tagTop + 10);
  }
  for (const { at } of shape.hasHandles ? handlesOf(box) : []) {
    context.fillStyle = "#ffffff";
    context.fillRect(at[0] - HANDLE / 2, at[1] - HANDLE / 2, HANDLE, HANDLE);
  }
  return [{ track: shape.track, area: [left, tagTop, tagRight, tagTop + TAG_HEIGHT] }];
}

/** @param {string} colour #rrggbb */
function isDark(colour) {
  const [red, green, blue] = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
  return 0.3 * red + 0.59 * green + 0.11 * blue < 120;
}

/** @param {CanvasRenderingContext2D} context @param {Viewport} view @param {Gesture} gesture */
export function paintGesture(context, view, { click, exclude, box, stroke }) {
  context.save();
  context.beginPath();
  [context.strokeStyle, context.lineWidth] = ["#ffffff", 1.5];
  const point = click ?? exclude;
  if (point) {
    const [x, y] = view.toCanvas(point[0], point[1]);
    context.arc(x, y, 7, 0, 2 * Math.PI);
    context.fillStyle = click ? "#16a34a" : "#dc2626";
    context.fill();
    for (const [dx, dy] of click ? [[3.5, 0], [0, 3.5]] : [[3.5, 0]]) {
      context.moveTo(x - dx, y - dy);
      context.lineTo(x + dx, y + dy);
    }
  } else if (box) {
    const [left, top, right, bottom] = onCanvas(view, box);
    context.setLineDash([5, 4]);
    context.rect(left, top, right - left, bottom - top);
  } else if (stroke) {
    const points = stroke.points.map(([x, y]) => view.toCanvas(x, y));
    const tint = stroke.mode === "subtract" ? "#dc262680" : "#ffffff70";
    context.moveTo(...points[0]);
    for (const [x, y] of points) context.lineTo(x + 0.01, y); // a path of no length is not drawn
    context.lineCap = context.lineJoin = "round";
    if (stroke.radius) [context.strokeStyle, context.lineWidth] = [tint, 2 * stroke.radius * view.scale];
    else {
      context.fillStyle = tint;
      context.fill();
      for (const [x, y] of points) context.rect(x - 2, y - 2, 4, 4);
    }
  }
  context.stroke();
  context.restore();
}
