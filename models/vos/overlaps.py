"""The non-overlap constraint: a pixel that two tracks predict is assigned to one of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from ..geometry import FloatArray, MaskCrop, Window, dilate_mask
from ..types import Mask
from .config import TrackerConfig
from .prediction import MaskPrediction
from .state import TrackPhase, TrackState

_ADJACENCY_KERNEL_SIZE = 3


@dataclass(slots=True, kw_only=True)
class MaskAssignment:
    """A prediction at the frame's resolution, with the pixels that are assigned to it."""

    prediction: MaskPrediction
    mask_crop: MaskCrop  # overlap resolution modifies its mask in place
    original_mask: Mask  # before overlap resolution
    original_area: int
    is_confused: bool = False  # with a distractor
    touches_distractor: bool = False  # so the boundary between the two masks is a guess

    @classmethod
    def from_prediction(
        cls, prediction: MaskPrediction, refined_scores: FloatArray | None
    ) -> MaskAssignment:
        """Upsample the mask from the (S, S) output of `refine_mask`, or else from the logits."""
        window = prediction.window
        mask = None if refined_scores is None else window.upsample_logits(refined_scores.T) > 0
        if mask is None or not mask.any():  # refinement can erase a mask of a few pixels
            mask = window.upsample_logits(prediction.logits) > 0
        return cls(
            prediction=prediction,
            mask_crop=MaskCrop(window, mask.copy(order="K")),
            original_mask=mask,
            original_area=int(np.count_nonzero(mask)),
        )

    @property
    def retained_fraction(self) -> float:
        """The assigned area over the predicted area, at most 1."""
        return min(1.0, self.mask_crop.area / max(1, self.original_area))


def init_exclusive_pairs(states: Sequence[TrackState], config: TrackerConfig) -> None:
    """Make tracks that share their first step mutually exclusive, unless one lies on the other."""
    for first, second in combinations(states, 2):
        if second not in first.exclusive_tracks:
            is_nested = first.last_mask.overlaps(second.last_mask, config.nested_overlap_fraction)
            is_exclusive = config.resolve_overlaps and not is_nested
            first.exclusive_tracks[second] = second.exclusive_tracks[first] = is_exclusive


def resolve_overlaps(
    assignments: Mapping[TrackState, MaskAssignment], config: TrackerConfig
) -> dict[TrackState, MaskAssignment]:
    """Assign each contested pixel to one track, and drop the tracks that retain too few."""
    for first, second in combinations(assignments, 2):
        if first.exclusive_tracks[second]:
            _resolve_pair(first, second, assignments, config)
    return {
        state: assignment
        for state, assignment in assignments.items()
        if assignment.retained_fraction >= config.min_retained_fraction
    }


def update_crossings(
    states: Sequence[TrackState],
    assignments: Mapping[TrackState, MaskAssignment],
    config: TrackerConfig,
) -> None:
    """Count the frames for which a track is confused with a distractor, or absent next to one."""
    for state in states:
        if state in assignments:
            is_crossing = assignments[state].is_confused
        else:
            is_crossing = state.crossing_frame_count > 0 or any(
                state.exclusive_tracks[other]
                and state.motion.compute_iou(assignment.prediction.box) > 0
                and _are_distractors(state, other, config)
                for other, assignment in assignments.items()
            )
        state.crossing_frame_count = state.crossing_frame_count + 1 if is_crossing else 0


def _resolve_pair(
    first_state: TrackState,
    second_state: TrackState,
    assignments: Mapping[TrackState, MaskAssignment],
    config: TrackerConfig,
) -> None:
    """Divide the contested pixels of two tracks, modifying their assignments in place."""
    first, second = assignments[first_state], assignments[second_state]
    window = first.mask_crop.window.intersect(second.mask_crop.window)
    if window is None:
        return
    first_mask, second_mask = first.mask_crop.get_view(window), second.mask_crop.get_view(window)
    contested = first_mask & second_mask
    overlap_area = int(np.count_nonzero(contested))
    union_area = first.original_area + second.original_area - overlap_area
    smaller_area = min(first.original_area, second.original_area)
    is_confused = _are_distractors(first_state, second_state, config) and (
        overlap_area > config.confused_overlap_fraction * smaller_area
        or _is_crossing_unresolved(first_state, second_state, first.prediction, second.prediction)
    )
    if not (overlap_area or is_confused):
        return
    first.is_confused |= is_confused
    second.is_confused |= is_confused

    object_area = max(first_state.trusted_area, second_state.trusted_area)
    if is_confused and union_area > config.both_visible_area_ratio * object_area:
        # SAM cannot distinguish the two objects, but their trajectories can.
        contested = first_mask | second_mask
        first_distances = first_state.motion.compute_squared_distances(window)
        first_wins = first_distances <= second_state.motion.compute_squared_distances(window)
    elif overlap_area > config.duplicate_mask_iou * union_area:
        # One track has jumped onto the other. Per-pixel scores would give each a speckled half.
        first_score = _compute_mask_score(first.prediction, config)
        first_wins = np.array(first_score >= _compute_mask_score(second.prediction, config))
    else:
        first_scores = _compute_pixel_scores(first, window, config)
        first_wins = first_scores >= _compute_pixel_scores(second, window, config)
    np.copyto(first_mask, first_wins, where=contested)
    np.copyto(second_mask, ~first_wins, where=contested)
    if is_confused and not _are_separate(first_mask, second_mask):
        first.touches_distractor = second.touches_distractor = True


def _are_distractors(first: TrackState, second: TrackState, config: TrackerConfig) -> bool:
    """Compare reliable appearances only: the latest ones may already show the wrong object."""
    pairs = product(first.hypothesis.reliable_appearances, second.hypothesis.reliable_appearances)
    return config.handle_crossings and any(
        appearance.is_distractor_for(other, config) for appearance, other in pairs
    )


def _is_crossing_unresolved(
    first: TrackState,
    second: TrackState,
    first_prediction: MaskPrediction,
    second_prediction: MaskPrediction,
) -> bool:
    """Return whether a crossing's predicted boxes still overlap, or its masks have swapped."""
    if TrackPhase.CROSSING not in (first.phase, second.phase):
        return False
    boxes_overlap = first.motion.compute_iou(second.motion.predicted_box) > 0
    is_swapped = first_prediction.motion_iou < first.motion.compute_iou(second_prediction.box)
    return boxes_overlap or is_swapped


def _compute_mask_score(prediction: MaskPrediction, config: TrackerConfig) -> float:
    match_term = prediction.match_score / config.match_score_per_iou
    return prediction.motion_iou + prediction.iou + match_term


def _compute_pixel_scores(
    assignment: MaskAssignment, window: Window, config: TrackerConfig
) -> FloatArray:
    """Return the logits in `window`, of shape (height, width), less the area penalty."""
    prediction = assignment.prediction
    logits = prediction.window.upsample_logits(prediction.logits)
    area_penalty = config.area_penalty * math.log1p(assignment.original_area)
    return logits[window.get_slices_in(prediction.window)] - area_penalty


def _are_separate(first: Mask, second: Mask) -> bool:
    """Return whether both masks have pixels and none of them are adjacent."""
    are_adjacent = dilate_mask(first, _ADJACENCY_KERNEL_SIZE)[second].any()
    return bool(first.any() and second.any() and not are_adjacent)
