"""Mask candidates and the per-image feature cache."""

import numpy as np
import pytest

from annotator.models.geometry import Window
from annotator.models.sam.prompts import (
    Click,
    ImageFeatureCache,
    NotReadyError,
    deduplicate_candidates,
    make_candidate,
)

IMAGE_BOUNDS = Window(0, 0, 400, 400)


def make_square_logits(start, stop):
    logits = np.full((100, 100), -5, np.float32)
    logits[start:stop, start:stop] = 5
    return logits


def test_small_region_is_removed_unless_clicked():
    logits = make_square_logits(10, 50)
    logits[90, 90] = 5
    assert make_candidate(logits, IMAGE_BOUNDS, 1, []).box == (40, 40, 200, 200)
    assert make_candidate(logits, IMAGE_BOUNDS, 1, [Click(361, 361)]).box == (40, 40, 364, 364)


def test_empty_mask_gives_no_candidate():
    assert make_candidate(make_square_logits(0, 0), IMAGE_BOUNDS, 1, []) is None


def test_deduplication_keeps_first_of_overlapping_candidates():
    large, almost_large, small = (
        make_candidate(make_square_logits(10, stop), IMAGE_BOUNDS, 1, []) for stop in (50, 49, 30)
    )
    assert large.compute_iou(small) == pytest.approx(0.25, abs=0.01)
    assert deduplicate_candidates([large, almost_large, small], 0.9) == [large, small]


def test_non_blocking_cache_raises_until_feature_is_computed():
    cache = ImageFeatureCache(np.ones((2, 3, 3), np.uint8))
    non_blocking_cache = cache.as_non_blocking()
    with pytest.raises(NotReadyError):
        non_blocking_cache.get_or_compute("sum", np.sum)
    assert cache.get_or_compute("sum", np.sum) == 18
    assert non_blocking_cache.get_or_compute("sum", np.max) == 18
