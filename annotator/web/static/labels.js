// The page's copy of one video's labels, kept in step with the server.

import { get, sawChange } from "./api.js";
import { coalesced } from "./edits.js";

/** @import { Assignment, Category, Comment, Frames, Job, Shape, Span, Track, Video } from "./api.js" */

const CHUNK_FRAMES = 8;
const CHUNKS_KEPT = 24;

export class Labels {
  /** @type {Track[]} */ tracks = [];
  /** @type {Category[]} */ categories = [];
  areCategoriesLocked = false;
  /** @type {Job[]} */ jobs = [];
  /** @type {string|null} */ undo = null;
  /** @type {string|null} */ redo = null;
  /** @type {Frames[]} */ complete = [];
  /** @type {Comment[]} */ comments = [];
  /** @type {Assignment} */ assignment = { assignee: null, status: "open" };
  /** @type {string|null} why this person cannot edit the video */ readOnly = null;
  /** @type {number|null} */ change = null;
  /** @type {Map<number, Track>} */ #byId = new Map();
  /** @type {Map<number, Span[]>} */ #timelines = new Map();
  /** @type {Map<number, Promise<void>>} the timelines that are current, or on their way */
  #asked = new Map();
  /** @type {Map<number, Promise<Shape[]>>} */ #chunks = new Map();

  /**
   * @param {Video} video
   * @param {{onSync: (changedTracks: number[]) => Promise<void>, onTimeline: () => void}} on
   */
  constructor(video, on) {
    this.video = video;
    this.on = on;
    /** Resolves once everything committed before the call is on screen. */
    this.sync = coalesced(() => this.#pull());
  }

  /** @param {number} frame @returns {Promise<Shape[]>} */
  async shapesOn(frame) {
    const start = frame - (frame % CHUNK_FRAMES);
    const chunk =
      this.#chunks.get(start) ??
      get(`videos/${this.video.id}/shapes?start=${start}&count=${CHUNK_FRAMES}&blank=false`);
    this.#chunks.delete(start); // a Map keeps the order of insertion, so this marks it as recent
    this.#chunks.set(start, chunk);
    for (const old of [...this.#chunks.keys()].slice(0, -CHUNKS_KEPT)) this.#chunks.delete(old);
    try {
      return (await chunk).filter((/** @type {Shape} */ shape) => shape.frame === frame);
    } catch (error) {
      this.#chunks.delete(start);
      throw error;
    }
  }

  /** @param {number|null} id */
  track(id) {
    return id === null ? undefined : this.#byId.get(id);
  }

  /** Know of a track that was just made, ahead of the next sync. @param {Track} track */
  announce(track) {
    if (!this.#byId.has(track.id)) this.#byId.set(track.id, track);
    return track.id;
  }

  /** @param {string} name */
  category(name) {
    return this.categories.find((each) => each.name === name);
  }

  /** Timelines are fetched only for the tracks that are looked at. @param {number} id */
  loadTimeline(id) {
    if (!this.#asked.has(id)) {
      const asked = get(`tracks/${id}/timeline`).then(
        (starts) => {
          const isOvertaken = this.#asked.has(id) && this.#asked.get(id) !== asked;
          if (isOvertaken && this.#timelines.has(id)) return;
          this.#timelines.set(id, spansOf(starts, this.video.frameCount));
          this.on.onTimeline();
        },
        () => void this.#asked.delete(id),
      );
      this.#asked.set(id, asked);
    }
    return this.#asked.get(id);
  }

  /** @param {number} id @returns {Span[]} as last heard of; empty before that */
  timeline(id) {
    return this.#timelines.get(id) ?? [];
  }

  /** @param {number} id @param {number} frame */
  kindAt(id, frame) {
    return this.timeline(id).find((span) => frame < span.stop)?.kind ?? "untracked";
  }

  get ownJobs() {
    return this.jobs.filter((job) => !job.error);
  }

  /** @param {number} id */
  isBeingTracked(id) {
    return this.ownJobs.some((job) => job.tracks.includes(id));
  }

  /** Why a job of this video has stopped, if one has. */
  get failure() {
    return this.jobs.find((job) => job.error)?.error ?? null;
  }

  /** @returns {Promise<void>} */
  async #pull() {
    const after = this.change === null ? "" : `?after=${this.change}&incremental=true`;
    const { changed, tracks, removed, ...state } = await get(`videos/${this.video.id}/sync${after}`);
    // The log goes back when a backup is restored.
    if (this.change !== null && state.change < this.change) {
      this.change = null;
      return this.#pull();
    }
    if (this.change === null) {
      this.#asked.clear();
      this.#chunks.clear();
      this.#byId.clear();
      this.tracks = [];
    }
    Object.assign(this, state);
    sawChange(this.change);
    this.#updateTracks(tracks, removed);
    for (const { track, start, stop } of changed) {
      this.#asked.delete(track);
      for (const chunk of this.#chunks.keys()) {
        if (chunk < stop && chunk + CHUNK_FRAMES > start) this.#chunks.delete(chunk);
      }
    }
    await this.on.onSync(changed.map((/** @type {{track: number}} */ each) => each.track));
  }

  /** @param {Track[]} updated @param {number[]} removed */
  #updateTracks(updated, removed) {
    if (!updated.length && !removed.length) return;
    // A restored track has shapes that no cached chunk holds and no change lists.
    if (updated.some(({ id }) => !this.#byId.has(id))) this.#chunks.clear();
    for (const id of removed) this.#byId.delete(id);
    for (const track of updated) this.#byId.set(track.id, track);
    this.tracks = [...this.#byId.values()].sort((a, b) => a.id - b.id);
  }
}

/** @param {[number, string, boolean][]} starts @param {number} frameCount @returns {Span[]} */
function spansOf(starts, frameCount) {
  return starts.map(([start, kind, isOccluded], at) => {
    return { start, stop: starts[at + 1]?.[0] ?? frameCount, kind, isOccluded };
  });
}
