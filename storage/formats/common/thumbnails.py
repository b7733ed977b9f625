"""Compares images by content, through thumbnails that survive resizing and recompression."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from ...errors import AnnotatorError
from ...records import Video
from ...video.images import read_image
from ...video.rendering import DEFAULT_RENDERING, Rendering
from ...video.source import Image, Progress

type Thumbnail = NDArray[np.uint8]  # shape (1027,): 32x32 grey levels, then the mean RGB

MAX_COMPARISONS = 100_000_000  # of an image with a frame, for one video
MAX_DIFFERENCE = 32  # in grey levels, between an image and the frame that it was made from
MIN_CONTINUITY = 0.6  # between consecutive frames of one shot

_SIDE = 32
_PIXEL_COUNT = _SIDE**2
_FRAMES_PER_BATCH = 4096
# In grey levels. An image whose best difference is below this has not been brightened or darkened.
_UNADJUSTED_DIFFERENCE = 8
_MIN_CONTRAST = 6  # standard deviation; without contrast, brightness is all that an image shows
_MAX_GAIN = 3
_MIN_CORRELATION = 0.9
# A frame is as good a match as the best if it is within this factor and margin of it.
_TIE_FACTOR, _TIE_MARGIN = 1.5, 2
_MAX_COLOUR_CHANGE = 48  # of a channel's mean, between consecutive frames of one shot
_NOISE_VARIANCE = 4  # makes two blank images similar
_BACKGROUND_PERCENTILES = (10, 90)


@dataclass(frozen=True, slots=True)
class FrameMatch:
    """The frames that look like an image and that its content cannot tell apart."""

    frame_indices: NDArray[np.int64]  # ascending, and not empty
    difference: float  # the largest change of a thumbnail's pixel on the best frame


class FrameSearch:
    """The thumbnails of all frames of a video, from one sequential decode."""

    def __init__(self, video: Video, progress: Progress) -> None:
        """Decode `video`, and keep about 1 kB for each frame."""
        self._video = video
        self._comparison_count = 0
        self._thumbnails = np.empty((video.frame_count, _PIXEL_COUNT + 3), np.uint8)
        for index, frame in enumerate(video.frames(range(video.frame_count))):
            progress(f"Comparing images with {video.name}", index / video.frame_count)
            self._thumbnails[index] = make_thumbnail(frame)

    def find_frames(
        self,
        thumbnail: Thumbnail,
        frames: range | None = None,
        max_difference: float = MAX_DIFFERENCE,
    ) -> FrameMatch | None:
        """Return the best matches among `frames`, or among all, unless none is close enough."""
        start = max(frames.start, 0) if frames is not None else 0
        candidates = self._thumbnails[start : None if frames is None else max(frames.stop, 0)]
        if not len(candidates):
            return None
        self._count_comparisons(len(candidates))
        batches = np.split(candidates, range(_FRAMES_PER_BATCH, len(candidates), _FRAMES_PER_BATCH))
        differences = np.concatenate([_compare_pixels(thumbnail, batch) for batch in batches])
        if differences.min() > _UNADJUSTED_DIFFERENCE and _has_contrast(thumbnail):
            adjusted = np.concatenate([_compare_structure(thumbnail, batch) for batch in batches])
            differences = min(differences, adjusted, key=lambda values: float(values.min()))
        if (best := float(differences.min())) > max_difference:
            return None
        is_tied = differences <= _TIE_FACTOR * best + _TIE_MARGIN
        return FrameMatch(np.flatnonzero(is_tied) + start, best)

    def _count_comparisons(self, count: int) -> None:
        self._comparison_count += count
        if self._comparison_count > MAX_COMPARISONS:
            raise AnnotatorError(
                f"Finding the images in {self._video.name} is past the limit of "
                f"{MAX_COMPARISONS:,} comparisons. End each file name with its frame's number."
            )


class CutDetector:
    """Tells whether two frames of a video are unrelated, decoding only those that it is asked."""

    def __init__(self, video: Video, progress: Progress) -> None:
        """Open `video` on first use."""
        get_reader = cache(lambda: video.get_reader(video.source))

        @lru_cache(maxsize=2)
        def get_thumbnail(index: int) -> Thumbnail:
            progress(f"Comparing the frames of {video.name}", index / video.frame_count)
            return make_thumbnail(get_reader().frame(index))

        self._get_thumbnail = get_thumbnail

    def is_cut(self, previous_index: int, index: int) -> bool:
        """Return whether the two frames look like different scenes."""
        thumbnails = self._get_thumbnail(previous_index), self._get_thumbnail(index)
        return measure_continuity(*thumbnails) < MIN_CONTINUITY


def make_thumbnail(image: Image) -> Thumbnail:
    """Reduce an RGB image of any size. The blur hides differences between resampling filters."""
    small = cv2.resize(image, (2 * _SIDE, 2 * _SIDE), interpolation=cv2.INTER_AREA)
    grey = cv2.pyrDown(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY))
    return np.concatenate((grey.ravel(), np.round(cv2.mean(small)[:3]))).astype(np.uint8)


def read_thumbnail(path: Path, rendering: Rendering = DEFAULT_RENDERING) -> Thumbnail:
    """Decode an image file and return its thumbnail."""
    return make_thumbnail(read_image(path, rendering))


def measure_continuity(a: Thumbnail, b: Thumbnail) -> float:
    """Return about 1 for two frames of one shot, and about 0 for unrelated images.

    It is the correlation of the backgrounds: clipping removes small objects, which may move.
    """
    if np.abs(a[_PIXEL_COUNT:].astype(int) - b[_PIXEL_COUNT:]).max() > _MAX_COLOUR_CHANGE:
        return 0.0
    pixels = np.stack((a, b))[:, :_PIXEL_COUNT].astype(np.float32)
    low, high = np.percentile(pixels, _BACKGROUND_PERCENTILES, axis=1, keepdims=True)
    covariance = np.cov(pixels.clip(low, high))
    return float((2 * covariance[0, 1] + _NOISE_VARIANCE) / (covariance.trace() + _NOISE_VARIANCE))


def find_most_similar(thumbnails: Sequence[Thumbnail], references: Sequence[Thumbnail]) -> int:
    """Return the index of the thumbnail with the least mean difference from any reference."""
    differences = [
        min(cv2.norm(thumbnail, reference, cv2.NORM_L1) for reference in references)
        for thumbnail in thumbnails
    ]
    return differences.index(min(differences))


def _has_contrast(thumbnail: Thumbnail) -> bool:
    return bool(thumbnail[:_PIXEL_COUNT].std() >= _MIN_CONTRAST)


def _compare_pixels(thumbnail: Thumbnail, frames: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return each frame's largest difference. A mean would miss a small object that has moved."""
    differences = np.maximum(frames, thumbnail) - np.minimum(frames, thumbnail)
    return np.asarray(differences.max(axis=1), np.float32)


def _compare_structure(thumbnail: Thumbnail, frames: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return each frame's largest difference after matching brightness and contrast."""
    image = thumbnail[:_PIXEL_COUNT].astype(np.float32)
    pixels = frames[:, :_PIXEL_COUNT].astype(np.float32)
    image -= image.mean()
    pixels -= pixels.mean(axis=1, keepdims=True)
    contrasts = pixels.std(axis=1)
    gains = (contrasts / image.std()).clip(1 / _MAX_GAIN, _MAX_GAIN)
    differences = np.abs(pixels - gains[:, None] * image).max(axis=1)
    # Where contrast is low, even unrelated images have a small difference.
    is_correlated = pixels @ image > _MIN_CORRELATION * _PIXEL_COUNT * contrasts * image.std()
    return np.where(is_correlated, differences, np.float32(np.inf))
