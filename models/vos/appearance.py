"""Re-identification features, which distinguish an object from others of its category.

They are computed without the memory, so they are independent of SAM's object score.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..geometry import FloatArray, downsample_mask
from ..types import Image
from .config import TrackerConfig
from .networks import TrackerNetworks

_HISTOGRAM_BINS = 8  # for each channel


class Appearance(NamedTuple):
    """Two unit vectors that describe the pixels under a mask."""

    features: FloatArray  # (256,), the mean of the coarse features
    colors: FloatArray  # (512,), from `compute_color_histogram`

    def compute_cosines(self, other: Appearance) -> tuple[Any, Any]:
        """Return the cosine similarities of the features and of the colors."""
        return self.features @ other.features, self.colors @ other.colors

    def is_distractor_for(self, other: Appearance, config: TrackerConfig) -> bool:
        """Return whether the two are too similar for SAM to distinguish."""
        return bool(min(self.compute_cosines(other)) > config.distractor_similarity)

    def is_compatible_with(self, other: Appearance, config: TrackerConfig) -> bool:
        """Return whether the two could be views of one unoccluded object."""
        feature_cosine, color_cosine = self.compute_cosines(other)
        return bool(
            feature_cosine > config.unrelated_feature_similarity
            and color_cosine > config.unrelated_color_similarity
        )

    def matches_colors(self, references: Iterable[Appearance], config: TrackerConfig) -> bool:
        """Return whether the colors match those of any of `references`."""
        threshold = config.same_color_similarity
        return any(self.colors @ reference.colors > threshold for reference in references)

    def compute_similarity(self, references: Iterable[Appearance], config: TrackerConfig) -> float:
        """Return the similarity to `references`, in logits that are added to the object score.

        Matching colors are weak evidence, so the color term is never positive.
        """
        cosines = [self.compute_cosines(reference) for reference in references]
        feature_cosine, color_cosine = np.max(cosines, axis=0)
        feature_term = min(
            feature_cosine - config.same_feature_similarity, config.max_feature_bonus
        )
        color_term = np.clip(
            color_cosine - config.same_color_similarity, -config.max_color_penalty, 0.0
        )
        return config.logits_per_similarity * float(feature_term + color_term)


def compute_appearances(
    networks: TrackerNetworks, samples: Sequence[tuple[Image, Any, FloatArray]]
) -> list[Appearance]:
    """Describe each sample: pixels (S, S, 3), coarse features and a square mask of 0s and 1s."""
    pooled_outputs = networks.pool_features(
        [(coarse, downsample_mask(mask, len(coarse))) for _, coarse, mask in samples]
    )
    return [
        Appearance(
            features, compute_color_histogram(cv2.resize(pixels, mask.shape), mask.astype(np.uint8))
        )
        for (pixels, _, mask), (features,) in zip(samples, pooled_outputs, strict=True)
    ]


def compute_color_histogram(
    pixels: Image | FloatArray, mask: NDArray[np.uint8] | None = None
) -> FloatArray:
    """Return the square root of the normalized RGB histogram, of shape (512,).

    The dot product of two is their Bhattacharyya coefficient.
    """
    counts = cv2.calcHist([pixels], [0, 1, 2], mask, [_HISTOGRAM_BINS] * 3, [0, 256] * 3)
    histogram: FloatArray = np.sqrt(counts.ravel() / max(1, counts.sum()))
    return histogram
