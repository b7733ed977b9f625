"""The tracker's rules, on scenes of colored rectangles and with fake networks."""

import dataclasses
import itertools

import numpy as np
import pytest

from annotator.models.geometry import box_iou
from annotator.models.vos.config import TrackerConfig
from annotator.models.vos.memory import KEYFRAME_SLOT, LONG_TERM_SLOT, MemoryTokens
from annotator.models.vos.networks import FEATURE_STRIDE, TrackerNetworks
from annotator.models.vos.postprocess import make_memory_mask, make_opencv_network, refine_mask
from annotator.models.vos.state import TrackPhase
from annotator.models.vos.tracker import MaskTracker
from tests.models.vos.fake_networks import FakeNetworks
from tests.models.vos.scenes import (
    OFF_SCREEN_X,
    compose_frame,
    compute_box,
    compute_ious,
    make_box_keyframe,
    make_reference,
    track_object,
    track_scene,
)

INPUT_SIZE = 256
RED, BLUE = (220, 20, 20), (20, 20, 220)
SIMILAR_RED = (190, 20, 20)  # the fake networks match it, but it is in another histogram bin
CENTER = (320, 180)


class FakeTracker(MaskTracker):
    def __init__(self, **overrides):
        self._fake = FakeNetworks()
        postprocessing = map(make_opencv_network, (refine_mask, make_memory_mask))
        config = dataclasses.replace(TrackerConfig.for_input_size(INPUT_SIZE), **overrides)
        super().__init__(TrackerNetworks(*self._fake.networks, *postprocessing), config)

    @property
    def last_tokens(self):
        return MemoryTokens(*self._fake.last_tokens)


def make_background(width=640, height=360):
    """Return a gray gradient, whose layout outweighs the objects' in shot-cut detection."""
    gradient = np.linspace(20, 240, width).astype(np.uint8)
    return np.tile(gradient[None, :, None], (height, 1, 3))


def make_sprite(color, width=48, height=48):
    return np.full((height, width, 4), (*color, 255), np.uint8)


def draw_frame(*layers):
    return compose_frame(make_background(), *layers)


def draw_square(color=RED, center=CENTER):
    return draw_frame((make_sprite(color), center))


def track_last(tracker, scene):
    """Return the first object's estimate on the scene's last frame."""
    return track_scene(tracker, scene, object_count=1)[0][-1]


def make_occluded_keyframes():
    """Return a box on the red object, and a later one in which a blue occluder covers it."""
    image, (mask,) = draw_square()
    occluded_image, _ = draw_square(BLUE)
    box = compute_box(mask)
    return [make_box_keyframe(-30, image, box), make_box_keyframe(0, occluded_image, box)]


def draw_emerging_object():
    image, _ = draw_frame((make_sprite(RED), CENTER), (make_sprite(BLUE), (360, 180)))
    return image


def make_crossing_scene():
    sprite = make_sprite(RED)
    return [
        draw_frame((sprite, (260 + 8 * index, 180)), (sprite, (380 - 8 * index, 200)))
        for index in range(16)
    ]


# Each function below returns whether the effect of one rule shows.


def ignores_larger_distractor(tracker):
    layers = (make_sprite(RED), CENTER), (make_sprite(RED, 56, 56), (390, 180))
    scene = [draw_square(), draw_frame(*layers)]
    return compute_ious([track_last(tracker, scene)], scene)[-1] > 0.9


def lowers_confidence_for_other_color(tracker):
    predicted_iou = 0.65
    estimate = track_last(tracker, [draw_square(), draw_square(SIMILAR_RED)])
    return 0 < estimate.confidence / estimate.shape_consistency < predicted_iou - 0.02


def covers_object_that_outgrows_window(tracker):
    scene = [draw_square(), draw_frame((make_sprite(RED, 260, 48), CENTER))]
    x0, _, x1, _ = track_last(tracker, scene).box
    return x1 - x0 > 250


def finds_exact_edges(tracker):
    scene = [draw_frame((make_sprite(RED, 51, 51), (320 + shift, 180))) for shift in (0, 3)]
    return compute_ious([track_last(tracker, scene)], scene)[-1] > 0.98


def excludes_stray_region_from_box(tracker):
    image, (mask,) = draw_square()
    next_image, _ = draw_frame((make_sprite(RED), CENTER), (make_sprite(RED, 10, 10), (358, 180)))
    keyframe = make_box_keyframe(0, image, compute_box(mask))
    (estimate,) = track_object(tracker, [keyframe], [next_image])
    return compute_box(estimate.mask)[2] < 348


def rejects_other_color_after_cut(tracker):
    other_shot = compose_frame(make_background()[:, ::-1], (make_sprite(SIMILAR_RED), CENTER))
    return track_last(tracker, [draw_square(), other_shot]).box is None


def finds_object_that_reappears_elsewhere(tracker):
    scene = [draw_square(), *[draw_frame()] * 4, draw_square(center=(560, 60))]
    return track_last(tracker, scene).box is not None


def finds_small_object_in_large_frame(tracker):
    background, sprite = make_background(1920, 1080), make_sprite(RED, 40, 40)
    centers = [(200, 900), (OFF_SCREEN_X, 0), (1650, 200)]
    scene = [compose_frame(background, (sprite, center)) for center in centers]
    return track_last(tracker, scene).box is not None


def keeps_masks_disjoint(tracker):
    pairs = zip(*track_scene(tracker, make_crossing_scene()), strict=True)
    masks = [(first.mask, second.mask) for first, second in pairs if first.box and second.box]
    return not any((first_mask & second_mask).any() for first_mask, second_mask in masks)


def separates_touching_distractors(tracker):
    scene = make_crossing_scene()[:6]
    return all(
        compute_ious(estimates, scene, index)[-1] > 0.7
        for index, estimates in enumerate(track_scene(tracker, scene))
    )


def resists_color_drift(tracker):
    scene = [draw_square((red, 20, 20)) for red in (220, 220, 190, 160)]
    return track_last(tracker, scene).box is None


def attends_to_weighted_tokens(tracker):
    track_last(tracker, [draw_square()] * 2)
    return (tracker.last_tokens.bias > 0).any()


def attends_to_long_term_frame(tracker):
    track_last(tracker, [draw_square()] * 11)
    return LONG_TERM_SLOT in tracker.last_tokens.time_indices


def attends_to_two_views_of_keyframe(tracker):
    track_last(tracker, [draw_square()] * 2)
    tokens = tracker.last_tokens
    cell_count = np.exp(tokens.bias[tokens.time_indices == KEYFRAME_SLOT]).sum()
    return round(cell_count / (INPUT_SIZE // FEATURE_STRIDE) ** 2) == 2


def leaves_out_removed_part(tracker):
    image, (red_mask, blue_mask) = draw_frame(
        (make_sprite(RED), CENTER), (make_sprite(BLUE), (368, 180))
    )
    keyframes = [make_reference(0, image, red_mask | blue_mask), make_reference(9, image, red_mask)]
    (estimate,) = track_object(tracker, keyframes, [image])
    return estimate.mask[blue_mask].mean() < 0.1


def ignores_occluder_from_middle_keyframe(tracker):
    first, occluded = make_occluded_keyframes()
    keyframes = [first, occluded, dataclasses.replace(first, frame=30)]
    (estimate,) = track_object(tracker, keyframes, [occluded.image])
    return estimate.box is None


def returns_to_object_that_emerges(tracker):
    keyframes = make_occluded_keyframes()
    (estimate,) = track_object(tracker, keyframes, [draw_emerging_object()])
    return estimate.box[2] < 350


def flags_occluder_as_uncertain(tracker):
    keyframes = make_occluded_keyframes()
    (estimate,) = track_object(tracker, keyframes, [keyframes[-1].image])
    return estimate.box is not None and estimate.identity_uncertain


def keeps_loose_box(tracker):
    image, _ = draw_square()
    loose_box = (286, 146, 354, 214)
    (estimate,) = track_object(tracker, [make_box_keyframe(0, image, loose_box)], [image])
    return box_iou(estimate.box, loose_box) > 0.8


def reports_change_of_size(tracker):
    scene = [draw_square(), draw_frame((make_sprite(RED, 24, 24), CENTER))]
    return track_last(tracker, scene).shape_consistency < 0.8


EFFECT_BY_SWITCH = {
    "use_motion_prior": ignores_larger_distractor,
    "use_appearance_similarity": lowers_confidence_for_other_color,
    "expand_truncated_windows": covers_object_that_outgrows_window,
    "refine_masks": finds_exact_edges,
    "remove_small_regions": excludes_stray_region_from_box,
    "detect_shot_cuts": rejects_other_color_after_cut,
    "redetect_lost_objects": finds_object_that_reappears_elsewhere,
    "search_tiles": finds_small_object_in_large_frame,
    "resolve_overlaps": keeps_masks_disjoint,
    "handle_crossings": separates_touching_distractors,
    "filter_memory_frames": resists_color_drift,
    "prune_memory_tokens": attends_to_weighted_tokens,
    "use_long_term_memory": attends_to_long_term_frame,
    "use_wide_keyframe_memory": attends_to_two_views_of_keyframe,
    "respect_removed_parts": leaves_out_removed_part,
    "filter_occluded_keyframes": ignores_occluder_from_middle_keyframe,
    "use_alternative_hypothesis": returns_to_object_that_emerges,
    "detect_keyframe_mismatch": flags_occluder_as_uncertain,
    "use_box_offset": keeps_loose_box,
    "use_shape_consistency": reports_change_of_size,
}
SWITCHES = [field.name for field in dataclasses.fields(TrackerConfig) if field.type is bool]


@pytest.mark.parametrize("switch", SWITCHES)
def test_rule_has_its_effect_by_default_and_not_when_switched_off(switch):
    has_effect = EFFECT_BY_SWITCH[switch]
    assert has_effect(FakeTracker())
    assert not has_effect(FakeTracker(**{switch: False}))


def test_every_listed_effect_belongs_to_a_switch():
    assert list(EFFECT_BY_SWITCH) == SWITCHES


def trace_phases(scene):
    """Return the first object's phase after each step."""
    tracker, (first_image, masks) = FakeTracker(), scene[0]
    states = [tracker.start([make_reference(0, first_image, mask)], 1) for mask in masks]
    phases = []
    for image, _ in scene[1:]:
        tracker.step(states, image)
        phases.append(states[0].phase)
    return phases


def test_phase_is_lost_while_object_is_absent():
    phases = trace_phases([draw_square(), draw_square(), draw_frame(), draw_square()])
    assert phases == [TrackPhase.TRACKED, TrackPhase.LOST, TrackPhase.TRACKED]


def test_phase_is_crossing_while_distractors_overlap():
    phases = trace_phases(make_crossing_scene())
    expected = [TrackPhase.TRACKED, TrackPhase.CROSSING, TrackPhase.TRACKED]
    assert [phase for phase, _ in itertools.groupby(phases)] == expected


def test_identity_is_uncertain_where_object_is_absent():
    ((visible, absent),) = track_scene(FakeTracker(), [draw_square(), draw_square(), draw_frame()])
    assert (visible.identity_uncertain, absent.identity_uncertain) == (False, True)


@pytest.mark.parametrize(
    ("detect_mismatch", "timeout_field"),
    [(False, "hypothesis_timeout_frames"), (True, "mismatch_hypothesis_timeout_frames")],
)
def test_alternative_hypothesis_expires_after_its_timeout(detect_mismatch, timeout_field):
    tracker = FakeTracker(detect_keyframe_mismatch=detect_mismatch, **{timeout_field: 2})
    keyframes = make_occluded_keyframes()
    state = tracker.start(keyframes, 1)
    has_alternative = []
    for _ in range(3):
        tracker.step([state], keyframes[-1].image)
        has_alternative.append(state.alternative is not None)
    assert has_alternative == [True, True, False]


def test_switch_of_hypothesis_forgets_occluder():
    keyframes = make_occluded_keyframes()
    images = [draw_emerging_object(), keyframes[-1].image]
    emerged, occluded = track_object(FakeTracker(), keyframes, images)
    assert not emerged.identity_uncertain
    assert occluded.box is None
