import numpy as np
import pytest

from annotator.models.vos.confidence import ConfidenceEstimator, MaskStats
from annotator.models.vos.config import QUALITY_PRESETS
from annotator.tracking.timeline import LOW_CONFIDENCE_THRESHOLD
from tests.models.vos.scenes import OFF_SCREEN_X, compose_frame, compute_ious, track_scene

CONFIG = QUALITY_PRESETS["balanced"]
BOX = (0, 0, 40, 100)


def make_stats(fill_ratio=0.6, box=BOX):
    return MaskStats(box, int(fill_ratio * box[2] * box[3]))


def rate_mask(estimator, stats, iou, match_score, *, is_discontinuous, has_mismatch=False):
    confidence = estimator.estimate_confidence(
        iou, match_score, is_discontinuous=is_discontinuous, has_keyframe_mismatch=has_mismatch
    )
    return confidence * estimator.estimate_shape_consistency(stats)


def rate_masks(all_stats, *, keyframe_fill=0.6, match_score=9, jump_index=None, has_mismatch=False):
    estimator = ConfidenceEstimator([make_stats(keyframe_fill)], make_stats(keyframe_fill), CONFIG)
    return [
        rate_mask(
            estimator,
            stats,
            0.9,
            match_score,
            is_discontinuous=index == jump_index,
            has_mismatch=has_mismatch,
        )
        for index, stats in enumerate(all_stats)
    ]


def rate_first_mask(box=BOX, fill_ratio=0.6, **options):
    return rate_masks([make_stats(fill_ratio, box)], **options)[0]


@pytest.mark.parametrize("fill_ratio", [0.1, 0.6, 1])
def test_mask_like_its_keyframe_keeps_predicted_iou(fill_ratio):
    assert rate_first_mask(fill_ratio=fill_ratio, keyframe_fill=fill_ratio) == pytest.approx(0.9)


@pytest.mark.parametrize(
    "options",
    [
        {"fill_ratio": 0.4},
        {"match_score": 4},
        {"box": (0, 0, 20, 40)},
        {"jump_index": 0},
        {"has_mismatch": True},
    ],
)
def test_each_signal_alone_gives_low_confidence(options):
    assert rate_first_mask(**options) < LOW_CONFIDENCE_THRESHOLD


def test_confidence_recovers_as_new_size_and_fill_become_usual():
    confidences = rate_masks([make_stats(box=(0, 0, 20, 40))] * 150, keyframe_fill=1)
    assert confidences == sorted(confidences)
    assert confidences[0] < LOW_CONFIDENCE_THRESHOLD < 0.89 < confidences[-1]


def test_discontinuity_penalty_decays_slowly():
    confidences = rate_masks([make_stats()] * 200, jump_index=1)
    assert max(confidences[1:20]) < LOW_CONFIDENCE_THRESHOLD
    assert min(confidences[0], confidences[-1]) > 0.89


def test_confidence_stays_between_zero_and_one():
    rng = np.random.default_rng(0)
    keyframe_stats = [MaskStats((0.2, 0.2, 0.8, 0.8), 1), MaskStats(BOX, 0)]
    estimator = ConfidenceEstimator(keyframe_stats, MaskStats(BOX, 0), CONFIG)
    for width, height in rng.integers(1, 4000, (200, 2)):
        area, iou = rng.integers(1, width * height + 1), rng.uniform(0.05, 1.2)
        stats, match_score = MaskStats((0, 0, width, height), area), rng.normal(0, 20)
        confidence = rate_mask(estimator, stats, iou, match_score, is_discontinuous=area % 9 == 0)
        assert 0 < confidence <= 1


@pytest.mark.slow
def test_confidence_falls_as_object_becomes_occluded(mask_tracker, load_clip, road):
    dog, wall = load_clip("dog").cut_out_object(0, 110), np.full((200, 200, 4), 255, np.uint8)
    scene = [compose_frame(road, (dog, (x, 360)), (wall, (430, 360))) for x in range(200, 389, 27)]
    (estimates,) = track_scene(mask_tracker, scene, object_count=1)
    assert compute_ious(estimates, scene)[1] > 0.9
    assert estimates[0].confidence > LOW_CONFIDENCE_THRESHOLD > estimates[-1].confidence > 0


@pytest.mark.slow
def test_confidence_is_low_after_jump_to_distractor(mask_tracker, load_clip, road):
    dog = load_clip("dog").cut_out_object(0, 110)
    x_positions = [300] * 2 + [OFF_SCREEN_X] * 5
    scene = [compose_frame(road, (dog, (x, 360)), (dog, (600, 360))) for x in x_positions]
    (estimates,) = track_scene(mask_tracker, scene, object_count=1)
    first_confidence, *later_confidences = (estimate.confidence for estimate in estimates)
    assert first_confidence > LOW_CONFIDENCE_THRESHOLD > max(later_confidences)
