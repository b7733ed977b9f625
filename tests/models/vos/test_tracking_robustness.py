"""The tracker with real weights, on scenes that are composed to be hard."""

import cv2
import numpy as np
import pytest

from annotator.models.geometry import box_iou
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
from tests.support.clips import compute_mask_iou


def make_moving_scene(background, clip, height, centers):
    return [
        compose_frame(background, (clip.cut_out_object(index, height), center))
        for index, center in enumerate(centers)
    ]


def track_from_occluded_box(tracker, background, target, occluder, occluder_x_positions):
    """Track a static (sprite, center) from a box drawn while the occluder covers it.

    An earlier keyframe shows the target clearly. Returns the target's box and the estimates.
    """
    images = [
        compose_frame(background, target, (occluder, (x, 330)))[0] for x in occluder_x_positions
    ]
    _, (mask,) = compose_frame(background, target)
    box = compute_box(mask)
    keyframes = [make_box_keyframe(-30, images[-1], box), make_box_keyframe(0, images[0], box)]
    return box, track_object(tracker, keyframes, images[1:])


@pytest.mark.slow
def test_box_keyframe_is_enough_to_track(mask_tracker, load_clip):
    clip = load_clip("parkour")
    first_box, *expected_boxes = map(compute_box, clip.masks[:8])
    keyframe = make_box_keyframe(0, clip.frames[0], first_box)
    estimates = track_object(mask_tracker, [keyframe], clip.frames[1:8])
    boxes = [estimate.box for estimate in estimates]
    first_iou, *later_ious = map(box_iou, boxes, expected_boxes, strict=True)
    assert first_iou > 0.8  # the runner grows by 20%, which on one frame looks like a box offset
    assert min(later_ious) > 0.88
    assert min(estimate.confidence for estimate in estimates) > 0.7


@pytest.mark.parametrize(
    ("clip_name", "other_clip_name"),
    [
        ("dog", "blackswan"),
        pytest.param("parkour", "breakdance", marks=pytest.mark.slow),
        pytest.param("camel", "cows", marks=pytest.mark.slow),
        pytest.param("cows", "camel", marks=pytest.mark.slow),
    ],
)
def test_object_is_absent_during_cut_to_similar_shot(
    mask_tracker, load_clip, clip_name, other_clip_name
):
    clip = load_clip(clip_name)
    empty_masks = [np.zeros_like(clip.masks[0])]
    other_shot = [(image, empty_masks) for image in load_clip(other_clip_name).frames[:4]]
    scene = clip.scene[:4] + other_shot + clip.scene[18:21]
    (estimates,) = track_scene(mask_tracker, scene)
    assert all(estimate.mask is None for estimate in estimates[3:7])
    assert compute_ious(estimates, scene)[-3:].min() > 0.85


@pytest.mark.slow
def test_object_that_leaves_frame_is_redetected_on_other_side(mask_tracker, load_clip, road):
    x_positions = [*range(700, 960, 25), *[OFF_SCREEN_X] * 5, *range(150, 250, 25)]
    scene = make_moving_scene(road, load_clip("dog"), 110, [(x, 370) for x in x_positions])
    (estimates,) = track_scene(mask_tracker, scene)
    assert all(estimate.mask is None and estimate.confidence == 0 for estimate in estimates[9:15])
    assert compute_ious(estimates, scene)[-4:].min() > 0.85


@pytest.mark.slow
def test_small_object_is_redetected_anywhere_in_large_frame(mask_tracker, load_clip, road):
    background, rider = cv2.resize(road, (1920, 1080)), load_clip("horsejump-high")
    centers = [(200, 900)] * 3 + [(OFF_SCREEN_X, 0)] * 3 + [(1650, 200)] * 6
    scene = [
        compose_frame(background, (rider.cut_out_object(index // 3, 80), center))
        for index, center in enumerate(centers)
    ]
    (estimates,) = track_scene(mask_tracker, scene)
    assert all(estimate.mask is None for estimate in estimates[2:5])
    assert compute_ious(estimates, scene)[-3:].min() > 0.7


@pytest.mark.slow
def test_occluded_object_is_absent_until_it_emerges(mask_tracker, load_clip, road):
    dog, wall_pixels = load_clip("dog"), load_clip("camel").frames[0][:200, 600:]
    wall = np.dstack([wall_pixels, np.full((200, 254), 255, np.uint8)])
    scene = [
        compose_frame(
            road, (dog.cut_out_object(index, 100), (220 + 22 * index, 360)), (wall, (430, 360))
        )
        for index in range(21)
    ]
    (estimates,) = track_scene(mask_tracker, scene, object_count=1)
    pairs = zip(estimates, scene[1:], strict=True)
    occluded_estimates = [estimate for estimate, (_, masks) in pairs if not masks[0].any()]
    assert len(occluded_estimates) > 4
    assert all(estimate.mask is None for estimate in occluded_estimates)
    assert compute_ious(estimates, scene)[-4:].min() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("height_range", [(40, 400), (400, 40)])
def test_track_survives_tenfold_change_of_size(mask_tracker, load_clip, road, height_range):
    scene = [
        compose_frame(road, (load_clip("dog").cut_out_object(index, height), (500, 270)))
        for index, height in enumerate(np.geomspace(*height_range, 18))
    ]
    (estimates,) = track_scene(mask_tracker, scene)
    assert compute_ious(estimates, scene).min() > 0.8


@pytest.mark.slow
def test_track_survives_jumps_of_twice_object_size(mask_tracker, load_clip, road):
    x_positions = [100, 100, 260, 420, 580, 740, 580, 420, 420]
    scene = make_moving_scene(road, load_clip("dog"), 80, [(x, 380) for x in x_positions])
    (estimates,) = track_scene(mask_tracker, scene)
    assert compute_ious(estimates, scene).min() > 0.8


@pytest.mark.slow
def test_thin_part_stays_in_mask(mask_tracker, road):
    sign = np.zeros((300, 100, 4), np.uint8)
    cv2.rectangle(sign, (48, 50), (52, 299), (150, 30, 30, 255), cv2.FILLED)
    cv2.circle(sign, (50, 50), 48, (200, 40, 40, 255), cv2.FILLED)
    scene = [compose_frame(road, (sign, (400 + 12 * index, 280))) for index in range(12)]
    (estimates,) = track_scene(mask_tracker, scene)
    _, (last_mask,) = scene[-1]
    assert estimates[-1].mask[240:][last_mask[240:]].mean() > 0.8  # the pole
    assert compute_ious(estimates, scene).min() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("y_offset", [0, 25, 45])
def test_crossing_distractors_keep_their_identities(mask_tracker, load_clip, road, y_offset):
    sprites = [load_clip("dog").cut_out_object(index, 110) for index in range(19)]
    scene = [
        compose_frame(
            road, (sprite, (300 + 16 * index, 360)), (sprite, (588 - 16 * index, 360 + y_offset))
        )
        for index, sprite in enumerate(sprites)
    ]
    back_estimates, front_estimates = track_scene(mask_tracker, scene)
    assert compute_ious(back_estimates, scene, 0)[-3:].min() > 0.85
    assert compute_ious(front_estimates, scene, 1)[-3:].min() > 0.85
    for back, front in zip(back_estimates, front_estimates, strict=True):
        assert back.mask is None or front.mask is None or not (back.mask & front.mask).any()


@pytest.mark.slow
def test_nested_objects_may_overlap(mask_tracker, load_clip):
    clip = load_clip("car-roundabout")
    x0, y0, x1, y1 = map(int, compute_box(clip.masks[0]))
    upper_half = np.zeros_like(clip.masks[0])
    upper_half[y0 : (y0 + y1) // 2, x0:x1] = True
    scene = [(image, [clip.masks[0], clip.masks[0] & upper_half]) for image in clip.frames[:4]]
    car, car_top = (estimates[-1].mask for estimates in track_scene(mask_tracker, scene))
    assert (car & car_top).sum() > 0.9 * car_top.sum() > 0.2 * car.sum()


@pytest.mark.slow
def test_resumed_run_is_as_accurate_as_uninterrupted_run(mask_tracker, load_clip):
    clip = load_clip("horsejump-high")
    scene = clip.scene[:20]
    (estimates,) = track_scene(mask_tracker, scene)
    references = [make_reference(0, clip.frames[0], clip.masks[0])] + [
        make_reference(index, clip.frames[index], estimates[index - 1].mask, is_keyframe=False)
        for index in (8, 9, 10)
    ]
    resumed_estimates = track_object(mask_tracker, references, clip.frames[11:20])
    uninterrupted_iou = compute_ious(estimates, scene)[11:].mean()
    assert uninterrupted_iou > 0.85
    assert compute_ious(resumed_estimates, scene[10:])[1:].mean() > uninterrupted_iou - 0.01


@pytest.mark.slow
def test_flash_does_not_move_track_to_distractor(mask_tracker, load_clip, road):
    dog = load_clip("dog").cut_out_object(0, 110)
    scene = [compose_frame(road, (dog, (x, 360)), (dog, (650, 360))) for x in range(300, 356, 8)]
    image, masks = scene[3]
    scene[3] = cv2.convertScaleAbs(image, alpha=1.3, beta=70), masks
    (estimates,) = track_scene(mask_tracker, scene, object_count=1)
    assert compute_ious(estimates, scene)[4:].min() > 0.85


@pytest.mark.slow
def test_box_around_occluded_object_does_not_follow_occluder(mask_tracker, load_clip, road):
    dog = load_clip("dog").cut_out_object(0, 90)
    swan = load_clip("blackswan").cut_out_object(0, 170)
    box, estimates = track_from_occluded_box(
        mask_tracker, road, (dog, (400, 370)), swan, range(400, 670, 30)
    )
    assert box_iou(estimates[-1].box, box) > 0.8


@pytest.mark.slow
def test_box_around_long_occluded_object_is_uncertain_until_it_emerges(
    mask_tracker, load_clip, road
):
    dog = load_clip("dog").cut_out_object(0, 70)
    swan = load_clip("blackswan").cut_out_object(0, 220)
    box, estimates = track_from_occluded_box(
        mask_tracker, road, (dog, (400, 395)), swan, [400] * 15 + [*range(440, 640, 40)]
    )
    assert max(estimate.confidence for estimate in estimates[:14]) < 0.2
    assert all(estimate.identity_uncertain for estimate in estimates[:14])
    assert box_iou(estimates[-1].box, box) > 0.8
    assert not estimates[-1].identity_uncertain


@pytest.mark.slow
def test_earlier_keyframe_does_not_restore_removed_part(mask_tracker, load_clip):
    def remove_top_third(mask):
        rows = np.flatnonzero(mask.any(axis=1))
        return mask & (np.arange(len(mask)) >= rows[len(rows) // 3])[:, None]

    clip = load_clip("camel")
    keyframes = [
        make_reference(0, clip.frames[0], clip.masks[0]),
        make_reference(6, clip.frames[6], remove_top_third(clip.masks[6])),
    ]
    last_mask = track_object(mask_tracker, keyframes, clip.frames[7:12])[-1].mask
    assert last_mask.sum() < 0.8 * clip.masks[11].sum()
    assert compute_mask_iou(last_mask, remove_top_third(clip.masks[11])) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("frame_shape", [(1, 1), (16, 2000), (241, 33)])
@pytest.mark.parametrize("prompt", ["one_pixel", "whole_frame", "subpixel_box"])
def test_degenerate_input_is_found_again_in_same_image(mask_tracker, frame_shape, prompt):
    image = np.random.default_rng(0).integers(0, 256, (*frame_shape, 3), np.uint8)
    mask = np.full(frame_shape, prompt == "whole_frame")
    mask[-1, -1] = True
    keyframe = make_reference(0, image, mask)
    if prompt == "subpixel_box":
        keyframe = make_box_keyframe(0, image, (0.2, 0.2, 0.8, 0.8))
    (estimate,) = track_object(mask_tracker, [keyframe], [image])
    assert estimate.mask.shape == frame_shape
    assert 0 < estimate.confidence <= 1
    x0, y0, x1, y1 = estimate.box
    assert 0 <= x0 < x1 <= frame_shape[1] and 0 <= y0 < y1 <= frame_shape[0]
    assert box_iou(estimate.box, keyframe.box) > 0.8
    assert prompt == "subpixel_box" or estimate.box == compute_box(estimate.mask)
