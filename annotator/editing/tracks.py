"""Edits of a whole track: its category, description, attributes, lock, masks and deletion."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from annotator.context import ProjectContext
from annotator.editing.keyframes import write_keyframe
from annotator.editing.prompts import KeyframeGeometry, Prompt, predict_geometry
from annotator.editing.ranges import update_shape_metadata
from annotator.editing.transaction import (
    EditTransaction,
    TrackSnapshot,
    load_idle_snapshots,
    load_snapshot,
)
from annotator.inference.requests import SegmentBoxesRequest
from annotator.storage.db import categories, jobs, shapes, tracks
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.errors import AnnotatorError
from annotator.storage.ignore_flags import is_ignore_flag
from annotator.storage.limits import check_attribute_count, check_attributes
from annotator.storage.records import Attributes, AttributeSpec, AttributeValue, Shape, Track
from annotator.storage.video import Progress
from annotator.validation import validate_text

# An attribute that its category does not declare can have any of these types.
_UNDECLARED_SPECS = (
    AttributeSpec("", "text"),
    AttributeSpec("", "number"),
    AttributeSpec("", "checkbox"),
)


def rename_track(context: ProjectContext, track: Track, category: str) -> Track:
    """Change the category of `track`.

    If the track is only one unguided click so far, the new category also selects its mask.
    """
    snapshot = load_snapshot(context, track)
    old_category = snapshot.track.category
    with context.database.read() as connection:
        new_category = categories.resolve_category_name(connection, category, track.id)
    if new_category == old_category:
        return snapshot.track
    new_keyframe = _predict_with_text_prompt(context, snapshot, new_category)
    edit = EditTransaction(context, f"Rename {old_category} to {new_category}", snapshot)
    with edit.commit() as (connection, operation):
        # The category list may have changed while the model ran.
        new_category = categories.resolve_category_name(connection, category, track.id)
        track = replace(snapshot.track, category=new_category)
        tracks.write_track_versions(connection, operation, track)
        if new_keyframe:
            write_keyframe(connection, operation, snapshot.video, track, *new_keyframe)
    return track


def set_description(context: ProjectContext, track: Track, description: str) -> Track:
    """Change the description of `track`."""
    snapshot = load_snapshot(context, track)
    track = replace(snapshot.track, description=validate_text(description))
    return _update_track(context, snapshot, "Describe", track)


def lock_track(context: ProjectContext, track: Track, *, locked: bool) -> Track:
    """Lock `track` against edits and tracking, or unlock it."""
    snapshot = load_snapshot(context, track, allow_locked=True)
    track = replace(snapshot.track, locked=locked)
    return _update_track(context, snapshot, "Lock" if locked else "Unlock", track)


def delete_track(context: ProjectContext, track: Track) -> None:
    """Delete `track`, and discard its unfinished segments."""
    snapshot = load_snapshot(context, track)
    edit = EditTransaction(context, f"Delete {snapshot.track.category}", snapshot)
    with edit.commit() as (connection, operation):
        tracks.write_track_versions(connection, operation, snapshot.track, deleted=True)
        jobs.supersede_segments(connection, operation, track.id)


def set_attribute(
    context: ProjectContext,
    track: Track,
    name: str,
    value: AttributeValue | None,
    frames: range | None,
) -> Track:
    """Set an attribute of `track`, or of its shapes on `frames`. A `value` of None removes it."""
    snapshot = load_snapshot(context, track)
    track, name = snapshot.track, categories.normalize_name(name, "attribute's name")
    with context.database.read() as connection:
        category_list = categories.get_category_list(connection)
    category = category_list.find_category(track.category)
    spec = category.find_attribute(name) if category else None
    if value is not None:
        if spec is None and category_list.locked and not is_ignore_flag(name):
            raise AnnotatorError(f'The locked list gives {track.category} no "{name}".')
        if spec and spec.per_frame != (frames is not None):
            scope = "frames" if spec.per_frame else "the whole object"
            raise AnnotatorError(f'"{spec.name}" is an attribute of {scope}.')
        check_attributes({name: value})
        value = _validate_attribute_value(value, spec)
    name = spec.name if spec else name
    if frames is None:
        track = replace(track, attributes=_replace_attribute(track.attributes, name, value))
        return _update_track(context, snapshot, f"Set {name} of", track)

    def update_shape(shape: Shape) -> Shape:
        return replace(shape, attributes=_replace_attribute(shape.attributes, name, value))

    update_shape_metadata(context, snapshot, frames, f"Set {name} on", update_shape)
    return track


def convert_boxes_to_masks(
    context: ProjectContext, selected_tracks: Track | Iterable[Track], progress: Progress
) -> None:
    """Predict a mask for every box of `selected_tracks`, in one operation for each video.

    Each shape keeps its origin, acceptance and attributes.
    """
    for video_tracks in context.resolve_track_groups(selected_tracks):
        snapshots = load_idle_snapshots(context, *video_tracks)
        snapshots = [snapshot for snapshot in snapshots if not snapshot.track.has_masks]
        if not snapshots:
            raise AnnotatorError("There is no object of boxes alone to turn into masks.")
        _convert_video_boxes(context, snapshots, progress)


def _convert_video_boxes(
    context: ProjectContext, snapshots: Sequence[TrackSnapshot], progress: Progress
) -> None:
    video, track_ids = snapshots[0].video, [snapshot.track.id for snapshot in snapshots]
    edit = EditTransaction(context, "Turn boxes into masks", *snapshots)
    with context.database.read() as connection:

        def iter_visible_shapes() -> Iterable[Shape]:
            all_shapes = shapes.iter_shapes(connection, video, track_ids, range(video.frame_count))
            return (shape for shape in all_shapes if shape.box)

        converted_count, total_count = 0, sum(1 for _ in iter_visible_shapes())
        for frame, group in groupby(iter_visible_shapes(), attrgetter("frame")):
            progress(f"Making masks in {video.name}", converted_count / total_count)
            frame_shapes = list(group)
            boxes = [shape.box for shape in frame_shapes if shape.box]
            rles = context.engine.execute(SegmentBoxesRequest(video.source, frame, boxes))
            converted_count += edit.add_entries(
                ShapeEntry.from_shape(replace(shape, box=rle.box, rle=rle))
                for shape, rle in zip(frame_shapes, rles, strict=True)
            )
    new_tracks = [replace(snapshot.track, has_masks=True) for snapshot in snapshots]
    with edit.commit() as (connection, operation):
        tracks.write_track_versions(connection, operation, *new_tracks)


def _update_track(
    context: ProjectContext, snapshot: TrackSnapshot, verb: str, new_track: Track
) -> Track:
    """Write `new_track` if it differs from the snapshot. `verb` begins the operation's label."""
    if new_track != snapshot.track:
        edit = EditTransaction(context, f"{verb} {new_track.category}", snapshot)
        with edit.commit() as (connection, operation):
            tracks.write_track_versions(connection, operation, new_track)
            if new_track.locked:
                jobs.supersede_segments(connection, operation, new_track.id)
    return new_track


def _predict_with_text_prompt(
    context: ProjectContext, snapshot: TrackSnapshot, text_prompt: str
) -> tuple[int, KeyframeGeometry] | None:
    """Return the frame and new geometry of a track that is one unguided click, never tracked."""
    video, track_id = snapshot.video, snapshot.track.id
    all_frames = range(video.frame_count)
    with context.database.read() as connection:
        stored_prompts = shapes.get_keyframe_prompts(connection, track_id, all_frames)
        visible_shapes = shapes.find_nearest_confident_shapes(
            connection, video, track_id, all_frames, 2, 0
        )
        is_single_shape = len(stored_prompts) == len(visible_shapes) == 1
        if not is_single_shape or jobs.find_last_tracker_settings(connection, track_id):
            return None
    ((frame, stored_prompt),) = stored_prompts.items()
    prompt = Prompt.from_json(stored_prompt)
    if not prompt.is_unguided_click:
        return None
    prompt = replace(prompt, text_prompt=text_prompt)
    return frame, predict_geometry(context.engine, video, frame, prompt)


def _replace_attribute(
    attributes: Attributes, name: str, value: AttributeValue | None
) -> Attributes:
    """Set or remove `name`, which an imported or earlier value may spell in another case."""
    new_attributes = {
        name if key.casefold() == name.casefold() else key: old_value
        for key, old_value in attributes.items()
    }
    if value is None:
        new_attributes.pop(name, None)
    else:
        new_attributes[name] = value
    check_attribute_count(len(new_attributes), stored_count=len(attributes))
    return new_attributes


def _validate_attribute_value(value: AttributeValue, spec: AttributeSpec | None) -> AttributeValue:
    if spec and spec.type == "choice" and isinstance(value, str) and value not in spec.choices:
        raise AnnotatorError(f'"{spec.name}" is one of: {", ".join(spec.choices)}.')
    if not any(item.accepts_value(value) for item in ([spec] if spec else _UNDECLARED_SPECS)):
        type_name = spec.type if spec else "text, number or checkbox"
        raise AnnotatorError(f"{value!r} does not suit a {type_name} attribute.")
    return validate_text(value) if isinstance(value, str) else value
