"""The alternative hypothesis that follows a box keyframe.

A box may be drawn around an occluded object, and SAM then segments the occluder. So for a while the
object is also searched for as the earlier keyframes show it. If it emerges from behind the tracked
mask, the track switches to that hypothesis.
"""

from ..geometry import Window, box_iou, make_window_around
from .config import TrackerConfig
from .motion import MotionModel
from .overlaps import MaskAssignment
from .prediction import CropSpec, Search, SearchRequest
from .state import AlternativeHypothesis, TrackState


def search_alternative(
    state: TrackState, alternative: AlternativeHypothesis, image_bounds: Window
) -> Search:
    """Search in the keyframe's box or, after a mismatch, around it and around the tracked mask."""
    config, hypothesis = state.config, alternative.hypothesis
    if alternative.keyframe_appearance_mismatch:
        windows = [
            make_window_around(motion.predicted_box, image_bounds, config.loose_margin)
            for motion in (hypothesis.motion, state.motion)
        ]
    else:
        windows = [hypothesis.motion.get_search_window(image_bounds)]
    for window in windows:
        prediction = yield SearchRequest(
            crop=CropSpec(window, config.reference_input_size),
            hypothesis=hypothesis,
            known_appearances=hypothesis.reliable_appearances,
            step_index=0,  # the alternative does not advance, so its object pointers do not age
            reliable_only=False,
        )
        if (
            prediction is not None
            and prediction.match_score > config.convincing_match_score
            and (prediction.motion_iou > 0 or alternative.keyframe_appearance_mismatch)
        ):
            return prediction
    return None


def select_hypothesis(
    state: TrackState,
    alternative: AlternativeHypothesis,
    current: MaskAssignment | None,
    challenger: MaskAssignment | None,
) -> MaskAssignment | None:
    """Switch to the alternative, discard it, or keep both; return the assignment to go on with.

    Args:
        state: The track, which is modified in place.
        alternative: The track's alternative hypothesis.
        current: What the current hypothesis found on this frame.
        challenger: What the alternative found on this frame.
    """
    config = state.config
    if challenger and (not current or _is_more_likely(challenger, current, alternative, config)):
        state.hypothesis, state.alternative = alternative.hypothesis, None
        if alternative.keyframe_appearance_mismatch:  # the object may be far from the drawn box
            state.hypothesis.motion = MotionModel(challenger.prediction.box, config)
        return challenger
    is_same_object = (
        current
        and challenger
        and box_iou(current.prediction.box, challenger.prediction.box) > config.hypothesis_merge_iou
    )
    if is_same_object or state.step_index >= _get_timeout_frames(alternative, config):
        state.alternative = None
    return current


def _get_timeout_frames(alternative: AlternativeHypothesis, config: TrackerConfig) -> int:
    if alternative.keyframe_appearance_mismatch:
        return config.mismatch_hypothesis_timeout_frames
    return config.hypothesis_timeout_frames


def _is_more_likely(
    challenger: MaskAssignment,
    current: MaskAssignment,
    alternative: AlternativeHypothesis,
    config: TrackerConfig,
) -> bool:
    """Return whether `challenger` resembles the earlier keyframes clearly more than `current`."""
    hypothesis = alternative.hypothesis
    current_similarity, challenger_similarity = (
        assignment.prediction.appearance.compute_similarity(hypothesis.keyframe_appearances, config)
        for assignment in (current, challenger)
    )
    is_nested = challenger.mask_crop.overlaps(current.mask_crop, config.hypothesis_nested_fraction)
    if is_nested and not alternative.keyframe_appearance_mismatch:
        # The box may have been drawn to change the object's extent, so the fit to it decides.
        current_iou = hypothesis.motion.compute_iou(current.prediction.box)
        fits_better = challenger.prediction.motion_iou > current_iou + config.hypothesis_iou_margin
        return challenger_similarity > current_similarity and fits_better
    return challenger_similarity > current_similarity + config.hypothesis_similarity_margin
