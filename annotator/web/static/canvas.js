// The pointer on the picture. It has one tool, reports finished gestures and knows nothing of saving.

import { cleared } from "./dom.js";
import { handlesOf, onCanvas, paintGesture, paintScene } from "./scene.js";
import { Viewport } from "./viewport.js";

/**
 * @import { Box } from "./api.js"
 * @import { Scene, Tag } from "./scene.js"
 * @typedef {{points: number[][], radius?: number, mode: string}} Stroke
 * @typedef {{click?: number[], exclude?: number[], box?: Box, stroke?: Stroke,
 *   boxesOnly?: boolean}} Gesture
 * @typedef {{mode: string, frame: number, from: number[], to: number[], moved: boolean,
 *   stroke?: Stroke, grip?: {box: Box, sides: number[]}}} Drag
 */

const DRAG_PIXELS = 5; // a press that moves less is a click
const REACH_PIXELS = 7; // of a handle, and of a polygon's first corner
const WHEEL_ZOOM = 0.0015;
const CURSORS = { "01": "nwse", 23: "nwse", "03": "nesw", 21: "nesw", 0: "ew", 2: "ew", 1: "ns", 3: "ns" };

export class Canvas {
  viewport = new Viewport({ width: 1, height: 1, pixelAspect: 1 });
  /** @type {string} click, box, polygon, brush or eraser */ tool = "click";
  radius = 10;
  polygonMode = "replace";
  isPicking = false;
  /** @type {number[][]} */ corners = [];
  #cornersFrame = 0;
  /** @type {Drag|null} */ #drag = null;
  /** @type {number[]|null} */ #pointer = null;
  /** @type {Scene|null} */ #scene = null;
  /** @type {Tag[]} */ #tags = [];

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {{onPress: (frame: number, isDrawing: boolean) => void, onView: () => void,
   *   onGesture: (gesture: Gesture, frame: number) => void, onPick: (track: number) => void,
   *   onHover: (point: number[]|null) => void}} on
   */
  constructor(canvas, on) {
    this.canvas = canvas;
    this.on = on;
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => this.#press(event);
    canvas.onpointermove = (event) => this.#move(this.#pointOf(event));
    canvas.onpointerup = () => this.#release();
    canvas.onpointercancel = () => this.cancel();
    canvas.onpointerleave = () => this.#hover(null);
    canvas.ondblclick = () => this.closePolygon();
    canvas.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    new ResizeObserver(() => this.resize()).observe(canvas);
  }

  /** @param {import("./api.js").Video} video */
  open(video) {
    this.viewport = new Viewport(video);
    this.cancel();
    this.resize();
  }

  resize() {
    this.viewport.resize(this.canvas.clientWidth, this.canvas.clientHeight);
    this.on.onView();
  }

  /** @returns {boolean} whether something was being drawn */
  cancel() {
    const wasDrawing = this.#drag !== null || this.corners.length > 0;
    [this.#drag, this.corners] = [null, []];
    this.on.onView();
    return wasDrawing;
  }

  /** @returns {boolean} whether there was one to close */
  closePolygon() {
    const points = this.corners;
    if (points.length < 3) return false;
    this.cancel();
    this.on.onGesture({ stroke: { points, mode: this.polygonMode } }, this.#cornersFrame);
    return true;
  }

  /** @param {Scene|null} scene */
  draw(scene) {
    const [context, view] = [cleared(this.canvas), this.viewport];
    this.#scene = scene;
    if (!scene) return;
    this.#tags = paintScene(context, view, scene);
    const drawn = this.#drag?.moved || this.#drag?.stroke ? this.#gestureOf(this.#drag) : null;
    if (drawn) paintGesture(context, view, drawn);
    if (this.corners.length) {
      const points = this.#pointer ? [...this.corners, this.#inPicture(this.#pointer)] : this.corners;
      paintGesture(context, view, { stroke: { points, mode: this.polygonMode } });
    }
    if (this.#pointer && this.#isPainting) {
      context.beginPath();
      context.arc(this.#pointer[0], this.#pointer[1], this.radius * view.scale, 0, 2 * Math.PI);
      [context.strokeStyle, context.lineWidth] = ["#ffffff", 1];
      context.stroke();
    }
  }

  get #isPainting() {
    return this.tool === "brush" || this.tool === "eraser";
  }

  /** @param {MouseEvent} event @returns {[number, number]} */
  #pointOf(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    return [event.clientX - left, event.clientY - top];
  }

  #inPicture = (/** @type {number[]} */ [x, y]) => this.viewport.toPicture(x, y);

  /** @param {PointerEvent} event */
  #press(event) {
    if (event.button > 2 || !this.#scene) return;
    const [at, { frame }] = [this.#pointOf(event), this.#scene];
    const isOther = event.button === 2 || event.altKey;
    /** @type {Drag} */
    const drag = (this.#drag = { mode: isOther ? "other" : "main", frame, from: at, to: at, moved: false });
    this.canvas.setPointerCapture(event.pointerId);
    if (event.button === 1 || event.shiftKey) return void (drag.mode = "pan");
    if (this.isPicking || event.ctrlKey || event.metaKey) return void (drag.mode = "pick");
    if (this.#isPainting) {
      const mode = isOther === (this.tool === "brush") ? "subtract" : "add";
      drag.stroke = { points: [this.#inPicture(at)], radius: this.radius, mode };
    } else if (!isOther) drag.grip = this.#gripAt(at);
    this.on.onPress(frame, this.tool !== "click" || isOther);
    this.on.onView();
  }

  /** @param {number[]} at */
  #move(at) {
    const drag = this.#drag;
    if (!drag) return this.#hover(at);
    this.#pointer = at;
    const pans = drag.mode !== "main" && !drag.stroke;
    if (!drag.moved && distance(at, drag.from) > DRAG_PIXELS) {
      drag.moved = true;
      if (!pans) this.on.onPress(drag.frame, true);
    }
    if (drag.stroke && distance(at, drag.to) >= 1) drag.stroke.points.push(this.#inPicture(at));
    else if (!drag.moved) return;
    if (pans) this.viewport.pan(at[0] - drag.to[0], at[1] - drag.to[1]);
    drag.to = at;
    this.on.onView();
  }

  /** @param {number[]|null} at */
  #hover(at) {
    this.#pointer = at;
    const sides = at && this.#gripAt(at)?.sides.join("");
    const isTag = at && (this.isPicking || this.#tagAt(at));
    const resize = /** @type {Record<string, string>} */ (CURSORS)[sides ?? ""];
    this.canvas.style.cursor = resize ? `${resize}-resize` : isTag ? "pointer" : sides ? "move" : "";
    this.on.onHover(at && this.tool === "click" && !isTag ? this.#inPicture(at) : null);
    if (this.#isPainting || this.corners.length) this.on.onView();
  }

  #release() {
    const drag = this.#drag;
    this.#drag = null;
    this.on.onView();
    if (!drag || drag.mode === "pan") return;
    const tag = drag.mode === "main" && !drag.moved ? this.#tagAt(drag.from) : undefined;
    const picked = drag.mode === "pick" ? this.#objectAt(drag.from) : tag?.track;
    if (picked) return this.on.onPick(picked);
    if (drag.mode === "pick") return;
    if (this.tool === "polygon") return this.#addCorner(drag);
    const gesture = this.#gestureOf(drag);
    if (gesture) this.on.onGesture(gesture, drag.frame);
  }

  /** @param {Drag} drag */
  #addCorner({ mode, moved, to, frame }) {
    if (!this.corners.length) this.#cornersFrame = frame;
    const isNear = (/** @type {number[]|undefined} */ corner, /** @type {number} */ reach) =>
      corner && distance(this.viewport.toCanvas(corner[0], corner[1]), to) <= reach;
    if (mode === "other") return void (moved || this.corners.pop());
    if (isNear(this.corners[0], REACH_PIXELS) && this.closePolygon()) return;
    if (!isNear(this.corners.at(-1), 2)) this.corners.push(this.#inPicture(to));
  }

  /** @param {Drag} drag @returns {Gesture|null} */
  #gestureOf({ mode, from, to, moved, stroke, grip }) {
    const [start, end] = [from, to].map(this.#inPicture);
    if (stroke) return { stroke };
    if (!moved) return this.tool === "click" ? { [mode === "main" ? "click" : "exclude"]: start } : null;
    if (mode !== "main" || this.tool === "polygon") return null;
    const shift = (/** @type {number} */ value, /** @type {number} */ side) =>
      grip?.sides.includes(side) ? value + end[side % 2] - start[side % 2] : value;
    const [x0, y0, x1, y1] = grip ? grip.box.map(shift) : [...start, ...end];
    const { min, max } = Math;
    return { box: [min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)], boxesOnly: this.tool === "box" };
  }

  /** A handle of the selected box or, where it has no mask, its inside. @param {number[]} at */
  #gripAt(at) {
    const shape = this.#scene?.shapes.find((each) => each.hasHandles);
    if (!shape?.box) return undefined;
    const area = onCanvas(this.viewport, shape.box);
    const handle = handlesOf(area).find((each) => distance(each.at, at) <= REACH_PIXELS);
    const sides = handle?.sides ?? (!shape.counts && holds(area, at) ? [0, 1, 2, 3] : null);
    return sides ? { box: shape.box, sides } : undefined;
  }

  /** The name of an object that is not selected. @param {number[]} at */
  #tagAt(at) {
    if (this.#isPainting || this.corners.length) return undefined;
    const selected = this.#scene?.shapes.find((each) => each.isSelected)?.track;
    return this.#tags.findLast(({ area, track }) => track !== selected && holds(area, at));
  }

  /** The one named there, or else the smallest round the point. @param {number[]} at */
  #objectAt(at) {
    const size = (/** @type {Box} */ box) => (box[2] - box[0]) * (box[3] - box[1]);
    const round = (this.#scene?.shapes ?? [])
      .flatMap(({ box, track, isSelected }) => (box && !isSelected ? [{ box, track }] : []))
      .filter(({ box }) => holds(box, this.#inPicture(at)));
    return (this.#tagAt(at) ?? round.sort((a, b) => size(a.box) - size(b.box))[0])?.track;
  }

  /** @param {WheelEvent} event */
  #wheel(event) {
    event.preventDefault();
    const pinch = event.ctrlKey ? 6 : 1; // a trackpad's pinch comes as small steps with Ctrl
    this.viewport.zoom(Math.exp(-event.deltaY * WHEEL_ZOOM * pinch), ...this.#pointOf(event));
    this.on.onView();
  }
}

/** @param {number[]} a @param {number[]} b */
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

/** @param {Box} box @param {number[]} point */
const holds = ([x0, y0, x1, y1], [x, y]) => x0 <= x && x < x1 && y0 <= y && y < y1;
