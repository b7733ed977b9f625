// Brings the buttons and the progress in line with the session.

import { byId, clock, counted, nameFrames, setText } from "./dom.js";
import { showFraction } from "./status.js";

/**
 * @import { Job, ProjectState } from "./api.js"
 * @import { Session } from "./session.js"
 */

/** What follows the frame. @param {Session} session */
export function drawTransport(session) {
  const { player, video, shape, clicking, range } = session;
  if (document.activeElement !== byId("frame")) byId("frame").value = player.wanted;
  const time = `${clock(player.wanted / video.fps)} of ${clock(video.frameCount / video.fps)}`;
  setText("position", `/ ${player.last} · ${time}`);
  const { reading = 0, readingCount = 0 } = clicking.prompt ?? {};
  byId("reading").disabled = readingCount < 2;
  setText("reading-text", `Other reading${readingCount > 1 ? ` (${reading + 1} of ${readingCount})` : ""}`);
  setText("scope", range ? `On ${nameFrames(range)}` : "On this frame");
  setText("accept", isAccepted(session) ? "Withdraw" : "Accept");
  setText("complete", isComplete(session) ? "Not complete" : "Complete");
  byId("keyframe").ariaPressed = String(Boolean(shape?.isKeyframe));
  byId("occluded").ariaPressed = String(Boolean(shape?.isOccluded));
  const state = player.isPlaying ? "Pause" : "Play";
  if (byId("play").ariaLabel === state) return;
  byId("play").ariaLabel = state;
  byId("play").querySelector("use").setAttribute("href", `#i-${state.toLowerCase()}`);
}

/** Whether accepting the scope would change nothing, and withdrawing would. @param {Session} session */
export function isAccepted({ labels, selected, scope }) {
  const spans = selected ? labels.timeline(selected.id) : [];
  const kinds = spans.filter((e) => e.start < scope.stop && e.stop > scope.start).map((e) => e.kind);
  const open = kinds.filter((kind) => !["keyframe", "absent", "split_off", "untracked"].includes(kind));
  return open.length > 0 && open.every((kind) => kind.startsWith("accepted"));
}

/** With no range marked, this is about the whole video. @param {Session} session */
export function isComplete({ labels, range, video }) {
  const { start, stop } = range ?? { start: 0, stop: video.frameCount };
  return labels.complete.some((each) => each.start <= start && each.stop >= stop);
}

/** @param {ProjectState} state */
export function drawUndo(state) {
  for (const way of /** @type {const} */ (["undo", "redo"])) {
    byId(way).disabled = !state[way];
    byId(way).title = state[way] ? `${byId(way).ariaLabel}: ${state[way]}` : "";
  }
}

/** What follows the labels. @param {Session} session */
export function drawControls({ labels, selected, range, doubtfulCount }) {
  drawUndo(labels);
  byId("selected").hidden = !selected;
  for (const each of byId("editor").querySelectorAll("[data-needs]")) {
    const isMet = { object: selected && !selected.locked, objects: labels.tracks.length, rights: true };
    each.disabled = Boolean(labels.readOnly) || !isMet[/** @type {"object"} */ (each.dataset.needs)];
  }
  for (const each of byId("editor").querySelectorAll(".ct-boxes-only")) each.hidden = selected?.hasMasks;
  byId("clear-range").hidden = !range;
  setText("track-text", selected ? `Track ${selected.category}` : "Track");
  setText("doubt-count", doubtfulCount ? doubtfulCount.toLocaleString("en") : "");
  byId("next-doubt").title = doubtfulCount === null ? "" : `${counted(doubtfulCount, "doubtful frame")} left`;
  drawJobs(labels.ownJobs);
}

let drawnRendering = null;

export function drawRendering({ rendering }) {
  byId("intensity").hidden = !rendering?.window;
  byId("manage-colours").hidden = !rendering?.lacksColorManagement;
  byId("rendering").hidden = byId("intensity").hidden && byId("manage-colours").hidden;
  if (rendering === drawnRendering) return;
  drawnRendering = rendering;
  for (const end of ["low", "high"]) byId(`window-${end}`).defaultValue = rendering?.window?.[end] ?? "";
  byId("intensity-form").reset();
}

/** @param {Job[]} jobs @returns {string} empty until a speed is known */
export function timeLeft(jobs) {
  if (jobs.some((job) => job.secondsLeft === null)) return "";
  return `${clock(Math.ceil(jobs.reduce((sum, job) => sum + (job.secondsLeft ?? 0), 0)))} left`;
}

/** @param {Job[]} jobs */
function drawJobs(jobs) {
  byId("job").hidden = !jobs.length;
  if (!jobs.length) return;
  const done = jobs.reduce((sum, job) => sum + job.done, 0);
  const total = jobs.reduce((sum, job) => sum + job.remaining, done);
  const isMending = jobs.some((job) => job.mending); // ends when it agrees, so has no known length
  const isRunning = jobs.some((job) => job.state === "running");
  const parts = isMending ? ["Re-tracking"] : [`Tracking ${Math.floor((100 * done) / total)}%`, timeLeft(jobs)];
  setText("job-text", isRunning ? parts.filter(Boolean).join(" · ") : "Queued");
  showFraction(byId("job-bar"), isMending || !isRunning ? null : done / total);
}
