// Work on one open video: what is selected and hidden, and the edits of it.

import { get, send } from "./api.js";
import { Changes } from "./changes.js";
import { Clicking } from "./clicking.js";
import { edit } from "./edits.js";
import { Finding } from "./finding.js";
import { Labels } from "./labels.js";
import { Player } from "./player.js";
import { notify } from "./status.js";
import { watchTracking } from "./watch.js";

/**
 * @import { Frames, Video } from "./api.js"
 * @import { Gesture } from "./canvas.js"
 * @typedef {{id: number|null, isBeingMade?: boolean}} Target an object, so that a second click
 *   can name a track that the first is still making
 */

const MOST_WATCHED = 4;

export class Session {
  /** @type {Target} */ target = { id: null };
  /** @type {(Frames & {isDoubt?: boolean})|null} what range actions apply to */ range = null;
  /** @type {"merge"|"swap"|null} what the next object chosen is for */ picking = null;
  /** @type {(Gesture & {frame: number})[]} */ unanswered = [];
  /** @type {number|null} */ doubtfulCount = null;
  /** @type {number[]} */ watched = [];
  rendering = null;
  #renderingKey = null;
  #isCountStale = true;
  #isCounting = false;
  #countedTracks = 0;

  /** @param {Video} video @param {{onFrame: () => void, onLabels: () => void}} on */
  constructor(video, on) {
    this.video = video;
    this.on = on;
    this.labels = new Labels(video, {
      onSync: (changed) => this.#synced(changed),
      onTimeline: () => this.on.onLabels(),
    });
    this.player = new Player(this.labels, () => this.#frameChanged());
    this.clicking = new Clicking(this);
    this.changes = new Changes(this);
    this.finding = new Finding(this);
    /** @type {Set<number>} */
    this.hidden = new Set(JSON.parse(sessionStorage.getItem(`hidden-${video.id}`) ?? "[]"));
  }

  get selected() {
    return this.labels.track(this.target.id);
  }

  /** The selected object's shape on screen. */
  get shape() {
    return this.player.shown?.shapes.find((each) => each.track === this.target.id);
  }

  /** Whether the next click or box will make a new object. */
  get wouldMakeObject() {
    return !this.selected && !this.target.isBeingMade;
  }

  /** @returns {Frames} the marked range, or else this frame */
  get scope() {
    const { start, stop } = this.range ?? { start: this.player.wanted, stop: this.player.wanted + 1 };
    return { start, stop };
  }

  /** @param {number|null} id */
  select(id) {
    const [picking, frame] = [this.picking, this.player.wanted];
    this.picking = null;
    if (picking && id !== null && id !== this.target.id) {
      this.editSelected((own) => send(`tracks/${own}/frames/${frame}/${picking}`, { other: id }));
    } else if (id !== this.target.id || id === null) {
      this.target = { id };
      if (this.range?.isDoubt) this.range = null;
    }
    this.#frameChanged();
    this.on.onLabels();
  }

  /** @param {Session["range"]} range */
  mark(range) {
    this.range = range;
    this.on.onLabels();
  }

  /** @param {number} id */
  toggleHidden(id) {
    if (!this.hidden.delete(id)) this.hidden.add(id);
    sessionStorage.setItem(`hidden-${this.video.id}`, JSON.stringify([...this.hidden]));
    this.on.onLabels();
  }

  /**
   * Change the target or, if it has no object, make one.
   * @param {Gesture} gesture @param {number} frame @param {string} category
   * @returns {Promise<boolean>} whether it has an object to show for it
   */
  async apply(gesture, frame, category, target = this.target) {
    const isFirst = !this.labels.track(target.id) && !target.isBeingMade;
    const pending = { ...gesture, frame };
    if (isFirst) target.isBeingMade = true;
    this.unanswered.push(pending);
    this.on.onFrame();
    await edit(async () => {
      const id = this.labels.track(target.id)?.id;
      if (!id && (gesture.exclude || gesture.stroke?.mode === "subtract")) {
        throw new Error("Select an object to take this away from.");
      }
      if (id && this.hidden.has(id)) throw new Error("This object is hidden. Press H to show it.");
      const answer = await (id
        ? send(`tracks/${id}/frames/${frame}/correct`, gesture)
        : send(`videos/${this.video.id}/tracks`, { frame, category, ...gesture }));
      if (id) this.changes.expect(id);
      else target.id = this.labels.announce(answer.track);
      this.clicking.hover(null);
      this.player.showAtOnce(answer.shape);
    });
    this.unanswered = this.unanswered.filter((each) => each !== pending);
    if (isFirst) target.isBeingMade = false;
    this.on.onFrame();
    return Boolean(this.labels.track(target.id));
  }

  /** @param {(id: number) => Promise<any>} change */
  editSelected(change, target = this.target) {
    return edit(async () => {
      if (target.id === null || !this.labels.track(target.id)) {
        throw new Error("Click an object, or select one from the list, first.");
      }
      return change(target.id);
    });
  }

  /** @param {string} action @param {object} [body] */
  editFrame(action, body) {
    this.player.pause();
    const frame = this.player.wanted;
    return this.editSelected((id) => send(`tracks/${id}/frames/${frame}/${action}`, body));
  }

  /** @param {string} action @param {object} [body] */
  editScope(action, body) {
    this.player.pause();
    const { scope } = this;
    // A forgotten range would take the next action too.
    if (!this.wouldMakeObject) this.mark(null);
    return this.editSelected((id) => send(`tracks/${id}/${action}`, { ...scope, ...body }));
  }

  /** @param {Target|null} target null for every unfinished object @param {object} options */
  async track(target, options) {
    const start = (/** @type {number[]|null} */ tracks) =>
      send(`videos/${this.video.id}/propagate`, { tracks, ...options });
    const queued = await (target ? this.editSelected((id) => start([id]), target) : edit(() => start(null)));
    if (queued?.tracks.length === 0) notify("There is nothing left to track.");
    if (!queued?.tracks.length) return;
    const watched = (this.watched = queued.tracks.slice(0, MOST_WATCHED));
    await Promise.all(this.watched.map((id) => this.labels.loadTimeline(id)));
    await watchTracking(this.labels, this.player, watched);
    if (this.watched === watched) this.watched = [];
  }

  /** @param {boolean} backward */
  async goToDoubt(backward) {
    const track = this.selected?.id ?? 0;
    const query = `frame=${this.player.wanted}&track=${track}&backward=${backward}`;
    const found = await get(`videos/${this.video.id}/doubt?${query}`);
    if (!found) return notify("No doubtful frames are left in this video.");
    if (this.hidden.has(found.track)) this.toggleHidden(found.track);
    this.picking = null;
    this.select(found.track);
    const shown = this.player.seek(found.frame);
    this.mark({ ...found.frames, isDoubt: true });
    await shown;
  }

  close() {
    this.on = { onFrame() {}, onLabels() {} };
    this.clicking.close();
    this.player.close();
  }

  /** @param {number[]} changed tracks */
  async #synced(changed) {
    this.player.frames.setRenderingKey(this.labels.renderingKey);
    this.#loadRendering();
    const needed = [this.selected?.id ?? [], this.watched].flat();
    await Promise.all([this.player.reload(), ...needed.map((id) => this.labels.loadTimeline(id))]);
    this.changes.synced(changed);
    this.#countDoubt(changed.length > 0);
    this.on.onLabels();
  }

  /** Counting can take a while, so nothing waits for it, and it keeps out of a job's way.
   * @param {boolean} hasChanged */
  async #countDoubt(hasChanged) {
    const tracks = this.labels.tracks.length;
    this.#isCountStale ||= hasChanged || tracks !== this.#countedTracks;
    if (!this.#isCountStale || this.#isCounting || this.labels.ownJobs.length) return;
    [this.#isCountStale, this.#isCounting, this.#countedTracks] = [false, true, tracks];
    const standing = await get(`videos/${this.video.id}/standing`).catch(() => null);
    [this.#isCounting, this.doubtfulCount] = [false, standing?.doubtful ?? null];
    this.on.onLabels();
    this.#countDoubt(false);
  }

  async #loadRendering() {
    const key = this.labels.renderingKey;
    if (key === this.#renderingKey) return;
    this.#renderingKey = key;
    const rendering = await get(`videos/${this.video.id}/rendering`).catch(() => null);
    if (key !== this.#renderingKey) return;
    this.rendering = rendering;
    if (rendering) this.on.onLabels();
    else this.#renderingKey = null;
  }

  #frameChanged() {
    const { range, player } = this;
    const hasLeft = range && (player.wanted < range.start || player.wanted >= range.stop);
    if (range?.isDoubt && hasLeft) this.mark(null);
    this.clicking.frameChanged();
    this.changes.frameChanged();
    this.finding.frameChanged();
    this.on.onFrame();
  }
}
