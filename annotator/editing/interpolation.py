"""Linear interpolation of boxes between keyframes."""

from collections.abc import Iterable, Iterator

from annotator.context import ProjectContext
from annotator.editing.transaction import (
    EditTransaction,
    TrackSnapshot,
    format_track,
    iter_entries,
    load_snapshot,
)
from annotator.storage.db import shapes
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.errors import AnnotatorError
from annotator.storage.ignore_flags import get_ignore_flags
from annotator.storage.records import Origin, Shape, Track, Visibility
from annotator.tracking.planner import get_outward_range, reschedule_segments
from annotator.validation import validate_frame_range

_FRAMES_PER_QUERY = 256


def interpolate_track(context: ProjectContext, track: Track, frames: range | None) -> None:
    """Fill `frames` of a track of boxes between its anchors, except where accepted or absent."""
    snapshot = load_snapshot(context, track)
    track, video = snapshot.track, snapshot.video
    if track.has_masks:
        raise AnnotatorError(f"{format_track(track)} has masks. Only boxes can be interpolated.")
    frames = validate_frame_range(video, frames)
    edit = EditTransaction(context, f"Interpolate {track.category}", snapshot)
    gaps, entry_count = [], 0
    entries = iter_entries(context, snapshot, range(video.frame_count))
    for first, last, old_entries in _iter_anchor_pairs(entries):
        if gap := range(max(first.frame + 1, frames.start), min(last.frame, frames.stop)):
            gaps.append(gap)
            entry_count += edit.add_entries(_interpolate_between(first, last, old_entries, gap))
    if not entry_count:
        reason = (
            "every frame between the keyframes is accepted or marked absent"
            if gaps
            else "draw the box on a frame before and a frame after"
        )
        raise AnnotatorError(f"There is nothing to interpolate: {reason}.")
    filled_frames = range(gaps[0].start, gaps[-1].stop)
    with edit.commit() as (connection, operation):
        reschedule_segments(connection, operation, track.id, filled_frames, [], None)


def get_interpolated_directions(
    context: ProjectContext, snapshot: TrackSnapshot, frame: int
) -> list[int]:
    """Return the directions (1, -1) in which a keyframe on `frame` is followed by interpolation.

    Once a track has interpolated boxes it stays interpolated, except next to a model's shape.
    """
    track, video = snapshot.track, snapshot.video
    if track.has_masks:
        return []
    with context.database.read() as connection:
        if not shapes.has_interpolated_boxes(connection, track.id):
            return []
        return [
            direction
            for direction in (1, -1)
            if not (neighbor := shapes.find_shape(connection, video, track.id, frame + direction))
            or neighbor.origin is not Origin.MODEL
        ]


def interpolate_from_keyframe(
    context: ProjectContext,
    snapshot: TrackSnapshot,
    keyframe: Shape,
    direction: int,
    released_frames: range,
) -> Iterator[ShapeEntry]:
    """Yield the boxes between a new `keyframe` and the next end point in `direction`.

    The edit has ended the absence on `released_frames`.
    """
    if end_shape := _find_end_shape(context, snapshot, keyframe.frame, direction):
        first, last = (keyframe, end_shape)[::direction]
        yield from _interpolate_stored_gap(context, snapshot, first, last, released_frames)


def interpolate_across_frames(
    context: ProjectContext, snapshot: TrackSnapshot, released_frames: range
) -> Iterator[ShapeEntry]:
    """Yield the boxes between the keyframes around a released keyframe, if it is interpolated.

    `released_frames` are that keyframe and the absence that it began, if any.
    """
    frame = released_frames.start
    if set(get_interpolated_directions(context, snapshot, frame)) != {1, -1}:
        return
    first = _find_next_keyframe(context, snapshot, frame, -1)
    last = _find_next_keyframe(context, snapshot, frame, 1)
    if first and last:
        yield from _interpolate_stored_gap(context, snapshot, first, last, released_frames)


def _find_end_shape(
    context: ProjectContext, snapshot: TrackSnapshot, frame: int, direction: int
) -> Shape | None:
    """Return the next keyframe or, if the object is absent there, its last interpolated box.

    Without such a box, an occlusion is passed, since the object has not left the image.
    """
    keyframe = _find_next_keyframe(context, snapshot, frame, direction)
    if keyframe and keyframe.box:
        return keyframe
    if end_shape := _find_last_interpolated_box(context, snapshot, frame, direction, keyframe):
        return end_shape
    if keyframe and keyframe.visibility is Visibility.OUT_OF_VIEW:
        return None
    return _find_next_keyframe(context, snapshot, frame, direction, visible_only=True)


def _find_last_interpolated_box(
    context: ProjectContext,
    snapshot: TrackSnapshot,
    frame: int,
    direction: int,
    keyframe: Shape | None,
) -> Shape | None:
    track, video = snapshot.track, snapshot.video
    frames = get_outward_range(video, frame, direction)
    frames = range(frames.start, keyframe.frame if keyframe else frames.stop, direction)
    end_shape = None
    with context.database.read() as connection:
        for offset in range(0, len(frames), _FRAMES_PER_QUERY):
            batch = frames[offset : offset + _FRAMES_PER_QUERY]
            batch_shapes = shapes.iter_shapes(connection, video, [track.id], batch[::direction])
            shapes_by_frame = {shape.frame: shape for shape in batch_shapes}
            for shape in map(shapes_by_frame.get, batch):
                if not (shape and shape.box and shape.origin is Origin.INTERPOLATED):
                    return end_shape
                end_shape = shape
    return end_shape


def _find_next_keyframe(
    context: ProjectContext,
    snapshot: TrackSnapshot,
    frame: int,
    direction: int,
    *,
    visible_only: bool = False,
) -> Shape | None:
    frames = get_outward_range(snapshot.video, frame, direction)
    with context.database.read() as connection:
        keyframes = shapes.find_nearest_keyframes(
            connection, snapshot.video, snapshot.track.id, frames, 1, visible_only=visible_only
        )
    return keyframes[0] if keyframes else None


def _iter_anchor_pairs(
    entries: Iterable[ShapeEntry],
) -> Iterator[tuple[Shape, Shape, list[ShapeEntry]]]:
    """Yield each two consecutive anchors, and the entries between them."""
    previous_anchor = None
    inner_entries: list[ShapeEntry] = []
    for entry in entries:
        if entry.shape and entry.shape.is_anchor:
            if previous_anchor:
                yield previous_anchor, entry.shape, inner_entries
            previous_anchor, inner_entries = entry.shape, []
        else:
            inner_entries.append(entry)


def _interpolate_stored_gap(
    context: ProjectContext,
    snapshot: TrackSnapshot,
    first: Shape,
    last: Shape,
    released_frames: range,
) -> Iterator[ShapeEntry]:
    gap = range(first.frame + 1, last.frame)
    old_entries = iter_entries(context, snapshot, gap)
    return _interpolate_between(first, last, old_entries, gap, released_frames)


def _interpolate_between(
    first: Shape,
    last: Shape,
    old_entries: Iterable[ShapeEntry],
    frames: range,
    released_frames: range = range(0),
) -> Iterator[ShapeEntry]:
    """Yield the boxes on `frames`, given all `old_entries` strictly between two shapes.

    Accepted shapes are skipped, and so are marked absences and boundaries outside
    `released_frames`. Attributes and partial occlusion are preserved. A frame that had no box
    takes the ignore flags of `first`.
    """
    if not (first.box and last.box):
        return
    old_shapes: dict[int, Shape] = {}
    preserved_frames: set[int] = set()
    is_marked_absent = False
    for entry in old_entries:
        if shape := entry.shape:
            old_shapes |= dict.fromkeys(entry.frames, shape)
            is_mark = bool(shape.is_keyframe or shape.boundary)
            is_mark &= entry.frame not in released_frames
            is_marked_absent |= is_mark and not shape.box
            if shape.accepted or is_mark or (is_marked_absent and shape.is_propagated_absence):
                preserved_frames.update(entry.frames)
    for frame in frames:
        if frame in preserved_frames:
            continue
        old_shape = old_shapes.get(frame)
        flags = {} if old_shape and old_shape.box else get_ignore_flags(first.attributes)
        fraction = (frame - first.frame) / (last.frame - first.frame)
        x0, y0, x1, y1 = (
            start + (end - start) * fraction for start, end in zip(first.box, last.box, strict=True)
        )
        shape = Shape(
            track_id=first.track_id,
            frame=frame,
            box=(x0, y0, x1, y1),
            rle=None,
            visibility=old_shape.visibility if old_shape and old_shape.box else Visibility.VISIBLE,
            origin=Origin.INTERPOLATED,
            attributes={**flags, **old_shape.attributes} if old_shape else flags,
        )
        yield ShapeEntry.from_shape(shape)
