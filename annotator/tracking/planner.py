"""The segments of a job: which frames to track, in which direction, and from where.

The functions that take `db` read a track's state, and pass it to the pure functions below them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import sqlalchemy as sa

from annotator.storage.db import jobs, shapes
from annotator.storage.db.operations import Operation
from annotator.storage.errors import AnnotatorError
from annotator.storage.records import MergeState, Segment, Track, TrackerSettings, Video
from annotator.tracking.correction_stopping import is_correction_blocked
from annotator.tracking.timeline import (
    VERIFIED_ABSENT_STATUSES,
    VERIFIED_STATUSES,
    FrameStatus,
    Span,
    iter_effective_spans,
    read_timeline,
)
from annotator.validation import validate_frame_range

_GAP_STATUSES = {FrameStatus.UNTRACKED}
_UNVERIFIED_STATUSES = set(FrameStatus) - VERIFIED_STATUSES
# No segment starts next to these. Beyond a split, the tracker would follow the other part.
_NON_SOURCE_STATUSES = {FrameStatus.UNTRACKED, FrameStatus.SPLIT_OFF}
_SUBSTITUTE_ANCHOR_STATUSES = (
    FrameStatus.ACCEPTED,
    FrameStatus.TRACKED,
    FrameStatus.LOW_CONFIDENCE,
)


def plan_propagation(
    db: sa.Connection,
    video: Video,
    track: Track,
    settings: TrackerSettings,
    frames: range | None,
    again: bool,
) -> list[Segment]:
    """Plan the track's unfinished work within `frames`, or else re-tracking all of `frames`.

    It re-tracks if nothing is unfinished, `settings` differ from the last job's, or `again` is set.

    Raises:
        AnnotatorError: `frames` is invalid, or there is no shape to track from.
    """
    frames = validate_frame_range(video, frames)
    timeline = _read_planning_timeline(db, video, track)
    if error_message := _get_planning_error(track, timeline, frames):
        raise AnnotatorError(error_message)
    previous = jobs.find_last_tracker_settings(db, track.id) or settings
    has_same_settings = previous.tracker == settings.tracker and (
        settings.quality in (None, previous.quality)
    )
    can_resume = has_same_settings and not again
    unfinished = _plan_unfinished_segments(db, track, timeline, frames) if can_resume else []
    return unfinished or plan_retracking(track.id, timeline, frames)


def has_unfinished_segments(
    db: sa.Connection, video: Video, track: Track, frames: range | None
) -> bool:
    """Return whether `track` is unlocked and has gaps or interrupted segments within `frames`."""
    frames = validate_frame_range(video, frames)
    timeline = _read_planning_timeline(db, video, track)
    if track.locked or _get_planning_error(track, timeline, frames):
        return False
    return bool(_plan_unfinished_segments(db, track, timeline, frames))


def plan_repropagation(
    db: sa.Connection, video: Video, track_id: int, frame: int, directions: Sequence[int]
) -> list[Segment]:
    """Plan correction segments from `frame` to the next verified shape in each of `directions`."""
    stops = []
    for direction in directions:
        frames = get_outward_range(video, frame, direction)
        verified_frame = shapes.find_next_verified_frame(db, video, track_id, frames)
        stops.append(frames.stop if verified_frame is None else verified_frame)
    return [
        segment
        for segment in plan_correction(track_id, frame, stops)
        if not is_correction_blocked(
            segment, shapes.find_shape(db, video, track_id, segment.position)
        )
    ]


def reschedule_segments(
    db: sa.Connection,
    operation: Operation,
    track_id: int,
    verified_frames: range,
    corrections: list[Segment],
    lease_owner: str | None,
) -> int | None:
    """Supersede a track's live segments after an edit, and enqueue a job in their place.

    The job has `corrections`, and the superseded segments' remaining frames less `verified_frames`.

    Returns:
        The job's id, or None if there is nothing to track.
    """
    remainders = subtract_range(jobs.supersede_segments(db, operation, track_id), verified_frames)
    if not corrections and not remainders:
        return None
    settings = jobs.find_last_tracker_settings(db, track_id) or TrackerSettings()
    segments = combine_segments(corrections, remainders)
    return jobs.add_job(db, operation, settings, segments, lease_owner)


def get_outward_range(video: Video, frame: int, direction: int) -> range:
    """Return the frames from the neighbour of `frame` to the end of the video in `direction`."""
    return range(frame + direction, video.frame_count if direction > 0 else -1, direction)


def plan_gap_filling(track_id: int, timeline: Sequence[Span], frames: range) -> list[Segment]:
    """Plan segments that cover the untracked frames within `frames`."""
    return _plan_segments(track_id, timeline, frames, _GAP_STATUSES)


def plan_retracking(track_id: int, timeline: Sequence[Span], frames: range) -> list[Segment]:
    """Plan segments that cover every unverified frame within `frames`."""
    return _plan_segments(track_id, timeline, frames, _UNVERIFIED_STATUSES)


def plan_resumption(
    segments: Sequence[Segment], timeline: Sequence[Span], frames: range
) -> list[Segment]:
    """Return the unprocessed parts of `segments` that are within `frames` and still unverified."""
    excluded_ranges = [range(frames.start), range(frames.stop, timeline[-1].stop)]
    excluded_ranges += [
        range(span.start, span.stop) for span in timeline if span.status not in _UNVERIFIED_STATUSES
    ]
    return reduce(subtract_range, excluded_ranges, list(segments))


def plan_correction(track_id: int, frame: int, stops: Sequence[int]) -> list[Segment]:
    """Plan a correction segment from the keyframe at `frame` to each of `stops`, exclusive."""
    segments = (_make_segment(track_id, frame, FrameStatus.KEYFRAME, stop) for stop in stops)
    return [
        replace(segment, is_correction=True) for segment in segments if segment.remaining_frames
    ]


def is_unreachable(timeline: Sequence[Span], frames: range) -> bool:
    """Return whether `frames` lie inside one gap and touch neither of its ends."""
    return any(
        status_before is status_after is FrameStatus.UNTRACKED
        for _, status_before, status_after in _iter_matching_ranges(timeline, frames, _GAP_STATUSES)
    )


def subtract_range(segments: Sequence[Segment], excluded_frames: range) -> list[Segment]:
    """Return the unprocessed part of each segment, split around `excluded_frames`."""
    parts = []
    for segment in segments:
        low, high = sorted((segment.remaining_frames[0], segment.remaining_frames[-1]))
        overlap = range(max(low, excluded_frames.start), min(high + 1, excluded_frames.stop))
        overlap = overlap[:: segment.direction]
        stop = overlap[0] if overlap else segment.stop
        parts.append(replace(segment, start=segment.position, stop=stop))
        if overlap:
            start = overlap[-1] + segment.direction
            parts.append(replace(segment, start=start, position=start, consecutive_match_count=0))
    return [part for part in parts if part.remaining_frames]


def combine_segments(segments: Sequence[Segment], remainders: Sequence[Segment]) -> list[Segment]:
    """Return `segments` and the `remainders` that none covers, so progress counts a frame once."""
    combined = list(segments)
    for remainder in remainders:
        if not any(_is_covered_by(remainder, segment) for segment in combined):
            combined.append(remainder)
    return combined


def _is_covered_by(remainder: Segment, segment: Segment) -> bool:
    if (segment.track_id, segment.direction) != (remainder.track_id, remainder.direction):
        return False
    if segment.is_correction or remainder.is_correction:
        # A correction may stop early and has its own merge state, so only a duplicate counts.
        return replace(segment, id=remainder.id) == remainder
    inner, outer = remainder.remaining_frames, segment.remaining_frames
    return inner[0] in outer and inner[-1] in outer


def _read_planning_timeline(db: sa.Connection, video: Video, track: Track) -> list[Span]:
    """Return the effective spans, in which every anchor counts as a keyframe."""
    timeline = [
        replace(span, status=FrameStatus.KEYFRAME) if span.is_boundary else span
        for span in iter_effective_spans(read_timeline(db, track.id, video.frame_count))
    ]
    has_anchor = any(span.status is FrameStatus.KEYFRAME for span in timeline)
    return timeline if has_anchor else _mark_substitute_anchor(timeline)


def _mark_substitute_anchor(timeline: list[Span]) -> list[Span]:
    """Count the first of the most reliable shapes as a keyframe, on a track of predictions."""
    for status in _SUBSTITUTE_ANCHOR_STATUSES:
        for index, span in enumerate(timeline):
            if span.status is status:
                anchor = replace(span, stop=span.start + 1, status=FrameStatus.KEYFRAME)
                rest = [replace(span, start=anchor.stop)] if anchor.stop < span.stop else []
                return [*timeline[:index], anchor, *rest, *timeline[index + 1 :]]
    return timeline


def _get_planning_error(track: Track, timeline: Sequence[Span], frames: range) -> str | None:
    if not any(span.status is FrameStatus.KEYFRAME for span in timeline):
        return f"Click the {track.category} on a frame to track it from."
    if is_unreachable(timeline, frames):
        return (
            f"The {track.category} has no shape on or next to frames "
            f"{frames[0]} to {frames[-1]} to track from."
        )
    return None


def _plan_unfinished_segments(
    db: sa.Connection, track: Track, timeline: Sequence[Span], frames: range
) -> list[Segment]:
    resumed = plan_resumption(jobs.list_unfinished_segments(db, track.id), timeline, frames)
    return combine_segments(resumed, plan_gap_filling(track.id, timeline, frames))


def _plan_segments(
    track_id: int, timeline: Sequence[Span], frames: range, statuses: set[FrameStatus]
) -> list[Segment]:
    """Plan up to two segments, one from each end, for each range of frames with `statuses`."""
    keyframes = [span.start for span in timeline if span.status is FrameStatus.KEYFRAME]
    if not keyframes:
        return []
    segments = []
    for target, status_before, status_after in _iter_matching_ranges(timeline, frames, statuses):
        options = []
        if status_before not in _NON_SOURCE_STATUSES and keyframes[0] < target.start:
            forward = _make_segment(track_id, target.start - 1, status_before, target.stop)
            options.append((status_before, forward))
        if status_after not in _NON_SOURCE_STATUSES and keyframes[-1] >= target.stop:
            backward = _make_segment(track_id, target.stop, status_after, target.start - 1)
            options.append((status_after, backward))
        # Starting where the object is absent requires re-detection, so it is the last resort.
        preferred = [
            segment for status, segment in options if status not in VERIFIED_ABSENT_STATUSES
        ]
        segments += preferred or [segment for _, segment in options]
    return segments


def _iter_matching_ranges(
    timeline: Sequence[Span], frames: range, statuses: set[FrameStatus]
) -> Iterator[tuple[range, FrameStatus, FrameStatus]]:
    """Yield each maximal range within `frames` with `statuses`, and its neighbours' statuses."""
    range_start = None
    status_before = previous_status = FrameStatus.UNTRACKED
    sentinel = Span(timeline[-1].stop, timeline[-1].stop + 1, FrameStatus.UNTRACKED)
    for span in [*timeline, sentinel]:
        bounds = [bound for bound in (frames.start, frames.stop) if span.start < bound < span.stop]
        for frame in (span.start, *bounds):
            is_match = span.status in statuses and frame in frames
            if is_match and range_start is None:
                range_start, status_before = frame, previous_status
            elif not is_match and range_start is not None:
                yield range(range_start, frame), status_before, span.status
                range_start = None
            previous_status = span.status


def _make_segment(track_id: int, origin: int, origin_status: FrameStatus, stop: int) -> Segment:
    """Return the segment from the neighbour of frame `origin` to `stop`, exclusive."""
    direction = 1 if stop > origin else -1
    # Only a segment that starts at a keyframe can take priority over the stored shapes.
    is_interrupted = origin_status is not FrameStatus.KEYFRAME
    return Segment(
        track_id=track_id,
        direction=direction,
        start=origin + direction,
        position=origin + direction,
        stop=stop,
        merge_state=MergeState(
            tracker_interrupted=is_interrupted, stored_interrupted=is_interrupted
        ),
    )
