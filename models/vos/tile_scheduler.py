"""The order in which re-detection searches the tiles of a frame."""

import math

import numpy as np

from ..geometry import FloatArray, Window, make_window_at
from .config import TrackerConfig
from .shot_cuts import THUMBNAIL_SIDE


class TileScheduler:
    """Visits all tiles in turn, and sooner those that have changed since their last visit."""

    def __init__(
        self,
        image_bounds: Window,
        object_scale: float,
        thumbnail: FloatArray,
        config: TrackerConfig,
    ) -> None:
        self._image_bounds = image_bounds
        self._age_weight = config.tile_age_weight
        side = max(config.tile_scale * object_scale, max(image_bounds) / config.max_tiles_across)
        tiles = _make_tiles(image_bounds, side, config.tile_stride)
        self._last_visits = {tile: (0, thumbnail) for tile in tiles if tile != image_bounds}
        self._step_index = 0

    def select_tiles(self, thumbnail: FloatArray, tile_count: int) -> list[Window]:
        """Return the tiles to search on the frame of `thumbnail`, and mark them as visited."""

        def compute_priority(tile: Window) -> float:
            visit_step_index, visit_thumbnail = self._last_visits[tile]
            difference = _crop_thumbnail(thumbnail - visit_thumbnail, tile, self._image_bounds)
            age = self._step_index - visit_step_index
            return float(np.abs(difference).max()) + self._age_weight * age**2

        self._step_index += 1
        tiles = sorted(self._last_visits, key=compute_priority, reverse=True)[:tile_count]
        self._last_visits.update(dict.fromkeys(tiles, (self._step_index, thumbnail)))
        return tiles


def _make_tiles(image_bounds: Window, side: float, stride: float) -> list[Window]:
    """Cover the frame with squares that are at most `stride` sides apart."""
    x_centers, y_centers = (
        np.linspace(side / 2, length - side / 2, 1 + math.ceil(max(0, length / side - 1) / stride))
        for length in (image_bounds.width, image_bounds.height)
    )
    return [
        make_window_at(np.array([x, y]), np.full(2, side), image_bounds)
        for y in y_centers
        for x in x_centers
    ]


def _crop_thumbnail(thumbnail: FloatArray, window: Window, image_bounds: Window) -> FloatArray:
    x0, x1 = (THUMBNAIL_SIDE * x // image_bounds.width for x in (window.x0, window.x1))
    y0, y1 = (THUMBNAIL_SIDE * y // image_bounds.height for y in (window.y0, window.y1))
    return thumbnail[y0 : y1 + 1, x0 : x1 + 1]
