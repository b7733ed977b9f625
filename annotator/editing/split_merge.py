"""Edits that move shapes between tracks: split, merge and swap."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.editing.absences import restart_absence
from annotator.editing.transaction import (
    EditTransaction,
    TrackSnapshot,
    format_track,
    iter_entries,
    load_idle_snapshots,
)
from annotator.storage.db import jobs, shapes, tracks
from annotator.storage.db.operations import Operation
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.errors import AnnotatorError
from annotator.storage.ignore_flags import is_ignored
from annotator.storage.limits import check_attribute_count
from annotator.storage.records import (
    Attributes,
    Boundary,
    Origin,
    Shape,
    ShapeState,
    Track,
    Visibility,
)
from annotator.validation import validate_frame

_SAME_OBJECT_IOU = 0.5


@dataclass(slots=True)
class _MergeSide:
    """One track of a merge, which decides in frame order which of its absences remain true.

    Attributes:
        visible_frames: From its first visible shape to its last.
        reverts_split: Whether the two tracks are the two parts of one split.
        is_contradicted: Whether the other track has shown the object during the current absence.
    """

    visible_frames: range
    reverts_split: bool
    is_contradicted: bool = False

    def keeps_shape(self, shape: Shape, other_shape: Shape | None, merged_frames: range) -> bool:
        """Return whether `shape` holds for the merged track, whose extent is `merged_frames`."""
        if shape.box or shape.is_keyframe:
            self.is_contradicted = False
        if shape.state is not ShapeState.ABSENT:
            return True
        if not shape.boundary:
            self.is_contradicted |= bool(other_shape and other_shape.box)
            if self.is_contradicted:
                return False
        # Beyond a track's ends, a split or a dataset states only that this identity is absent.
        is_track_end = bool(shape.boundary) or shape.absence_source is Origin.IMPORTED
        start, stop = self.visible_frames.start, self.visible_frames.stop
        is_end_extended = (
            max(shape.frame, merged_frames.start) < start
            or min(shape.frame + 1, merged_frames.stop) > stop
        )
        if is_track_end and is_end_extended:
            # Both parts of a split are split off only where the track was before that split.
            return self.reverts_split and _is_split_off(other_shape)
        return True


def split_track(context: ProjectContext, track: Track, frame: int) -> Track:
    """Move the shapes of `track` from `frame` on to a new track, and return that.

    Each part is absent on the other's frames, and tracking does not continue beyond those. A part
    without an anchor gets one next to `frame`. No shape becomes a keyframe, so a merge restores
    the track.
    """
    (snapshot,) = load_idle_snapshots(context, track)
    track, video = snapshot.track, snapshot.video
    frame = validate_frame(video, frame)
    sides = range(frame)[::-1], range(frame, video.frame_count)
    with context.database.read() as connection:
        visible_frames = _find_visible_frames(connection, snapshot)
        if frame not in visible_frames[1:]:
            side = "before" if frame < visible_frames.stop else "from"
            raise AnnotatorError(f"{format_track(track)} is not seen {side} frame {frame}.")
        unanchored_shapes = [
            shapes.find_nearest_confident_shapes(connection, video, track.id, frames, 1, 0)[0]
            for frames in sides
            if not shapes.find_nearest_anchors(connection, video, track.id, frames, 1)
        ]
    edit = EditTransaction(context, f"Split {track.category} at frame {frame}", snapshot)
    with edit.flush_entries() as (connection, operation):
        new_track = tracks.add_track(connection, operation, track)
    edit.add_entries(
        _move_entry(entry, new_track) for entry in iter_entries(context, snapshot, sides[1])
    )
    edit.add_entries(
        _erase_entry(entry)
        for entry in iter_entries(context, snapshot, range(visible_frames.stop, video.frame_count))
    )
    edit.add_entries(
        [
            _make_split_off_entry(track, range(frame, visible_frames.stop)),
            _make_split_off_entry(new_track, range(visible_frames.start, frame)),
        ]
    )
    if len(unanchored_shapes) == 1:
        anchor = ShapeEntry.from_shape(replace(unanchored_shapes[0], boundary=Boundary.SPLIT))
        edit.add_entries([_move_entry(anchor, track if anchor.frame < frame else new_track)])
    with edit.commit() as (connection, operation):
        _supersede_segments(connection, operation, [snapshot])
    return new_track


def swap_tracks(context: ProjectContext, track: Track, other_track: Track, frame: int) -> None:
    """Exchange the shapes of two tracks from `frame` on.

    The first visible shape of each becomes an anchor, so that tracking again keeps the identity.
    """
    snapshots = _load_snapshot_pair(context, track, other_track)
    video = snapshots[0].video
    frames = range(validate_frame(video, frame), video.frame_count)
    label = f"Swap {' and '.join(format_track(snapshot.track) for snapshot in snapshots)}"
    edit = EditTransaction(context, label, *snapshots)
    for target, source in (snapshots, snapshots[::-1]):
        old_entries = iter_entries(context, target, frames)
        new_entries = _iter_swapped_entries(context, source, frames)
        for old_entry, new_entry in _align_entries(old_entries, new_entries):
            if new_entry:
                edit.add_entries([_move_entry(new_entry, target.track)])
            elif old_entry:
                edit.add_entries([_erase_entry(old_entry)])
    with edit.commit() as (connection, operation):
        _supersede_segments(connection, operation, snapshots)


def merge_tracks(context: ProjectContext, track: Track, other_track: Track, frame: int) -> None:
    """Merge `other_track` into `track`, and delete it.

    Each frame keeps the shape that `_rank_shape` ranks higher. In a tie, that of `track` wins
    before `frame`, and that of `other_track` from `frame` on.
    """
    target, source = snapshots = _load_snapshot_pair(context, track, other_track)
    track, other_track = target.track, source.track
    frame = validate_frame(target.video, frame)
    label = f"Merge {format_track(other_track)} into {format_track(track)}"
    edit = EditTransaction(context, label, target, source)
    edit.add_entries(_iter_merged_entries(context, snapshots, frame))
    merged_track = replace(
        track,
        description=track.description or other_track.description,
        attributes=_merge_attributes(track.attributes, other_track.attributes),
    )
    with edit.commit() as (connection, operation):
        tracks.write_track_versions(connection, operation, merged_track)
        tracks.write_track_versions(connection, operation, other_track, deleted=True)
        _supersede_segments(connection, operation, snapshots)


def _load_snapshot_pair(
    context: ProjectContext, track: Track, other_track: Track
) -> list[TrackSnapshot]:
    first, second = snapshots = load_idle_snapshots(context, track, other_track)
    if track.id == other_track.id or first.video != second.video:
        raise AnnotatorError("Choose two different objects of one video.")
    if first.track.has_masks != second.track.has_masks:
        raise AnnotatorError("One has masks and the other boxes alone. Turn the boxes into masks.")
    if is_ignored(first.track.attributes) != is_ignored(second.track.attributes):
        raise AnnotatorError(
            "Only one of the objects is ignored or a crowd. Give both the same flag first."
        )
    return snapshots


def _find_visible_frames(connection: sa.Connection, snapshot: TrackSnapshot) -> range:
    """Return the range from the track's first visible shape to its last, which may be empty."""
    video, all_frames = snapshot.video, range(snapshot.video.frame_count)
    first, last = (
        shapes.find_nearest_confident_shapes(connection, video, snapshot.track.id, frames, 1, 0)
        for frames in (all_frames, all_frames[::-1])
    )
    return range(first[0].frame, last[0].frame + 1) if first else range(0)


def _is_split_off(shape: Shape | None) -> bool:
    return bool(shape and shape.boundary and not shape.box)


def _build_merge_sides(
    connection: sa.Connection, snapshots: Sequence[TrackSnapshot]
) -> list[_MergeSide]:
    """Return the two sides. Each part of one split is split off on the other's first frame."""
    extents = [_find_visible_frames(connection, snapshot) for snapshot in snapshots]
    reverts_split = all(
        _is_split_off(shapes.find_shape(connection, snapshot.video, snapshot.track.id, other.start))
        for snapshot, other in zip(snapshots, extents[::-1], strict=True)
    )
    return [_MergeSide(extent, reverts_split) for extent in extents]


def _move_entry(entry: ShapeEntry, track: Track) -> ShapeEntry:
    shape = entry.shape and replace(entry.shape, track_id=track.id)
    return entry._replace(track_id=track.id, shape=shape)


def _erase_entry(entry: ShapeEntry) -> ShapeEntry:
    return entry._replace(shape=None, prompt=None)


def _make_split_off_entry(track: Track, frames: range) -> ShapeEntry:
    shape = Shape(
        track_id=track.id,
        frame=frames.start,
        box=None,
        rle=None,
        visibility=Visibility.OUT_OF_VIEW,
        origin=Origin.INTERPOLATED,
        absence_source=Origin.PERSON,
        boundary=Boundary.SPLIT,
    )
    return ShapeEntry.from_shape(shape).with_frames(frames)


def _iter_swapped_entries(
    context: ProjectContext, source: TrackSnapshot, frames: range
) -> Iterator[ShapeEntry]:
    """Yield the entries of `source` on `frames`, independent of its earlier frames."""
    has_anchor = False
    for entry in iter_entries(context, source, frames):
        if (shape := entry.shape) and shape.box and not has_anchor:
            has_anchor = True
            if not shape.is_keyframe:
                entry = entry._replace(shape=replace(shape, boundary=Boundary.SWAP))
        yield from restart_absence(entry) if entry.frame == frames.start else [entry]


def _align_entries(*streams: Iterable[ShapeEntry]) -> Iterator[list[ShapeEntry | None]]:
    """Cut ascending `streams` into common ranges, and yield their entries, or None, on each."""
    iterators = [iter(stream) for stream in streams]
    heads = [next(iterator, None) for iterator in iterators]
    while pending := [head for head in heads if head]:
        start = min(head.frame for head in pending)
        stop = min(head.frames.stop if head.frame == start else head.frame for head in pending)
        aligned: list[ShapeEntry | None] = [None] * len(heads)
        for index, head in enumerate(heads):
            if head and head.frame == start:
                aligned[index] = head._replace(frame_count=stop - start)
                rest = range(stop, head.frames.stop)
                heads[index] = head.with_frames(rest) if rest else next(iterators[index], None)
        yield aligned


def _iter_merged_entries(
    context: ProjectContext, snapshots: Sequence[TrackSnapshot], frame: int
) -> Iterator[ShapeEntry]:
    """Yield the entries that turn the first of `snapshots` into the merge of both."""
    (track, other_track), video = (snapshot.track for snapshot in snapshots), snapshots[0].video
    all_frames = range(video.frame_count)
    with context.database.read() as connection:
        sides = _build_merge_sides(connection, snapshots)
        # A part's anchor is obsolete only if it rejoins the keyframe that it was tracked from.
        older_id, newer_id = sorted((track.id, other_track.id))
        clears_anchor = tracks.is_created_from(connection, newer_id, older_id) and any(
            shapes.find_first_keyframe(connection, video, snapshot.track.id)
            for snapshot in snapshots
        )
    extents = [side.visible_frames for side in sides if side.visible_frames] or [range(0)]
    merged_frames = range(
        min(extent.start for extent in extents), max(extent.stop for extent in extents)
    )
    for frames, tie_order in ((all_frames[:frame], 1), (all_frames[frame:], -1)):
        streams = (iter_entries(context, snapshot, frames) for snapshot in snapshots)
        for entries in _align_entries(*streams):
            old_entry = entries[0]
            old_shapes = [entry.shape if entry else None for entry in entries]
            candidates = [
                (shape, entry)
                for side, entry, shape, other_shape in zip(
                    sides, entries, old_shapes, old_shapes[::-1], strict=True
                )
                if entry and shape and side.keeps_shape(shape, other_shape, merged_frames)
            ][::tie_order]
            if not candidates:
                yield from [_erase_entry(old_entry)] if old_entry else []
                continue
            _check_same_object([shape for shape, _ in candidates], track, other_track)
            best_shape, entry = max(candidates, key=lambda candidate: _rank_shape(candidate[0]))
            shape = _merge_metadata(best_shape, list(filter(None, old_shapes)))
            if clears_anchor and shape.box and shape.boundary is Boundary.SPLIT:
                shape = replace(shape, boundary=None)
            is_changed = shape != best_shape or shape.boundary is not best_shape.boundary
            if is_changed or entry is not old_entry:
                yield _move_entry(entry._replace(shape=shape), track)


def _rank_shape(shape: Shape) -> tuple[bool, ...]:
    """Return a sort key: visible above absent, then a person's shape above a model's.

    The absence that a split wrote is last, so that it does not hide a lost frame.
    """
    is_visible, is_prediction = shape.box is not None, shape.origin is Origin.MODEL
    return (
        is_visible,
        is_visible or not shape.boundary,
        shape.is_keyframe,
        shape.accepted,
        not is_prediction,
        shape.state is not ShapeState.UNKNOWN,
    )


def _merge_metadata(shape: Shape, candidates: Sequence[Shape]) -> Shape:
    """Return `shape` with the attributes and partial occlusion that people set on any candidate."""
    for candidate in candidates:
        shape = replace(shape, attributes=_merge_attributes(shape.attributes, candidate.attributes))
        if candidate.visibility is Visibility.PARTLY_OCCLUDED:
            shape = replace(shape, visibility=candidate.visibility)
    return shape


def _check_same_object(candidates: Sequence[Shape], track: Track, other_track: Track) -> None:
    """Reject a merge that would discard a verified shape for one in a different location."""
    match [shape for shape in candidates if shape.box and (shape.is_keyframe or shape.accepted)]:
        case [first, second] if first.compute_iou(second) < _SAME_OBJECT_IOU:
            raise AnnotatorError(
                f"On frame {first.frame}, {format_track(track)} and {format_track(other_track)} "
                "were labelled in different places. Delete one of those shapes to merge them."
            )


def _supersede_segments(
    connection: sa.Connection, operation: Operation, snapshots: Sequence[TrackSnapshot]
) -> None:
    """Discard the tracks' unfinished segments, cancelled ones included."""
    for snapshot in snapshots:
        jobs.supersede_segments(connection, operation, snapshot.track.id)
        jobs.supersede_segments(connection, operation, snapshot.track.id, cancelled=True)


def _merge_attributes(preferred: Attributes, other: Attributes) -> Attributes:
    """Return the union, or raise LimitError if it has too many names."""
    merged = {**other, **preferred}
    check_attribute_count(len(merged), stored_count=max(len(preferred), len(other)))
    return merged
