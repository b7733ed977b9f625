"""Every threshold and optional rule of the mask tracker, and the quality presets.

Units used below:

- An input size is the side of the networks' square input, in pixels.
- An object's scale is the geometric mean of its box's width and height.
- A margin lengthens each side of a box by that multiple of the object's scale.
- The match score is SAM's object score plus the appearance similarity, both in logits.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..geometry import Window


@dataclass(frozen=True, slots=True, kw_only=True)
class TrackerConfig:
    """Settings of `MaskTracker`. Derive a variant of a preset with `dataclasses.replace`."""

    # --- Cost per frame: the fields in which the quality presets differ ---
    # Input sizes in ascending order, each with the previous frame's predicted IoU that it requires.
    input_size_thresholds: Mapping[int, float]
    multi_object_input_size_thresholds: Mapping[int, float]
    redetection_input_size: int  # the outline does not matter in re-detection
    recent_memory_frames: int = 2

    # --- Optional rules ---
    use_motion_prior: bool = True  # prefer the candidate mask that overlaps the predicted box
    use_appearance_similarity: bool = True  # add it to the object score
    expand_truncated_windows: bool = True  # predict again if the mask touches the window's edge
    refine_masks: bool = True  # with the guided filter
    remove_small_regions: bool = True  # on box tracks, where a stray pixel moves the box
    detect_shot_cuts: bool = True
    redetect_lost_objects: bool = True  # if off, a loss longer than a dropout is final
    search_tiles: bool = True  # in re-detection, besides the trajectory and the whole frame
    resolve_overlaps: bool = True  # the non-overlap constraint between tracks
    handle_crossings: bool = True  # separate similar objects by their trajectories
    filter_memory_frames: bool = True  # keep untrusted predictions out of memory
    prune_memory_tokens: bool = True
    use_long_term_memory: bool = True  # an older reliable frame, which outlasts an occlusion
    use_wide_keyframe_memory: bool = True  # also encode the nearest keyframe with more context
    respect_removed_parts: bool = True  # drop keyframes that show a part which the last one omits
    filter_occluded_keyframes: bool = True  # drop box keyframes that resemble no other
    use_alternative_hypothesis: bool = True  # after a box keyframe, which may show an occluder
    detect_keyframe_mismatch: bool = True  # extend that hypothesis if the box looks unrelated
    use_box_offset: bool = True  # carry a drawn box's size over to the following frames
    use_shape_consistency: bool = True  # lower the confidence of a box of unusual size or fill

    # --- Input size ---
    multi_object_count: int = 4  # from this many objects on, use the smaller inputs
    multi_object_max_magnification: float = 2.0  # magnifying a window more gains little
    initial_iou: float = 0.9  # selects the first frame's input: neither easy nor hard

    # --- Windows ---
    tight_margin: float = 0.25  # for steady motion, and around a reference frame's box
    loose_margin: float = 1.5  # the upper limit for erratic motion
    wide_margin: float = 4.0  # for re-detection near the trajectory, and the wide keyframe memory
    zoom_margin: float = 1.0  # for a second pass on a truncated mask or a re-detection candidate
    box_prompt_margin: float = 3.0  # SAM was trained on boxes that are small in their image
    motion_error_margin: float = 1.5  # pixels added for each pixel of recent motion error

    # --- Motion model ---
    velocity_gain: float = 0.5  # fraction of the position error that is added to the velocity
    velocity_decay: float = 0.95  # for each frame without an observation
    motion_error_decay: float = 0.8  # for each observation
    untrusted_position_gain: float = 0.5
    untrusted_size_gain: float = 0.25
    # An object that moves behind an occluder shrinks and seems to slow down, so a box whose area
    # falls to this fraction in one frame does not update the velocity.
    occlusion_area_ratio: float = 0.85
    min_size_ratio: float = 0.9  # for each frame; a half-occluded object must fit when it emerges

    # --- Choice among SAM's candidate masks ---
    motion_iou_weight: float = 0.5  # relative to the predicted IoU
    min_candidate_iou: float = 0.05  # SAM predicts an IoU near 0 for an unused candidate
    # Above this predicted IoU, a mask outweighs a negative object score, which a nearby distractor
    # can cause. Below it, the mask may be spilling onto an occluder.
    confident_iou: float = 0.8
    small_region_area_ratio: float = 10  # a region is small if the largest is over this many times

    # --- Appearance: cosine similarities of pooled features and of color histograms ---
    same_feature_similarity: float = 0.85  # one object at two times rarely falls below these two
    same_color_similarity: float = 0.85
    unrelated_feature_similarity: float = 0.65  # it falls below these two only when occluded
    unrelated_color_similarity: float = 0.3
    distractor_similarity: float = 0.93  # SAM itself distinguishes objects that are less similar
    max_feature_bonus: float = 0.1
    max_color_penalty: float = 0.15  # lighting can alter every color, so color cannot veto a match
    logits_per_similarity: float = 20

    # --- Acceptance of a prediction: see `search.is_plausible_match` ---
    max_dropout_frames: int = 2  # of a flash or a corrupt frame; the local search goes on that long
    local_search_frames: int = 25  # a lost object is expected near its trajectory for that long
    near_distance: float = 1.0  # from the predicted center, in object scales
    far_distance: float = 3.0
    convincing_match_score: float = 5.5  # unrelated objects rarely reach it
    strict_score_fraction: float = 0.65  # of the track's mean object score
    min_strict_score: float = 2.0
    moderate_score_fraction: float = 0.5  # of the score that is required far from the trajectory
    min_score_if_present: float = -1.5  # on the trajectory, if the object score is positive
    min_score_if_absent: float = 0.0  # on the trajectory, otherwise

    # --- Re-detection ---
    redetection_windows_per_frame: int = 3  # besides the whole frame
    min_redetection_iou: float = 0.3  # predicted IoU at which a candidate gets a second pass
    max_occupied_fraction: float = 1 / 3  # of a candidate's mask, by one other track
    exclusion_kernel_size: int = 5  # input pixels; dilates the masks that are erased from a crop
    tile_scale: float = 5.5  # in object scales; in a larger tile the object is too small to match
    max_tiles_across: int = 5
    tile_stride: float = 0.8  # of a tile's side, so that the object is whole in one tile
    tile_age_weight: float = 0.5  # gray levels of change, for each squared frame since a visit

    # --- Shot cuts ---
    # Mean squared difference of standardized thumbnails; unrelated images score 2. A cut must also
    # exceed the color similarity, which is at most 1.
    min_cut_layout_change: float = 0.5
    thumbnail_noise: float = 2.0  # gray levels, so that two blank frames count as equal

    # --- Overlaps between tracks ---
    nested_overlap_fraction: float = 0.1  # of the smaller mask; less is a shared edge
    confused_overlap_fraction: float = 0.3  # of the smaller mask
    both_visible_area_ratio: float = 1.3  # union of two confused masks, over one object's area
    duplicate_mask_iou: float = 0.6
    match_score_per_iou: float = 10  # exchange rate in ranking two duplicate masks
    # Logits for each factor of e in area. SAM extends a person over what they carry, and is more
    # confident of large objects than of small ones.
    area_penalty: float = 2.0
    min_retained_fraction: float = 0.2  # of its pixels; with fewer, an object counts as occluded
    max_crossing_frames: int = 12  # an older trajectory is unreliable

    # --- Memory ---
    # Some objects are always hard, so predictions are compared with the track's running means.
    initial_object_score: float = 6.0
    object_score_mean_frames: int = 20
    iou_mean_frames: int = 10
    trusted_iou_tolerance: float = 0.15  # below the mean predicted IoU
    reliable_iou: float = 0.7  # a reliable frame exceeds these three
    reliable_score_fraction: float = 0.8  # of the mean object score
    reliable_motion_iou: float = 0.5
    long_term_interval_frames: int = 8
    pointer_bias: float = -1.0  # attention logits; frames have fewer tokens than in training
    dense_block_fraction: float = 1 / 3  # of a frame's 2x2 blocks, which keep all four tokens
    outline_blur_sigma: float = 1.0  # in cells, for ranking those blocks
    interior_weight: float = 0.1  # of the mask's interior relative to its outline, in that ranking
    min_removed_fraction: float = 0.05  # of the mask, to count as a removed part
    removed_part_kernel_size: int = 5  # logit cells; dilates the keyframe's mask in that test

    # --- Alternative hypothesis ---
    hypothesis_timeout_frames: int = 12
    mismatch_hypothesis_timeout_frames: int = 60  # if the keyframe's appearance does not match
    hypothesis_merge_iou: float = 0.7  # box IoU at which both hypotheses are on the same object
    hypothesis_nested_fraction: float = 0.5  # of the smaller mask
    hypothesis_iou_margin: float = 0.3  # advantage in IoU with the keyframe's box, if nested
    # Logits. With a smaller advantage, it may be a distractor that the box was drawn to exclude.
    hypothesis_similarity_margin: float = 1.0

    # --- Box offset ---
    box_offset_weight: float = 0.85  # the rest of the difference is specific to the keyframe
    box_size_decay: float = 0.94  # for each frame
    box_shift_decay: float = 0.97
    max_box_size_ratio: float = 2.0

    # --- Reported confidence, which has no effect on tracking ---
    # On a distractor the match score stays below this, since the keyframes remain in memory.
    full_confidence_match_score: float = 7.0
    min_identity_factor: float = 0.1
    crossing_confidence_factor: float = 0.5
    discontinuity_penalty: float = 0.35  # enough to make the best mask low-confidence
    discontinuity_decay: float = 0.98  # for each frame; SAM is soon confident of a distractor
    mismatch_confidence_factor: float = 0.15  # on what may be an occluder
    identity_uncertain_confidence: float = 0.2  # keep it above `mismatch_confidence_factor`
    compact_fill_ratio: float = 0.6  # fraction of its box that a mask without limbs or gaps fills
    fill_mean_frames: int = 30
    size_mean_frames: int = 10
    size_change_penalty: float = 0.2  # for each factor of e in width or height

    @classmethod
    def for_input_size(cls, input_size: int) -> TrackerConfig:
        """Return a configuration that runs every pass at `input_size`."""
        return cls(
            input_size_thresholds={input_size: 0},
            multi_object_input_size_thresholds={input_size: 0},
            redetection_input_size=input_size,
        )

    @property
    def reference_input_size(self) -> int:
        """The input size at which reference frames are encoded."""
        return max(self.input_size_thresholds)

    def get_context_scale(self, object_count: int) -> float:
        """Return the factor on a window's minimum side.

        A smaller input shows less context around a small object, to keep its magnification.
        """
        if object_count < self.multi_object_count:
            return 1.0
        return min(self.multi_object_input_size_thresholds) / self.reference_input_size

    def select_input_size(self, window: Window, last_iou: float, object_count: int) -> int:
        """Return the smallest input size that the previous frame's predicted IoU allows."""
        thresholds, sufficient_size = self.input_size_thresholds, math.inf
        if object_count >= self.multi_object_count:
            thresholds = self.multi_object_input_size_thresholds
            window_scale = math.sqrt(window.width * window.height)
            sufficient_size = self.multi_object_max_magnification * window_scale
        return next(
            input_size
            for input_size, min_iou in thresholds.items()
            if last_iou >= min_iou or input_size >= sufficient_size
        )


QUALITY_PRESETS = {
    "fast": TrackerConfig(
        input_size_thresholds={224: 0.94, 256: 0.85, 384: 0},
        multi_object_input_size_thresholds={224: 0.8, 320: 0},
        redetection_input_size=256,
        recent_memory_frames=1,
    ),
    "balanced": TrackerConfig(
        input_size_thresholds={384: 0.94, 448: 0.8, 512: 0},
        multi_object_input_size_thresholds={320: 0.88, 384: 0.8, 448: 0},
        redetection_input_size=320,
    ),
    "best": TrackerConfig(
        input_size_thresholds={672: 0.96, 768: 0},
        multi_object_input_size_thresholds={512: 0.88, 672: 0},
        redetection_input_size=448,
    ),
}
