// The side panel's list of objects, and the categories offered for the next one.

import { send } from "./api.js";
import { button, byId, clamp, element, forget, iconButton, rebuild } from "./dom.js";
import { edit, save } from "./edits.js";
import { notify } from "./status.js";
import { colourOfTrack } from "./theme.js";

/**
 * @import { Track } from "./api.js"
 * @import { Session } from "./session.js"
 */

const MOST_CHIPS = 40;
const ROW_HEIGHT = 30; // the stylesheet has the same value
const ROWS_PER_PAGE = 50;
const RENDERED_PAGES = 4; // one above the scroll position, and the rest from it

/** @type {number|undefined} */ let scrolledToId;
/** @type {ResizeObserver|undefined} */ let resizeObserver;
let onResize = () => {};

/** @param {Session} session @param {(category: string) => void} onPick */
export function drawObjects(session, onPick) {
  const { labels, selected } = session;
  byId("new-object").toggleAttribute("data-active", !selected);
  const names = labels.categories.map((each) => each.name);
  rebuild(byId("categories"), names, () => names.map((value) => element("option", { value })));
  const chips = labels.categories.slice(0, MOST_CHIPS);
  rebuild(byId("category-chips"), chips, () =>
    chips.map(({ name, colour }) => button(name, () => onPick(name), { style: `--colour: ${colour}` })),
  );
  byId("objects").onscroll = () => drawRows(session);
  onResize = () => revealSelected(session); // the details panel takes its height from the list
  if (!resizeObserver) (resizeObserver = new ResizeObserver(() => onResize())).observe(byId("objects"));
  drawRows(session);
  if (selected?.id !== scrolledToId) revealSelected(session);
}

/** @param {Session} session */
function revealSelected(session) {
  const { labels, selected } = session;
  const [list, index] = [byId("objects"), selected ? labels.tracks.indexOf(selected) : -1];
  scrolledToId = labels.tracks[index]?.id;
  if (index < 0) return;
  const top = index * ROW_HEIGHT;
  list.scrollTop = clamp(list.scrollTop, top + ROW_HEIGHT - list.clientHeight, top);
  drawRows(session);
}

/** Only the rows near the scroll position are in the DOM. @param {Session} session */
function drawRows(session) {
  const { labels, selected, hidden, video } = session;
  const [list, count] = [byId("objects"), labels.tracks.length];
  const page = Math.floor(Math.min(list.scrollTop / ROW_HEIGHT, count) / ROWS_PER_PAGE);
  const first = Math.max(0, page - 1) * ROWS_PER_PAGE;
  const tracks = labels.tracks.slice(first, first + RENDERED_PAGES * ROWS_PER_PAGE);
  const shown = tracks.map((e) => [e.id, e.category, e.locked, hidden.has(e.id), colourOfTrack(labels, e)]);
  rebuild(list, [video.id, first, count, shown], () => {
    list.style.setProperty("--above", `${first * ROW_HEIGHT}px`);
    list.style.setProperty("--below", `${(count - first - tracks.length) * ROW_HEIGHT}px`);
    return tracks.map((track) => row(session, track));
  });
  for (const item of list.children) {
    const isSelected = Number(item.dataset.track) === selected?.id;
    if (isSelected === item.hasAttribute("data-selected")) continue;
    item.toggleAttribute("data-selected", isSelected);
    item.firstChild.ariaPressed = String(isSelected);
  }
}

/** @param {Session} session @param {Track} track */
export function startRenaming(session, track) {
  session.picking = null;
  scrolledToId = undefined; // its row may be outside the DOM
  session.select(track.id);
  const field = element("input", { type: "text", value: track.category, maxLength: 100, ariaLabel: "Category" });
  field.setAttribute("list", "categories");
  field.onkeydown = (/** @type {KeyboardEvent} */ event) => {
    if (event.key === "Escape") field.value = "";
  };
  field.onblur = () => {
    const category = field.value.trim();
    if (category && category !== track.category) save(`tracks/${track.id}`, { category }, "PATCH");
    field.onblur = null;
    field.parentElement.replaceWith(row(session, track));
    forget(byId("objects"));
    setTimeout(() => session.on.onLabels(), 200); // after the click that took the focus has landed
  };
  byId("objects").querySelector(`[data-track="${track.id}"]`)?.replaceChildren(field);
  field.focus();
  field.select();
}

/** @param {Track} track */
export const toggleLock = (track) => save(`tracks/${track.id}/lock`, { on: !track.locked });

/** @param {Track} track */
export function deleteObject(track) {
  return edit(async () => {
    await send(`tracks/${track.id}`, {}, "DELETE");
    notify(`Deleted ${track.category}. Undo brings it back.`);
  });
}

/** @param {Session} session @param {Track} track */
function row(session, track) {
  const name = element(
    "button",
    { className: "ct-object", ariaPressed: "false", onclick: () => session.select(track.id) },
    element("span", {}, track.category),
    element("small", {}, String(track.id)),
  );
  name.ondblclick = () => startRenaming(session, track);
  const isHidden = session.hidden.has(track.id);
  const [hide, lock] = [
    iconButton("hide", `Hide ${track.category}`, () => session.toggleHidden(track.id)),
    iconButton("lock", `Lock ${track.category}`, () => toggleLock(track)),
  ];
  [hide.ariaPressed, lock.ariaPressed] = [String(isHidden), String(track.locked)];
  const item = element(
    "li",
    { style: `--colour: ${colourOfTrack(session.labels, track)}` },
    name,
    iconButton("rename", `Rename ${track.category}`, () => startRenaming(session, track)),
    iconButton("delete", `Delete ${track.category}`, () => deleteObject(track)),
    hide,
    lock,
  );
  item.dataset.track = track.id;
  return item;
}
