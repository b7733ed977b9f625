"""Windows, cropped masks and boxes in NumPy.

Coordinates are pixels of the frame, and far edges are exclusive.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from .types import Box, Mask

FloatArray = NDArray[Any]  # float32, which OpenCV's stubs do not preserve
Vector2 = NDArray[np.float64]  # x and y

MIN_WINDOW_SIDE = 224  # magnified further, a small object is a blur without context


class Window(NamedTuple):
    """The part of a frame that is resized to a network's square input."""

    x0: int
    y0: int
    x1: int
    y1: int

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.x1 - self.x0

    @property
    def height(self) -> int:
        """The number of rows."""
        return self.y1 - self.y0

    @property
    def slices(self) -> tuple[slice, slice]:
        """The window's rows and columns in an array that covers the frame."""
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    def get_slices_in(self, outer: Window) -> tuple[slice, slice]:
        """Return the window's rows and columns in an array that covers `outer`."""
        return (
            slice(self.y0 - outer.y0, self.y1 - outer.y0),
            slice(self.x0 - outer.x0, self.x1 - outer.x0),
        )

    def intersect(self, other: Window) -> Window | None:
        """Return the intersection with `other`, or None if it is empty."""
        x0, y0 = max(self.x0, other.x0), max(self.y0, other.y0)
        x1, y1 = min(self.x1, other.x1), min(self.y1, other.y1)
        return Window(x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None

    def crop_image(self, image: NDArray[Any], size: int) -> NDArray[Any]:
        """Crop a frame of shape (H, W, ...) and resize the crop to (size, size, ...)."""
        crop = image[self.slices]
        # Area averaging is fast only for integer factors, and interpolation alone skips pixels.
        x_factor, y_factor = max(1, self.width // size), max(1, self.height // size)
        if x_factor * y_factor > 1:
            crop = cv2.resize(
                crop, None, fx=1 / x_factor, fy=1 / y_factor, interpolation=cv2.INTER_AREA
            )
        return cv2.resize(crop, (size, size))

    def crop_mask(self, mask: Mask, size: int) -> FloatArray:
        """Crop a mask of shape (H, W) and resize the crop to (size, size) floats of 0 or 1."""
        crop = mask[self.slices].astype(np.uint8) * 255
        return (get_image_bounds(crop).crop_image(crop, size) > 127).astype(np.float32)

    def upsample_logits(self, logits: FloatArray) -> FloatArray:
        """Resize a network's 2-D output to the window's (height, width), in column-major order."""
        transposed = cv2.resize(np.ascontiguousarray(logits.T), (self.height, self.width))
        return transposed.T


@dataclass(frozen=True, slots=True, eq=False)
class MaskCrop:
    """The part of a frame's mask that lies in `window`."""

    window: Window
    mask: Mask  # (window.height, window.width)

    @property
    def area(self) -> int:
        """The number of pixels in the mask."""
        return int(np.count_nonzero(self.mask))

    def get_view(self, inner: Window) -> Mask:
        """Return a writable view of the pixels in `inner`, which must lie inside the window."""
        return self.mask[inner.get_slices_in(self.window)]

    def count_overlap(self, other: MaskCrop) -> int:
        """Return the number of pixels that are in both masks."""
        intersection = self.window.intersect(other.window)
        if intersection is None:
            return 0
        return int((self.get_view(intersection) & other.get_view(intersection)).sum())

    def overlaps(self, other: MaskCrop, min_fraction: float) -> bool:
        """Return whether the overlap exceeds `min_fraction` of the smaller mask."""
        return self.count_overlap(other) > min_fraction * min(self.area, other.area)

    def remove_small_regions(self, max_area_ratio: float) -> MaskCrop:
        """Return a copy without regions under `1 / max_area_ratio` of the largest one's area."""
        labels = np.asarray(cv2.connectedComponents(self.mask.astype(np.uint8))[1], np.int32)
        areas = np.bincount(labels[self.mask], minlength=1)
        return MaskCrop(self.window, self.mask & (areas >= areas.max() / max_area_ratio)[labels])


def get_image_bounds(image: NDArray[Any]) -> Window:
    """Return the window that covers an image or mask of shape (H, W, ...)."""
    return Window(0, 0, image.shape[1], image.shape[0])


def make_window_around(box: Box, image_bounds: Window, margin: float) -> Window:
    """Return a window whose sides exceed the box's by `margin` times their geometric mean."""
    center, size = get_center_and_size(box)
    return make_window_at(center, size + margin * compute_scale(size), image_bounds)


def make_window_at(
    center: Vector2, size: Vector2, image_bounds: Window, context_scale: float = 1.0
) -> Window:
    """Return the nearest window inside the frame. `context_scale` multiplies its minimum side."""
    # A low-resolution video shows as much context in fewer pixels.
    min_side = min(MIN_WINDOW_SIDE, image_bounds.width / 2, image_bounds.height / 2)
    width, height = np.maximum(size, context_scale * min_side)
    x0, x1 = _fit_span(center[0], width, image_bounds.width)
    y0, y1 = _fit_span(center[1], height, image_bounds.height)
    return Window(x0, y0, x1, y1)


def get_center_and_size(box: Box) -> tuple[Vector2, Vector2]:
    """Return the box's (x, y) center and (width, height)."""
    top_left, bottom_right = np.array(box[:2], float), np.array(box[2:], float)
    return (top_left + bottom_right) / 2, bottom_right - top_left


def compute_scale(size: Vector2) -> float:
    """Return the geometric mean of a width and a height, at least 1."""
    return max(1.0, math.sqrt(size[0] * size[1]))


def box_iou(first: Box, second: Box) -> float:
    """Return the intersection over union of two boxes, of which at least one is not empty."""
    width = max(0.0, min(first[2], second[2]) - max(first[0], second[0]))
    height = max(0.0, min(first[3], second[3]) - max(first[1], second[1]))
    total_area = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (first, second))
    return width * height / (total_area - width * height)


def compute_mask_box(mask: Mask, window: Window) -> Box | None:
    """Return the frame box of a mask that covers `window` at any resolution; None if empty."""
    columns, rows = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return None
    x0, x1 = (
        window.x0 + int(x) * window.width / mask.shape[1] for x in (columns[0], columns[-1] + 1)
    )
    y0, y1 = (window.y0 + int(y) * window.height / len(mask) for y in (rows[0], rows[-1] + 1))
    return x0, y0, x1, y1


def dilate_mask(mask: NDArray[Any], kernel_size: int) -> Mask:
    """Dilate a 2-D array of 0s and 1s with a square of side `kernel_size`."""
    kernel = np.ones((kernel_size, kernel_size), np.uint8)
    return np.asarray(cv2.dilate(mask.astype(np.uint8), kernel) > 0)


def downsample_mask(mask: FloatArray, size: int) -> FloatArray:
    """Return the mean of a 2-D mask in each cell of a (size, size) grid."""
    return cv2.resize(mask, (size, size), interpolation=cv2.INTER_AREA)


def _fit_span(center: float, length: float, limit: int) -> tuple[int, int]:
    """Return the integer interval inside [0, limit] that is nearest to the given one."""
    pixel_count = min(max(round(length), 1), limit)
    start = min(max(round(center - pixel_count / 2), 0), limit - pixel_count)
    return start, start + pixel_count
