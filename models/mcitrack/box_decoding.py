"""Decoding of the head's maps into a box."""

from typing import NamedTuple

import numpy as np

from ..geometry import FloatArray, box_iou
from .crops import Rectangle

MIN_BOX_SIDE = 10

# What half-precision matrix products can change, from their measured errors.
SCORE_TOLERANCE = 0.014  # of the best score: three standard deviations of its lead over another
EDGE_TOLERANCE = 0.0008  # of the search crop's side: two standard deviations, on all four edges
MIN_STABLE_IOU = 0.98


class BoxPrediction(NamedTuple):
    """The decoded result of one frame."""

    box: Rectangle
    confidence: float
    cell: tuple[int, int]  # row and column of the score's peak
    is_precision_sensitive: bool  # rounding errors could have changed the box noticeably


def decode_box(
    maps: FloatArray, previous_box: Rectangle, crop_side: int, frame_shape: tuple[int, ...]
) -> BoxPrediction:
    """Return the box at the peak of the Hann-windowed score map, clipped to the frame.

    Args:
        maps: Shape (5, G, G): score, width, height, x offset and y offset.
        previous_box: The box on which the search crop is centered.
        crop_side: The search crop's side in the frame's pixels.
        frame_shape: Starts with the frame's height and width.
    """
    grid_size = maps.shape[-1]
    hann = np.hanning(grid_size + 2)[1:-1]
    scores = (maps[0] * np.outer(hann, hann)).ravel()
    row, column = divmod(int(scores.argmax()), grid_size)
    width, height, x_offset, y_offset = maps[1:, row, column].tolist()
    x, y = previous_box.center
    x += crop_side * ((column + x_offset) / grid_size - 0.5)
    y += crop_side * ((row + y_offset) / grid_size - 0.5)
    box = _clip_box(Rectangle.from_center(x, y, crop_side * width, crop_side * height), frame_shape)
    second_score, best_score = np.partition(scores, -2)[-2:]
    size_error = 2 * EDGE_TOLERANCE * crop_side
    enlarged = Rectangle.from_center(*box.center, box.width + size_error, box.height + size_error)
    is_stable = (
        second_score < (1 - SCORE_TOLERANCE) * best_score
        and box_iou(box.corners, enlarged.corners) >= MIN_STABLE_IOU
        and np.isfinite(maps).all()
    )
    return BoxPrediction(
        box, float(best_score), cell=(row, column), is_precision_sensitive=not is_stable
    )


def _clip_box(box: Rectangle, frame_shape: tuple[int, ...]) -> Rectangle:
    x0, y0, x1, y1 = box.corners
    x, width = _clip_span(x0, x1, frame_shape[1])
    y, height = _clip_span(y0, y1, frame_shape[0])
    return Rectangle(x, y, width, height)


def _clip_span(start: float, stop: float, limit: int) -> tuple[float, float]:
    """Return the start and length of the span inside [0, limit], at least `MIN_BOX_SIDE` long."""
    min_length = min(MIN_BOX_SIDE, limit)
    start, stop = min(max(start, 0), limit - min_length), min(max(stop, min_length), limit)
    return start, max(min_length, stop - start)
