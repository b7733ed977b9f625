"""Clicks, the mask candidates that a prompt yields, and the per-image feature cache."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..geometry import FloatArray, Window, compute_mask_box, get_image_bounds
from ..types import Box, Image, Lazy, Mask

_MIN_REGION_FRACTION = 0.01  # of the mask's area; smaller connected components are noise
_IOU_GRID_SIZE = 96
_MIN_PIXELS_PER_LOGIT = 4  # with fewer, a positive logit could fall between the window's pixels


class Click(NamedTuple):
    """A point prompt at a pixel, which the mask must include or exclude."""

    x: float
    y: float
    include: bool = True

    @property
    def center(self) -> tuple[float, float]:
        """The continuous coordinates of the clicked pixel's center."""
        return self.x + 0.5, self.y + 0.5


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class MaskCandidate:
    """One of the masks for an ambiguous prompt, such as the shirt or the person.

    It stays at the decoder's resolution until `to_mask` is called.
    """

    logits: FloatArray  # (H, W), covering `window`; positive on at least one image pixel
    window: Window
    box: Box
    score: float  # predicted IoU, or the detector's score
    ignores_previous_prompts: bool = False  # predicted from the last click alone

    def to_mask(self, image_bounds: Window) -> Mask:
        """Return the binary mask at the image's resolution, in column-major order."""
        mask = np.zeros((image_bounds.height, image_bounds.width), bool, order="F")
        mask[self.window.slices] = self.window.upsample_logits(self.logits) > 0
        return mask

    def contains_click(self, click: Click) -> bool:
        """Return whether the mask covers the clicked pixel."""
        return bool(self._sample_grid((click.x, click.y, click.x + 1, click.y + 1), 1).item())

    def compute_iou(self, other: MaskCandidate) -> float:
        """Estimate the mask IoU on a coarse grid over the box that encloses both masks."""
        x0, y0, _, _ = np.minimum(self.box, other.box)
        _, _, x1, y1 = np.maximum(self.box, other.box)
        own_grid = self._sample_grid((x0, y0, x1, y1), _IOU_GRID_SIZE)
        other_grid = other._sample_grid((x0, y0, x1, y1), _IOU_GRID_SIZE)
        union = int(np.count_nonzero(own_grid | other_grid))
        return np.count_nonzero(own_grid & other_grid) / max(1, union)

    def _sample_grid(self, box: Box, grid_size: int) -> Mask:
        """Sample the mask inside `box`, as shape (grid_size, grid_size)."""
        x0, y0, x1, y1 = box
        window, steps = self.window, (np.arange(grid_size) + 0.5) / grid_size
        xs = (x0 + steps * (x1 - x0) - window.x0) / window.width
        ys = (y0 + steps * (y1 - y0) - window.y0) / window.height
        height, width = self.logits.shape
        columns, rows = np.meshgrid(np.float32(xs * width - 0.5), np.float32(ys * height - 0.5))
        cells = cv2.remap(self.logits, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        grid: Mask = (cells > 0) & (abs(xs - 0.5) < 0.5) & (abs(ys - 0.5) < 0.5)[:, None]
        return grid


class NotReadyError(Exception):
    """A non-blocking `ImageFeatureCache` was asked for a value that is not computed yet."""


@dataclass(frozen=True, slots=True)
class ImageFeatureCache:
    """An image with the memoized outputs of the networks that have run on it."""

    image: Image
    blocking: bool = True  # if False, a cache miss raises NotReadyError
    _features: dict[Hashable, Lazy[Any]] = field(default_factory=dict)

    @property
    def image_bounds(self) -> Window:
        """The window that covers the whole image."""
        return get_image_bounds(self.image)

    def as_non_blocking(self) -> ImageFeatureCache:
        """Return a view of the same cache that raises `NotReadyError` on a miss."""
        return replace(self, blocking=False)

    def get_or_compute[Value](self, key: Hashable, compute: Callable[[Image], Value]) -> Value:
        """Return `compute(image)`, which runs at most once for each `key`."""
        image = self.image  # a closure over `self` would be a reference cycle
        lazy_value: Lazy[Value] = self._features.setdefault(key, Lazy(lambda: compute(image)))
        return self.resolve_lazy(lazy_value)

    def resolve_lazy[Value](self, lazy_value: Lazy[Value]) -> Value:
        """Return the value, or raise `NotReadyError` if that would block a non-blocking view."""
        if not (self.blocking or lazy_value.is_ready):
            raise NotReadyError
        return lazy_value()


def find_deepest_pixel(mask: Mask) -> Click:
    """Return the pixel farthest from the boundary of a non-empty mask."""
    distances = cv2.distanceTransform(np.pad(mask, 1).astype(np.uint8, order="C"), cv2.DIST_L2, 3)
    row, column = np.unravel_index(distances.argmax(), distances.shape)
    return Click(int(column) - 1, int(row) - 1)


def make_candidate(
    logits: FloatArray, window: Window, score: float, clicks: Sequence[Click]
) -> MaskCandidate | None:
    """Build a candidate from (H, W) `logits` that cover `window`, or None if the mask is empty."""
    if window.width * window.height < _MIN_PIXELS_PER_LOGIT * logits.size:
        logits = cv2.resize(logits, (window.width, window.height))
    logits = _remove_small_regions(logits, window, clicks)
    box = compute_mask_box(logits > 0, window)
    if box is None:
        return None
    return MaskCandidate(logits=logits, window=window, box=box, score=score)


def deduplicate_candidates(
    candidates: Sequence[MaskCandidate], iou_threshold: float
) -> list[MaskCandidate]:
    """Drop each candidate whose IoU with an earlier kept one is at least `iou_threshold`."""
    unique_candidates: list[MaskCandidate] = []
    for candidate in candidates:
        if all(candidate.compute_iou(other) < iou_threshold for other in unique_candidates):
            unique_candidates.append(candidate)
    return unique_candidates


def _remove_small_regions(
    logits: FloatArray, window: Window, clicks: Sequence[Click]
) -> FloatArray:
    """Negate the (H, W) `logits` of small components that contain no click.

    A stray component would stretch the mask's box across the frame.
    """
    foreground = (logits > 0).view(np.uint8)
    label_count, raw_labels = cv2.connectedComponents(foreground)
    if label_count <= 2:  # the background and at most one component
        return logits
    labels = raw_labels.astype(np.intp)
    is_small = np.bincount(labels.ravel()) < _MIN_REGION_FRACTION * np.count_nonzero(foreground)
    is_small[0] = False
    for click in clicks:
        center_x, center_y = click.center
        x, y = (center_x - window.x0) / window.width, (center_y - window.y0) / window.height
        if 0 <= x < 1 and 0 <= y < 1:
            is_small[labels[int(y * len(labels)), int(x * labels.shape[1])]] = False
    return np.where(is_small[labels], -np.abs(logits), logits)
