// What each button and key does in an open video.

import { get, send } from "./api.js";
import { isAccepted, isComplete } from "./controls.js";
import { byId, nameFrames } from "./dom.js";
import { edit, save } from "./edits.js";
import { turnIntoMasks } from "./masking.js";
import { deleteObject, startRenaming, toggleLock } from "./objects.js";
import { openSheet } from "./sheet.js";
import { notify } from "./status.js";

/**
 * @import { Canvas } from "./canvas.js"
 * @import { Session } from "./session.js"
 * @import { Timeline } from "./timeline.js"
 * @typedef {Record<string, () => unknown>} Actions
 */

const ZOOM_STEP = 1.5;
const BRUSH_STEP = 1.3;

/** @param {Session} session @param {Canvas} canvas @param {Timeline} timeline @returns {Actions} */
export const actionsOn = (session, canvas, timeline) => ({
  ...moving(session, canvas, timeline),
  ...drawing(session, canvas),
  ...onFrames(session, canvas),
  ...onObjects(session),
});

export const trackerSettings = () => ({ tracker: byId("tracker").value || "sam2", quality: byId("quality").value || null });

/** @param {Session} session @param {Canvas} canvas @param {Timeline} timeline @returns {Actions} */
function moving(session, canvas, timeline) {
  const { labels, player, selected } = session;
  const step = (/** @type {number} */ frames) => () => player.seek(player.wanted + frames);
  const stepToKeyframe = (/** @type {number} */ direction) => async () => {
    if (!selected) {
      const query = `frame=${player.wanted}&backward=${direction < 0}`;
      const frame = await get(`videos/${session.video.id}/next-keyframe?${query}`);
      if (frame !== null) player.seek(frame);
      return;
    }
    await labels.loadTimeline(selected.id);
    const from = player.wanted + direction;
    const frames = labels
      .timeline(selected.id)
      .filter(({ kind }) => kind === "keyframe" || kind === "absent")
      .filter(({ start, stop }) => (direction > 0 ? stop > from : start <= from))
      .map(({ start, stop }) => (direction > 0 ? Math.max(start, from) : Math.min(stop - 1, from)));
    if (frames.length) player.seek(frames.reduce((a, b) => (direction * (a - b) < 0 ? a : b)));
  };
  const stepToObject = (/** @type {number} */ direction) => () => {
    const at = selected ? labels.tracks.indexOf(selected) + direction : Math.min(0, direction);
    session.picking = null;
    session.select(labels.tracks.at(at % labels.tracks.length)?.id ?? null);
  };
  const goToDoubt = (/** @type {boolean} */ backward) => async () => {
    await session.goToDoubt(backward);
    if (session.shape?.box) canvas.viewport.reveal(session.shape.box);
  };
  return {
    play() {
      if (player.isPlaying) return player.pause();
      if (player.wanted === player.last) player.seek(0);
      return player.play();
    },
    previous: step(-1),
    next: step(1),
    back: step(-10),
    forward: step(10),
    first: () => player.seek(0),
    last: () => player.seek(player.last),
    previousKeyframe: stepToKeyframe(-1),
    nextKeyframe: stepToKeyframe(1),
    previousObject: stepToObject(-1),
    nextObject: stepToObject(1),
    previousDoubt: goToDoubt(true),
    nextDoubt: goToDoubt(false),
    async bestToCorrect() {
      if (!selected) return notify("Select an object first.");
      const frame = await get(`tracks/${selected.id}/frame-to-correct`);
      if (frame === null) return notify("This object has no tracked frame left to check.");
      session.mark(null);
      await player.seek(frame);
      if (session.shape?.box) canvas.viewport.reveal(session.shape.box);
    },
    zoomIn: () => canvas.viewport.zoom(ZOOM_STEP),
    zoomOut: () => canvas.viewport.zoom(1 / ZOOM_STEP),
    fit: () => canvas.viewport.fit(),
    timelineIn: () => timeline.zoom(2),
    timelineOut: () => timeline.zoom(1 / 2),
  };
}

/** @param {Session} session @param {Canvas} canvas @returns {Actions} */
function drawing(session, canvas) {
  const { finding } = session;
  const take = (/** @type {string} */ tool) => () => {
    canvas.cancel();
    session.clicking.hover(null);
    canvas.tool = tool;
  };
  const resize = (/** @type {number} */ factor) => () => {
    byId("radius").value = (factor > 1 ? Math.ceil : Math.floor)(canvas.radius * factor);
    canvas.radius = Number(byId("radius").value);
  };
  const askForCategory = () => {
    session.select(null);
    byId("tab-objects").click();
    byId("category").focus();
    byId("category").select();
  };
  return {
    ...Object.fromEntries(["click", "box", "polygon", "brush", "eraser"].map((e) => [`${e}Tool`, take(e)])),
    smallerBrush: resize(1 / BRUSH_STEP),
    largerBrush: resize(BRUSH_STEP),
    newObject: () => canvas.closePolygon() || askForCategory(),
    finish: () => canvas.closePolygon(),
    escape() {
      if (canvas.cancel() || finding.stop()) return;
      if (session.picking) session.select(session.target.id);
      else if (session.range) session.mark(null);
      else session.select(null);
    },
    findAll() {
      const category = byId("category").value.trim() || session.selected?.category;
      if (!category) return askForCategory(), notify("Type the category to look for.");
      session.select(null);
      return finding.find(category);
    },
    drop: () => finding.proposals.length && finding.decide(false),
    nextReading: () => session.editFrame("next-reading"),
  };
}

/** @param {Session} session @param {Canvas} canvas @returns {Actions} */
function onFrames(session, canvas) {
  const { player, video, range, shape, finding } = session;
  const whole = { start: 0, stop: video.frameCount };
  const kept = range?.isDoubt ? null : range;
  return {
    markStart: () => session.mark({ start: player.wanted, stop: kept && kept.stop > player.wanted ? kept.stop : whole.stop }),
    markEnd: () => session.mark({ start: kept && kept.start <= player.wanted ? kept.start : 0, stop: player.wanted + 1 }),
    markAll: () => session.mark(whole),
    clearRange: () => session.mark(null),
    accept: () => (finding.proposals.length ? finding.decide(true) : session.editScope("accept", { on: !isAccepted(session) })),
    absent: () => session.editScope("absent"),
    absentOnward: () => session.editScope("absent", { onward: true }),
    hidden: () => session.editScope("absent", { occluded: true }),
    occluded: () => session.editScope("partly-occluded", { on: !shape?.isOccluded }),
    erase: () => (canvas.corners.length ? canvas.corners.pop() : session.editScope("erase")),
    keyframe: () => session.editFrame("keyframe", { on: !shape?.isKeyframe }),
    interpolate: () => session.editScope("interpolate", range ? {} : whole),
    retrack() {
      const { start, stop } = session.scope;
      session.mark(null);
      return session.track(session.target, { ...trackerSettings(), frames: [start, stop], again: true });
    },
    complete() {
      const [{ start, stop }, on] = [range ?? whole, !isComplete(session)];
      session.mark(null);
      return edit(async () => {
        await send(`videos/${video.id}/complete`, { start, stop, on });
        notify(`Marked ${nameFrames({ start, stop })} ${on ? "complete" : "not complete"}.`);
      });
    },
  };
}

/** @param {Session} session @returns {Actions} */
function onObjects(session) {
  const { labels, selected, video, range } = session;
  const track = (/** @type {Session["target"]|null} */ target) => () => {
    session.mark(null);
    const frames = range && !range.isDoubt ? [range.start, range.stop] : null;
    return session.track(target, { ...trackerSettings(), frames });
  };
  const pick = (/** @type {"merge"|"swap"} */ purpose) => () => {
    session.player.pause();
    session.picking = selected ? purpose : null;
  };
  const toMasks = (/** @type {number[]} */ boxed) => turnIntoMasks([{ id: video.id, boxed }]);
  return {
    rename: () => selected && (byId("tab-objects").click(), startRenaming(session, selected)),
    delete: () => selected && deleteObject(selected),
    lock: () => selected && toggleLock(selected),
    hide: () => selected && session.toggleHidden(selected.id),
    sheet: () => (selected ? openSheet(session, selected) : notify("Select an object first.")),
    merge: pick("merge"),
    swap: pick("swap"),
    async split() {
      const id = await session.editFrame("split");
      if (id) session.select(id);
    },
    toMasks: () => selected && toMasks([selected.id]),
    allToMasks: () => toMasks(labels.tracks.filter((e) => !e.hasMasks && !e.locked).map((e) => e.id)),
    track: track(session.wouldMakeObject ? null : session.target),
    trackAll: track(null),
    cancel: () => labels.ownJobs.map((job) => save(`jobs/${job.id}/cancel`)),
  };
}
