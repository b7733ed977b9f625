"""MCITrack's training data, loss and command, on the smallest variant."""

import json
import math
import os
import shutil
import socket
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch

from annotator import AnnotatorError, Project
from annotator.cli import main
from annotator.models.mcitrack.config import MINI_VARIANT
from annotator.models.mcitrack.modeling.head import HeadMaps
from annotator.models.weights.checkpoints import read_tensors
from annotator.models.weights.install import add_weights
from annotator.training.mcitrack import train
from annotator.training.mcitrack.datasets import read_dataset
from annotator.training.mcitrack.losses import compute_search_loss, make_heatmaps
from annotator.training.mcitrack.sampling import draw_sample, sample_frame_rows

FRAME_COUNT = 20
SHORT_RUN_OPTIONS = ["--variant", "m96", "--samples", "8", "--batch", "2"]
WEIGHTS_FILE_NAME = "mcitrack-m96-trained.safetensors"


def get_box(frame_index):
    return 60 + frame_index, 50, 90 + frame_index, 70


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """Return a directory with a moving white box on black, exported in each layout."""
    root = tmp_path_factory.mktemp("exports")
    (root / "clip").mkdir()
    for frame_index in range(FRAME_COUNT):
        image, (x0, y0, x1, y1) = np.zeros((120, 160, 3), np.uint8), get_box(frame_index)
        image[y0:y1, x0:x1] = 255
        cv2.imwrite(root / "clip" / f"{frame_index}.png", image)
    with Project.open(root / "project") as project:
        video = project.add_video(root / "clip")
        track = project.add_track(video, 0, "box", box=get_box(0), boxes_only=True)
        for frame_index in range(1, FRAME_COUNT):
            project.correct(track, frame_index, box=get_box(frame_index))
        for layout in ("lasot", "got10k", "coco"):
            project.export(layout, root / layout)
    return root


def read_sequences(path):
    return read_dataset(path, path, lambda *_: None)


def run_training(dataset_path, run_directory, *options):
    """Run the command in this process, and return its exit code."""
    arguments = [str(dataset_path), "--out", str(run_directory), *SHORT_RUN_OPTIONS, *options]
    with pytest.raises(SystemExit) as exit_info:
        main(["train", "mcitrack", *arguments])
    return exit_info.value.code


def read_weights(run_directory):
    tensors, _ = read_tensors(run_directory / WEIGHTS_FILE_NAME)
    return tensors


@pytest.mark.parametrize("layout", ["lasot", "got10k", "coco"])
def test_sample_boxes_match_the_object_in_each_layout(exports, layout):
    (sequence,) = dataset = read_sequences(exports / layout)
    assert sequence.boxes.tolist() == [[60 + index, 50, 30, 20] for index in range(FRAME_COUNT)]
    for seed in range(15):
        sample = draw_sample([dataset], MINI_VARIANT, np.random.default_rng(seed))
        crops = [*sample.templates, *sample.searches]
        for crop, box in zip(crops, [*sample.template_boxes, *sample.search_boxes], strict=True):
            x, y, width, height = cv2.boundingRect((crop[..., 0] > 100).astype(np.uint8))
            labelled_corners = np.clip([*box[:2], *(box[:2] + box[2:])], 0, 1) * len(crop)
            assert [x, y, x + width, y + height] == pytest.approx(labelled_corners, abs=2.5)


def test_coco_stills_keep_file_order_without_crowds_or_empty_boxes(shared_data):
    annotations = json.loads((shared_data / "coco" / "train.json").read_text())["annotations"]
    expected_boxes = [
        annotation["bbox"]
        for annotation in annotations
        if not annotation["iscrowd"] and min(annotation["bbox"][2:]) > 0
    ]
    sequences = read_sequences(shared_data / "coco")
    assert [sequence.boxes[0].tolist() for sequence in sequences] == expected_boxes


def test_short_coco_track_becomes_stills(exports, tmp_path):
    shutil.copytree(exports / "coco", tmp_path, dirs_exist_ok=True)
    labels = json.loads((tmp_path / "annotations.json").read_text())
    labels["annotations"] = labels["annotations"][::2]
    (tmp_path / "annotations.json").write_text(json.dumps(labels))
    frame_indices = [sequence.frame_indices.tolist() for sequence in read_sequences(tmp_path)]
    assert frame_indices == [[index] for index in range(0, FRAME_COUNT, 2)]


def test_clips_listed_for_testing_are_excluded(exports, tmp_path):
    shutil.copytree(exports / "lasot", tmp_path, dirs_exist_ok=True)
    shutil.copytree(tmp_path / "box" / "box-1", tmp_path / "box" / "box-2")
    (tmp_path / "testing_set.txt").write_text("box-2\n")
    assert [sequence.directory.parent.name for sequence in read_sequences(tmp_path)] == ["box-1"]


def test_sampled_frames_are_close_and_in_either_order():
    frame_indices, rng = np.arange(0, 9000, 3), np.random.default_rng(0)
    samples = np.array([frame_indices[sample_frame_rows(frame_indices, rng)] for _ in range(200)])
    is_forward = (np.diff(samples) >= 0).all(axis=1)
    is_backward = (np.diff(samples) <= 0).all(axis=1)
    assert samples.shape == (200, 7)
    assert (is_forward | is_backward).all()
    assert 70 < is_forward.sum() < 130
    assert 700 < np.ptp(samples, axis=1).max() <= 800


def test_loss_matches_worked_example():
    boxes = torch.tensor([[0.25, 0.25, 0.5, 0.5]])  # 7 cells wide: radius 1, sigma 1/2
    heatmap = np.zeros((14, 14))
    heatmap[6:9, 6:9] = np.outer(*[[math.exp(-2), 1, math.exp(-2)]] * 2)
    np.testing.assert_allclose(make_heatmaps(boxes, 14)[0], heatmap, atol=1e-6)
    score = torch.full((1, 1, 14, 14), 0.1)
    score[..., 7, 7] = 0.5
    maps = HeadMaps(
        score=score, size=torch.full((1, 2, 14, 14), 0.25), offset=torch.zeros(1, 2, 14, 14)
    )
    focal_loss = -0.25 * math.log(0.5) - 0.01 * math.log(0.9) * ((1 - heatmap) ** 4).sum()
    expected_loss = focal_loss + 5 * 0.125 + 2 * 0.75
    assert compute_search_loss(maps, boxes) == pytest.approx(expected_loss, abs=1e-4)


@pytest.mark.slow
def test_resumed_run_equals_uninterrupted_run(exports, tmp_path, monkeypatch, capsys):
    dataset_path, uninterrupted, resumed = exports / "lasot", tmp_path / "a", tmp_path / "b"
    assert run_training(dataset_path, uninterrupted, "--epochs", "3") == 0
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()[:3]]
    assert losses[2] < losses[0]
    checkpoint = torch.load(uninterrupted / "checkpoint.pt")
    learning_rates = [group["lr"] for group in checkpoint["optimiser"]["param_groups"]]
    assert learning_rates == pytest.approx([4e-6, 4e-5])
    assert checkpoint.keys() == {"net", "optimiser", "samples_seen", "identity"}
    assert checkpoint["identity"] == {
        "variant": "m96",
        "starting weights": None,
        "samples an epoch": 8,
        "seed": 0,
        "objects in the data": [1],
    }
    get_learning_rates = train._get_learning_rates

    def fail_in_second_epoch(config, sample_count):
        if sample_count == 12:
            raise AnnotatorError("interrupted")
        return get_learning_rates(config, sample_count)

    with monkeypatch.context() as patch:
        patch.setattr(train, "_get_learning_rates", fail_in_second_epoch)
        assert run_training(dataset_path, resumed, "--epochs", "3") == 1
    assert run_training(dataset_path, resumed, "--epochs", "3") == 0
    assert "Resuming after 8 samples" in capsys.readouterr().out
    torch.testing.assert_close(read_weights(resumed), read_weights(uninterrupted))
    assert run_training(dataset_path, uninterrupted, "--seed", "1") == 1
    assert "holds another run (seed: 0, not 1)" in capsys.readouterr().err


@pytest.mark.slow
def test_torchrun_splits_samples_and_its_weights_can_be_fine_tuned(exports, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        _, port = server.getsockname()
    launcher_options = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}".split()
    arguments = ["train", "mcitrack", exports / "coco", "--out", tmp_path, "--epochs", "1"]
    environment = {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "torch.distributed.run", *launcher_options, "-m", "annotator"]
    command += [*arguments, *SHORT_RUN_OPTIONS]
    subprocess.run(command, env=os.environ | environment, check=True, timeout=200)
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    assert (checkpoint["samples_seen"], checkpoint["optimiser"]["state"][0]["step"]) == (8, 2)

    monkeypatch.setenv("ANNOTATOR_WEIGHTS", str(tmp_path / "weights"))
    add_weights(tmp_path / WEIGHTS_FILE_NAME)
    options = "--from", "mcitrack-m96-trained", "--backbone-rate", "0", "--seed", "5"
    assert run_training(exports / "got10k", tmp_path / "tuned", "--epochs", "1", *options) == 0
    initial_weights, tuned_weights = checkpoint["net"], read_weights(tmp_path / "tuned")
    backbone_key, head_key = "encoder.body.pos_embed", "decoder.conv5_ctr.weight"
    assert torch.equal(tuned_weights[backbone_key], initial_weights[backbone_key])
    assert not torch.equal(tuned_weights[head_key], initial_weights[head_key])


@pytest.mark.parametrize(
    ("dataset_name", "options", "expected_message"),
    [
        ("clip", [], "Found no clips"),
        ("lasot/sequences.json", [], "not a COCO instances file"),
        ("lasot", ["--variant", "x"], "Unknown variant"),
        ("lasot", ["--from", "mcitrack-none"], "No MCITrack weights"),
        ("lasot", ["--rate", "nan"], "--rate must be above 0"),
        ("lasot", ["--name", "../x"], "must start with mcitrack-"),
    ],
)
def test_invalid_input_is_rejected_before_writing(
    exports, tmp_path, capsys, dataset_name, options, expected_message
):
    assert run_training(exports / dataset_name, tmp_path / "run", *options) == 1
    assert expected_message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "run").exists()


def test_image_of_wrong_size_is_reported_in_one_line_by_a_worker(exports, tmp_path, capsys):
    shutil.copytree(exports / "coco", tmp_path / "coco")
    labels_path = tmp_path / "coco" / "annotations.json"
    labels = json.loads(labels_path.read_text())
    labels["images"] = [image | {"width": 170} for image in labels["images"]]
    labels_path.write_text(json.dumps(labels))
    assert run_training(tmp_path / "coco", tmp_path / "run", "--workers", "1") == 1
    errors = capsys.readouterr().err
    assert errors.endswith(" is not an image of 170x120 pixels.\n")
    assert "Traceback" not in errors
