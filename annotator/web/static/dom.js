// Small helpers. Text always goes in as text, never as markup.

/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);

/**
 * @param {string} tag
 * @param {Record<string, any>} properties
 * @param {...(Node|string)} children
 * @returns {any}
 */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Spares the page a layout when nothing is new. @param {string} id @param {string} text */
export function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/**
 * Rebuilding under the pointer or the caret would swallow a click or a word, so this does it only
 * when `state` differs from last time, and never while a field in it is being typed in.
 * @param {HTMLElement} parent @param {unknown} state @param {() => (Node|string)[]} build
 */
export function rebuild(parent, state, build) {
  const [key, focused] = [JSON.stringify(state), document.activeElement];
  const hasFocus = parent.contains(focused);
  if (builtFrom.get(parent) === key) return;
  if (hasFocus && focused?.matches("input[type=text], input[type=number]")) return;
  const controls = () => [...parent.querySelectorAll("button, input, select, a")];
  const place = hasFocus ? controls().findIndex((each) => each === focused) : -1;
  builtFrom.set(parent, key);
  parent.replaceChildren(...build());
  /** @type {HTMLElement|undefined} */ (controls()[place])?.focus({ preventScroll: true });
}

/** Have the next `rebuild` put back what is stored, as after a refused edit. @param {HTMLElement} parent */
export const forget = (parent) => builtFrom.delete(parent);

/** @type {WeakMap<HTMLElement, string>} */
const builtFrom = new WeakMap();

/** @param {(string|string[])[]} choices values, or values and their titles @param {string} chosen */
export const options = (choices, chosen) =>
  choices
    .map((each) => (typeof each === "string" ? [each, each] : each))
    .map(([value, title]) => element("option", { value, selected: value === chosen }, title));

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** @param {import("./api.js").Frames} frames */
export const nameFrames = ({ start, stop }) =>
  stop - start === 1 ? `frame ${start}` : `frames ${start} to ${stop - 1}`;

/** @param {string} name @param {string} label @param {() => unknown} onclick */
export function iconButton(name, label, onclick) {
  const icon = byId("undo").firstElementChild.cloneNode(true);
  icon.firstElementChild.setAttribute("href", `#i-${name}`);
  return element("button", { className: "ct-icon", ariaLabel: label, title: label, onclick }, icon);
}

/** @param {string} text @param {() => unknown} onclick @param {object} [more] */
export const button = (text, onclick, more) => element("button", { type: "button", onclick, ...more }, text);

/**
 * Clear a canvas at the screen's own density, ready to be drawn on in CSS pixels.
 * @param {HTMLCanvasElement} canvas
 * @returns {CanvasRenderingContext2D}
 */
export function cleared(canvas) {
  const width = Math.round(canvas.clientWidth * devicePixelRatio);
  const height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.reset();
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = '12px "IBM Plex Sans", system-ui, sans-serif';
  context.textBaseline = "middle";
  return context;
}

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/** @param {number} seconds @returns {string} such as 4:07 or 1:04:07 */
export function clock(seconds) {
  const whole = Math.floor(seconds);
  const two = (/** @type {number} */ part) => String(part % 60).padStart(2, "0");
  const minutes = Math.floor(whole / 60);
  return `${minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${two(minutes)}`}:${two(whole)}`;
}

const PALETTE = [
  "#22d3ee", "#fb923c", "#e879f9", "#facc15", "#60a5fa",
  "#fb7185", "#34d399", "#a78bfa", "#a3e635", "#f9a8d4",
];

/** @param {number} trackId */
export const colourOf = (trackId) => PALETTE[(trackId - 1) % PALETTE.length];
