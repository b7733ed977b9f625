"""Queries for review: low-confidence ranges, the effect of a correction, progress per video."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.review.labels import get_timeline
from annotator.review.uncertainty import select_frame_to_correct
from annotator.storage.db import completion, jobs, operations, shapes, timelines, tracks
from annotator.storage.records import Shape, Track, Video
from annotator.tracking.correction_stopping import MATCH_IOU
from annotator.tracking.timeline import (
    UNCERTAIN_STATUSES,
    Span,
    compute_video_totals,
    read_timeline,
    refresh_timeline_cache,
)

_MAX_TRACK_ID = 2**31 - 1
_MAX_GAP_FRAMES = 5  # confident frames that do not split a low-confidence range in two
_MAX_SCORED_FRAMES = 1000  # at the start of a range, among which the frame to check is chosen


@dataclass(frozen=True, slots=True)
class LowConfidenceRange:
    """Frames on which the tracker was uncertain of a track or lost it.

    Attributes:
        track: The track.
        frames: The range of frames.
        frame: The frame in `frames` on which a correction should help most.
    """

    track: Track
    frames: range
    frame: int


@dataclass(frozen=True, slots=True, kw_only=True)
class VideoProgress:
    """How much of a video is labelled and verified."""

    track_count: int
    labelled_count: int  # shapes, out of `track_count` times the video's frame count
    low_confidence_count: int  # shapes
    verified_count: int  # shapes that a person made or accepted
    complete_frame_count: int


def list_low_confidence_ranges(context: ProjectContext, track: Track) -> Sequence[range]:
    """Return the ranges on which the shapes of `track` have low confidence or are lost."""
    return _merge_uncertain_spans(get_timeline(context, track))


def find_next_low_confidence_range(
    context: ProjectContext, video: Video, frame: int, track: Track | None, *, backward: bool
) -> LowConfidenceRange | None:
    """Return the next range of `track` after `frame`, or else one of the next unlocked track.

    The search wraps around. With no `track`, it starts at the beginning of the first track.
    """
    video = context.resolve_video(video)
    track_id = None if track is None else context.resolve_track(track).id
    refresh_timeline_cache(context.database, video.id)
    with context.database.read() as connection:
        ranges = _iter_ranges_cyclically(connection, video, track_id, frame, backward=backward)
        for next_track, frames in ranges:
            scored_frames = frames[:_MAX_SCORED_FRAMES]
            best_frame = _select_frame(connection, video, next_track, scored_frames)
            return LowConfidenceRange(next_track, frames, best_frame or frames.start)
    return None


def find_frame_to_correct(context: ProjectContext, track: Track) -> int | None:
    """Return the frame on which one correction should help `track` most, if any is unverified."""
    video = context.resolve_track_video(track)
    with context.database.read() as connection:
        return _select_frame(connection, video, track, range(video.frame_count))


def list_changed_ranges(context: ProjectContext, track: Track) -> Sequence[range]:
    """Return the ranges whose shapes the track's last job moved, if it followed a correction."""
    video = context.resolve_track_video(track)
    with context.database.read() as connection:
        operation_id = jobs.find_last_correction_id(connection, track.id)
        if operation_id is None:
            return []
        frames = operations.get_written_frames(connection, operation_id, track.id)
        old_shapes = {
            shape.frame: shape
            for shape in shapes.iter_shapes_before_operation(
                connection, video, track.id, frames, operation_id
            )
        }
        return completion.merge_ranges(
            range(new_shape.frame, new_shape.frame + 1)
            for new_shape in shapes.iter_shapes(connection, video, [track.id], frames)
            if (old_shape := old_shapes.get(new_shape.frame))
            and (old_shape.box or new_shape.box)
            and old_shape.compute_iou(new_shape) < MATCH_IOU
        )


def get_shape_before_correction(context: ProjectContext, track: Track, frame: int) -> Shape | None:
    """Return the shape that `track` had on `frame` before its last correction."""
    video, frames = context.resolve_track_video(track), range(frame, frame + 1)
    with context.database.read() as connection:
        operation_id = jobs.find_last_correction_id(connection, track.id) or 0
        return next(
            shapes.iter_shapes_before_operation(connection, video, track.id, frames, operation_id),
            None,
        )


def get_video_progress(
    context: ProjectContext, video: Video | None = None
) -> dict[int, VideoProgress]:
    """Return the progress of `video`, or of every video, by video id."""
    selected_id = context.resolve_video_id(video)
    stale_video_ids = refresh_timeline_cache(context.database, selected_id)
    with context.database.read() as connection:
        totals_by_video = timelines.get_video_totals(connection, selected_id)
        complete_counts = completion.count_complete_frames(connection, selected_id)
        videos = [video] if video else context.video_table.list_videos(connection)
        totals_by_video |= {
            video.id: compute_video_totals(connection, video)
            for video in videos
            if video.id in stale_video_ids
        }
    progress_by_video = {}
    for video_id in (video.id for video in videos):
        totals = totals_by_video.get(video_id, timelines.TimelineTotals())
        progress_by_video[video_id] = VideoProgress(
            track_count=totals.track_count,
            labelled_count=totals.labelled_count,
            low_confidence_count=totals.low_confidence_count,
            verified_count=totals.accepted_count,
            complete_frame_count=complete_counts.get(video_id, 0),
        )
    return progress_by_video


def _merge_uncertain_spans(spans: Sequence[Span]) -> Sequence[range]:
    ranges = (range(span.start, span.stop) for span in spans if span.status in UNCERTAIN_STATUSES)
    return completion.merge_ranges(ranges, max_gap=_MAX_GAP_FRAMES)


def _select_frame(
    connection: sa.Connection, video: Video, track: Track, frames: range
) -> int | None:
    track_shapes = shapes.iter_shapes(connection, video, [track.id], frames)
    return select_frame_to_correct(track_shapes, has_masks=track.has_masks)


def _iter_ranges_cyclically(
    connection: sa.Connection, video: Video, track_id: int | None, frame: int, *, backward: bool
) -> Iterator[tuple[Track, range]]:
    """Yield the ranges of `track_id` past `frame`, then those of each following unlocked track."""

    def list_ranges(track: Track) -> Sequence[range]:
        spans = read_timeline(connection, track.id, video.frame_count)
        return _merge_uncertain_spans(spans)[:: -1 if backward else 1]

    start_ids = [_MAX_TRACK_ID if backward else 0]  # each pass starts after one of these
    for track in tracks.list_tracks_by_id(connection, [track_id] if track_id else []):
        if track.video_id == video.id:
            start_ids.insert(0, track.id)
            for frames in [] if track.locked else list_ranges(track):
                if frames.stop <= frame if backward else frames.start > frame:
                    yield track, frames
    for start_id in start_ids:
        last_id = start_id
        while next_id := timelines.find_next_review_candidate(
            connection, video.id, last_id, backward=backward
        ):
            track, last_id = tracks.get_track(connection, next_id), next_id
            yield from ((track, frames) for frames in list_ranges(track))
