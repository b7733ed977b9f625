// Edits go one at a time, in order, so that quick input is neither dropped nor reordered.

import { send, UNREACHABLE } from "./api.js";
import { dismiss, hasUnsavedWork, notify, showRefusal, whileSaving } from "./status.js";

/** @type {Promise<any>} */ let queue = Promise.resolve();
/** @type {() => Promise<unknown>} */ let refresh = () => Promise.resolve();

/** @param {() => Promise<unknown>} action brings the page in line with the server */
export function afterEachEdit(action) {
  refresh = action;
}

/** @param {() => Promise<any>} change @returns {Promise<any>} undefined if it failed */
export function edit(change) {
  if (!hasUnsavedWork()) dismiss();
  queue = queue.then(async () => {
    try {
      const result = await change();
      showRefusal(false);
      return result;
    } catch (caught) {
      const error = /** @type {Error} */ (caught);
      const isLost = error.message === UNREACHABLE;
      showRefusal(true);
      notify(isLost ? new Error(`${UNREACHABLE} The last edit may not be saved.`) : error);
    } finally {
      await refresh().catch(notify);
    }
  });
  return whileSaving(queue);
}

/** @param {string} path @param {object} [body] @param {string} [method] */
export const save = (path, body, method) => edit(() => send(path, body, method));

/** @param {"undo"|"redo"} way @param {number} [videoId] without one, the project's own history */
export function travel(way, videoId) {
  return edit(async () => {
    const label = await send(videoId ? `videos/${videoId}/${way}` : way);
    notify(label ? `${way === "undo" ? "Undone" : "Redone"}: ${label}` : `Nothing to ${way}.`);
  });
}

/** @param {() => Promise<void>} pull
 * @returns {() => Promise<void>} resolves after a pull that began later than the call */
export function coalesced(pull) {
  /** @type {Promise<unknown>} */ let running = Promise.resolve();
  /** @type {Promise<void>|null} */ let waiting = null;
  return () => {
    const next = (waiting ??= running.then(() => {
      waiting = null;
      return pull();
    }));
    running = next.catch(() => {});
    return next;
  };
}
