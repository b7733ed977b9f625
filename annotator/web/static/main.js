// Starts the page, and shows what the address names: a video, or the home page.

import { get, sawChange } from "./api.js";
import { openCategories, setUpCategories } from "./categories.js";
import { byId, setText } from "./dom.js";
import { drawLabels, openVideo, runInVideo, session, setUpEditor } from "./editor.js";
import { afterEachEdit, coalesced, travel } from "./edits.js";
import { listenForEvents } from "./events.js";
import { openExport } from "./export.js";
import { knownVideos, setUpHome, syncHome } from "./home.js";
import { listenForKeys } from "./keys.js";
import { setUpPeople } from "./people.js";
import { dismiss, hasUnsavedWork, notify } from "./status.js";
import { setUpTheme } from "./theme.js";

export { canvas, session } from "./editor.js";

const HOME_PAUSE_MILLISECONDS = 1000; // between looks, while a job keeps changing things

/** @type {Record<string, () => unknown>} those that need no open video */
const ACTIONS = {
  undo: () => travel("undo", session?.video.id),
  redo: () => travel("redo", session?.video.id),
  categories: () => openCategories(session?.video.id),
  export: () => openExport(session?.video.id ?? null),
  import: async () => (await import("./import.js")).openImport(session?.video.id ?? null),
  save: () => notify("Every edit is saved as you make it."),
  help: () => byId("help").showModal(),
};

export async function start() {
  setUpEditor();
  setUpHome();
  setUpCategories();
  setUpTheme(drawLabels);
  listenToControls();
  listenForKeys(run, applies);
  afterEachEdit(() => session?.labels.sync() ?? syncHome());
  const followHome = coalesced(async () => {
    if (!session) await syncHome();
    await new Promise((resolve) => setTimeout(resolve, HOME_PAUSE_MILLISECONDS));
  });
  addEventListener("beforeunload", (event) => hasUnsavedWork() && event.preventDefault());
  addEventListener("hashchange", () => openAddress().catch(notify));
  await setUpPeople().then(openAddress).catch(notify);
  listenForEvents((videos) => {
    if (!session) followHome().catch(notify);
    else if (!videos || videos.includes(session.video.id)) session.labels.sync().catch(notify);
  });
}

/** @param {string} action */
async function run(action) {
  try {
    await (action in ACTIONS ? ACTIONS[action]() : runInVideo(action));
  } catch (error) {
    notify(/** @type {Error} */ (error));
  }
}

/** @param {string} action @param {string} keys */
function applies(action, keys) {
  if (!session) return action in ACTIONS;
  if (!keys.endsWith("Tab")) return true;
  // Past the last object, or before the first, Tab leaves the picture for the other controls.
  const { labels, selected } = session;
  return action === "nextObject" ? selected !== labels.tracks.at(-1) : Boolean(selected) && selected !== labels.tracks[0];
}

/** A control that kept the focus after the mouse, or Enter, would swallow the shortcuts. */
function listenToControls() {
  const editor = byId("editor");
  let isMouse = false;
  const leave = (/** @type {HTMLElement} */ control) => {
    if (document.activeElement === control && !control.closest("dialog, #home")) byId("canvas").focus();
  };
  editor.addEventListener("pointerdown", () => (isMouse = true));
  editor.addEventListener("click", (/** @type {MouseEvent & {target: HTMLElement}} */ event) => {
    const button = /** @type {HTMLElement|null} */ (event.target.closest("button, summary"));
    if (button && event.detail) leave(button);
    if (button?.dataset.action) run(button.dataset.action);
  });
  editor.addEventListener("change", (/** @type {{target: HTMLElement}} */ { target }) => {
    if (isMouse && target.matches("select, [type=range], [type=checkbox]")) leave(target);
  });
  editor.addEventListener("keydown", (/** @type {KeyboardEvent & {target: HTMLInputElement}} */ event) => {
    isMouse = false;
    const { key, target, isComposing } = event;
    const isDone = !isComposing && (key === "Escape" || (key === "Enter" && !target.form));
    if (!isDone || !target.matches("input, select")) return;
    leave(target);
    if (key === "Enter" && target.closest("dialog")) target.blur();
  });
  byId("dismiss").onclick = dismiss;
}

async function openAddress() {
  const hash = location.hash;
  const address = new URLSearchParams(hash.slice(1));
  const [id, frame] = [Number(address.get("video")), Number(address.get("frame")) || 0];
  if (session?.video.id === id) return address.has("frame") && session.player.seek(frame);
  dismiss();
  const video = id ? await get(`videos/${id}`).catch(notify) : null;
  if (location.hash !== hash) return undefined;
  sawChange(null);
  byId("editor").dataset.view = video ? "video" : "home";
  setText("video-name", video?.name ?? "");
  document.title = `${video?.name ?? "Videos"} · ClickTrack Annotator`;
  await openVideo(video ?? null, frame);
  if (video) return undefined;
  await syncHome();
  const [only, other] = knownVideos();
  return !hash && only && !other && location.replace(`#video=${only.id}`);
}
