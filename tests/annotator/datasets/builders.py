"""Builders of small videos, datasets and tracks with known content."""

from dataclasses import replace

import cv2
import numpy as np

from annotator.review.labels import list_video_shapes
from annotator.storage.db import operations, shapes, tracks
from annotator.storage.masks import Rle
from annotator.storage.records import Origin, Shape, Track, Visibility

WIDTH, HEIGHT, RED_STEP = 48, 32, 8
MASK_FORMATS = ["coco", "davis", "youtube-vis", "yolo-seg", "cvat"]
BOX_FORMATS = ["lasot", "got10k", "mot", "yolo"]
FORMATS = MASK_FORMATS + BOX_FORMATS


def write_frames(directory, count, size=(WIDTH, HEIGHT), names="{}.png", tint=0):
    """Write uniform frames whose red channel encodes the frame index."""
    directory.mkdir(parents=True, exist_ok=True)
    for frame in range(count):
        image = np.full((*size[::-1], 3), (tint, tint, frame * RED_STEP % 256), np.uint8)
        cv2.imwrite(str(directory / names.format(frame)), image)
    return directory


def decode_frame_index(image):
    return round(image[..., 0].mean() / RED_STEP)


def make_ring_and_island_mask(row, column):
    """Return a mask seven rows high, with a hole and a separate component."""
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[row : row + 7, column : column + 12] = True
    mask[row + 2 : row + 5, column + 3 : column + 7] = False
    mask[row + 1 : row + 3, column + 15 : column + 17] = True
    return mask


def add_stored_track(project, video, category, geometries, *, shape_fields=None, **track_fields):
    """Store a track directly.

    By frame, `geometries` gives a mask, a box or a `Visibility`, and `shape_fields` overrides.
    All shapes are a tracker's, and an absence is accepted.
    """
    has_masks = any(isinstance(value, np.ndarray) for value in geometries.values())
    with project.context.database.write() as connection:
        operation = operations.begin_operation(connection, video.id, "local", "Draw")
        track = tracks.add_track(
            connection, operation, Track(0, video.id, category, has_masks, **track_fields)
        )
        new_shapes = [
            replace(_make_shape(track, frame, geometry), **(shape_fields or {}).get(frame, {}))
            for frame, geometry in geometries.items()
        ]
        shapes.overwrite_shapes(
            connection, operation, list(map(shapes.ShapeEntry.from_shape, new_shapes))
        )
        operations.activate_operation(connection, operation)
    return track


def _make_shape(track, frame, geometry):
    if isinstance(geometry, Visibility):
        return Shape(track.id, frame, None, None, geometry, Origin.MODEL, accepted=True)
    rle = Rle.encode(geometry) if isinstance(geometry, np.ndarray) else None
    box = rle.box if rle else geometry
    return Shape(track.id, frame, box, rle, Visibility.VISIBLE, Origin.MODEL, direction=1)


def list_visible_shapes(project, video, *, masks=False):
    """Return the sorted (frame, category, box or RLE) of each visible shape, ignoring tracks."""
    categories = {track.id: track.category for track in project.tracks(video)}
    return sorted(
        (shape.frame, categories[shape.track_id], shape.rle.counts if masks else shape.box)
        for shape in list_video_shapes(project.context, video, range(video.frame_count))
        if shape.box
    )


def get_boxes(project, track):
    return {frame: shape.box for frame, shape in project.shapes(track).items()}


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root
