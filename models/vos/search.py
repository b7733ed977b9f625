"""The local search along an object's trajectory, and the test for accepting a prediction."""

from ..geometry import Window, make_window_around
from .prediction import CropSpec, MaskPrediction, Search, SearchRequest
from .state import TrackPhase, TrackState


def search_locally(state: TrackState, image_bounds: Window, object_count: int) -> Search:
    """Search the window that the motion model predicts, unless the object has long been lost."""
    config = state.config
    if state.phase is TrackPhase.LOST and state.lost_frame_count > config.max_dropout_frames:
        return None

    def make_request(window: Window) -> SearchRequest:
        crop = CropSpec(window, config.select_input_size(window, state.last_iou, object_count))
        return SearchRequest.for_track(state, crop, reliable_only=state.has_cut_since_seen)

    context_scale = config.get_context_scale(object_count)
    prediction = yield make_request(state.motion.get_search_window(image_bounds, context_scale))
    if prediction is None:
        return None
    if config.expand_truncated_windows and _is_truncated(prediction, image_bounds):
        window = make_window_around(prediction.box, image_bounds, config.zoom_margin)
        prediction = (yield make_request(window)) or prediction
    return prediction if is_plausible_match(state, prediction, is_redetection=False) else None


def is_plausible_match(
    state: TrackState, prediction: MaskPrediction, *, is_redetection: bool
) -> bool:
    """Compare the match score with a threshold that rises with distance from the trajectory."""
    config, match_score = state.config, prediction.match_score
    strict_score = max(
        config.strict_score_fraction * state.mean_object_score, config.min_strict_score
    )
    if state.has_cut_since_seen:  # there is no trajectory, and a wrong object is worse than none
        return match_score > strict_score and prediction.appearance.matches_colors(
            state.known_appearances, config
        )
    far_score = min(strict_score, config.convincing_match_score)
    distance = state.motion.compute_normalized_distance(prediction.box)
    if state.lost_frame_count > config.local_search_frames or distance > config.far_distance:
        return match_score > far_score
    if is_redetection or state.lost_frame_count or distance > config.near_distance:
        return match_score > config.moderate_score_fraction * far_score
    if prediction.object_score > 0:
        return match_score > config.min_score_if_present
    return match_score > config.min_score_if_absent


def _is_truncated(prediction: MaskPrediction, image_bounds: Window) -> bool:
    """Return whether the mask touches an edge of its window that is not an edge of the frame."""
    edges = zip(prediction.box, prediction.window, image_bounds, strict=True)
    return any(box_edge == window_edge != image_edge for box_edge, window_edge, image_edge in edges)
