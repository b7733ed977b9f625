"""Rotated boxes, which an import stores as their enclosing boxes."""

from typing import NamedTuple, Self

import cv2
import numpy as np

from ...masks import Box
from ...records import AttributeValue
from .polygons import Polygon
from .track_builder import TrackBuilder

ROTATED_BOX_ATTRIBUTE = "rotated_box"


class RotatedBox(NamedTuple):
    """A box that is rotated clockwise around its centre."""

    center_x: float
    center_y: float
    width: float
    height: float
    degrees: float

    @classmethod
    def from_box(cls, box: Box, degrees: float) -> Self:
        """Rotate an upright box."""
        x0, y0, x1, y1 = box
        return cls((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, degrees)

    def get_enclosing_box(self) -> Box:
        """Return the smallest upright box that contains this one."""
        half_size = np.array([self.width, self.height]) / 2
        center = np.array([self.center_x, self.center_y])
        corners = center + half_size * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
        points = rotate_points(corners, self.degrees).round(6)
        (x0, y0), (x1, y1) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        return x0, y0, x1, y1


def rotate_points(points: Polygon, degrees: float) -> Polygon:
    """Rotate `points` clockwise around their mean."""
    center, matrix = points.mean(axis=0), cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    return np.asarray((points - center) @ matrix + center, np.float64)


def record_rotated_box(box: RotatedBox, builder: TrackBuilder) -> dict[str, AttributeValue]:
    """Count `box` in the summary, and return the shape attribute that preserves it."""
    builder.add_warning(
        "Stored {} with a rotation as the upright enclosing box. The attribute "
        f"{ROTATED_BOX_ATTRIBUTE} keeps the centre, size and angle.",
        "shape",
    )
    return {ROTATED_BOX_ATTRIBUTE: " ".join(f"{value:g}" for value in box)}
