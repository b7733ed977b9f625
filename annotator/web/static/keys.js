// Keyboard shortcuts, which follow CVAT's, and the help that lists them.

import { byId, element } from "./dom.js";

/** @type {Record<string, [string[], string, string][]>} keys, action, description */
const SHORTCUTS = {
  Move: [
    [["Space"], "play", "Play or pause"],
    [["D", "ArrowLeft"], "previous", "Previous frame"],
    [["F", "ArrowRight"], "next", "Next frame"],
    [["C"], "back", "Ten frames back"],
    [["V"], "forward", "Ten frames on"],
    [["E"], "previousKeyframe", "Previous keyframe"],
    [["R"], "nextKeyframe", "Next keyframe"],
    [["G"], "nextDoubt", "Next doubt"],
    [["Shift+G"], "previousDoubt", "Previous doubt"],
    [["B"], "bestToCorrect", "Best frame to correct"],
    [["Home"], "first", "First frame"],
    [["End"], "last", "Last frame"],
    [["Tab", "ArrowDown"], "nextObject", "Next object"],
    [["Shift+Tab", "ArrowUp"], "previousObject", "Previous object"],
    [["0"], "fit", "Fit the frame"],
    [["Z"], "timelineIn", "Zoom the timeline in"],
    [["Shift+Z"], "timelineOut", "Zoom it out"],
  ],
  Draw: [
    [["N"], "newObject", "New object; close a polygon"],
    [["Enter"], "finish", "Close a polygon"],
    [["1"], "clickTool", "Click tool"],
    [["2"], "boxTool", "Box tool"],
    [["3"], "polygonTool", "Polygon"],
    [["4"], "brushTool", "Brush"],
    [["5"], "eraserTool", "Eraser"],
    [["-"], "smallerBrush", "Smaller brush"],
    [["=", "+"], "largerBrush", "Larger brush"],
    [["A"], "nextReading", "Other reading of the click"],
    [["Shift+A"], "findAll", "Find all of the category"],
    [["X"], "drop", "Drop a proposal"],
    [["Escape"], "escape", "Cancel, or deselect"],
    [["Ctrl+Z"], "undo", "Undo"],
    [["Ctrl+Shift+Z", "Ctrl+Y"], "redo", "Redo"],
    [["Ctrl+S"], "save", "Save: never needed"],
    [["F1"], "help", "This help"],
  ],
  "Frame or range": [
    [["[", ","], "markStart", "Start a range here"],
    [["]", "."], "markEnd", "End it here"],
    [["Ctrl+A"], "markAll", "Mark every frame"],
    [["Y"], "accept", "Accept, or withdraw"],
    [["K"], "keyframe", "Keyframe, or not"],
    [["O"], "absent", "Out of view"],
    [["Shift+O"], "absentOnward", "Out of view from here on"],
    [["Q"], "occluded", "Partly occluded, or not"],
    [["Shift+Q"], "hidden", "Fully occluded"],
    [["Shift+R"], "retrack", "Track again"],
    [["I"], "interpolate", "Interpolate boxes"],
    [["Backspace"], "erase", "Delete the shapes"],
    [["Shift+C"], "complete", "Mark complete"],
  ],
  Object: [
    [["T", "Ctrl+E"], "track", "Track"],
    [["Shift+T"], "trackAll", "Track all unfinished"],
    [["S"], "sheet", "Contact sheet"],
    [["M"], "merge", "Merge"],
    [["Alt+M"], "split", "Split here"],
    [["W"], "swap", "Swap from here"],
    [["L"], "lock", "Lock"],
    [["H"], "hide", "Hide"],
    [["F2"], "rename", "Rename"],
    [["Delete"], "delete", "Delete"],
  ],
};
const MOUSE = [
  ["Click", "Include a point"],
  ["Right-click", "Exclude a point"],
  ["Ctrl+click", "Select an object"],
  ["Shift+drag", "Pan; in the timeline, mark a range"],
  ["Wheel", "Zoom the picture or the ruler"],
];
const REPEATING = ["previous", "next", "back", "forward", "previousObject", "nextObject", "smallerBrush", "largerBrush"];
const ALL = Object.values(SHORTCUTS).flat();

/** @param {(action: string) => void} run @param {(action: string, keys: string) => boolean} applies */
export function listenForKeys(run, applies) {
  showHelp();
  document.addEventListener("keydown", (event) => {
    const target = /** @type {HTMLElement} */ (event.target);
    const isElsewhere = byId("editor").inert || document.querySelector("dialog[open]");
    if (target.closest("input, select, textarea") || isElsewhere) return;
    const pressed = nameOf(event);
    if (["Space", "Enter"].includes(pressed) && target.closest("button, summary, a")) return;
    if (pressed.endsWith("Tab") && target !== byId("canvas")) return;
    const action = ALL.find(([keys]) => keys.includes(pressed))?.[1];
    if (!action || !applies(action, pressed)) return;
    event.preventDefault();
    if (!event.repeat || REPEATING.includes(action)) run(action);
  });
}

function showHelp() {
  const named = (/** @type {string[]} */ keys) => keys.join(" or ").replaceAll("Arrow", "");
  const groups = Object.entries(SHORTCUTS).map(([title, rows]) => {
    return { title, rows: rows.map(([keys, , text]) => [named(keys), text]) };
  });
  for (const { title, rows } of [...groups, { title: "Mouse", rows: MOUSE }]) {
    const terms = rows.flatMap(([keys, text]) => [element("dt", {}, keys), element("dd", {}, text)]);
    byId("keys").append(element("section", {}, element("h3", {}, title), element("dl", {}, ...terms)));
  }
  for (const [keys, action, text] of ALL) {
    for (const each of byId("editor").querySelectorAll(`[data-action="${action}"]:not([title])`)) {
      each.title = `${text} (${named(keys.slice(0, 1))})`;
    }
  }
}

/** @param {KeyboardEvent} event */
export function nameOf({ key, code, ctrlKey, metaKey, altKey, shiftKey }) {
  // On a layout with no Latin letters, go by where the key is.
  const latin = key > "~" ? code.replace(/Key|Digit/, "") : key;
  const name = latin === " " ? "Space" : latin.length === 1 ? latin.toUpperCase() : latin;
  const isSymbol = name.length === 1 && !/[A-Z]/.test(name); // many layouts need Shift to type it
  const held = [(ctrlKey || metaKey) && "Ctrl", altKey && "Alt", shiftKey && !isSymbol && "Shift"];
  return [...held.filter(Boolean), name].join("+");
}
