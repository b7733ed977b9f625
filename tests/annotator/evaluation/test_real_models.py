"""The evaluations with real models: on synthetic clips of moving discs, and on a COCO sample."""

import json
from collections import Counter

import cv2
import numpy as np
import PIL.Image
import pytest
from cachetools import cached

from annotator.evaluation import evaluate_click

FRAME_COUNT = 4
COLOURS = np.array([[60, 120, 70], [230, 40, 30], [250, 230, 60]], np.uint8)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def _load_models_once():
    """Share the models between the temporary projects, each of which would load its own."""
    from annotator.models import vos
    from annotator.models.gcr import predictor

    with pytest.MonkeyPatch.context() as patch:
        for module, name in [(vos, "load_tracker"), (predictor, "build_click_predictor")]:
            # The last argument is the progress callback.
            memoize = cached({}, key=lambda *arguments: arguments[:-1])
            patch.setattr(module, name, memoize(getattr(module, name)))
        yield


def draw_labels(frame):
    """Return two discs, of which the second enters on frame 1."""
    labels = np.zeros((160, 240), np.uint8)
    cv2.circle(labels, (60 + 6 * frame, 60), 25, 1, cv2.FILLED)
    if frame:
        cv2.circle(labels, (180, 120 - 6 * frame), 20, 2, cv2.FILLED)
    return labels


def save_frames(directory, suffix, render):
    directory.mkdir(parents=True, exist_ok=True)
    for frame in range(FRAME_COUNT):
        PIL.Image.fromarray(render(draw_labels(frame))).save(directory / f"{frame:05}{suffix}")


@pytest.fixture
def davis(tmp_path):
    for name, max_id in {"one": 1, "two": 2}.items():
        save_frames(tmp_path / "JPEGImages/480p" / name, ".jpg", COLOURS.__getitem__)
        directory = tmp_path / "Annotations/480p" / name
        save_frames(directory, ".png", lambda labels, max_id=max_id: labels * (labels <= max_id))
    return tmp_path


@pytest.fixture
def got10k(tmp_path):
    directory = tmp_path / "late"
    save_frames(directory, ".jpg", COLOURS.__getitem__)
    boxes = [cv2.boundingRect(np.uint8(draw_labels(frame) == 2)) for frame in range(FRAME_COUNT)]
    np.savetxt(directory / "groundtruth.txt", boxes, delimiter=",")
    (directory / "absence.label").write_text("1\n0\n0\n0\n")
    (directory / "cover.label").write_text("0\n8\n8\n8\n")
    return tmp_path


def test_vos_tracks_every_disc(run_eval, davis):
    report = json.loads(run_eval("vos", davis, "--json", "--quality", "fast"))
    objects = [score for clip in report["clips"].values() for score in clip["objects"].values()]
    assert len(objects) == 3
    assert all(score["j"] > 85 and score["f"] > 85 for score in objects)


def test_sot_tracks_disc(run_eval, got10k):
    mean = json.loads(run_eval("sot", got10k, "--json"))["mean"]
    assert (mean["frames"], mean["precision"]) == (2, 100)
    assert mean["success_auc"] > 80


def test_vos_and_sot_start_from_click(run_eval, davis, got10k):
    options = ("--json", "--quality", "fast", "--init", "click")
    clip_options = ("--clip", "one", "--word", "one=sports ball")
    vos_report = json.loads(run_eval("vos", davis, *options, *clip_options))
    sot_report = json.loads(run_eval("sot", got10k, *options))
    assert (vos_report["init"], sot_report["init"]) == ("click", "click")
    assert vos_report["mean"]["j"] > 85
    assert sot_report["mean"]["success_auc"] > 80


def test_click_segments_plain_block_with_every_method(tmp_path):
    image = np.full((120, 160, 3), 200, np.uint8)
    image[20:80, 30:110] = (30, 30, 200)
    cv2.imwrite(str(tmp_path / "a.png"), image)
    block = {"bbox": [30, 20, 80, 60], "segmentation": [[30, 20, 110, 20, 110, 80, 30, 80]]}
    labels = {
        "images": [{"id": 1, "file_name": "a.png", "width": 160, "height": 120}],
        "categories": [{"id": 1, "name": "red block"}],
        "annotations": [{"image_id": 1, "category_id": 1} | block],
    }
    (tmp_path / "annotations.json").write_text(json.dumps(labels))
    scores = evaluate_click(tmp_path, ablations=True, other_words=["积木"]).scores
    assert len(scores) == 6
    assert min(scores[method]["all"].mask_iou for method in ("with_word", "sam_alone")) > 90
    assert scores["told '积木'"] == scores["without_word"]


def test_refiner_selects_whole_large_objects_where_sam_alone_does_not(shared_data, tmp_path):
    """The measured mask IoUs are 77.7 and 60.9: failing takes at least three changed masks."""
    labels = json.loads((shared_data / "coco/val.json").read_text())
    annotations = [entry for entry in labels["annotations"] if entry["area"] >= 96**2]
    image_ids = dict(Counter(entry["image_id"] for entry in annotations).most_common(6))
    labels["annotations"] = [entry for entry in annotations if entry["image_id"] in image_ids]
    (tmp_path / "annotations.json").write_text(json.dumps(labels))
    scores = evaluate_click(tmp_path, images=shared_data / "coco/val").scores
    with_word, sam_alone = scores["with_word"]["large"], scores["sam_alone"]["large"]
    assert with_word.clicks == 39  # so one changed mask moves a mean by at most 2.6 points
    assert with_word.mask_iou > 70
    assert with_word.mask_iou > sam_alone.mask_iou + 10
