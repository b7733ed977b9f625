// The export form. Its fixed fields are Gradio's, which calls `runExport` with their values.

import { get } from "./api.js";
import { Checklist } from "./checklist.js";
import { byId, element } from "./dom.js";
import { Errand } from "./errands.js";
import { notify } from "./status.js";

/** @type {{errand: Errand, videos: Checklist<number>, categories: Checklist<string>}} */ let form;
/** @type {number|null|undefined} the video that the ticks were made from */ let openedFrom;

/** @param {number|null} videoId */
export async function openExport(videoId) {
  /** @type {{videos: [number, string][], categories: string[]}} */
  const project = await get("exports/choices");
  const { errand, videos, categories } = (form ??= setUp());
  if (!errand.isRunning) {
    const openFirst = project.videos.sort(([a], [b]) => Number(b === videoId) - Number(a === videoId));
    if (openedFrom !== videoId) videos.fill([], () => false);
    videos.fill(openFirst, (id) => !videoId || id === videoId);
    categories.fill(project.categories.map((name) => [name, name]), () => true);
    openedFrom = videoId;
    showOthers();
    errand.say("plain", "You can close this and keep working while it exports.");
  }
  setOpen(true);
}

/**
 * @param {string} format @param {boolean} pictures @param {boolean} accepted_only
 * @param {boolean} complete_only @param {boolean} polygons @param {number|null} step
 * @param {string} split @param {string} groups
 */
export async function runExport(format, pictures, accepted_only, complete_only, polygons, step, split, groups) {
  const { errand, videos, categories } = form;
  const filters = {
    ...{ categories: categories.chosen, accepted_only, complete_only, step: step ?? 1 },
    ...{ split: split ?? "", groups: (groups ?? "").split("\n"), polygons: polygons && format === "coco" },
    others_as_background: byId("export-others").control.checked,
  };
  const given = { format, pictures, videos: videos.chosen, ...(format === "archive" ? {} : filters) };
  const made = await errand.run(async (signal) => {
    if (given.videos?.length === 0 || given.categories?.length === 0) throw new Error("Tick at least one video and one category.");
    return errand.ask("exports", given, signal);
  });
  if (made instanceof Error) return void setOpen(true);
  const link = element("a", { href: made.url, download: "" }, "Download again");
  errand.say(made.isWhole ? "plain" : "warning", `${made.summary} `, link);
  link.click();
  if (!made.isWhole) setOpen(true);
  else if (!byId("editor").inert) notify(made.summary);
}

function setUp() {
  Object.assign(byId("export-form"), { role: "dialog", ariaModal: "true", ariaLabel: "Export a dataset" });
  byId("close-export").onclick = () => setOpen(false);
  // On the document, as a button that has just been hidden leaves the focus nowhere.
  const closeOnEscape = (/** @type {KeyboardEvent} */ event) => {
    if (event.key !== "Escape" || !byId("editor").inert || document.querySelector("dialog[open]")) return;
    event.stopPropagation();
    setOpen(false);
  };
  document.addEventListener("keydown", closeOnEscape, { capture: true });
  const [videos, categories] = ["videos", "categories"].map((noun) => new Checklist(byId(`export-${noun}`), noun));
  byId("export-categories").addEventListener("change", showOthers);
  return { errand: new Errand("export-status"), videos, categories };
}

function showOthers() {
  byId("export-others").hidden = !form.categories.chosen;
}

/** @param {boolean} isOpen */
function setOpen(isOpen) {
  byId("export-form").toggleAttribute("data-open", isOpen);
  byId("editor").inert = isOpen;
  byId(isOpen ? "export-run" : "canvas").focus();
}
