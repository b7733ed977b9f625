"""The square search and template crops that MCITrack takes as input."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ..types import Box, Image

# A crop's side, as a multiple of the geometric mean of the object's width and height.
SEARCH_FACTOR = 4
TEMPLATE_FACTOR = 2


class Rectangle(NamedTuple):
    """A box as its top-left corner and its size."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_corners(cls, box: Box) -> Rectangle:
        """Convert from (x0, y0, x1, y1)."""
        return cls(box[0], box[1], box[2] - box[0], box[3] - box[1])

    @classmethod
    def from_center(cls, x: float, y: float, width: float, height: float) -> Rectangle:
        """Return the rectangle of this size whose center is (x, y)."""
        return cls(x - width / 2, y - height / 2, width, height)

    @property
    def center(self) -> tuple[float, float]:
        """The (x, y) of the center."""
        return self.x + self.width / 2, self.y + self.height / 2

    @property
    def corners(self) -> Box:
        """The rectangle as (x0, y0, x1, y1)."""
        return self.x, self.y, self.x + self.width, self.y + self.height


class Square(NamedTuple):
    """A crop in a frame's pixels. It may extend beyond the frame."""

    left: int
    top: int
    side: int

    @classmethod
    def from_box(cls, box: Rectangle, factor: float) -> Square:
        """Return the square around `box` whose side is `factor` times the box's geometric mean."""
        side = math.ceil(factor * math.sqrt(box.width * box.height))
        if side < 1:
            raise ValueError(f"box must have a positive area, got {box}.")
        x, y = box.center
        return cls(round(x - side / 2), round(y - side / 2), side)

    def crop_image(self, image: Image, size: int) -> Image:
        """Return the square's pixels as (size, size, 3), padded with black outside the frame."""
        left, top, side = self
        # The networks were trained with the frame's last row and column replaced by black.
        crop = image[:-1, :-1][max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
        if crop.shape[:2] != (side, side):
            padded = np.zeros((side, side, 3), np.uint8)
            padded[max(-top, 0) :, max(-left, 0) :][: len(crop), : crop.shape[1]] = crop
            crop = padded
        return np.asarray(cv2.resize(crop, (size, size), interpolation=cv2.INTER_LINEAR))


def crop_template(image: Image, box: Rectangle, size: int) -> tuple[Image, Rectangle]:
    """Return the template of shape (size, size, 3), and the object's box as fractions of it."""
    square = Square.from_box(box, TEMPLATE_FACTOR)
    scale = size / square.side / (size - 1)
    normalized_box = Rectangle.from_center(0.5, 0.5, box.width * scale, box.height * scale)
    return square.crop_image(image, size), normalized_box
