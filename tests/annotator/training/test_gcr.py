"""Training each configuration on an export of the sample clip, and clicking with the result."""

import json
import re

import pytest
from typer.testing import CliRunner

from annotator import AnnotatorError, Project
from annotator.cli import app
from annotator.models.types import ModelError
from annotator.models.weights import registry
from annotator.sample import SAMPLE_CLIP
from annotator.storage.masks import box_iou
from tests.support.sam_weights import write_official_checkpoint

FRAME_INDEX = 100
BELLY_CLICK = (400, 400)
RABBIT_BOX = (155, 80, 625, 630)  # its IoU with the whole frame is 0.28


@pytest.fixture(autouse=True)
def _isolate_added_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_get_registry_directory", lambda: tmp_path / "added")


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    with Project.open(directory / "project") as project:
        video = project.add_video(SAMPLE_CLIP)
        project.add_track(video, FRAME_INDEX, "rabbit", box=RABBIT_BOX)
        project.export("coco", directory / "export")
    return directory / "export"


def run_cli(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def train_and_add(export_directory, run_directory, options):
    """Train three epochs, add the weights, and return the last box loss over the first."""
    arguments = [export_directory, "--out", run_directory, "--epochs", 3, *options.split()]
    output = run_cli("train", "gcr", *arguments)
    assert "Too few videos or images to hold any out" in output
    losses = [float(loss) for loss in re.findall(r"Boxes, epoch.*?loss ([\d.]+)", output)]
    assert "as gcr-trained" in run_cli("weights", "add", run_directory / "gcr-trained.safetensors")
    return losses[-1] / losses[0]


def click_rabbit(directory):
    """Return the box that the trained model gives for a click on the rabbit."""
    with Project.open(directory / "project", click_model="gcr-trained") as project:
        video = project.add_video(SAMPLE_CLIP)
        track = project.add_track(video, FRAME_INDEX, "rabbit", click=BELLY_CLICK)
        return project.shapes(track)[FRAME_INDEX].box


@pytest.mark.slow
def test_shipped_configuration_learns_from_export(export_directory, tmp_path):
    assert train_and_add(export_directory, tmp_path, "--samples 60 --batch 4 --workers 1") < 0.9
    assert box_iou(click_rabbit(tmp_path), RABBIT_BOX) > 0.8


@pytest.mark.slow
def test_resnet_configuration_learns_from_export(export_directory, tmp_path):
    options = "--configuration resnet-50 --size 64 --samples 5 --batch 1 --rate 0.0005"
    assert train_and_add(export_directory, tmp_path, options) < 0.95
    assert box_iou(click_rabbit(tmp_path), RABBIT_BOX) > 0.45


@pytest.mark.slow
def test_official_sam_serves_as_click_model_and_trains_a_refiner(export_directory, tmp_path):
    checkpoint_path = write_official_checkpoint(tmp_path / "sam_vit_b_01ec64.pth")
    assert "SAM ViT-B as sam-vit-b" in run_cli("weights", "add", checkpoint_path)
    checkpoint_path.unlink()
    report = run_cli("eval", "click", export_directory, "--json", "--click-model", "sam-vit-b")
    assert json.loads(report)["scores"]["with_word"]["all"]["mask_iou"] > 80
    options = "--configuration sam-vit --sam sam-vit-b --no-augment --samples 10 --batch 1"
    assert train_and_add(export_directory, tmp_path, f"{options} --rate 0.0005") < 0.96
    run_cli("weights", "remove", "sam-vit-b")
    with pytest.raises(
        (AnnotatorError, ModelError), match="needs the SAM ViT that it was trained on"
    ):
        run_cli("eval", "click", export_directory, "--click-model", "gcr-trained")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--name mine", "must start with gcr-"),
        ("--epochs 0", "above 0"),
        ("--holdout 1", "from 0 to under 1"),
        ("--configuration sam-vit", "--sam"),
        ("--images .", "which is not in"),
    ],
)
def test_invalid_options_are_rejected_before_writing(tmp_path, options, expected_message):
    labels = {
        "categories": [{"id": 1, "name": "rabbit"}],
        "images": [{"id": 1, "file_name": "frame.jpg", "width": 8, "height": 8}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 4]}],
    }
    (tmp_path / "annotations.json").write_text(json.dumps(labels))
    (tmp_path / "frame.jpg").touch()
    with pytest.raises((AnnotatorError, ModelError), match=expected_message):
        run_cli("train", "gcr", tmp_path, "--out", tmp_path / "run", *options.split())
    assert not (tmp_path / "run").exists()
