"""Keeps marked absences consistent when an edit cuts them.

A marked absence is a keyframe followed by a propagated range. It ends where the object is shown.
"""

from collections.abc import Iterator
from dataclasses import replace

from annotator.context import ProjectContext
from annotator.editing.transaction import TrackSnapshot, iter_entries
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.records import Origin, Shape


def reset_shape_origin(shape: Shape, origin: Origin) -> Shape:
    """Return `shape` with a new origin, and without its acceptance and tracking metadata.

    An absence that is released to `Origin.MODEL` becomes unknown.
    """
    return replace(
        shape,
        origin=origin,
        confidence=0.0 if origin is Origin.MODEL and not shape.box else 1.0,
        accepted=False,
        direction=0,
        disputed=False,
        absence_source=None,
        boundary=None,
    )


def restart_absence(entry: ShapeEntry) -> list[ShapeEntry]:
    """Return `entry`, with a keyframe first if it is a marked absence that has lost its own."""
    shape = entry.shape
    if not (shape and shape.is_propagated_absence) or shape.boundary:
        return [entry]
    keyframe = reset_shape_origin(shape, shape.absence_source or Origin.PERSON)
    entries = [ShapeEntry.from_shape(keyframe), entry.with_frames(entry.frames[1:])]
    return entries[: entry.frame_count]


def restart_absence_on_frame(
    context: ProjectContext, snapshot: TrackSnapshot, frame: int
) -> list[ShapeEntry]:
    """Return the keyframe, if any, that keeps a marked absence in effect from `frame` on."""
    entries = list(iter_entries(context, snapshot, range(frame, frame + 1)))
    return [new for entry in entries for new in restart_absence(entry) if new != entry]


def find_absence_remainder(context: ProjectContext, snapshot: TrackSnapshot, frame: int) -> range:
    """Return the frames after `frame` over which the marked absence on `frame` is propagated."""
    stop, first_shape = frame, None
    for entry in iter_entries(context, snapshot, range(frame, snapshot.video.frame_count)):
        shape = entry.shape
        first_shape = first_shape or shape
        if not (shape and first_shape) or shape.box or entry.frame != stop:
            break
        is_continuation = shape.is_propagated_absence and shape.boundary is first_shape.boundary
        if not (is_continuation or (shape is first_shape and shape.is_keyframe)):
            break
        stop = entry.frames.stop
    return range(frame + 1, max(stop, frame + 1))


def release_absence(
    context: ProjectContext, snapshot: TrackSnapshot, frames: range, *, erase: bool
) -> Iterator[ShapeEntry]:
    """Yield the entries that make the result of `find_absence_remainder` unknown, unless accepted.

    With `erase` the frames become untracked. Otherwise they are lost, which a correction tracks.
    """
    if not frames:
        return
    for entry in iter_entries(context, snapshot, frames):
        if entry.shape and not entry.shape.accepted:
            shape = None if erase else reset_shape_origin(entry.shape, Origin.MODEL)
            yield entry._replace(shape=shape)
    yield from restart_absence_on_frame(context, snapshot, frames.stop)
