// The selected object's description and attributes.

import { byId, element, forget, options, rebuild } from "./dom.js";
import { save } from "./edits.js";

/**
 * @import { AttributeSpec, Attributes, Track } from "./api.js"
 * @import { Session } from "./session.js"
 */

/** @type {Record<string, string>} */
const TYPES = { string: "text", number: "number", boolean: "checkbox" };

/** @param {Session} session */
export function drawDetails(session) {
  const { selected: track, shape, labels, range } = session;
  if (!track) return;
  const onFrame = shape?.attributes ?? {};
  const defined = labels.category(track.category)?.attributes ?? [];
  // Imported labels, and those of a changed category, can hold values that it does not define.
  const others = (/** @type {Attributes} */ values, /** @type {boolean} */ per_frame) =>
    Object.entries(values)
      .filter(([name]) => !defined.some((each) => each.name === name && each.per_frame === per_frame))
      .map(([name, value]) => ({ name, type: TYPES[typeof value], choices: [], per_frame }));
  const specs = [...defined, ...others(track.attributes, false), ...others(onFrame, true)];
  rebuild(byId("details"), [track, specs, onFrame, range, isTracked(session)], () => [
    description(session, track),
    ...specs.map((spec) => attribute(session, track, spec, spec.per_frame ? onFrame : track.attributes)),
  ]);
}

/** @param {Session} session @param {string} path @param {object} body */
async function submit(session, path, body) {
  await save(path, body);
  forget(byId("details"));
  session.on.onFrame();
}

/** @param {Session} session @param {Track} track */
function description(session, track) {
  const field = element("input", { type: "text", value: track.description, maxLength: 2000 });
  Object.assign(field, { placeholder: "Description", ariaLabel: "Description", disabled: track.locked });
  field.onchange = () => submit(session, `tracks/${track.id}/describe`, { description: field.value });
  return field;
}

/** @param {Session} session @param {Track} track @param {AttributeSpec} spec @param {Attributes} values */
function attribute(session, track, { name, type, choices, per_frame }, values) {
  const value = Object.hasOwn(values, name) ? values[name] : "";
  const field =
    type === "choice"
      ? element("select", {}, ...options([...new Set(["", ...choices, String(value)])], String(value)))
      : element("input", type === "checkbox" ? { type, checked: value === true } : { type, value, step: "any" });
  field.disabled = track.locked || (per_frame && !isTracked(session) && !session.range);
  // Taken on entering the field: leaving it by the timeline moves to another frame first.
  let frames = session.scope;
  field.onfocus = () => {
    session.player.pause();
    frames = session.scope;
  };
  field.onchange = () => {
    const typed = field.value === "" ? null : type === "number" ? field.valueAsNumber : field.value;
    const given = { name, value: type === "checkbox" ? field.checked : typed };
    const isTyped = type === "text" || type === "number";
    submit(session, `tracks/${track.id}/attribute`, per_frame ? { ...given, frames: isTyped ? frames : session.scope } : given);
  };
  const scope = per_frame ? element("small", {}, session.range ? "the range" : "this frame") : "";
  return element("label", {}, element("span", {}, name, " ", scope), field);
}

/** Whether the selected object has a shape or an absence on this frame. @param {Session} session */
function isTracked({ shape, labels, selected, player }) {
  return Boolean(shape || (selected && labels.kindAt(selected.id, player.wanted) !== "untracked"));
}
