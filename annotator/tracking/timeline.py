"""A track's timeline: the status of each frame as contiguous spans, and its cache.

The cache holds each track's spans and counts as of one change. Reading a timeline recomputes only
the frames that the change log lists as changed since then.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from itertools import batched
from typing import Any, NamedTuple

import sqlalchemy as sa

from annotator.storage.db import operations, shapes, timelines, tracks
from annotator.storage.db.database import Database
from annotator.storage.db.timelines import CachedTimeline, StoredTimeline
from annotator.storage.errors import UnavailableError
from annotator.storage.records import KEYFRAME_ORIGINS, Boundary, Origin, Track, Video, Visibility

LOW_CONFIDENCE_THRESHOLD = 0.75

_MIN_FRAMES_TO_CACHE = 1000  # that had to be recomputed
_TRACKS_PER_CACHE_WRITE = 200


class FrameStatus(StrEnum):
    """The annotation state of one track on one frame. The values are stored and sent to pages."""

    UNTRACKED = "untracked"
    TRACKED = "tracked"
    LOW_CONFIDENCE = "doubtful"  # tracked, below LOW_CONFIDENCE_THRESHOLD
    LOST = "lost"  # a model found no object, so its state is unknown
    LEFT_VIEW = "left_view"  # a model saw the object leave the image
    INTERPOLATED = "interpolated"
    ACCEPTED = "accepted"
    ACCEPTED_ABSENT = "accepted_absent"
    KEYFRAME = "keyframe"
    ABSENT = "absent"  # a keyframe on which a person marked the object absent
    PROPAGATED_ABSENT = "held_absent"  # the following frames of the range marked absent
    SPLIT_OFF = "split_off"  # absent, because the frame belongs to the other part of a split

    @classmethod
    def from_metadata(
        cls,
        origin: Origin,
        visibility: Visibility,
        accepted: bool = False,
        is_low_confidence: bool = False,
        absence_source: Origin | None = None,
        boundary: Boundary | None = None,
    ) -> FrameStatus:
        """Return the status of a frame whose shape has this metadata."""
        if origin in KEYFRAME_ORIGINS:
            return cls.ABSENT if visibility.is_absent else cls.KEYFRAME
        if boundary and visibility.is_absent:
            return cls.SPLIT_OFF
        if accepted:
            return cls.ACCEPTED_ABSENT if visibility.is_absent else cls.ACCEPTED
        if origin is Origin.INTERPOLATED:
            return cls.PROPAGATED_ABSENT if visibility.is_absent else cls.INTERPOLATED
        if visibility.is_absent:
            return cls.LEFT_VIEW if absence_source else cls.LOST
        return cls.LOW_CONFIDENCE if is_low_confidence else cls.TRACKED


UNCERTAIN_STATUSES = frozenset({FrameStatus.LOW_CONFIDENCE, FrameStatus.LOST})
VERIFIED_ABSENT_STATUSES = frozenset(
    {
        FrameStatus.ACCEPTED_ABSENT,
        FrameStatus.ABSENT,
        FrameStatus.PROPAGATED_ABSENT,
        FrameStatus.SPLIT_OFF,
    }
)
ABSENT_STATUSES = VERIFIED_ABSENT_STATUSES | {FrameStatus.LEFT_VIEW}
VERIFIED_STATUSES = VERIFIED_ABSENT_STATUSES | {FrameStatus.ACCEPTED, FrameStatus.KEYFRAME}
_LABELLED_STATUSES = frozenset(FrameStatus) - {FrameStatus.UNTRACKED}


@dataclass(frozen=True, slots=True)
class Span:
    """Consecutive frames with one status. `stop` is exclusive."""

    start: int
    stop: int
    status: FrameStatus
    partly_occluded: bool = False
    is_boundary: bool = False  # a visible shape from which tracking starts, but not a keyframe


class _SpanStart(NamedTuple):
    """The cached form of a span, which ends where the next one starts. Stored as a JSON array."""

    frame: int
    status: FrameStatus
    partly_occluded: bool = False
    is_boundary: bool = False


def read_timeline(connection: sa.Connection, track_id: int, frame_count: int) -> list[Span]:
    """Return the maximal spans that cover the whole video, without updating the cache."""
    stored = timelines.load_timeline(connection, track_id)
    return _build_spans(_compute_span_starts(connection, stored, frame_count), frame_count)


def iter_video_timelines(
    connection: sa.Connection, video: Video
) -> Iterator[tuple[Track, list[Span]]]:
    """Yield each track of `video` with its spans. Only a stale timeline needs its own query."""
    stored_timelines = timelines.load_video_timelines(connection, video.id)
    for track in tracks.list_video_tracks(connection, video.id):
        starts = _compute_span_starts(connection, stored_timelines[track.id], video.frame_count)
        yield track, _build_spans(starts, video.frame_count)


def read_and_cache_timeline(database: Database, track_id: int, frame_count: int) -> list[Span]:
    """Return the track's spans, and update the cache if many frames had to be recomputed."""
    with database.read() as connection:
        stored = timelines.load_timeline(connection, track_id)
        change_id = operations.get_last_change_id(connection)
        timeline = _update_timeline(connection, stored, frame_count, change_id)
    if len(stored.stale_frames) >= _MIN_FRAMES_TO_CACHE:
        # The cache is optional, so that a project on a full disk can still be read.
        with suppress(UnavailableError), database.write() as connection:
            timelines.save_timelines(connection, [track_id], [timeline])
    return _build_spans(timeline.spans, frame_count)


def refresh_timeline_cache(database: Database, video_id: int | None = None) -> set[int]:
    """Update the timelines and totals of one video, or of all, for the tracks that have changed.

    Returns:
        The ids of the videos whose cache could not be written, as on a full disk.
    """
    with database.read() as connection:
        return {
            stale_video_id
            for stale_video_id, frame_count in timelines.list_stale_videos(connection, video_id)
            if not _refresh_video(database, connection, stale_video_id, frame_count)
        }


def compute_video_totals(connection: sa.Connection, video: Video) -> timelines.TimelineTotals:
    """Return the totals of `video` from every track's timeline, without the stored totals."""
    track_timelines = [spans for _, spans in iter_video_timelines(connection, video)]
    all_spans = [span for spans in track_timelines for span in spans]
    return timelines.TimelineTotals(
        track_count=len(track_timelines),
        **_count_frames_by_status(all_spans),
    )


def clip_spans(spans: Sequence[Span], frames: range) -> list[Span]:
    """Return the parts of `spans` between `frames.start` and `frames.stop`."""
    return [
        replace(span, start=max(span.start, frames.start), stop=min(span.stop, frames.stop))
        for span in spans
        if span.start < frames.stop and span.stop > frames.start
    ]


def iter_effective_spans(spans: Iterable[Span]) -> Iterator[Span]:
    """Yield the spans, treating a propagated absence after a visible keyframe as untracked."""
    has_reappeared = False
    for span in spans:
        if span.status in (FrameStatus.KEYFRAME, FrameStatus.ABSENT, FrameStatus.SPLIT_OFF):
            has_reappeared = span.status is FrameStatus.KEYFRAME
        is_stale = span.status is FrameStatus.PROPAGATED_ABSENT and has_reappeared
        yield replace(span, status=FrameStatus.UNTRACKED) if is_stale else span


def is_imported_prediction(
    connection: sa.Connection, video: Video, track_id: int, timeline: Iterable[Span]
) -> bool:
    """Return whether a track has no keyframe, and begins and ends with imported predictions.

    Such a track makes no statement outside its own range: a detector's output has hundreds of
    short tracks, and no frame would have a label for all of them.
    """
    spans = [span for span in timeline if span.status is not FrameStatus.UNTRACKED]
    if not spans or any(
        span.is_boundary or span.status in (FrameStatus.KEYFRAME, FrameStatus.SPLIT_OFF)
        for span in spans
    ):
        return False
    return all(
        shape.origin is Origin.MODEL and shape.box and not shape.direction
        for frame in {spans[0].start, spans[-1].stop - 1}
        for shape in shapes.iter_shapes(connection, video, [track_id], range(frame, frame + 1))
    )


def _refresh_video(
    database: Database, connection: sa.Connection, video_id: int, frame_count: int
) -> bool:
    """Compute the stale timelines in the snapshot `connection`. Return whether all were saved."""
    change_id = operations.get_last_change_id(connection)
    stale_ids = timelines.list_stale_track_ids(connection, video_id)
    for track_ids in batched(stale_ids, _TRACKS_PER_CACHE_WRITE, strict=False):
        new_timelines = [
            _update_timeline(connection, stored, frame_count, change_id)
            for stored in timelines.load_current_timelines(connection, track_ids)
        ]
        try:
            with database.write() as write_connection:
                timelines.save_timelines(write_connection, track_ids, new_timelines)
                if track_ids[-1] == stale_ids[-1]:
                    timelines.advance_totals(write_connection, video_id, change_id)
        except UnavailableError:
            return False
    return True


def _update_timeline(
    connection: sa.Connection, stored: StoredTimeline, frame_count: int, change_id: int
) -> CachedTimeline:
    """Return the track's current timeline. `change_id` is the last change in `connection`."""
    if stored.cached and not stored.stale_frames:
        return stored.cached
    starts = _compute_span_starts(connection, stored, frame_count)
    spans = _build_spans(starts, frame_count)
    return CachedTimeline(
        track_id=stored.track_id,
        change_id=change_id,
        **_count_frames_by_status(spans),
        spans=starts,
    )


def _compute_span_starts(
    connection: sa.Connection, stored: StoredTimeline, frame_count: int
) -> Sequence[Any]:
    """Return the cached span starts, with those on the stale frames recomputed."""
    track_id, cached, changed_frames = stored
    if cached and not changed_frames:
        return cached.spans
    old_starts = [_SpanStart(0, FrameStatus.UNTRACKED)]
    if cached:
        old_starts = [_SpanStart(*row) for row in cached.spans]
    resumed_start = [start for start in old_starts if start.frame <= changed_frames.stop][-1]
    starts: list[_SpanStart] = []
    for start in (
        *(start for start in old_starts if start.frame < changed_frames.start),
        *_find_span_starts(connection, track_id, changed_frames),
        resumed_start._replace(frame=changed_frames.stop),
        *(start for start in old_starts if start.frame > changed_frames.stop),
    ):
        continues_span = starts and starts[-1][1:] == start[1:]
        if start.frame < frame_count and not continues_span:
            starts.append(start)
    return starts


def _find_span_starts(connection: sa.Connection, track_id: int, frames: range) -> list[_SpanStart]:
    starts = []
    next_frame, previous_metadata = frames.start, None
    rows = shapes.iter_shape_metadata(connection, track_id, frames, LOW_CONFIDENCE_THRESHOLD)
    for run, metadata in rows:
        if run.start > next_frame:
            starts.append(_SpanStart(next_frame, FrameStatus.UNTRACKED))
        if run.start > next_frame or metadata != previous_metadata:
            starts.append(_SpanStart(run.start, *_classify_shape(metadata)))
        next_frame, previous_metadata = run.stop, metadata
    if next_frame < frames.stop:
        starts.append(_SpanStart(next_frame, FrameStatus.UNTRACKED))
    return starts


@cache
def _classify_shape(metadata: tuple[Any, ...]) -> tuple[FrameStatus, bool, bool]:
    """Return the fields of `_SpanStart` after `frame`, for a shape's metadata row."""
    origin, visibility, accepted, absence_source, boundary, is_low_confidence = metadata
    visibility = Visibility(visibility)
    status = FrameStatus.from_metadata(
        Origin(origin),
        visibility,
        accepted=accepted,
        is_low_confidence=is_low_confidence,
        absence_source=absence_source,
        boundary=boundary,
    )
    is_boundary = boundary is not None and not visibility.is_absent
    return status, visibility is Visibility.PARTLY_OCCLUDED, is_boundary


def _build_spans(starts: Sequence[Sequence[Any]], frame_count: int) -> list[Span]:
    stops = [start[0] for start in starts[1:]] + [frame_count]
    return [
        Span(start, stop, FrameStatus(status), *flags)
        for (start, status, *flags), stop in zip(starts, stops, strict=True)
    ]


def _count_frames_by_status(spans: Sequence[Span]) -> dict[str, int]:
    """Return the counts that `CachedTimeline` and `TimelineTotals` share, by field name."""
    return {
        "labelled_count": _count_frames(spans, _LABELLED_STATUSES),
        "low_confidence_count": _count_frames(spans, UNCERTAIN_STATUSES),
        "accepted_count": _count_frames(spans, VERIFIED_STATUSES),
    }


def _count_frames(spans: Iterable[Span], statuses: frozenset[FrameStatus]) -> int:
    return sum(span.stop - span.start for span in spans if span.status in statuses)
