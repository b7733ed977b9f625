// The import dialog: send a dataset, see its format, import it, and carry on from its labels.

import { trackerSettings } from "./actions.js";
import { send } from "./api.js";
import { button, byId, counted, options } from "./dom.js";
import { edit } from "./edits.js";
import { Errand } from "./errands.js";
import { turnIntoMasks } from "./masking.js";
import { discard, nameOf, offerFiles, uploadFiles } from "./uploads.js";

/** @typedef {{id: number, boxed: number[], unfinished: number[]}} Imported */

// A message that asks for one of the command's options is about the field of that name.
const OPTION = / \(--([a-z-]+)\)/;

const [dialog, errand] = [byId("import-dialog"), new Errand("import-status")];
/** @type {string|null} kept on the server from try to try */ let upload = null;
/** @type {number|null} */ let openVideo = null;

offerFiles(byId("import-drop"), receive);
byId("import-choices").onsubmit = (/** @type {Event} */ event) => {
  event.preventDefault();
  runImport();
};

/** @param {number|null} videoId */
export function openImport(videoId) {
  openVideo = videoId;
  if (!upload && !errand.isRunning) {
    errand.say("plain", "COCO, CVAT for video, MOT, YOLO, DAVIS, YouTube-VIS, LaSOT, GOT-10k or a project archive.");
    byId("import-next").replaceChildren();
  }
  dialog.showModal();
}

/** @param {string|null} kept */
function setUpload(kept) {
  upload = kept;
  byId("import-choices").hidden = byId("import-run").hidden = !kept;
}

/** @param {Promise<import("./uploads.js").Chosen>} choosing */
async function receive(choosing) {
  await errand.run(async (signal) => {
    if (upload) discard(upload);
    setUpload(null);
    byId("import-next").replaceChildren();
    const chosen = await choosing;
    const sent = await uploadFiles(chosen, errand, signal);
    const recognising = errand.ask(`${sent}/recognise`, {}, signal);
    recognising.catch(() => discard(sent));
    const { found, formats, videos } = await recognising;
    const [known, isClear] = [new Map(formats), found.length === 1];
    byId("import-format").replaceChildren(...options([["", "Choose…"], ...formats], isClear ? found[0] : ""));
    byId("import-video").replaceChildren(...options([["", "The videos that the dataset names or brings"], ...videos], ""));
    byId("import-category").value = byId("import-first-frame").value = "";
    byId("import-predictions").value = byId("import-again").value = "";
    setUpload(sent);
    const titles = found.map((/** @type {string} */ each) => known.get(each)).join(" and ");
    const verdict = found.length ? `Recognised ${nameOf(chosen)} as ${titles}.` : `Cannot tell the format of ${nameOf(chosen)}.`;
    errand.say(isClear ? "plain" : "warning", verdict, isClear ? "" : " Choose one.");
  });
  reopen();
  if (upload) byId(byId("import-format").value ? "import-run" : "import-format").focus();
}

async function runImport() {
  const [video, first] = ["import-video", "import-first-frame"].map((id) => (byId(id).value ? Number(byId(id).value) : null));
  const given = { format: byId("import-format").value || null, category: byId("import-category").value.trim() || null };
  const flags = { predictions: JSON.parse(byId("import-predictions").value || "null"), again: Boolean(byId("import-again").value) };
  const done = await errand.run((signal) => errand.ask(`${upload}/import`, { ...given, ...flags, video, first_frame: first }, signal));
  reopen();
  if (done instanceof Error) return askForField(done.message);
  setUpload(null);
  errand.say("plain", done.summary);
  byId("import-next").replaceChildren(...nextSteps(done.videos));
  return byId("import-next").lastElementChild.focus();
}

/** It may have been closed while the work went on. */
function reopen() {
  if (!dialog.open) dialog.showModal();
}

/** @param {string} message */
function askForField(message) {
  const field = message.match(OPTION)?.[1];
  if (!field) return;
  errand.say("warning", message.replace(OPTION, ""));
  if (field === "video" && openVideo) byId("import-video").value = openVideo;
  byId(`import-${field}`).focus();
}

/** @param {Imported[]} videos */
function nextSteps(videos) {
  const count = (/** @type {"boxed"|"unfinished"} */ kind) => videos.reduce((sum, each) => sum + each[kind].length, 0);
  const show = () => {
    dialog.close();
    if (!videos.some(({ id }) => id === openVideo)) location.hash = videos.length === 1 ? `video=${videos[0].id}` : "videos";
  };
  const toMasks = () => {
    show();
    turnIntoMasks(videos.filter(({ boxed }) => boxed.length));
  };
  const trackOnward = async () => {
    show();
    for (const { id, unfinished } of videos) {
      if (unfinished.length) await send(`videos/${id}/propagate`, { tracks: unfinished, ...trackerSettings() });
    }
  };
  return [
    count("boxed") && button("Turn boxes into masks", toMasks, { title: counted(count("boxed"), "object") }),
    count("unfinished") && button("Track onward", () => edit(trackOnward), { title: counted(count("unfinished"), "object") }),
    button("Show the labels", show, { className: "ct-primary" }),
  ].filter(Boolean);
}
