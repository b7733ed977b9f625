"""Edits of a range of frames: accept, erase, and mark absent, occluded or complete."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from annotator.context import ProjectContext
from annotator.editing.absences import restart_absence_on_frame
from annotator.editing.transaction import (
    EditTransaction,
    TrackSnapshot,
    format_frames,
    format_track,
    iter_entries,
    load_snapshot,
)
from annotator.storage.db import completion, shapes
from annotator.storage.errors import AnnotatorError
from annotator.storage.records import Origin, Shape, Track, Video, Visibility
from annotator.tracking.planner import reschedule_segments
from annotator.tracking.timeline import (
    ABSENT_STATUSES,
    FrameStatus,
    Span,
    is_imported_prediction,
    iter_effective_spans,
    iter_video_timelines,
    refresh_timeline_cache,
)
from annotator.validation import validate_frame, validate_frame_range


def accept_shapes(
    context: ProjectContext, track: Track, frames: range | None, *, accepted: bool
) -> None:
    """Set the `accepted` flag of the shapes on `frames` that are not keyframes."""

    def update_shape(shape: Shape) -> Shape:
        is_split_off = shape.boundary and not shape.box
        return shape if shape.is_keyframe or is_split_off else replace(shape, accepted=accepted)

    verb = "Accept" if accepted else "Withdraw"
    update_shape_metadata(context, load_snapshot(context, track), frames, verb, update_shape)


def mark_partly_occluded(
    context: ProjectContext, track: Track, frames: range, *, occluded: bool
) -> None:
    """Mark the visible shapes on `frames` as partly occluded, or as fully visible."""
    visibility = Visibility.PARTLY_OCCLUDED if occluded else Visibility.VISIBLE

    def update_shape(shape: Shape) -> Shape:
        return replace(shape, visibility=visibility) if shape.box else shape

    verb = "Mark partly occluded" if occluded else "Mark unoccluded"
    update_shape_metadata(context, load_snapshot(context, track), frames, verb, update_shape)


def update_shape_metadata(
    context: ProjectContext,
    snapshot: TrackSnapshot,
    frames: range | None,
    verb: str,
    update_shape: Callable[[Shape], Shape],
) -> None:
    """Apply `update_shape`, which keeps the geometry, to the existing shapes on `frames`.

    `verb` begins the operation's label. If no shape changes, there is no operation.
    """
    frames = validate_frame_range(snapshot.video, frames)
    edit = EditTransaction(context, f"{verb} {format_frames(frames)}", snapshot)
    shape_count = changed_count = 0
    for entry in iter_entries(context, snapshot, frames):
        shape_count += 1
        if entry.shape and (new_shape := update_shape(entry.shape)) != entry.shape:
            changed_count += edit.add_entries([entry._replace(shape=new_shape)])
    if not shape_count:
        raise _make_no_shape_error(snapshot.track, frames)
    if changed_count:
        with edit.commit() as (connection, operation):
            reschedule_segments(connection, operation, snapshot.track.id, range(0), [], None)


def erase_shapes(context: ProjectContext, track: Track, frames: range) -> None:
    """Make `frames` untracked, keyframes included."""
    snapshot = load_snapshot(context, track)
    frames = validate_frame_range(snapshot.video, frames)
    edit = EditTransaction(context, f"Delete {format_frames(frames)}", snapshot)
    entries = iter_entries(context, snapshot, frames)
    if not edit.add_entries(entry._replace(shape=None, prompt=None) for entry in entries):
        raise _make_no_shape_error(snapshot.track, frames)
    edit.add_entries(restart_absence_on_frame(context, snapshot, frames.stop))
    with edit.commit() as (connection, operation):
        reschedule_segments(connection, operation, track.id, frames, [], None)


def mark_absent(
    context: ProjectContext, track: Track, frames: int | range, *, onward: bool, occluded: bool
) -> None:
    """Mark the object absent on `frames` and, with `onward`, up to its next visible keyframe."""
    snapshot = load_snapshot(context, track)
    if not isinstance(frames, range):
        frames = range(validate_frame(snapshot.video, frames), frames + 1)
    frames = validate_frame_range(snapshot.video, frames)
    label = f"Mark absent on {format_frames(frames)}"
    preserved_ranges: list[range] = []
    if onward:
        label = f"Mark absent from frame {frames.start}"
        stop, preserved_ranges = _find_absence_end(context, snapshot, frames.stop)
        frames = range(frames.start, stop)
    visibility = Visibility.FULLY_OCCLUDED if occluded else Visibility.OUT_OF_VIEW
    keyframe, *propagated = shapes.make_absent_entries(track.id, frames, visibility, Origin.PERSON)
    starts = [frames.start + 1, *(preserved.stop for preserved in preserved_ranges)]
    stops = [*(preserved.start for preserved in preserved_ranges), frames.stop]
    parts = map(range, starts, stops, strict=True)
    edit = EditTransaction(context, label, snapshot)
    edit.add_entries([keyframe])
    edit.add_entries(propagated[0].with_frames(part) for part in parts if part)
    with edit.commit() as (connection, operation):
        reschedule_segments(connection, operation, track.id, frames, [], None)


def mark_complete(
    context: ProjectContext, video: Video, frames: range | None, *, complete: bool
) -> None:
    """Add `frames` to the video's complete ranges, or remove them."""
    video = context.resolve_video(video)
    frames = validate_frame_range(video, frames)
    if complete:
        _check_no_unknown_frames(context, video, frames)
    label = f"Mark {format_frames(frames)} {'complete' if complete else 'incomplete'}"
    with EditTransaction(context, label, video=video).commit() as (connection, operation):
        new_ranges = [frames] if complete else []
        for old_range in completion.get_complete_ranges(connection, video.id):
            new_ranges.append(range(old_range.start, min(old_range.stop, frames.start)))
            new_ranges.append(range(max(old_range.start, frames.stop), old_range.stop))
        completion.write_complete_ranges(connection, operation, video.id, new_ranges)


def _find_absence_end(
    context: ProjectContext, snapshot: TrackSnapshot, start: int
) -> tuple[int, list[range]]:
    """Return the first anchor from `start` on, or the video's end, and the absences to preserve.

    Those are the ranges before it that were marked separately, or that belong to a split.
    """
    preserved_ranges: list[range] = []
    has_passed_keyframe = False
    for entry in iter_entries(context, snapshot, range(start, snapshot.video.frame_count)):
        if shape := entry.shape:
            if shape.is_anchor:
                return entry.frame, preserved_ranges
            has_passed_keyframe |= shape.is_keyframe
            is_marked = shape.is_keyframe or (has_passed_keyframe and shape.is_propagated_absence)
            if is_marked or shape.boundary:
                preserved_ranges.append(entry.frames)
    return snapshot.video.frame_count, preserved_ranges


def _check_no_unknown_frames(context: ProjectContext, video: Video, frames: range) -> None:
    refresh_timeline_cache(context.database, video.id)
    with context.database.read() as connection:
        for track, timeline in iter_video_timelines(connection, video):
            is_prediction = is_imported_prediction(connection, video, track.id, timeline)
            for span in _iter_unknown_spans(timeline):
                if is_prediction and (span.start == 0 or span.stop == video.frame_count):
                    continue
                overlap = range(max(span.start, frames.start), min(span.stop, frames.stop))
                if overlap and span.status is FrameStatus.LOST:
                    raise AnnotatorError(
                        f"The tracker lost {format_track(track)} on {format_frames(overlap)}. "
                        "Correct it there, or accept that it is absent, first."
                    )
                if overlap:
                    raise AnnotatorError(
                        f"{format_track(track)} is not labelled on {format_frames(overlap)}. "
                        "Track it there, or mark it absent, first."
                    )


def _iter_unknown_spans(timeline: list[Span]) -> Iterator[Span]:
    """Yield the lost spans, and the spans without a shape that absences do not enclose."""
    spans = list(iter_effective_spans(timeline))
    for index, span in enumerate(spans):
        neighbors = [*spans[max(index - 1, 0) : index], *spans[index + 1 : index + 2]]
        is_enclosed = all(neighbor.status in ABSENT_STATUSES for neighbor in neighbors)
        if span.status is FrameStatus.LOST or (
            span.status is FrameStatus.UNTRACKED and not is_enclosed
        ):
            yield span


def _make_no_shape_error(track: Track, frames: range) -> AnnotatorError:
    return AnnotatorError(f"{format_track(track)} has no shape on {format_frames(frames)}.")
