// Playing along with a tracking job, so that the mask is seen to travel.

const LONGEST_STRIDE = 12;

/**
 * Goes forward and then backward, as the tracker does, until the person takes over.
 * @param {import("./labels.js").Labels} labels
 * @param {import("./player.js").Player} player
 * @param {number[]} trackIds
 */
export async function watchTracking(labels, player, trackIds) {
  const from = player.wanted;
  const isRunning = () =>
    labels.ownJobs.some((job) => job.tracks.some((id) => trackIds.includes(id)));
  const isTracked = (/** @type {number} */ frame) =>
    trackIds.some((id) => labels.kindAt(id, frame) !== "untracked");
  const goesBack = from > 0 && !isTracked(from - 1);
  // Over frames tracked before, playback would outrun the job and show the old masks.
  const goesOn = !isTracked(from + 1);
  // Showing every frame would take a third of a small machine away from the tracker.
  const newest = (/** @type {number} */ frame, /** @type {number} */ direction) => {
    const isLabelled = (/** @type {number} */ at) => at >= 0 && at <= player.last && isTracked(at);
    let reached = frame;
    while (Math.abs(reached - frame) < LONGEST_STRIDE && isLabelled(reached + direction)) {
      reached += direction;
    }
    return reached;
  };
  const follow = (/** @type {number} */ direction, /** @type {() => boolean} */ isComing) =>
    player.play(direction, (frame) =>
      isTracked(frame) ? newest(frame, direction) : isComing() ? "wait" : "stop",
    );

  const hasTurned = () => goesBack && isTracked(from - 1);
  const wasLeftAlone = !goesOn || (await follow(1, () => isRunning() && !hasTurned()));
  if (wasLeftAlone && goesBack && (isRunning() || hasTurned())) {
    player.seek(from);
    await follow(-1, isRunning);
  }
}
