// The home page: every video, with how far its work has come.

import { get, send, upload } from "./api.js";
import { drawCategories } from "./categories.js";
import { drawUndo, timeLeft } from "./controls.js";
import { byId, clock, counted, element, iconButton, options, rebuild, setText } from "./dom.js";
import { coalesced, edit, save } from "./edits.js";
import { hasRole, people, STATUS_TITLES } from "./people.js";
import { dismiss, notify, showActivity, whileSaving } from "./status.js";

/**
 * @import { Assignment, Job, ProjectState, Video } from "./api.js"
 * @typedef {Video & Assignment & {tracks: number, labelled: number, doubtful: number,
 *   accepted: number, complete: number}} Card
 */

const PAGE_CARDS = 48;
const collator = new Intl.Collator(undefined, { numeric: true });
/** @type {Record<string, (a: Card, b: Card) => number>} */
const ORDERS = {
  newest: (a, b) => b.id - a.id,
  name: (a, b) => collator.compare(a.name, b.name),
  doubt: (a, b) => b.doubtful - a.doubtful,
};
/** @type {Record<string, (card: Card) => boolean>} */
const FILTERS = {
  all: () => true,
  new: (card) => !card.tracks && !card.complete,
  doubtful: (card) => card.doubtful > 0,
  incomplete: (card) => card.complete < card.frameCount,
  mine: (card) => card.assignee === people.me?.name && card.status !== "approved",
  unassigned: (card) => !card.assignee,
  submitted: (card) => card.status === "submitted",
  approved: (card) => card.status === "approved",
};

/** @type {(ProjectState & {videos: Card[]})|null} */ let state = null;
let limit = PAGE_CARDS;

export const syncHome = coalesced(async () => {
  state = await get("videos");
  drawHome();
});

export const knownVideos = () => state?.videos ?? [];

export function setUpHome() {
  for (const id of ["search", "order", "filter"]) {
    byId(id).oninput = () => {
      limit = PAGE_CARDS;
      drawHome();
    };
  }
  byId("more").onclick = () => {
    limit += PAGE_CARDS;
    drawHome();
  };
  new IntersectionObserver(([seen]) => seen.isIntersecting && byId("more").click()).observe(byId("more"));
  byId("assign-shown").onchange = () => {
    const [videos, name] = [matching().map((card) => card.id), byId("assign-shown").value];
    byId("assign-shown").value = "";
    if (confirm(`Assign ${counted(videos.length, "video")} to ${name}?`)) save("assign", { videos, name });
  };
  byId("choose-upload").onclick = () => byId("upload").click();
  byId("upload").onchange = () => {
    uploadAll([...byId("upload").files]);
    byId("upload").value = "";
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    if (!byId("editor").inert) uploadAll([...(event.dataTransfer?.files ?? [])]);
  };
}

function matching() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const text = (/** @type {Card} */ card) => `${card.name} ${card.assignee ?? ""}`.toLowerCase();
  return knownVideos()
    .filter((card) => words.every((/** @type {string} */ word) => text(card).includes(word)))
    .filter(FILTERS[byId("filter").value])
    .sort(ORDERS[byId("order").value]);
}

function drawHome() {
  if (!state || byId("editor").dataset.view !== "home") return;
  const { videos, jobs } = state;
  drawUndo(state);
  drawCategories(state);
  const [found, queue] = [matching(), jobs.filter((job) => !job.error)];
  const summary = [
    `${found.length < videos.length ? `${found.length} of ` : ""}${counted(videos.length, "video")}`,
    `${counted(found.reduce((sum, card) => sum + card.doubtful, 0), "doubtful frame")} left`,
    ...(queue.length ? [`${counted(queue.length, "tracking job")} in the queue`, timeLeft(queue)] : []),
  ];
  setText("queue", videos.length ? summary.filter(Boolean).join(" · ") : "Upload a video, or drop one here, to begin.");
  const names = people.accounts.map((each) => each.name);
  rebuild(byId("assign-shown"), names, () => options([["", "Assign these to…"], ...names], ""));
  const [cards, list] = [found.slice(0, limit), byId("videos")];
  // Each card is kept while its video is listed, so that its thumbnail is not loaded again.
  const kept = new Map([...list.children].map((item) => [Number(item.dataset.video), item]));
  rebuild(list, cards.map((card) => card.id), () => cards.map((card) => kept.get(card.id) ?? newCard(card)));
  cards.forEach((card, at) => {
    const job = jobs.find((each) => each.video === card.id);
    const [image, url] = [list.children[at].querySelector("img"), `api/videos/${card.id}/thumbnail?v=${card.renderingKey}`];
    if (image.getAttribute("src") !== url) image.src = url;
    rebuild(list.children[at].querySelector(".ct-facts"), [card, job], () => facts(card, job));
  });
  byId("more").hidden = found.length <= limit;
}

/** @param {Card} card */
function newCard({ id, name }) {
  const link = element(
    "a",
    { href: `#video=${id}`, title: name },
    element("img", { loading: "lazy", draggable: false, alt: "" }),
    element("strong", {}, name),
    element("div", { className: "ct-facts" }),
  );
  const remove = () => {
    const question = `Remove ${name} and all its labels? This cannot be undone. A file added by path stays.`;
    if (confirm(question)) edit(() => send(`videos/${id}`, {}, "DELETE"));
  };
  const item = element("li", {}, link, hasRole("admin") ? iconButton("delete", `Remove ${name}`, remove) : "");
  item.dataset.video = id;
  return item;
}

/** @param {Card} card @param {Job} [job] */
function facts(card, job) {
  const percent = (/** @type {number} */ part, /** @type {number} */ whole) => Math.floor((100 * part) / (whole || 1));
  const [labelled, accepted] = [card.labelled, card.accepted].map((e) => percent(e, card.tracks * card.frameCount));
  const line = (/** @type {unknown[]} */ ...parts) => element("small", {}, parts.filter(Boolean).join(" · "));
  const badge = (/** @type {string} */ kind, /** @type {string} */ text, title = "") =>
    element("span", { className: `ct-badge ct-${kind}`, title }, text);
  const badges = [
    card.doubtful > 0 && badge("doubt", `${card.doubtful.toLocaleString("en")} doubtful`),
    card.complete > 0 && badge("good", `${percent(card.complete, card.frameCount)}% complete`),
    job?.error && badge("bad", "Tracking failed", job.error),
    job && !job.error && badge("note", job.state === "running" ? `Tracking ${percent(job.done, job.done + job.remaining)}%` : "Queued"),
    card.status !== "open" && badge(card.status === "approved" ? "good" : "note", STATUS_TITLES[card.status]),
  ];
  return [
    line(`${card.width}×${card.height}`, clock(card.frameCount / card.fps), card.assignee),
    element("div", { className: "ct-bar", style: `--labelled: ${labelled}%; --accepted: ${accepted}%` }),
    card.tracks ? line(counted(card.tracks, "object"), `${labelled}% tracked`, `${accepted}% accepted`) : line("No objects yet"),
    element("p", {}, ...badges.filter(Boolean)),
  ];
}

/** @param {File[]} files */
async function uploadAll(files) {
  dismiss();
  const problems = [];
  const place = () => new URLSearchParams(location.hash.slice(1)).get("video");
  const from = place();
  for (const file of files) {
    // Once it has all been sent, the server's own report of indexing takes over.
    const report = (/** @type {number} */ sent) =>
      showActivity("upload", sent < 1 ? `Uploading ${file.name}` : "", sent);
    try {
      const { id } = await whileSaving(upload(file, report));
      if (place() === from) location.hash = files.length > 1 ? "videos" : `video=${id}`;
    } catch (error) {
      problems.push(/** @type {Error} */ (error).message);
    }
    showActivity("upload", "");
  }
  if (problems.length) notify(new Error(problems.join(" ")));
}
