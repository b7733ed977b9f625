// The line above the picture, which says what to do next, and the tool's options beside it.

import { byId, nameFrames, setText } from "./dom.js";

/**
 * @import { Canvas } from "./canvas.js"
 * @import { Session } from "./session.js"
 */

const ABSENT = ["absent", "held_absent", "accepted_absent", "left_view", "split_off"];

/** @param {Session} session @param {Canvas} canvas */
export function drawGuidance(session, canvas) {
  setText("hint", obstacle(session) ?? toolHint(session, canvas) ?? nextStep(session));
  for (const each of byId("tools").children) each.ariaPressed = String(each.dataset.tool === canvas.tool);
  byId("proposal-options").hidden = !session.finding.proposals.length;
  byId("polygon-options").hidden = canvas.tool !== "polygon" || !session.selected;
  byId("brush-options").hidden = canvas.tool !== "brush" && canvas.tool !== "eraser";
}

/** @param {Session} session */
function obstacle({ labels, selected, picking, hidden, finding, player }) {
  const { proposals, total, category } = finding;
  if (labels.readOnly) return `${labels.readOnly} You can look, and comment.`;
  if (proposals.length) return `Keep this ${category}? ${total - proposals.length + 1} of ${total}`;
  if (!selected) return undefined;
  const name = `${selected.category} ${selected.id}`;
  if (picking === "merge") return `Choose the object to merge into ${name}. Esc cancels.`;
  if (picking) return `Choose the object to swap with ${name} from frame ${player.wanted} on. Esc cancels.`;
  if (selected.locked) return `${name} is locked. Press L to unlock it.`;
  return hidden.has(selected.id) ? `${name} is hidden. Press H to show it.` : undefined;
}

/** @param {Session} session @param {Canvas} canvas */
function toolHint({ selected }, { tool }) {
  const name = selected ? `the ${selected.category}` : "a new object";
  if (tool === "polygon") return `Click the corners of ${name}, then press N. Right-click takes one back.`;
  if (tool === "brush") return `Paint ${name}. The right button erases.`;
  if (tool === "eraser") return selected ? `Erase from ${name}.` : "Select an object to erase from.";
  if (tool !== "box") return undefined;
  if (!selected) return "Drag a box round a new object. It will have boxes alone, with no masks.";
  return selected.hasMasks ? undefined : "Drag the box or its handles. Track it, or draw it on another frame and press I.";
}

/** @param {Session} session */
function nextStep({ labels, selected, player, range, shape, doubtfulCount, changes }) {
  if (!selected) {
    const category = byId("category").value.trim();
    const what = category ? `the ${category}` : "an object";
    if (player.isPlaying) return `Click ${what} as it plays, and it is tracked from there.`;
    const start = `Click ${what} or drag a box round it.`;
    return labels.tracks.length ? `${start} To correct an object, click its name.` : start;
  }
  const name = selected.category;
  if (labels.isBeingTracked(selected.id)) {
    return `Tracking the ${name}. Keep working: click to correct it, or press N for a new object.`;
  }
  const kind = labels.kindAt(selected.id, player.wanted);
  if (range?.isDoubt) {
    const [verdict, accept] = kind === "lost" ? ["Lost", "Y if it is absent"] : ["Unsure", "Y to accept"];
    return `${verdict} on ${nameFrames(range)}. Click to correct, S to see them, ${accept}, G for the next.`;
  }
  if (kind === "untracked") return `The ${name} is not tracked on this frame. Press Track.`;
  if (kind === "lost") return `The tracker lost the ${name} here. Click it if you can see it, or press Y if it is absent.`;
  if (ABSENT.includes(kind)) {
    return `The ${name} is absent here. Click it if you can see it, or press N for a new object.`;
  }
  if (changes.before) return "The white outline is the shape before your correction.";
  if (shape?.isKeyframe && labels.timeline(selected.id).some((span) => span.kind === "untracked")) {
    return "Click to add a part, right-click to remove one, A for another reading. Then press Track.";
  }
  const then = doubtfulCount ? "G goes to the next doubt, B to the worst." : "Press N for a new object.";
  return `Click, right-click or drag a box to correct the ${name}. ${then}`;
}
