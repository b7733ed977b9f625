// Painting the timeline. Kinds differ in height as well as colour, for those who see few colours.

import { cleared } from "./dom.js";
import { colourOfTrack, themeColours } from "./theme.js";

/**
 * @import { Frames, Span } from "./api.js"
 * @typedef {Frames & {perFrame: number}} Axis the frames in sight
 * @typedef {(name: string) => string} Colours
 */

export const GUTTER = 128; // holds the names; the stylesheet has the same figure
export const ROW = 20;
const TICK_SPACING = 70;
/** @type {[string[], string, number][]} kinds, colour and height, in the order of painting */
const LOOKS = [
  [["untracked"], "raised", 10],
  [["interpolated"], "tracked", 6],
  [["tracked", "keyframe"], "tracked", 10],
  [["accepted"], "good", 10],
  [["absent", "held_absent", "accepted_absent", "left_view", "split_off"], "muted", 2],
  [["lost"], "doubt", 5],
  [["doubtful"], "doubt", 16],
];

/** @param {HTMLCanvasElement} canvas @param {Axis} axis @param {import("./labels.js").Labels} labels */
export function paintRuler(canvas, axis, labels) {
  const [context, colour] = [cleared(canvas), themeColours()];
  context.fillStyle = colour("raised");
  context.fillRect(GUTTER, 0, canvas.clientWidth, 20);
  context.fillStyle = colour("good");
  paintBars(context, axis, labels.complete, 18, 4);
  const least = Math.max(1, TICK_SPACING / axis.perFrame);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((each) => each * power).find((each) => each >= least) ?? power;
  context.fillStyle = colour("muted");
  for (let frame = Math.ceil(axis.start / step) * step; frame < axis.stop; frame += step) {
    const x = Math.round(xOf(axis, frame + 0.5));
    context.fillRect(x, 12, 1, 8);
    const fits = x + 5 + context.measureText(String(frame)).width < canvas.clientWidth;
    if (fits) context.fillText(String(frame), x + 5, 10);
  }
  context.fillStyle = colour("bad");
  for (const { frame, resolved } of labels.comments) {
    const x = xOf(axis, frame + 0.5);
    if (!resolved && x >= GUTTER) context.fill(new Path2D(`M${x - 6} 0h12l-6 11z`));
  }
}

/** Only the rows in sight are painted, and only their timelines fetched.
 * @param {HTMLCanvasElement} canvas @param {Axis} axis
 * @param {import("./session.js").Session} session @param {number} scrolled */
export function paintRows(canvas, axis, { labels, selected, changes }, scrolled) {
  const [context, colour] = [cleared(canvas), themeColours()];
  const first = Math.floor(scrolled / ROW);
  const last = Math.ceil((scrolled + canvas.clientHeight) / ROW);
  labels.tracks.slice(first, last).forEach((track, at) => {
    const middle = (first + at + 0.5) * ROW - scrolled;
    labels.loadTimeline(track.id);
    if (track === selected) {
      context.fillStyle = colour("chosen");
      context.fillRect(0, middle - ROW / 2, canvas.clientWidth, ROW);
    }
    context.fillStyle = colourOfTrack(labels, track);
    context.fillRect(4, middle - 4, 8, 8);
    context.fillStyle = colour(track === selected ? "text" : "muted");
    const name = track.category.length > 12 ? `${track.category.slice(0, 11)}…` : track.category;
    context.fillText(`${name} ${track.id}`, 18, middle + 1, GUTTER - 26);
    const spans = labels.timeline(track.id).filter((e) => e.stop > axis.start && e.start < axis.stop);
    for (const [kinds, name, height] of LOOKS) {
      context.fillStyle = colour(name);
      paintBars(context, axis, spans.filter(({ kind }) => kinds.includes(kind)), middle, height);
    }
    context.fillStyle = colour("panel");
    paintBars(context, axis, spans.filter((span) => span.isOccluded), middle, 2);
    context.fillStyle = colour("changed");
    if (changes.last?.track === track.id) paintBars(context, axis, changes.last.ranges, middle + 8.5, 3);
    paintKeyframes(context, axis, spans, middle, colour);
  });
}

/** @param {Axis} axis @param {number} frame */
const xOf = (axis, frame) => GUTTER + (frame - axis.start) * axis.perFrame;

/** @param {CanvasRenderingContext2D} context @param {Axis} axis @param {Frames[]} ranges
 * @param {number} middle @param {number} height */
function paintBars(context, axis, ranges, middle, height) {
  let painted = GUTTER;
  for (const { start, stop } of ranges) {
    const left = Math.max(painted, Math.floor(xOf(axis, start)));
    const right = Math.ceil(xOf(axis, Math.min(stop, axis.stop)));
    if (right > left) context.fillRect(left, middle - height / 2, right - left, height);
    painted = Math.max(painted, right);
  }
}

/** @param {CanvasRenderingContext2D} context @param {Axis} axis @param {Span[]} spans
 * @param {number} middle @param {Colours} colour */
function paintKeyframes(context, axis, spans, middle, colour) {
  const [ink, paper, stride] = [colour("text"), colour("panel"), Math.ceil(6 / axis.perFrame)];
  let frame = Math.floor(axis.start);
  for (const { start, stop, kind } of spans) {
    if (kind !== "keyframe" && kind !== "absent") continue;
    [context.fillStyle, context.strokeStyle] = kind === "keyframe" ? [ink, paper] : [paper, ink];
    for (frame = Math.max(frame, start); frame < Math.min(stop, axis.stop); frame += stride) {
      const diamond = new Path2D(`M${xOf(axis, frame + 0.5)} ${middle - 7}l7 7l-7 7l-7 -7z`);
      context.fill(diamond);
      context.stroke(diamond);
    }
  }
}
