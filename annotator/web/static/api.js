// The server's routes and the shapes of their JSON.

/**
 * @typedef {[number, number, number, number]} Box
 * @typedef {{id: number, name: string, frameCount: number, width: number, height: number,
 *   fps: number, pixelAspect: number}} Video
 * @typedef {{start: number, stop: number}} Frames
 * @typedef {Record<string, string|number|boolean>} Attributes
 * @typedef {{name: string, type: string, choices: string[], per_frame: boolean}} AttributeSpec
 * @typedef {{name: string, colour: string, attributes: AttributeSpec[]}} Category
 * @typedef {{id: number, category: string, hasMasks: boolean, description: string,
 *   attributes: Attributes, locked: boolean}} Track
 * @typedef {{counts: string, box: Box}} Mask
 * @typedef {{track: number, frame: number, box: Box|null, counts: string|null,
 *   isKeyframe: boolean, isDoubtful: boolean, isAccepted: boolean, isOccluded: boolean,
 *   confidence: number, attributes: Attributes}} Shape
 * @typedef {Frames & {kind: string, isOccluded: boolean}} Span
 * @typedef {{assignee: string|null, status: string}} Assignment
 * @typedef {{id: number, frame: number, author: string, text: string, resolved: boolean}} Comment
 * @typedef {{name: string, role: string}} Account
 * @typedef {{categories: Category[], areCategoriesLocked: boolean, undo: string|null,
 *   redo: string|null, jobs: Job[]}} ProjectState
 * @typedef {{id: number, video: number, state: string, tracks: number[], done: number,
 *   remaining: number, mending: boolean, secondsLeft: number|null, error: string|null}} Job
 * @typedef {{clicks: {x: number, y: number, include: boolean}[], reading: number,
 *   readingCount: number}} Prompt
 */

export const UNREACHABLE = "The server cannot be reached.";

let project = "";
/** @type {number|null} */ let seenChange = null;

/** The server refuses an edit of what a colleague has changed since. @param {number|null} change */
export function sawChange(change) {
  seenChange = change;
}

/** Ties the page to the first project it hears of. @param {string} uid */
export function isOwnProject(uid) {
  project ||= uid;
  return project === uid;
}

/** @param {string} path @param {RequestInit} [options] @returns {Promise<Response>} */
export async function request(path, options) {
  /** @type {Record<string, string>} */
  const headers = { "Content-Type": "application/json", "X-Project": project };
  if (seenChange !== null) headers["X-Seen-Change"] = String(seenChange);
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error(UNREACHABLE);
  });
  if (response.ok) return response;
  if (response.status === 401) location.assign(`sign-in${location.hash}`);
  const body = await response.json().catch(() => ({}));
  throw new Error(body.error ?? `The server failed (${response.status}). Its terminal says why.`);
}

/** @param {string} path @returns {Promise<any>} */
export const get = async (path) => (await request(path)).json();

/** @param {string} path @param {object} [body] @param {string} [method] @returns {Promise<any>} */
export async function send(path, body = {}, method = "POST") {
  return (await request(path, { method, body: JSON.stringify(body) })).json();
}

/**
 * @param {File} file
 * @param {(fraction: number) => void} onProgress
 * @returns {Promise<Video>}
 */
export const upload = (file, onProgress) =>
  sendFiles(`videos?${new URLSearchParams({ name: file.name })}`, file, file.name, onProgress);

/**
 * @param {string} path @param {File|FormData} body @param {string} name for messages
 * @param {(fraction: number) => void} onProgress @param {AbortSignal} [signal]
 * @returns {Promise<any>}
 */
export function sendFiles(path, body, name, onProgress, signal) {
  return new Promise((resolve, reject) => {
    const sending = new XMLHttpRequest(); // fetch reports no progress of an upload
    sending.open("POST", `api/${path}`);
    sending.setRequestHeader("X-Project", project);
    sending.responseType = "json";
    sending.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    sending.onerror = () => reject(new Error(`The upload of ${name} was cut off.`));
    sending.onabort = () => reject(signal?.reason);
    if (signal) signal.onabort = () => sending.abort();
    sending.onload = () =>
      sending.status === 200
        ? resolve(sending.response)
        : reject(new Error(sending.response?.error ?? `The upload of ${name} failed.`));
    sending.send(body);
  });
}
