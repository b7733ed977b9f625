"""Insertion of tracks directly into a project's database, without running a model."""

from annotator.storage.db import operations, shapes, tracks
from annotator.storage.records import Origin, Shape, Track, Visibility


def add_model_track(project, video, category, masks_by_frame):
    """Add a track of model shapes. `masks_by_frame` maps a frame to (RLE mask, confidence)."""
    boxes = {rle: rle.box for rle in {rle for rle, _ in masks_by_frame.values()}}
    with project.context.database.write() as connection:
        operation = operations.begin_operation(connection, video.id, "local", "Label")
        track = tracks.add_track(
            connection, operation, Track(0, video.id, category, has_masks=True)
        )
        entries = [
            shapes.ShapeEntry.from_shape(
                Shape(
                    track.id, frame, boxes[rle], rle, Visibility.VISIBLE, Origin.MODEL, confidence
                )
            )
            for frame, (rle, confidence) in masks_by_frame.items()
        ]
        shapes.overwrite_shapes(connection, operation, entries)
        operations.activate_operation(connection, operation)
    return track
