"""The choice of the frame to correct."""

from dataclasses import replace
from functools import partial

import pytest

from annotator.review import uncertainty
from annotator.storage.records import Origin, Shape, Visibility


@pytest.fixture(params=[True, False], ids=["masks", "boxes"])
def select_frame(request):
    return partial(uncertainty.select_frame_to_correct, has_masks=request.param)


def make_shapes(*confidences):
    """Return predicted shapes from frame 100 on. A confidence of 0 is a lost object."""
    visible = Shape(
        track_id=1,
        frame=0,
        box=(0, 0, 9, 9),
        rle=None,
        visibility=Visibility.VISIBLE,
        origin=Origin.MODEL,
    )
    lost = replace(visible, box=None, visibility=Visibility.FULLY_OCCLUDED)
    return [
        replace(visible if confidence else lost, frame=frame, confidence=confidence)
        for frame, confidence in enumerate(confidences, 100)
    ]


def test_uniform_range_selects_middle_frame(select_frame):
    assert select_frame(make_shapes(*[0] * 9)) == 104
    assert select_frame(make_shapes(0.58, *[0.6] * 8)) == 104
    assert select_frame(make_shapes(0.5)) == 100


def test_much_lower_confidence_is_preferred(select_frame):
    assert select_frame(make_shapes(0.7, 0.2, *[0.7] * 7)) == 101


def test_frames_far_from_verified_frames_are_preferred(select_frame):
    shapes = make_shapes(*[0.5] * 9)
    for verified in (replace(shapes[3], origin=Origin.PERSON), replace(shapes[3], accepted=True)):
        assert select_frame([*shapes[:3], verified, *shapes[4:]]) >= 106
        assert select_frame([verified]) is None


def test_long_loss_is_preferred_to_single_lost_frame(select_frame):
    assert select_frame(make_shapes(*[0.9] * 30, 0, *[0.9] * 30, *[0.2] * 21, *[0.9] * 30)) == 171


def test_full_confidence_selects_frame_between_keyframes(select_frame):
    first, *between, last = make_shapes(*[1] * 41)
    keyframes = [replace(shape, origin=Origin.PERSON) for shape in (first, last)]
    assert select_frame([keyframes[0], *between, keyframes[1]]) in (119, 120, 121)


def test_shape_consistency_counts_only_for_boxes():
    shapes = make_shapes(*[0.9] * 10, 0.4, *[0.9] * 30, 0.6, *[0.9] * 10)
    shapes[10] = replace(shapes[10], shape_consistency=0.45)
    assert uncertainty.select_frame_to_correct(shapes, has_masks=True) == 141
    assert uncertainty.select_frame_to_correct(shapes, has_masks=False) < 130


def test_loss_near_verified_absence_is_skipped(select_frame):
    shapes = make_shapes(0.9, *[0] * 15, *[0.9] * 40, *[0.6] * 5, *[0.9] * 20)
    assert 100 < select_frame(shapes) <= 115
    shapes[8] = replace(shapes[8], origin=Origin.PERSON)
    assert select_frame(shapes) > 115


def test_loss_far_from_verified_absence_is_selected(select_frame):
    shapes = make_shapes(*[0.9] * 20, *[0] * 31)
    shapes[-1] = replace(shapes[-1], origin=Origin.PERSON)
    assert 120 <= select_frame(shapes) < 135
