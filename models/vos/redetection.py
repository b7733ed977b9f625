"""The search for a lost object: near its trajectory, in the whole frame, and in a few tiles."""

from collections.abc import Sequence

from ..geometry import MaskCrop, Window, make_window_around
from .config import TrackerConfig
from .prediction import CropSpec, MaskPrediction, Search, SearchRequest
from .search import is_plausible_match
from .state import TrackState
from .tile_scheduler import TileScheduler


def redetect_object(
    state: TrackState, image_bounds: Window, object_count: int, other_masks: Sequence[MaskCrop]
) -> Search:
    """Search wide windows for a candidate, and verify it in a second pass at higher resolution.

    A candidate is rejected if it lies on one of `other_masks`, which belong to other tracks.
    """
    config = state.config

    def make_request(crop: CropSpec) -> SearchRequest:
        return SearchRequest.for_track(state, crop, reliable_only=True)

    for window in _select_windows(state, image_bounds):
        crop = CropSpec(window, config.redetection_input_size)
        candidate = yield make_request(crop)
        if occupying_masks := _find_occupying_masks(candidate, other_masks, config):
            candidate = yield make_request(crop._replace(excluded_masks=occupying_masks))
        if (
            candidate is None
            or candidate.object_score <= 0
            or candidate.iou < config.min_redetection_iou
        ):
            continue
        zoom_window = make_window_around(candidate.box, image_bounds, config.zoom_margin)
        input_size = config.select_input_size(zoom_window, last_iou=0.0, object_count=object_count)
        prediction = yield make_request(CropSpec(zoom_window, input_size, occupying_masks))
        if (
            prediction is not None
            and is_plausible_match(state, prediction, is_redetection=True)
            and not _find_occupying_masks(prediction, other_masks, config)
        ):
            return prediction
    return None


def _select_windows(state: TrackState, image_bounds: Window) -> list[Window]:
    """Return this frame's distinct windows in search order, and advance the tile scheduler."""
    config, thumbnail = state.config, state.last_thumbnail
    nearby_windows, tiles = [], []
    if state.lost_frame_count <= config.local_search_frames:
        nearby_windows.append(state.motion.get_wide_window(image_bounds))
    if config.search_tiles:
        if state.tile_scheduler is None:
            state.tile_scheduler = TileScheduler(
                image_bounds, state.motion.scale, thumbnail, config
            )
        tile_count = config.redetection_windows_per_frame - len(nearby_windows)
        tiles = state.tile_scheduler.select_tiles(thumbnail, tile_count)
    return list(dict.fromkeys([*nearby_windows, image_bounds, *tiles]))


def _find_occupying_masks(
    prediction: MaskPrediction | None, other_masks: Sequence[MaskCrop], config: TrackerConfig
) -> tuple[MaskCrop, ...]:
    """Return those of `other_masks` that cover a substantial part of the predicted mask."""
    if prediction is None or not other_masks:
        return ()
    window = prediction.window
    mask_crop = MaskCrop(window, window.upsample_logits(prediction.logits) > 0)
    max_overlap = config.max_occupied_fraction * mask_crop.area
    return tuple(other for other in other_masks if other.count_overlap(mask_crop) > max_overlap)
