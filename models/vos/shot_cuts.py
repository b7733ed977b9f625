"""Shot-cut detection on thumbnails of whole frames."""

import cv2
import numpy as np

from ..geometry import FloatArray
from ..types import Image
from .appearance import compute_color_histogram
from .config import TrackerConfig

THUMBNAIL_SIDE = 32
_SAMPLED_SIDE = 4 * THUMBNAIL_SIDE  # averaging every pixel of a large frame would be slow
_BLUR_KERNEL = (3, 3)


def make_thumbnail(image: Image) -> FloatArray:
    """Return `image` reduced to shape (32, 32, 3)."""
    samples = cv2.resize(image, (_SAMPLED_SIDE, _SAMPLED_SIDE))
    thumbnail = cv2.resize(samples, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    return thumbnail.astype(np.float32)


def is_shot_cut(previous: FloatArray, current: FloatArray, config: TrackerConfig) -> bool:
    """Return whether two consecutive thumbnails belong to different shots.

    The layout must change half as much as between unrelated images, or as little as a quarter as
    much if the colors change too.
    """
    difference = _standardize_layout(current, config) - _standardize_layout(previous, config)
    layout_change = np.square(difference).mean()
    return bool(
        layout_change > config.min_cut_layout_change
        and layout_change > compute_color_histogram(previous) @ compute_color_histogram(current)
    )


def _standardize_layout(thumbnail: FloatArray, config: TrackerConfig) -> FloatArray:
    """Blur the thumbnail, to tolerate a fast pan, and standardize it, to tolerate a flash."""
    blurred = cv2.blur(thumbnail, _BLUR_KERNEL)
    layout: FloatArray = blurred - blurred.mean(axis=(0, 1))
    layout /= layout.std() + config.thumbnail_noise
    return layout
