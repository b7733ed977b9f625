// "Find all": proposals for a word on one frame, accepted or dropped one by one.

import { send } from "./api.js";
import { save } from "./edits.js";
import { notify, showActivity } from "./status.js";

export class Finding {
  /** @type {import("./api.js").Mask[]} the first is the one in question */ proposals = [];
  category = "";
  total = 0;
  #frame = 0;

  /** @param {import("./session.js").Session} session */
  constructor(session) {
    this.session = session;
  }

  /** @param {string} category */
  async find(category) {
    const { player, video } = this.session;
    player.pause();
    const frame = player.wanted;
    showActivity("find", `Looking for every ${category}`);
    const asked = send(`videos/${video.id}/frames/${frame}/find`, { category });
    const found = await asked.finally(() => showActivity("find", ""));
    if (player.wanted !== frame) return;
    if (!found.length) notify(`No ${category} was found here that is not labelled already.`);
    [this.category, this.total, this.#frame] = [category, found.length, frame];
    this.#keep(found);
  }

  /** @param {boolean} isAccepted */
  decide(isAccepted) {
    const [{ counts }, ...rest] = this.proposals;
    const made = { frame: this.#frame, category: this.category, counts };
    if (isAccepted) save(`videos/${this.session.video.id}/tracks`, made);
    this.#keep(rest);
  }

  /** @returns {boolean} whether any were left */
  stop() {
    const wereLeft = this.proposals.length > 0;
    if (wereLeft) this.#keep([]);
    return wereLeft;
  }

  frameChanged() {
    if (this.session.player.wanted !== this.#frame) this.stop();
  }

  /** @param {Finding["proposals"]} proposals */
  #keep(proposals) {
    this.proposals = proposals;
    this.session.on.onFrame();
  }
}
