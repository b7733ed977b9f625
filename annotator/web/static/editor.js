// Wires the parts of an open video together, and draws them.

import { actionsOn, trackerSettings } from "./actions.js";
import { get, send } from "./api.js";
import { Canvas } from "./canvas.js";
import { drawCategories } from "./categories.js";
import { drawControls, drawRendering, drawTransport } from "./controls.js";
import { drawDetails } from "./details.js";
import { byId, element, options, setText } from "./dom.js";
import { save, travel } from "./edits.js";
import { drawGuidance } from "./guidance.js";
import { NamePrompt } from "./naming.js";
import { drawObjects } from "./objects.js";
import { drawReview, setUpReview } from "./review.js";
import { Session } from "./session.js";
import { drawSheet } from "./sheet.js";
import { notify } from "./status.js";
import { colourOfTrack } from "./theme.js";
import { Timeline } from "./timeline.js";

/** @import { Gesture } from "./canvas.js" */

const ADDRESS_AFTER_MILLISECONDS = 200; // browsers limit how often the address may change

/** @type {Session|null} */ export let session = null;
/** @type {Canvas} */ export let canvas;
/** @type {Timeline} */ let timeline;
/** @type {NamePrompt} */ let naming;
/** @type {string|null} */ let shownFailure = null;
let isDrawWanted = false;
let addressTimer = 0;

export function setUpEditor() {
  canvas = new Canvas(byId("canvas"), {
    // A plain click on a new object is the one thing that leaves the video playing.
    onPress: (frame, isDrawing) => (isDrawing || !session?.wouldMakeObject) && session?.player.pause(frame),
    onGesture: applyGesture,
    onPick: (id) => session?.select(id),
    onHover: (point) => session?.clicking.hover(point, byId("category").value.trim()),
    onView: requestDraw,
  });
  timeline = new Timeline();
  naming = new NamePrompt({ onUndo: () => travel("undo", session?.video.id) });
  setUpReview(() => session);
  byId("frame").onblur = requestDraw;
  // Naming the next object must never leave clicks going to the last one. Tab may pass through.
  byId("category").oninput = byId("category").onpointerdown = () => session?.select(null);
  byId("frame").onchange = () => session?.player.seek(Number(byId("frame").value));
  byId("radius").oninput = () => (canvas.radius = Number(byId("radius").value));
  byId("polygon-mode").oninput = requestDraw;
  byId("intensity-form").onsubmit = (event) => {
    event.preventDefault();
    const [low, high] = [byId("window-low").valueAsNumber, byId("window-high").valueAsNumber];
    save(`videos/${session?.video.id}/rendering/window`, { low, high });
  };
  byId("window-auto").onclick = byId("manage-colours").onclick = () => {
    byId("intensity-form").reset();
    save(`videos/${session?.video.id}/rendering/reset`);
  };
  byId("options").ontoggle = () => offerTrackers().catch(notify);
  // Weights are added in a terminal.
  addEventListener("focus", () => byId("options").open && offerTrackers().catch(notify));
}

/** @param {import("./api.js").Video|null} video @param {number} frame */
export function openVideo(video, frame = 0) {
  clearTimeout(addressTimer);
  naming.answer("");
  session?.close();
  session = video && new Session(video, { onFrame: requestDraw, onLabels: drawLabels });
  byId("canvas").dataset.shown = "";
  if (!session) return undefined;
  canvas.open(session.video);
  timeline.open(session);
  session.player.frames.suitScale(canvas.viewport.scale * devicePixelRatio);
  session.player.seek(frame);
  byId("canvas").focus();
  return session.labels.sync();
}

/** @param {string} action */
export async function runInVideo(action) {
  const done = session && actionsOn(session, canvas, timeline)[action]();
  requestDraw();
  await done;
  requestDraw();
}

/** @param {Gesture} gesture @param {number} frame */
async function applyGesture(gesture, frame) {
  const own = session;
  if (!own) return;
  const isNew = own.wouldMakeObject && !gesture.exclude && gesture.stroke?.mode !== "subtract";
  const isLive = isNew && own.player.isPlaying;
  const target = isLive ? { id: null } : own.target; // unselected, so the next click starts another
  const category = byId("category").value.trim();
  if (isNew && !isLive) byId("category").value = ""; // or the next object clicked would silently take it
  if (isNew && category) naming.suggestion = category;
  const made = own.apply(gesture, frame, category, target);
  // At once, not when the mask arrives: letters typed meanwhile would be taken for shortcuts.
  const named = isNew && !category ? naming.ask((name) => nameObject(own, target, name)) : null;
  if (!(await made) && isNew) {
    naming.answer("");
    byId("category").value ||= category;
  } else if (isLive) {
    await named;
    if (own.player.isPlaying) own.player.seek(frame);
    own.track(target, trackerSettings());
  }
}

/** @param {Session} own @param {Session["target"]} target @param {string} category */
function nameObject(own, target, category) {
  own.editSelected((id) => send(`tracks/${id}`, { category }, "PATCH"), target);
}

/** @param {string} category */
function pickCategory(category) {
  if (naming.isOpen) return naming.answer(category);
  byId("category").value = category;
  session?.select(null);
}

async function offerTrackers() {
  /** @type {{name: string, title: string, missing: string|null}[]} */
  const trackers = await get("trackers");
  const choices = trackers.map(({ name, title, missing }) => [name, missing ? `${title} (no weights)` : title]);
  byId("tracker").replaceChildren(...options(choices, byId("tracker").value));
  byId("tracker").oninput = () => {
    const parts = trackers.find(({ name }) => name === byId("tracker").value)?.missing?.split(/(https:\S+)/) ?? [];
    const link = (/** @type {string} */ href) => element("a", { href, target: "_blank", rel: "noreferrer" }, new URL(href).host);
    byId("tracker-missing").replaceChildren(...parts.map((part, at) => (at % 2 ? link(part) : part)));
  };
  byId("tracker").oninput();
}

export function drawLabels() {
  if (!session) return;
  const { labels } = session;
  drawObjects(session, pickCategory);
  timeline.draw();
  drawControls(session);
  drawRendering(session);
  drawReview(session);
  drawCategories(labels);
  drawSheet();
  if (labels.failure && labels.failure !== shownFailure) {
    notify(new Error(`Tracking stopped. ${labels.failure}`));
  }
  shownFailure = labels.failure;
  requestDraw();
}

function requestDraw() {
  if (!isDrawWanted) requestAnimationFrame(drawFrame);
  isDrawWanted = true;
}

function drawFrame() {
  isDrawWanted = false;
  if (!session) return;
  const { player, video } = session;
  if (player.frames.suitScale(canvas.viewport.scale * devicePixelRatio)) player.reload();
  canvas.polygonMode = session.selected ? byId("polygon-mode").value : "replace";
  canvas.isPicking = session.picking !== null;
  canvas.draw(sceneOf(session));
  byId("canvas").dataset.shown = player.shown ? `${video.id}/${player.shown.frame}` : "";
  byId("canvas").toggleAttribute("data-draft", Boolean(player.shown?.isDraft));
  setText("zoom", `${Math.round(canvas.viewport.scale * 100)}%`);
  timeline.follow(player.wanted);
  drawTransport(session);
  drawGuidance(session, canvas);
  drawDetails(session);
  clearTimeout(addressTimer);
  const [before, address] = [location.hash, `#video=${video.id}&frame=${player.wanted}`];
  const isOwn = () => location.hash === before && new URLSearchParams(before.slice(1)).get("video") === `${video.id}`;
  addressTimer = setTimeout(() => isOwn() && history.replaceState(null, "", address), ADDRESS_AFTER_MILLISECONDS);
}

/** @param {Session} session @returns {import("./scene.js").Scene|null} */
function sceneOf({ labels, player, selected, hidden, unanswered, clicking, changes, finding }) {
  if (!player.shown) return null;
  const { frame, picture } = player.shown;
  const canResize = !labels.readOnly && ["click", "box"].includes(canvas.tool);
  const shapes = player.shown.shapes.flatMap((shape) => {
    const track = labels.track(shape.track);
    if (!track || hidden.has(track.id)) return [];
    const isSelected = track.id === selected?.id;
    const [name, colour] = [`${track.category} ${track.id}`, colourOfTrack(labels, track)];
    return { ...shape, name, colour, isSelected, hasHandles: isSelected && canResize && !track.locked };
  });
  // Masks are painted over each other: the smaller on top, so that a plate shows on its car.
  const size = (/** @type {typeof shapes[0]} */ { box }) => (box ? (box[2] - box[0]) * (box[3] - box[1]) : 0);
  shapes.sort((a, b) => size(b) - size(a));
  const clicks = (clicking.prompt?.clicks ?? []).map(({ x, y, include }) => {
    return { [include ? "click" : "exclude"]: [x + 0.5, y + 0.5] };
  });
  const gestures = [...clicks, ...unanswered.filter((each) => each.frame === frame || player.isPlaying)];
  const { proposals } = finding;
  const preview = proposals.length ? undefined : clicking.preview;
  return { frame, picture, shapes, gestures, proposals, preview, before: changes.before };
}
