// Turning boxes into masks, which can take minutes. The top bar has its progress and Cancel.

import { Errand } from "./errands.js";
import { notify, whileSaving } from "./status.js";

/** @type {Errand|undefined} */ let errand;

/** Other edits do not queue behind it. @param {{id: number, boxed: number[]}[]} videos */
export async function turnIntoMasks(videos) {
  const own = (errand ??= new Errand("masking"));
  let done = 0;
  const failure = await whileSaving(
    own.run(async (signal) => {
      for (const { id, boxed } of videos) {
        await own.ask(`videos/${id}/masks`, boxed, signal);
        done += 1;
      }
    }),
  );
  if (failure && done) failure.message = `${done} of ${videos.length} videos have their masks. The next: ${failure.message}`;
  notify(failure || "The boxes are now masks.");
}
