// The side panel's other tabs: the video's review with its comments, and its history.

import { get, send } from "./api.js";
import { button, byId, element, forget, options, rebuild, setText } from "./dom.js";
import { edit, save } from "./edits.js";
import { people, STATUS_TITLES } from "./people.js";
import { notify } from "./status.js";

/** @import { Session } from "./session.js" */

const TABS = ["objects", "review", "history"];
/** @type {Record<string, string[]>} the statuses in which each step is offered */
const STEPS = { submit: ["open", "returned"], approve: ["submitted"], "send-back": ["submitted", "approved"] };

let historyKey = "";

/** @param {() => Session|null} current */
export function setUpReview(current) {
  for (const tab of TABS) {
    byId(`tab-${tab}`).onclick = () => {
      for (const each of TABS) {
        byId(`tab-${each}`).ariaSelected = String(each === tab);
        byId(`panel-${each}`).hidden = each !== tab;
      }
      current()?.on.onLabels();
    };
  }
  for (const step of Object.keys(STEPS)) byId(step).onclick = () => save(`videos/${current()?.video.id}/${step}`);
  byId("assignee").onchange = () => {
    forget(byId("assignee"));
    save("assign", { videos: [current()?.video.id], name: byId("assignee").value || null });
  };
  byId("add-comment").onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const [session, text] = [current(), byId("comment").value];
    const frame = session?.player.wanted;
    edit(async () => {
      await send(`videos/${session?.video.id}/comments`, { frame, text });
      if (byId("comment").value === text) byId("comment").value = "";
    });
  };
}

/** @param {Session} session */
export function drawReview(session) {
  const { labels, video, player } = session;
  const { assignment, comments, readOnly } = labels;
  const open = comments.filter((each) => !each.resolved).length;
  setText("tab-review", `${people.me ? "Review" : "Notes"}${open ? ` (${open})` : ""}`);
  setText("status", [STATUS_TITLES[assignment.status], assignment.assignee ?? "unassigned"].join(" · "));
  for (const [step, statuses] of Object.entries(STEPS)) byId(step).hidden = !statuses.includes(assignment.status);
  byId("submit").disabled = Boolean(readOnly);
  const names = people.accounts.map((each) => each.name);
  rebuild(byId("assignee"), [names, assignment], () => options([["", "Nobody"], ...names], assignment.assignee ?? ""));
  rebuild(byId("comments"), [video.id, comments, readOnly], () =>
    comments.map(({ id, frame, author, text, resolved }) => {
      const done = element("input", { type: "checkbox", checked: resolved, disabled: Boolean(readOnly) });
      done.onchange = () => {
        forget(byId("comments"));
        save(`videos/${video.id}/comments/${id}/resolve`, { on: done.checked });
      };
      const place = button(`Frame ${frame}`, () => player.seek(frame));
      const head = [place, element("small", {}, people.me ? author : ""), element("label", {}, done, "Done")];
      return element("li", {}, element("div", {}, ...head), element("p", {}, text));
    }),
  );
  drawHistory(session).catch(notify);
}

/** @param {Session} session */
async function drawHistory({ labels, video }) {
  const key = `${video.id}/${labels.change}`;
  if (byId("panel-history").hidden || key === historyKey) return;
  historyKey = key;
  /** @type {{label: string, author: string, created_at: number, state: string}[]} */
  const steps = await get(`videos/${video.id}/history`);
  rebuild(byId("steps"), steps, () =>
    steps.map(({ label, author, created_at, state }) => {
      const when = new Date(1000 * created_at).toLocaleString(undefined, { dateStyle: "short", timeStyle: "short" });
      const facts = [people.me && author, when, state === "undone" && "undone"].filter(Boolean);
      return element("li", {}, element("p", {}, label), element("small", {}, facts.join(" · ")));
    }),
  );
}
