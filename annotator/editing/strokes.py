"""Rasterization of brush strokes and polygons."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco_mask

from annotator.storage.errors import AnnotatorError
from annotator.storage.formats.common.polygons import check_outline_length
from annotator.storage.limits import (
    MAX_BRUSH_AREA,
    MAX_BRUSH_RADIUS,
    MAX_STROKE_POINTS,
    check_limit,
)
from annotator.storage.masks import Mask
from annotator.storage.records import Video

_MIN_POLYGON_POINT_COUNT = 3
_MAX_COORDINATE_RATIO = 4  # to the longer side of the frame
_SUBPIXEL_BITS = 4


@dataclass(frozen=True, slots=True)
class Stroke:
    """A polygon or, with a radius, the path of a round brush.

    Attributes:
        points: Up to 10,000 points `(x, y)` in pixels. A polygon needs at least three.
        radius: The brush's radius in pixels, at most 1,000; None for a polygon.
        mode: Whether the stroke is added to the frame's mask, subtracted from it or replaces it.
    """

    points: Sequence[Sequence[float]]
    radius: float | None = None
    mode: Literal["add", "subtract", "replace"] = "add"


def apply_stroke(stroke: Stroke, video: Video, current_mask: Mask | None) -> Mask:
    """Return the non-empty mask, of shape (height, width), that `stroke` makes of the current."""
    stroke_mask = _rasterize_stroke(stroke, video)
    if not stroke_mask.any():
        raise AnnotatorError("The stroke covers no pixel of the frame.")
    if stroke.mode == "replace" or (stroke.mode == "add" and current_mask is None):
        return stroke_mask
    if current_mask is None:
        raise AnnotatorError("There is no mask here to erase from.")
    mask = current_mask | stroke_mask if stroke.mode == "add" else current_mask & ~stroke_mask
    if not mask.any():
        raise AnnotatorError("That would erase the whole mask. Mark the object absent instead.")
    return mask


def _rasterize_stroke(stroke: Stroke, video: Video) -> Mask:
    points = _validate_stroke(stroke, video)
    if stroke.radius is None:
        polygons: Any = [points.ravel().tolist()]
        (rle,) = coco_mask.frPyObjects(polygons, video.height, video.width)
        return coco_mask.decode(rle).view(np.bool_)
    # The first point is repeated, so that a single point draws a dot.
    points = np.vstack([points[:1], points])
    # OpenCV's integer coordinates are pixel centers.
    path = np.round((points - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32)
    canvas = np.zeros((video.height, video.width), np.uint8)
    cv2.polylines(
        canvas,
        [path],
        isClosed=False,
        color=1,
        thickness=max(1, round(2 * stroke.radius) - 1),
        lineType=cv2.LINE_8,
        shift=_SUBPIXEL_BITS,
    )
    return canvas.view(np.bool_)


def _validate_stroke(stroke: Stroke, video: Video) -> NDArray[np.float64]:
    """Return the stroke's points, with shape (point_count, 2)."""
    if stroke.mode not in ("add", "subtract", "replace"):
        raise AnnotatorError(f"A stroke's mode is add, subtract or replace, not {stroke.mode!r}.")
    if stroke.radius is not None and not 0 < stroke.radius <= MAX_BRUSH_RADIUS:
        raise AnnotatorError(
            f"A brush's radius is above 0 and at most {MAX_BRUSH_RADIUS}, not {stroke.radius!r}."
        )
    if isinstance(stroke.points, Sized):
        check_limit(len(stroke.points), MAX_STROKE_POINTS, "A stroke", "points")
    min_count = _MIN_POLYGON_POINT_COUNT if stroke.radius is None else 1
    try:
        points = np.array(stroke.points, float)
    except TypeError, ValueError:
        points = np.zeros(0)
    if points.shape[1:] != (2,) or len(points) < min_count:
        raise AnnotatorError(
            f"This stroke needs {min_count} to {MAX_STROKE_POINTS} points, each x, y."
        )
    max_coordinate = _MAX_COORDINATE_RATIO * max(video.width, video.height) + MAX_BRUSH_RADIUS
    if not (np.abs(points) <= max_coordinate).all():  # false for NaN too
        raise AnnotatorError(f"The stroke runs far outside the {video.width}x{video.height} frame.")
    check_outline_length([points])
    if stroke.radius is not None:
        painted_area = _estimate_painted_area(points, stroke.radius, video)
        check_limit(painted_area, MAX_BRUSH_AREA, "A brush stroke", "painted pixels")
    return points


def _estimate_painted_area(points: NDArray[np.float64], radius: float, video: Video) -> int:
    """Return the sum of the areas of a brush's segments, each at most the frame's."""
    lengths = np.linalg.norm(points[1:] - points[:-1], axis=1)
    areas = 2 * radius * lengths + np.pi * radius**2
    return int(areas.clip(max=video.width * video.height).sum())
