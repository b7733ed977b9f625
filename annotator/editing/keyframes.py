"""Edits that write a keyframe: a new track, a correction, another mask candidate."""

from dataclasses import replace

import sqlalchemy as sa

from annotator.context import ProjectContext
from annotator.editing import absences, interpolation
from annotator.editing.job_requests import dispatch_job
from annotator.editing.prompts import (
    KeyframeGeometry,
    Prompt,
    PromptInput,
    build_geometry,
    predict_geometry,
)
from annotator.editing.transaction import (
    EditTransaction,
    TrackSnapshot,
    format_track,
    load_snapshot,
)
from annotator.storage.db import categories, shapes, tracks
from annotator.storage.db.operations import Operation
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.errors import AnnotatorError
from annotator.storage.records import Origin, Shape, Track, Video
from annotator.tracking.planner import plan_repropagation, reschedule_segments
from annotator.tracking.runner import create_lease_owner
from annotator.validation import validate_frame


def add_track(
    context: ProjectContext,
    video: Video,
    frame: int,
    category: str,
    prompt_input: PromptInput,
    *,
    has_masks: bool,
) -> Track:
    """Create a track whose first keyframe is on `frame`."""
    video = context.resolve_video(video)
    frame = validate_frame(video, frame)
    with context.database.read() as connection:
        category = categories.resolve_category_name(connection, category)
    track = Track(id=0, video_id=video.id, category=category, has_masks=has_masks)
    geometry = build_geometry(context.engine, video, frame, prompt_input, track=track)
    edit = EditTransaction(context, f"Add {category}", video=video)
    with edit.commit() as (connection, operation):
        # The category list may have changed while the model ran.
        category = categories.resolve_category_name(connection, category)
        track = tracks.add_track(connection, operation, replace(track, category=category))
        write_keyframe(connection, operation, video, track, frame, geometry)
    return track


def correct_track(
    context: ProjectContext, track: Track, frame: int, prompt_input: PromptInput, *, wait: bool
) -> None:
    """Write a keyframe on `frame`, and re-propagate outward from it."""
    snapshot = load_snapshot(context, track)
    track, frame = snapshot.track, validate_frame(snapshot.video, frame)
    if prompt_input.stroke and not track.has_masks:
        raise AnnotatorError(
            f"{format_track(track)} has boxes alone. Turn them into masks to paint."
        )
    shape, prompt = _load_shape_and_prompt(context, track, frame)
    geometry = build_geometry(
        context.engine,
        snapshot.video,
        frame,
        prompt_input,
        track=track,
        current_shape=shape,
        current_prompt=prompt,
    )
    _commit_correction(context, snapshot, frame, geometry, f"Correct frame {frame}", wait=wait)


def select_next_candidate(context: ProjectContext, track: Track, frame: int, *, wait: bool) -> None:
    """Replace the keyframe on `frame` by the next mask candidate of its prompt."""
    snapshot = load_snapshot(context, track)
    frame = validate_frame(snapshot.video, frame)
    _, prompt = _load_shape_and_prompt(context, track, frame)
    if prompt is None or prompt.candidate_count <= 1:
        raise AnnotatorError("The shape on this frame has no other reading.")
    prompt = replace(prompt, candidate_index=prompt.candidate_index + 1, is_user_selected=True)
    geometry = predict_geometry(context.engine, snapshot.video, frame, prompt)
    label = f"Other reading on frame {frame}"
    _commit_correction(context, snapshot, frame, geometry, label, wait=wait)


def set_keyframe(context: ProjectContext, track: Track, frame: int, *, is_keyframe: bool) -> None:
    """Make the shape on `frame` a keyframe, or release it to tracking and interpolation."""
    snapshot = load_snapshot(context, track)
    frame = validate_frame(snapshot.video, frame)
    shape, _ = _load_shape_and_prompt(context, track, frame)
    if shape is None:
        raise AnnotatorError(f"{format_track(snapshot.track)} has no shape on frame {frame}.")
    if shape.is_keyframe == is_keyframe:
        return
    label = f"{'Set' if is_keyframe else 'Release'} keyframe {frame}"
    edit = EditTransaction(context, label, snapshot)
    new_shape = absences.reset_shape_origin(shape, Origin.PERSON if is_keyframe else Origin.MODEL)
    edit.add_entries([ShapeEntry.from_shape(new_shape)])
    if not is_keyframe:
        remainder = absences.find_absence_remainder(context, snapshot, frame)
        edit.add_entries(absences.release_absence(context, snapshot, remainder, erase=False))
        released_frames = range(frame, remainder.stop)
        edit.add_entries(
            interpolation.interpolate_across_frames(context, snapshot, released_frames)
        )
    with edit.commit() as (connection, operation):
        reschedule_segments(connection, operation, track.id, range(frame, frame + 1), [], None)


def write_keyframe(
    connection: sa.Connection,
    operation: Operation,
    video: Video,
    track: Track,
    frame: int,
    geometry: KeyframeGeometry,
) -> None:
    """Store `geometry` and its prompt as the keyframe of `track` on `frame`."""
    stored_prompt = geometry.prompt.to_json() if geometry.prompt else None
    keyframe = geometry.to_keyframe(track, frame)
    shapes.write_shapes(connection, operation, video, [keyframe], stored_prompt)


def _commit_correction(
    context: ProjectContext,
    snapshot: TrackSnapshot,
    frame: int,
    geometry: KeyframeGeometry,
    label: str,
    *,
    wait: bool,
) -> None:
    """Write the keyframe, and update each side of it by interpolation or by a tracking job."""
    track, edit = snapshot.track, EditTransaction(context, label, snapshot)
    keyframe = geometry.to_keyframe(track, frame)
    interpolated_directions = interpolation.get_interpolated_directions(context, snapshot, frame)
    # An object that is shown inside a marked absence has reappeared.
    remainder = absences.find_absence_remainder(context, snapshot, frame)
    edit.add_entries(
        absences.release_absence(context, snapshot, remainder, erase=1 in interpolated_directions)
    )
    if interpolated_directions:  # the interpolated shapes take their flags from `keyframe`
        with context.database.read() as connection:
            keyframe = shapes.inherit_ignore_flags(connection, snapshot.video, keyframe)
    for direction in interpolated_directions:
        edit.add_entries(
            interpolation.interpolate_from_keyframe(
                context, snapshot, keyframe, direction, remainder
            )
        )
    tracked_directions = [
        direction for direction in (1, -1) if direction not in interpolated_directions
    ]
    lease_owner = create_lease_owner() if wait else None
    with edit.commit() as (connection, operation):
        write_keyframe(connection, operation, snapshot.video, track, frame, geometry)
        segments = plan_repropagation(
            connection, snapshot.video, track.id, frame, tracked_directions
        )
        job_id = reschedule_segments(
            connection, operation, track.id, range(frame, frame + 1), segments, lease_owner
        )
    dispatch_job(context, job_id, lease_owner)


def _load_shape_and_prompt(
    context: ProjectContext, track: Track, frame: int
) -> tuple[Shape | None, Prompt | None]:
    entry = context.database.query_autocommit(shapes.get_shape_entry, track.id, frame)
    return entry.shape, Prompt.from_json(entry.prompt) if entry.prompt else None
