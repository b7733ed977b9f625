// The dialog that finds a video whose file has moved or changed.

import { get } from "./api.js";
import { byId, setText } from "./dom.js";
import { Errand } from "./errands.js";
import { hasRole } from "./people.js";
import { dismiss } from "./status.js";
import { offerFiles, uploadFiles } from "./uploads.js";

/** @type {Errand|undefined} */ let errand;
/** @type {import("./api.js").Video} */ let lost;

/**
 * Does nothing if the file is intact, or if this person may not replace it.
 * @param {import("./api.js").Video} video @returns {Promise<boolean>} whether it was found
 */
export async function offerRelink(video) {
  const dialog = byId("relink-dialog");
  const problem = hasRole("reviewer") && (await get(`videos/${video.id}/problem`).catch(() => null));
  if (!problem || dialog.open || errand?.isRunning) return false;
  errand ??= setUp();
  lost = video;
  setText("relink-problem", `${problem} Its labels are safe, and only the same content can take its place.`);
  byId("relink-search").hidden = !hasRole("admin");
  errand.say("plain");
  dismiss();
  dialog.returnValue = "";
  dialog.showModal();
  byId("relink-path").focus();
  await new Promise((resolve) => (dialog.onclose = resolve));
  return dialog.returnValue === "found";
}

function setUp() {
  const made = new Errand("relink-status");
  /** @param {(signal: AbortSignal) => Promise<{found: number[]}>} search */
  const relink = (search) =>
    made.run(async (signal) => {
      if (!(await search(signal)).found.includes(lost.id)) throw new Error(`That place does not hold ${lost.name} as it was added.`);
      byId("relink-dialog").close("found");
    });
  byId("relink-search").onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const path = byId("relink-path").value.trim().replace(/^"(.*)"$/, "$1"); // as Windows copies a path
    relink((signal) => made.ask("relink", { path }, signal));
  };
  offerFiles(byId("relink-drop"), (choosing) =>
    relink(async (signal) => made.ask(`${await uploadFiles(await choosing, made, signal)}/relink/${lost.id}`, {}, signal)),
  );
  return made;
}
