"""A constant-velocity model, which predicts an object's box and places the search window."""

import numpy as np

from ..geometry import (
    FloatArray,
    Window,
    box_iou,
    compute_scale,
    get_center_and_size,
    make_window_at,
)
from ..types import Box
from .config import TrackerConfig


class MotionModel:
    """The trajectory of one object. Its window is tight on steady motion and loose on erratic."""

    def __init__(self, box: Box, config: TrackerConfig) -> None:
        self._config = config
        self._center, self._size = get_center_and_size(box)
        self._observed_area = self._size.prod()
        self._velocity = np.zeros(2)
        self._recent_error = np.full(2, config.tight_margin * self.scale)  # in pixels

    @property
    def scale(self) -> float:
        """The geometric mean of the object's width and height."""
        return compute_scale(self._size)

    @property
    def predicted_box(self) -> Box:
        """The box that is expected on the next frame."""
        center = self._center + self._velocity
        (x0, y0), (x1, y1) = center - self._size / 2, center + self._size / 2
        return x0, y0, x1, y1

    def update(self, box: Box, *, is_trusted: bool) -> None:
        """Advance one frame to an observed box. An untrusted box does not change the velocity."""
        config = self._config
        center, size = get_center_and_size(box)
        error = center - self._center - self._velocity
        edge_error = np.abs(error) + (size - self._size) / 2
        self._recent_error = np.maximum(edge_error, config.motion_error_decay * self._recent_error)
        if is_trusted:
            if size.prod() > config.occlusion_area_ratio * self._observed_area:
                self._velocity = self._velocity + config.velocity_gain * error
            self._center = center
            self._size = np.maximum(size, config.min_size_ratio * self._size)
        else:
            self._center = center - (1 - config.untrusted_position_gain) * error
            self._size = self._size + config.untrusted_size_gain * (size - self._size)
        self._observed_area = size.prod()

    def predict(self) -> None:
        """Advance one frame without an observation, at a decaying velocity."""
        self._center = self._center + self._velocity
        self._velocity = self._config.velocity_decay * self._velocity

    def get_search_window(self, image_bounds: Window, context_scale: float = 1.0) -> Window:
        """Return a window around the predicted box, with a margin for the recent error."""
        config = self._config
        margin = np.minimum(
            config.tight_margin * self.scale + config.motion_error_margin * self._recent_error,
            config.loose_margin * self.scale,
        )
        center = self._center + self._velocity
        return make_window_at(center, self._size + margin, image_bounds, context_scale)

    def get_wide_window(self, image_bounds: Window) -> Window:
        """Return the window in which re-detection searches near the trajectory."""
        size = self._size + self._config.wide_margin * self.scale
        return make_window_at(self._center + self._velocity, size, image_bounds)

    def compute_iou(self, box: Box) -> float:
        """Return the IoU of `box` with the predicted box."""
        return float(box_iou(box, self.predicted_box))

    def compute_normalized_distance(self, box: Box) -> float:
        """Return the distance of `box`'s center from the predicted one, in object scales."""
        center, _ = get_center_and_size(box)
        return float(np.hypot(*(center - self._center - self._velocity))) / self.scale

    def compute_squared_distances(self, window: Window) -> FloatArray:
        """Return each pixel's squared distance from the predicted center, as (height, width)."""
        x, y = self._center + self._velocity
        rows, columns = np.ogrid[window.slices]
        squared_distances: FloatArray = (columns - x) ** 2 + (rows - y) ** 2
        return squared_distances
