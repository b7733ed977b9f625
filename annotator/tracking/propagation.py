"""The execution of one job, in batches: track, merge, and commit the shapes with the position."""

import math
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import sqlalchemy as sa
from cachetools import LRUCache

from annotator.inference.engine import Engine
from annotator.inference.errors import WorkerLostError
from annotator.inference.requests import CloseSessionRequest, TrackFramesRequest
from annotator.inference.sessions import TrackedShape
from annotator.storage.db import jobs, operations, shapes
from annotator.storage.db.database import Database
from annotator.storage.db.videos import VideoTable
from annotator.storage.records import Job, Origin, Segment, Shape, Video
from annotator.tracking import exits, merge
from annotator.tracking.correction_stopping import finish_segment, is_correction_blocked
from annotator.tracking.planner import get_outward_range

_MAX_REFERENCE_KEYFRAMES = 3
_MAX_RECENT_REFERENCES = 3
_MIN_REFERENCE_CONFIDENCE = 0.4
_MAX_CONSECUTIVE_WORKER_RESTARTS = 2  # one more fails the job
_PROPAGATION_CACHE_SIZE = 8


class Propagation:
    """Runs one leased job on one engine, and keeps account of its tracking sessions there."""

    def __init__(
        self, database: Database, engine: Engine, videos: VideoTable, job: Job, lease_owner: str
    ) -> None:
        self.job = job
        self._database = database
        self._engine = engine
        self._videos = videos
        self._video = database.query_autocommit(videos.get_video, job.video_id)
        self._lease_owner = lease_owner
        self._session_prefix = uuid.uuid4().hex
        # Each direction has its own session, so that the two alternate without reinitialising.
        # The values are the (track id, next frame) of the tracker states that the session holds.
        self._sessions: dict[int, set[tuple[int, int]]] = {}
        self._restart_count = 0

    def run_batch(self) -> bool:
        """Track and commit one batch. Return False if the job has no work for this lease owner."""
        start_time = time.monotonic()
        with self._database.read() as db:
            segments = jobs.list_leased_segments(db, self.job.id, self._lease_owner)
            if not segments:
                return False
            self._reload_video(db)
            batch_segments, frames = _select_next_batch(segments)
            session_states = self._sessions.get(frames.step, set())
            reference_shapes = {
                segment.track_id: _find_reference_shapes(db, self._video, segment)
                for segment in batch_segments
                if (segment.track_id, segment.position) not in session_states
            }
            blocked_segments = [
                segment
                for segment in batch_segments
                if reference_shapes.get(segment.track_id) == [] or self._is_blocked(db, segment)
            ]
        if blocked_segments:
            self._commit_batch(blocked_segments, [], elapsed_seconds=None)
            return True
        self._close_sessions(self._sessions.keys() - {segment.direction for segment in segments})
        track_ids = sorted({segment.track_id for segment in batch_segments})
        if batch := self._track_frames(frames, track_ids, reference_shapes):
            # A batch that initialises tracks also loads models and seeks, so it is not timed.
            elapsed_seconds = None if reference_shapes else time.monotonic() - start_time
            self._commit_batch(batch_segments, batch, elapsed_seconds)
        return True

    def close(self) -> None:
        """Free the tracker states in the engine."""
        self._close_sessions(set(self._sessions))

    def _reload_video(self, db: sa.Connection) -> None:
        """Read the video's record, and restart the trackers if its path or rendering changed."""
        video = self._videos.get_video(db, self.job.video_id)
        if video.source != self._video.source:
            self._close_sessions(set(self._sessions))
        self._video = video

    def _track_frames(
        self, frames: range, track_ids: Sequence[int], reference_shapes: Mapping[int, list[Shape]]
    ) -> list[list[TrackedShape]]:
        """Return the shapes of the leading frames, or none if the worker must be restarted."""
        self._sessions[frames.step] = set()
        request = TrackFramesRequest(
            session_id=self._get_session_id(frames.step),
            settings=self.job.settings,
            source=self._video.source,
            frames=frames,
            track_ids=track_ids,
            reference_shapes=reference_shapes,
        )
        try:
            batch = self._engine.execute(request)
        except WorkerLostError:
            self._sessions = {direction: set() for direction in self._sessions}
            self._restart_count += 1
            if self._restart_count > _MAX_CONSECUTIVE_WORKER_RESTARTS:
                raise
            return []
        self._restart_count = 0
        next_frame = frames[len(batch) :].start
        self._sessions[frames.step] = {(track_id, next_frame) for track_id in track_ids}
        return batch

    def _commit_batch(
        self,
        segments: Sequence[Segment],
        batch: Sequence[list[TrackedShape]],
        elapsed_seconds: float | None,
    ) -> None:
        """Write the shapes and advance `segments` in one transaction.

        Segments that an edit has superseded meanwhile are skipped. An empty `batch` finishes them.
        """
        with self._database.write() as db:
            leased_segments = jobs.list_leased_segments(db, self.job.id, self._lease_owner)
            if not leased_segments:
                return
            operation = jobs.get_job_operation(db, self.job.id)
            segments = [segment for segment in segments if segment in leased_segments]
            for track_id in {segment.track_id for segment in segments}:
                track_segments = [segment for segment in segments if segment.track_id == track_id]
                tracked_shapes = [
                    tracked
                    for row in batch
                    for tracked in row
                    if tracked.shape.track_id == track_id
                ]
                if tracked_shapes:
                    track_segments, merged_shapes = _merge_track(
                        db, self._video, track_segments, tracked_shapes
                    )
                    shapes.write_shapes(db, operation, self._video, merged_shapes)
                else:
                    track_segments = [finish_segment(segment) for segment in track_segments]
                for segment in track_segments:
                    jobs.save_segment(db, segment)
            operations.log_change(db, self._video.id)  # notifies clients of the job's progress
            if elapsed_seconds:
                jobs.record_speed(db, self.job.id, sum(map(len, batch)), elapsed_seconds)

    def _is_blocked(self, db: sa.Connection, segment: Segment) -> bool:
        return segment.is_correction and is_correction_blocked(
            segment, shapes.find_shape(db, self._video, segment.track_id, segment.position)
        )

    def _get_session_id(self, direction: int) -> str:
        return f"{self._session_prefix}{direction:+}"

    def _close_sessions(self, directions: set[int]) -> None:
        for direction in directions:
            del self._sessions[direction]
            with suppress(WorkerLostError):
                self._engine.execute(CloseSessionRequest(self._get_session_id(direction)))


class PropagationCache(LRUCache[tuple[int, int], Propagation]):
    """Preempted propagations, whose tracker states let their next time slice start at once.

    The key is (video id, job id), because removing a video frees its job ids for reuse.
    """

    def __init__(self) -> None:
        super().__init__(_PROPAGATION_CACHE_SIZE)

    def add_propagation(self, propagation: Propagation) -> None:
        """Cache `propagation`, which may evict and close another."""
        self[propagation.job.video_id, propagation.job.id] = propagation

    def pop_propagation(self, job: Job) -> Propagation | None:
        """Remove and return the propagation of `job`, still open, if it is cached."""
        return self.pop((job.video_id, job.id), None)

    def close_all(self) -> None:
        """Evict and close every propagation."""
        while self:
            self.popitem()

    def popitem(self) -> tuple[tuple[int, int], Propagation]:
        """Evict and close the least recently used propagation."""
        key, propagation = super().popitem()
        propagation.close()
        return key, propagation


def _select_next_batch(segments: Sequence[Segment]) -> tuple[list[Segment], range]:
    """Return the segments to track together, and the frames until one ends or another joins."""
    lead = _select_lead_segment(segments)
    parallel_segments = [segment for segment in segments if segment.direction == lead.direction]
    batch_segments = [segment for segment in parallel_segments if segment.position == lead.position]
    boundaries = [segment.stop for segment in batch_segments]
    boundaries += [
        segment.position
        for segment in parallel_segments
        if segment.position in lead.remaining_frames[1:]
    ]
    stop = min(boundaries, key=lambda frame: frame * lead.direction)
    return batch_segments, range(lead.position, stop, lead.direction)


def _select_lead_segment(segments: Sequence[Segment]) -> Segment:
    """Return the segment to advance next.

    Corrections go first, and advance evenly in both directions. Other segments go forward, then
    backward, starting with the rearmost so that the others can join its batch.
    """

    def rank_within_direction(segment: Segment) -> tuple[bool, int]:
        return not segment.is_correction, segment.position * segment.direction

    def rank_across_directions(segment: Segment) -> tuple[float, int]:
        distance = abs(segment.position - segment.start) if segment.is_correction else math.inf
        return distance, -segment.direction

    first_by_direction: dict[int, Segment] = {}
    for segment in sorted(segments, key=rank_within_direction):
        first_by_direction.setdefault(segment.direction, segment)
    return min(first_by_direction.values(), key=rank_across_directions)


def _merge_track(
    db: sa.Connection,
    video: Video,
    segments: Sequence[Segment],
    tracked_shapes: Sequence[TrackedShape],
) -> tuple[list[Segment], list[Shape]]:
    """Merge one track's batch with its stored shapes. Return the advanced segments and the writes.

    The segments may overlap, as when a correction catches up with unfinished work.
    """
    first_frame, last_frame = sorted(tracked_shapes[index].shape.frame for index in (0, -1))
    frames = range(first_frame, last_frame + 1)
    stored_shapes = {
        shape.frame: shape
        for shape in shapes.iter_shapes(db, video, [segments[0].track_id], frames)
    }
    keyframes = _find_keyframes_around(db, video, segments[0], 1) if stored_shapes else ([], [])
    source_keyframe, next_keyframe = (next(iter(side), None) for side in keyframes)
    advanced_segments, merged_shapes = [], {}
    for segment in segments:
        for tracked in tracked_shapes:
            if not segment.remaining_frames:
                break
            frame = tracked.shape.frame
            inputs = merge.MergeInputs(
                new=tracked.shape,
                identity_uncertain=tracked.identity_uncertain,
                stored=stored_shapes.get(frame),
                source_keyframe=source_keyframe,
                next_keyframe=next_keyframe,
                is_correction=segment.is_correction,
            )
            segment, shape = merge.merge_shape(segment, inputs)
            if shape and (shape.has_priority or frame not in merged_shapes):
                merged_shapes[frame] = shape
        advanced_segments.append(segment)
    if any(shape.box is None for shape in merged_shapes.values()):
        history_frames = exits.get_history_frames(video, tracked_shapes[0].shape)
        history = shapes.iter_shapes(db, video, [segments[0].track_id], history_frames)
        stored_shapes |= {shape.frame: shape for shape in history}
        cut_frames = {tracked.shape.frame for tracked in tracked_shapes if tracked.follows_cut}
        merged_shapes = exits.mark_exits(video, merged_shapes, stored_shapes, cut_frames)
    return advanced_segments, list(merged_shapes.values())


def _find_keyframes_around(
    db: sa.Connection, video: Video, segment: Segment, limit: int
) -> tuple[list[Shape], list[Shape]]:
    """Return up to `limit` anchors behind `segment`, and ahead of it, nearest first."""
    earlier, later = (
        shapes.find_nearest_anchors(db, video, segment.track_id, frames, limit)
        for frames in (range(segment.position, -1, -1), range(segment.position, video.frame_count))
    )
    return (earlier, later) if segment.direction > 0 else (later, earlier)


def _find_reference_shapes(db: sa.Connection, video: Video, segment: Segment) -> list[Shape]:
    """Return the shapes that initialise the tracker, or none if there is nothing to start from.

    They are other nearby keyframes, the source keyframe, then the latest confident shapes after it.
    """
    behind, ahead = _find_keyframes_around(db, video, segment, _MAX_REFERENCE_KEYFRAMES)
    if not behind:
        return [] if ahead else _find_substitute_anchor(db, video, segment)
    source_keyframe = behind[0]
    other_keyframes = sorted(
        behind[1:] + ahead, key=lambda keyframe: abs(keyframe.frame - segment.position)
    )
    if other_keyframes and not source_keyframe.rle:
        # A later box may enclose an occluded object, so the tracker compares it with the first.
        first_keyframe = shapes.find_first_keyframe(db, video, segment.track_id) or source_keyframe
        is_first = first_keyframe == source_keyframe
        other_keyframes = [] if is_first else [*dict.fromkeys([first_keyframe, *other_keyframes])]
    tracked_frames = range(
        segment.position - segment.direction, source_keyframe.frame, -segment.direction
    )
    recent_shapes = shapes.find_nearest_confident_shapes(
        db,
        video,
        segment.track_id,
        tracked_frames,
        _MAX_RECENT_REFERENCES,
        _MIN_REFERENCE_CONFIDENCE,
    )
    return [
        *other_keyframes[: _MAX_REFERENCE_KEYFRAMES - 1],
        source_keyframe,
        *reversed(recent_shapes),
    ]


def _find_substitute_anchor(db: sa.Connection, video: Video, segment: Segment) -> list[Shape]:
    """Return the nearest visible shape behind `segment`, to stand in for a keyframe.

    A track of predictions has no keyframe, and a tracker needs one. The stored shape is unchanged.
    """
    frames = get_outward_range(video, segment.position, -segment.direction)
    nearest = shapes.find_nearest_confident_shapes(db, video, segment.track_id, frames, 1, 0)
    return [replace(shape, origin=Origin.IMPORTED) for shape in nearest]
