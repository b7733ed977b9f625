"""The confidence that is reported with each mask. It has no effect on tracking."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..geometry import Vector2, get_center_and_size
from ..types import Box
from .config import TrackerConfig


class MaskStats(NamedTuple):
    """A mask's box and area."""

    box: Box
    area: int  # in pixels

    @property
    def fill_ratio(self) -> float:
        """The fraction of the box that the mask covers."""
        return float(max(1, self.area) / get_center_and_size(self.box)[1].prod())

    @property
    def log_size(self) -> Vector2:
        """The logarithms of the box's width and height."""
        return np.log(get_center_and_size(self.box)[1])


class ConfidenceEstimator:
    """Rates one object's masks against its keyframes and its recent frames.

    Both methods update running state, so call each once for each visible frame.
    """

    def __init__(
        self, keyframe_stats: Iterable[MaskStats], last_stats: MaskStats, config: TrackerConfig
    ) -> None:
        self._config = config
        self._keyframe_fill_ratio = min(
            config.compact_fill_ratio, *(stats.fill_ratio for stats in keyframe_stats)
        )
        self._mean_fill_ratio = last_stats.fill_ratio
        self._mean_log_size = last_stats.log_size
        self._discontinuity_penalty = 0.0

    def estimate_confidence(
        self, iou: float, match_score: float, *, is_discontinuous: bool, has_keyframe_mismatch: bool
    ) -> float:
        """Return the predicted `iou`, lowered by the signs that the mask is on another object."""
        config = self._config
        identity = np.clip(
            match_score / config.full_confidence_match_score, config.min_identity_factor, 1.0
        )
        if is_discontinuous:
            self._discontinuity_penalty = config.discontinuity_penalty
        else:
            self._discontinuity_penalty *= config.discontinuity_decay
        if has_keyframe_mismatch:
            continuity = config.mismatch_confidence_factor
        else:
            continuity = 1 - self._discontinuity_penalty
        return min(1.0, iou) * math.sqrt(identity) * continuity

    def estimate_shape_consistency(self, stats: MaskStats) -> float:
        """Return a factor of at most 1 that falls as the box's size or fill becomes unusual."""
        config = self._config
        if not config.use_shape_consistency:
            return 1.0
        # A mask that has become sparse has an extended limb, a stray region or a hole.
        fill_ratio = stats.fill_ratio
        compactness = min(1.0, fill_ratio / self._keyframe_fill_ratio)
        compactness *= min(1.0, fill_ratio / self._mean_fill_ratio)
        self._mean_fill_ratio += (fill_ratio - self._mean_fill_ratio) / config.fill_mean_frames
        log_size_change = stats.log_size - self._mean_log_size
        self._mean_log_size += log_size_change / config.size_mean_frames
        size_factor = math.exp(-config.size_change_penalty * np.abs(log_size_change).sum())
        return math.sqrt(compactness) * size_factor
