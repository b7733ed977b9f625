"""The mask tracker's step loop, which is the same on every device."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from ..geometry import FloatArray, compute_mask_box, get_image_bounds
from ..types import Box, Estimate, Image, ReferenceFrame
from .confidence import MaskStats
from .config import TrackerConfig
from .hypotheses import search_alternative, select_hypothesis
from .initialization import TrackInitializer
from .memory import prune_tokens
from .motion import MotionModel
from .networks import TrackerNetworks
from .overlaps import MaskAssignment, init_exclusive_pairs, resolve_overlaps, update_crossings
from .prediction import CropSpec, Search, SearchRequest, run_search_batch, run_searches
from .redetection import redetect_object
from .search import search_locally
from .shot_cuts import is_shot_cut, make_thumbnail
from .state import TrackPhase, TrackState

Assignments = dict[TrackState, MaskAssignment]

_WARM_UP_IMAGE_SIDE = 256


class MaskTracker:
    """A `Tracker` that runs SAM 2.1's networks on a window around each object."""

    def __init__(self, networks: TrackerNetworks, config: TrackerConfig) -> None:
        self._networks = networks
        self._config = config
        self._initializer = TrackInitializer(networks, config)

    def warm_up(self) -> None:
        """Compile the networks for one object's input sizes, so that no first frame stalls."""
        image = np.zeros((_WARM_UP_IMAGE_SIDE, _WARM_UP_IMAGE_SIDE, 3), np.uint8)
        window, mask = get_image_bounds(image), np.ones(image.shape[:2], bool)
        state = self.start([ReferenceFrame(0, image, window, mask, is_keyframe=True)], 1)
        requests = [
            SearchRequest.for_track(state, CropSpec(window, input_size), reliable_only=False)
            for input_size in self._config.input_size_thresholds
        ]
        run_search_batch(self._networks, self._config, image, requests)

    def start(self, references: Sequence[ReferenceFrame], first_frame: int, /) -> TrackState:
        """Return the state of one object; see `Tracker.start`."""
        return self._initializer.create_state(references, first_frame)

    def step(self, states: Sequence[TrackState], image: Image) -> list[Estimate]:
        """Locate each object in the next frame, and update its state."""
        config, image_bounds = self._config, get_image_bounds(image)
        init_exclusive_pairs(states, config)
        self._detect_shot_cuts(states, image)
        searches = {state: search_locally(state, image_bounds, len(states)) for state in states}
        local_assignments = self._run_searches(searches, image)
        local_assignments |= self._test_alternatives(states, local_assignments, image)
        assignments = resolve_overlaps(local_assignments, config)
        update_crossings(states, local_assignments, config)
        if redetections := self._redetect_lost_objects(states, assignments, image):
            assignments = resolve_overlaps(assignments | redetections, config)
        self._update_memories(assignments)
        return [_finish_step(state, assignments.get(state), image) for state in states]

    def _detect_shot_cuts(self, states: Sequence[TrackState], image: Image) -> None:
        thumbnail = make_thumbnail(image)
        # Tracks that were stepped together share their last thumbnail, so compare it only once.
        last_thumbnails = {id(state.last_thumbnail): state.last_thumbnail for state in states}
        is_cut = {
            key: self._config.detect_shot_cuts and is_shot_cut(previous, thumbnail, self._config)
            for key, previous in last_thumbnails.items()
        }
        for state in states:
            state.has_cut_since_seen |= is_cut[id(state.last_thumbnail)]
            state.last_thumbnail = thumbnail

    def _test_alternatives(
        self, states: Sequence[TrackState], assignments: Assignments, image: Image
    ) -> Assignments:
        """Return the winning assignment of each track that has an alternative hypothesis."""
        alternatives = {state: state.alternative for state in states if state.alternative}
        searches = {
            state: search_alternative(state, alternative, get_image_bounds(image))
            for state, alternative in alternatives.items()
        }
        challengers = self._run_searches(searches, image)
        winners = {
            state: select_hypothesis(
                state, alternative, assignments.get(state), challengers.get(state)
            )
            for state, alternative in alternatives.items()
        }
        return {state: winner for state, winner in winners.items() if winner}

    def _redetect_lost_objects(
        self, states: Sequence[TrackState], assignments: Assignments, image: Image
    ) -> Assignments:
        """Search the rest of the frame for the tracks that have no assignment."""
        if not self._config.redetect_lost_objects:
            return {}
        searches = {}
        for state in states:
            if state not in assignments:
                other_masks = [
                    assignment.mask_crop
                    for other, assignment in assignments.items()
                    if state.exclusive_tracks[other]
                ]
                image_bounds = get_image_bounds(image)
                searches[state] = redetect_object(state, image_bounds, len(states), other_masks)
        return self._run_searches(searches, image)

    def _run_searches(self, searches: Mapping[TrackState, Search], image: Image) -> Assignments:
        """Run the searches, and upsample the masks that they accept."""
        predictions = run_searches(self._networks, self._config, image, searches)
        refined_scores: dict[TrackState, FloatArray] = {}
        if self._config.refine_masks:
            outputs = self._networks.refine_mask(
                [(prediction.logits, prediction.pixels) for prediction in predictions.values()]
            )
            for state, (scores,) in zip(predictions, outputs, strict=True):
                refined_scores[state] = scores
        return {
            state: MaskAssignment.from_prediction(prediction, refined_scores.get(state))
            for state, prediction in predictions.items()
        }

    def _update_memories(self, assignments: Assignments) -> None:
        """Encode the trusted assignments, and add each to its track's memory bank."""
        config = self._config
        trusted = {
            state: assignment
            for state, assignment in assignments.items()
            if not config.filter_memory_frames or _is_trusted(state, assignment)
        }
        predictions = [assignment.prediction for assignment in trusted.values()]
        memory_masks = self._networks.make_memory_mask(
            [
                (assignment.prediction.logits, _compute_reassigned_pixels(assignment))
                for assignment in trusted.values()
            ]
        )
        grids = self._networks.encode_memory(
            [
                (prediction.coarse_features, mask)
                for prediction, (mask, _) in zip(predictions, memory_masks, strict=True)
            ]
        )
        results = zip(trusted, predictions, memory_masks, grids, strict=True)
        for state, prediction, (_, coverage), (grid,) in results:
            is_reliable = (
                prediction.iou > config.reliable_iou
                and prediction.object_score
                > config.reliable_score_fraction * state.mean_object_score
                and prediction.motion_iou > config.reliable_motion_iou
            )
            frame_memory = prune_tokens(grid, coverage, config)
            state.hypothesis.memory.add_frame(
                frame_memory, prediction.pointer, state.step_index, is_reliable=is_reliable
            )
            if is_reliable:
                state.hypothesis.reliable_appearance = prediction.appearance


def _is_mid_crossing(state: TrackState, assignment: MaskAssignment) -> bool:
    return assignment.touches_distractor and state.phase is TrackPhase.CROSSING


def _is_trusted(state: TrackState, assignment: MaskAssignment) -> bool:
    """Return whether the assignment is good enough to enter the memory and set the velocity."""
    if assignment.is_confused:
        return not _is_mid_crossing(state, assignment)
    iou = assignment.prediction.iou * assignment.retained_fraction
    return iou > state.hypothesis.mean_iou - state.config.trusted_iou_tolerance


def _compute_reassigned_pixels(assignment: MaskAssignment) -> FloatArray:
    """Return +1 or -1 where overlap resolution changed the mask, as (S, S) or a (1, 1) zero.

    The memory gets only this change: storing the refined outline would erode thin parts.
    """
    if assignment.retained_fraction == 1 and not assignment.is_confused:
        return np.zeros((1, 1), np.float32)
    change = assignment.mask_crop.mask.astype(np.float32) - assignment.original_mask
    return cv2.resize(change, assignment.prediction.pixels.shape[:2])


def _finish_step(state: TrackState, assignment: MaskAssignment | None, image: Image) -> Estimate:
    """Update the state with this frame's result, and return the estimate to report."""
    config, box = state.config, None
    state.step_index += 1
    if assignment is not None:
        if state.is_box_track and config.remove_small_regions:
            assignment.mask_crop = assignment.mask_crop.remove_small_regions(
                config.small_region_area_ratio
            )
        box = compute_mask_box(assignment.mask_crop.mask, assignment.mask_crop.window)
    if assignment is None or box is None:
        _record_absence(state)
        return Estimate(None, None, 0.0, identity_uncertain=True)
    estimate = _make_estimate(state, assignment, box, image)
    _record_observation(state, assignment, box)
    return estimate


def _record_absence(state: TrackState) -> None:
    state.lost_frame_count += 1
    state.last_iou = 0.0
    state.hypothesis.box_offset = None
    state.motion.predict()


def _record_observation(state: TrackState, assignment: MaskAssignment, box: Box) -> None:
    config, hypothesis, prediction = state.config, state.hypothesis, assignment.prediction
    is_trusted = _is_trusted(state, assignment)
    if state.has_cut_since_seen or (state.lost_frame_count and not prediction.motion_iou):
        hypothesis.motion = MotionModel(box, config)
        state.crossing_frame_count = 0
    elif _is_mid_crossing(state, assignment):
        hypothesis.motion.predict()
    else:
        hypothesis.motion.update(box, is_trusted=is_trusted)
    if is_trusted:
        state.trusted_area = assignment.mask_crop.area
    state.last_mask = assignment.mask_crop
    state.last_appearance = prediction.appearance
    state.last_iou = prediction.iou
    state.lost_frame_count = 0
    state.has_cut_since_seen = False
    state.tile_scheduler = None
    hypothesis.observation_count += 1
    score_frames = min(hypothesis.observation_count, config.object_score_mean_frames)
    state.mean_object_score += (prediction.object_score - state.mean_object_score) / score_frames
    iou_frames = min(hypothesis.observation_count, config.iou_mean_frames)
    hypothesis.mean_iou += (prediction.iou - hypothesis.mean_iou) / iou_frames


def _make_estimate(
    state: TrackState, assignment: MaskAssignment, box: Box, image: Image
) -> Estimate:
    """Build the estimate of a visible object. Call this before `_record_observation`."""
    config, hypothesis, prediction = state.config, state.hypothesis, assignment.prediction
    mask = np.zeros(image.shape[:2], bool, order="F")
    mask[assignment.mask_crop.window.slices] = assignment.mask_crop.mask
    iou = prediction.iou * assignment.retained_fraction
    if assignment.touches_distractor:
        iou *= config.crossing_confidence_factor
    estimator, alternative = hypothesis.confidence_estimator, state.alternative
    consistency = estimator.estimate_shape_consistency(MaskStats(box, assignment.mask_crop.area))
    confidence = consistency * estimator.estimate_confidence(
        iou,
        prediction.match_score,
        is_discontinuous=state.has_cut_since_seen or not prediction.motion_iou,
        has_keyframe_mismatch=alternative is not None and alternative.keyframe_appearance_mismatch,
    )
    if hypothesis.box_offset is not None:
        box = hypothesis.box_offset.adjust_box(box, get_image_bounds(image))
    return Estimate(
        box,
        mask,
        confidence,
        shape_consistency=consistency,
        identity_uncertain=confidence < config.identity_uncertain_confidence,
    )
