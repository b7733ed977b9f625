"""Keeps the stored attribute values of a category consistent with an edit of its definition."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.editing.transaction import format_track
from annotator.storage.db import attribute_search, jobs, shapes, tracks
from annotator.storage.db.attribute_search import AttributePredicate
from annotator.storage.db.operations import Operation
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.errors import AnnotatorError, ConflictError
from annotator.storage.records import Attributes, Category, Shape, Track

_SHAPES_PER_STATEMENT = 2000


def check_values_stay_valid(
    context: ProjectContext, connection: sa.Connection, old: Category, new: Category
) -> None:
    """Raise AnnotatorError if a stored value suits the definition `old` but not `new`."""

    def find_orphan(attributes: Attributes) -> str | None:
        for name, value in attributes.items():
            old_spec, new_spec = old.find_attribute(name), new.find_attribute(name)
            was_valid = old_spec and old_spec.accepts_value(value)
            if was_valid and new_spec and not new_spec.accepts_value(value):
                return name
        return None

    def has_orphan(attributes: Attributes) -> bool:
        return find_orphan(attributes) is not None

    category_tracks = tracks.list_category_tracks(connection, old.name)
    shape_matches = _iter_matching_shapes(context, connection, category_tracks, has_orphan)
    candidates = chain(
        ((track, track.attributes, "") for track in category_tracks),
        (
            (track, shape.attributes, f" on frame {shape.frame}")
            for track, shape, _ in shape_matches
        ),
    )
    for track, attributes, frame_text in candidates:
        if name := find_orphan(attributes):
            video = context.video_table.get_video(connection, track.video_id)
            raise AnnotatorError(
                f'{format_track(track)} in {video.name} has "{name}" = {attributes[name]!r}'
                f"{frame_text}, which the new definition does not allow. "
                "Change such values first, or rename the choice to another to merge the two."
            )


def rewrite_values(
    context: ProjectContext,
    connection: sa.Connection,
    operation: Operation,
    names: tuple[str, str],
    update_attributes: Callable[[Attributes], Attributes],
) -> set[int]:
    """Apply `update_attributes` to a category's tracks and shapes, and return their video ids.

    `names` are the category's old and new names, which can be equal.

    Raises:
        ConflictError: A track whose shapes would change has a queued or running job.
    """
    old_name, new_name = names
    category_tracks = tracks.list_category_tracks(connection, old_name)
    changed_tracks: dict[int, Track] = {}
    matches = _iter_matching_shapes(
        context, connection, category_tracks, lambda values: update_attributes(values) != values
    )
    for batch in batched(matches, _SHAPES_PER_STATEMENT, strict=False):
        changed_tracks |= {track.id: track for track, _, _ in batch}
        entries = [
            entry._replace(shape=replace(shape, attributes=update_attributes(shape.attributes)))
            for _, shape, entry in batch
        ]
        shapes.overwrite_shapes(connection, operation, entries)
    for track in changed_tracks.values():
        if jobs.is_being_tracked(connection, track.id):  # these versions would hide the job's
            raise ConflictError(f"{format_track(track)} is being tracked. Wait, or cancel first.")
    new_versions = []
    for track in category_tracks:
        version = replace(track, category=new_name, attributes=update_attributes(track.attributes))
        if version != track:
            new_versions.append(version)
            changed_tracks[track.id] = track
    if new_versions:
        tracks.write_track_versions(connection, operation, *new_versions)
    if changed_tracks:
        tracks.advance_revisions(connection, list(changed_tracks))
    return {track.video_id for track in changed_tracks.values()}


def _iter_matching_shapes(
    context: ProjectContext,
    connection: sa.Connection,
    category_tracks: Sequence[Track],
    predicate: AttributePredicate,
) -> Iterator[tuple[Track, Shape, ShapeEntry]]:
    """Yield the current shapes that satisfy `predicate`. The tracks are all of one category."""
    if not category_tracks:
        return
    name = category_tracks[0].category
    frames_by_track_id = attribute_search.find_category_frames(connection, name, predicate)
    for track in category_tracks:
        if frames := frames_by_track_id.get(track.id):
            video = context.video_table.get_video(connection, track.video_id)
            prompts = shapes.get_keyframe_prompts(connection, track.id, frames)
            for shape in shapes.iter_shapes(connection, video, [track.id], frames):
                if predicate(shape.attributes):
                    yield track, shape, ShapeEntry.from_shape(shape, prompts.get(shape.frame))
