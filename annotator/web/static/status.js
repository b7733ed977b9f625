// The top bar's account of saving and activity, and notices over the picture.

import { UNREACHABLE } from "./api.js";
import { byId } from "./dom.js";

const NOTICE_MILLISECONDS = 4000;
let noticeTimer = 0;
let isConnected = true;
let unsaved = 0;
let wasRefused = false;
/** @type {Map<string, [string, number|null]>} */
const activities = new Map();

/** An error stays until it is dismissed. @param {string|Error} message */
export function notify(message) {
  const isError = message instanceof Error;
  if (isError && message.message === UNREACHABLE) return; // the top bar says so
  byId("notice-text").textContent = isError ? message.message : message;
  byId("notice").toggleAttribute("data-error", isError);
  dismiss(); // shown anew, it lies above any dialog
  byId("notice").showPopover();
  clearTimeout(noticeTimer);
  if (!isError) noticeTimer = setTimeout(dismiss, NOTICE_MILLISECONDS);
}

export function dismiss() {
  byId("notice").hidePopover();
}

/** Take back an error whose cause has gone, if it is still showing. @param {Error} error */
export function withdraw(error) {
  if (byId("notice-text").textContent === error.message) dismiss();
}

/** @param {string} source @param {string} message empty when it is over @param {number|null} fraction */
export function showActivity(source, message, fraction = null) {
  if (message) activities.set(source, [message, fraction]);
  else activities.delete(source);
  const [text, done] = [...activities.values()].at(-1) ?? ["", null];
  byId("activity").hidden = !text;
  byId("activity-text").textContent = done === null ? text : `${text} ${Math.round(done * 100)}%`;
  showFraction(byId("activity-bar"), done);
}

/** @param {HTMLProgressElement} bar @param {number|null} fraction null when it is unknown */
export function showFraction(bar, fraction) {
  if (fraction === null) bar.removeAttribute("value");
  else bar.value = fraction;
}

/** @param {boolean} connected */
export function showConnection(connected) {
  isConnected = connected;
  showSaved();
}

/** Show the page as saving until `work` is over. @template T @param {Promise<T>} work */
export async function whileSaving(work) {
  unsaved += 1;
  showSaved();
  try {
    return await work;
  } finally {
    unsaved -= 1;
    showSaved();
  }
}

/** @param {boolean} refused whether the last edit failed */
export function showRefusal(refused) {
  wasRefused = refused;
  showSaved();
}

export const hasUnsavedWork = () => unsaved > 0;

function showSaved() {
  const texts = {
    offline: "Not connected: edits cannot be saved",
    saving: "Saving…",
    refused: "Last edit not made",
    saved: "Saved",
  };
  const state = !isConnected ? "offline" : unsaved ? "saving" : wasRefused ? "refused" : "saved";
  byId("saved").dataset.state = state;
  byId("saved").textContent = texts[state];
  byId("editor").toggleAttribute("data-busy", unsaved > 0);
}
