// Choosing or dropping files and folders, and sending them with their relative paths.

import { send, sendFiles } from "./api.js";
import { button, counted, element } from "./dom.js";

/** @typedef {[string, File][]} Chosen */

const FILES_PER_REQUEST = 200; // a browser opens all of a request's files at once

/** @param {HTMLElement} zone @param {(chosen: Promise<Chosen>) => void} onChosen */
export function offerFiles(zone, onChosen) {
  for (const [title, webkitdirectory] of /** @type {const} */ ([["Choose files", false], ["Choose a folder", true]])) {
    const input = element("input", { type: "file", multiple: true, webkitdirectory, hidden: true });
    input.onchange = () => {
      onChosen(Promise.resolve([...input.files].map((file) => [file.webkitRelativePath || file.name, file])));
      input.value = "";
    };
    zone.append(button(title, () => input.click()), input);
  }
  /** @type {HTMLElement} */ (zone.closest("dialog")).ondrop = (event) => {
    event.preventDefault();
    event.stopPropagation(); // the page would take them for videos
    const entries = [...(event.dataTransfer?.items ?? [])].flatMap((item) => item.webkitGetAsEntry() ?? []);
    if (entries.length) onChosen(filesUnder(entries));
  };
}

/** @param {any[]} entries @returns {Promise<Chosen>} */
async function filesUnder(entries) {
  /** @type {Chosen} */ const found = [];
  for (const entry of entries) {
    if (entry.isFile) found.push([entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))]);
    const reader = entry.isDirectory && entry.createReader();
    while (reader) {
      const some = await new Promise((...ends) => reader.readEntries(...ends));
      if (!some.length) break;
      entries.push(...some);
    }
  }
  return found;
}

/** @param {Chosen} chosen */
export function nameOf(chosen) {
  const tops = new Set(chosen.map(([path]) => path.split("/")[0]));
  return tops.size === 1 ? [...tops][0] : counted(chosen.length, "file");
}

/**
 * @param {Chosen} chosen @param {import("./errands.js").Errand} errand @param {AbortSignal} signal
 * @returns {Promise<string>} the upload's path on the server
 */
export async function uploadFiles(chosen, errand, signal) {
  if (!chosen.length) throw new Error("That folder is empty.");
  const [name, path] = [nameOf(chosen), `uploads/${(await send("uploads")).upload}`];
  try {
    for (let start = 0; start < chosen.length; start += FILES_PER_REQUEST) {
      const [some, body] = [chosen.slice(start, start + FILES_PER_REQUEST), new FormData()];
      for (const [place, file] of some) body.append(encodeURIComponent(place), file, "file");
      const report = (/** @type {number} */ sent) =>
        errand.report(`Uploading ${name}`, (start + sent * some.length) / chosen.length);
      signal.throwIfAborted();
      await sendFiles(path, body, name, report, signal);
    }
  } catch (error) {
    discard(path);
    throw error;
  }
  return path;
}

/** One that is missed goes after a day. @param {string} upload */
export const discard = (upload) => send(upload, {}, "DELETE").catch(() => {});
