"""The decaying offset from the tracked mask's box to the box that a person drew.

A drawn box is usually looser or tighter than the box of SAM's mask. The frames after a box keyframe
keep part of that difference.
"""

import numpy as np

from ..geometry import Vector2, Window, get_center_and_size
from ..types import Box
from .config import TrackerConfig

_BOX_DECIMALS = 2


class BoxOffset:
    """The offset of one keyframe. Call `adjust_box` once for each following frame."""

    def __init__(self, drawn_box: Box, mask_box: Box, config: TrackerConfig) -> None:
        self._config = config
        drawn_center, self._drawn_size = get_center_and_size(drawn_box)
        self._shift = drawn_center - get_center_and_size(mask_box)[0]
        self._log_ratio_limit: Vector2 = np.zeros(2)  # measured on the first two frames
        self._frame_count = 0

    def adjust_box(self, box: Box, image_bounds: Window) -> Box:
        """Move the next frame's mask box toward the drawn size.

        The adjustment never exceeds or reverses that of the first frame: a limb that the person
        excluded stays excluded, yet nothing is cut off once the limb is retracted.
        """
        config = self._config
        self._frame_count += 1
        center, size = get_center_and_size(box)
        max_log_ratio = np.log(config.max_box_size_ratio)
        log_ratio = np.log(self._drawn_size / size).clip(-max_log_ratio, max_log_ratio)
        if self._frame_count == 1:
            self._log_ratio_limit = log_ratio
        elif self._frame_count == 2:
            # Extrapolate back to the keyframe: a steady change of size is the object's own.
            at_keyframe = 2 * self._log_ratio_limit - log_ratio
            self._log_ratio_limit = _clip_toward_zero(at_keyframe, self._log_ratio_limit)
        log_ratio = _clip_toward_zero(log_ratio, self._log_ratio_limit)
        size_weight = config.box_offset_weight * config.box_size_decay**self._frame_count
        shift_weight = config.box_offset_weight * config.box_shift_decay**self._frame_count
        adjusted_size = size * np.exp(size_weight * log_ratio)
        max_shift = np.abs(adjusted_size - size) / 2
        center += (shift_weight * self._shift).clip(-max_shift, max_shift)
        corners = np.clip(
            [center - adjusted_size / 2, center + adjusted_size / 2],
            image_bounds[:2],
            image_bounds[2:],
        )
        x0, y0, x1, y1 = corners.round(_BOX_DECIMALS).ravel().tolist()
        return x0, y0, x1, y1


def _clip_toward_zero(values: Vector2, limits: Vector2) -> Vector2:
    """Clip each value to the interval between 0 and its limit, which may be negative."""
    return values.clip(np.minimum(limits, 0), np.maximum(limits, 0))
