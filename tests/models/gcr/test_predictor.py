"""The shipped click model with its real weights: SAM 2.1, DETR, OWL-ViT and the refiner."""

from contextlib import closing

import numpy as np
import pytest

from annotator.models.gcr.config import DEFAULT_CLICK_MODEL
from annotator.models.gcr.predictor import build_click_predictor
from annotator.models.geometry import box_iou
from annotator.models.sam.backend import load_calibration_images
from annotator.models.sam.prompts import Click, ImageFeatureCache, NotReadyError
from annotator.models.weights.hub import DEFAULT_SAM_MODEL, DEFAULT_WORD_MODEL
from annotator.sample import SAMPLE_CLIP
from annotator.storage.video import open_reader, probe

FRAME_INDEX = 100
RABBIT_BOX = (155, 80, 625, 630)
BELLY_CLICK = Click(400, 400)
ASTRONAUT_BOX = (20, 16, 364, 512)  # in the first calibration image


@pytest.fixture(scope="module")
def predictor():
    return build_click_predictor(
        DEFAULT_SAM_MODEL, DEFAULT_WORD_MODEL, DEFAULT_CLICK_MODEL, lambda *_: None
    )


@pytest.fixture(scope="module")
def rabbit_image(tmp_path_factory):
    source = probe(SAMPLE_CLIP, tmp_path_factory.mktemp("video") / "index", lambda *_: None)
    with closing(open_reader(source)) as reader:
        return ImageFeatureCache(reader.frame(FRAME_INDEX))


def test_open_vocabulary_text_ranks_whole_object_before_its_parts(predictor, rabbit_image):
    best, *others = predictor.predict_candidates(rabbit_image, [BELLY_CLICK], None, None, "rabbit")
    assert box_iou(best.box, RABBIT_BOX) > 0.9
    assert best.contains_click(BELLY_CLICK)
    assert any(box_iou(candidate.box, RABBIT_BOX) < 0.5 for candidate in others)


def test_box_prompt_gives_mask_that_fills_it(predictor, rabbit_image):
    best, *_ = predictor.predict_candidates(rabbit_image, [], RABBIT_BOX, None, None)
    assert box_iou(best.box, RABBIT_BOX) > 0.9


def test_first_click_far_from_prior_replaces_it(predictor, rabbit_image):
    prior = np.zeros(rabbit_image.image.shape[:2], bool)
    prior[20:60, 1100:1200] = True
    best, *_ = predictor.predict_candidates(rabbit_image, [BELLY_CLICK], None, prior, "rabbit")
    assert best.ignores_previous_prompts
    assert box_iou(best.box, RABBIT_BOX) > 0.9


def test_non_blocking_cache_runs_no_network(predictor, rabbit_image):
    image_cache = ImageFeatureCache(rabbit_image.image, blocking=False)
    with pytest.raises(NotReadyError):
        predictor.predict_candidates(image_cache, [BELLY_CLICK], None, None, None)


def test_coco_class_selects_whole_person_where_sam_alone_selects_a_part(predictor):
    image, badge_click = ImageFeatureCache(load_calibration_images()[0]), Click(170, 350)
    best, *_ = predictor.predict_candidates(image, [badge_click], None, None, "Pedestrian")
    assert box_iou(best.box, ASTRONAUT_BOX) > 0.9
    assert box_iou(predictor.predict_unguided(image, badge_click).box, ASTRONAUT_BOX) < 0.5
