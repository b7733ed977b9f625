"""`eval click` with a fake predictor, the click samplers, and COCO's labelled images."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from annotator import AnnotatorError
from annotator.evaluation.clicks import sample_central_click
from annotator.storage.formats import coco
from annotator.storage.formats.coco import find_training_labels, read_labelled_images

WIDTH, HEIGHT = 160, 120


class FakePredictor:
    """Predicts the block's first columns: a different number for each method."""

    detectors = SimpleNamespace(object_detector=lambda: SimpleNamespace(class_indices={"dog": 0}))

    def predict_candidates(self, image, clicks, box, prior_mask, text_prompt, ablation):
        if not ablation.use_selection:
            return []
        if not ablation.use_refinement:
            return [make_candidate(72)]
        column_count = {"red block": 80, None: 60, "积木": 40}[text_prompt]
        return [make_candidate(column_count), make_candidate(8)]

    def predict_unguided(self, image, click):
        return make_candidate(20)


def make_candidate(column_count):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[20:80, 30 : 30 + column_count] = True
    return SimpleNamespace(to_mask=lambda bounds: mask)


@pytest.fixture
def labels(tmp_path):
    """One image with an 80x60 block, labelled once as an object and once as a crowd."""
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((HEIGHT, WIDTH, 3), np.uint8))
    polygons = [[30, 20, 110, 20, 110, 80, 30, 80]]
    block = {"image_id": 1, "category_id": 1, "bbox": [30, 20, 80, 60], "segmentation": polygons}
    return {
        "images": [{"id": 1, "file_name": "a.png", "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 1, "name": "red_block_(toy)"}],
        "annotations": [block, block | {"iscrowd": 1}],
    }


def save_labels(labels, directory):
    """Write the JSON with a byte order mark, and its first annotation on line 2."""
    text = json.dumps(labels).replace('"annotations": [', '"annotations": [\n')
    (directory / "set.json").write_text(text, "utf-8-sig")
    return directory / "set.json"


def test_each_method_is_scored_by_group(run_eval, labels, tmp_path, monkeypatch):
    target = "annotator.models.gcr.predictor.build_click_predictor"
    monkeypatch.setattr(target, lambda *_: FakePredictor())
    options = "--json", "--ablations", "--told", "积木"
    report = json.loads(run_eval("click", save_labels(labels, tmp_path), *options))
    expected_ious = {
        "with_word": 100,
        "without_word": 75,
        "without_selection": 0,
        "without_refinement": 90,
        "told '积木'": 50,
        "sam_alone": 25,
    }
    assert list(report["models"]) == ["sam", "word", "click"]
    assert report["scores"] == {
        method: dict.fromkeys(
            ["all", "medium", "other_words"],
            pytest.approx({"clicks": 1, "box_iou": iou, "mask_iou": iou}),
        )
        for method, iou in expected_ious.items()
    }


def test_central_clicks_fill_central_ellipse(labels, tmp_path):
    (target,) = read_labelled_images(save_labels(labels, tmp_path))[0].objects
    rng = np.random.default_rng(0)
    clicks = np.array([sample_central_click(target, rng)[:2] for _ in range(200)]) + 0.5
    assert 0.9 < np.hypot(*((clicks - (70, 50)) / (20, 15)).T).max() <= 1
    assert (target.text_prompt, target.rle.area) == ("red block", 80 * 60)


def test_labelled_images_keep_video_fields_and_unclipped_box(labels, tmp_path):
    labels["images"][0] |= {"video_id": 7, "frame_id": 3}
    labels["annotations"].reverse()
    labels["annotations"][1] |= {"bbox": [-5, 20, 80, 200], "track_id": 4, "click": [9, 30]}
    (image,) = read_labelled_images(save_labels(labels, tmp_path), load_masks=False)
    (target,) = image.objects
    assert (image.video_id, image.frame_index) == ("7", 3)
    assert (target.bbox, target.track_id, target.annotation_index) == ((-5, 20, 80, 200), "4", 1)
    assert (repr(target.box), target.click, target.rle) == ("(0, 20.0, 75.0, 120)", (9, 30), None)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"bbox": [1, 2, float("nan"), 4]}, "line 2: each part of bbox"),
        ({"category_id": 9}, "line 2: category_id is 9, which the file does not list"),
        ({"click": [160, 0]}, "line 2: .*outside its 160x120 image"),
        ({"click": [1]}, "line 2: click should be x, y"),
        ({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}, "line 2: .*far outside"),
        ({"iscrowd": 1}, "labels no object"),
    ],
)
def test_labelled_images_reject_invalid_annotation(labels, tmp_path, fields, message):
    labels["annotations"][0] |= fields
    with pytest.raises(AnnotatorError, match=message):
        read_labelled_images(save_labels(labels, tmp_path))


def test_labelled_images_apply_import_limit(labels, tmp_path, monkeypatch):
    monkeypatch.setattr(coco, "MAX_SHAPES", 1)
    with pytest.raises(AnnotatorError, match=r"line 2: .*limit"):
        read_labelled_images(save_labels(labels, tmp_path))


def test_training_labels_are_found_in_split_export(labels, tmp_path):
    (tmp_path / "annotations").mkdir()
    path = save_labels(labels, tmp_path).rename(tmp_path / "annotations/instances_train.json")
    assert find_training_labels(tmp_path) == find_training_labels(path) == path
    assert read_labelled_images(path)[0].load_pixels().shape == (HEIGHT, WIDTH, 3)
