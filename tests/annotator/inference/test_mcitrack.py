"""MCITrack through `Project` and the CLI, with synthetic weights that shift the box."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch

from annotator.cli import main
from annotator.inference.registry import list_trackers
from annotator.models import vos
from annotator.models.weights import registry
from annotator.storage.errors import AnnotatorError
from tests.support.drifting import DRIFTING_WEIGHTS_NAME, save_drifting_weights

CENTRE, RADIUS, FRAME_COUNT = (160, 120), 30, 5
DISC = cv2.circle(np.zeros((240, 320), np.uint8), CENTRE, RADIUS, 1, cv2.FILLED) > 0
BOX = (130, 90, 191, 151)


@pytest.fixture(autouse=True)
def no_added_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "get_weights_directory", lambda: tmp_path / "weights")


def run_cli(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(list(map(str, arguments)))
    assert exit_info.value.code == 0


@pytest.fixture
def tracker_name(tmp_path, capsys):
    path = save_drifting_weights(tmp_path / "weights.pth.tar")
    run_cli("weights", "add", path, "--name", DRIFTING_WEIGHTS_NAME)
    run_cli("weights", "list")
    assert f"{DRIFTING_WEIGHTS_NAME}: MCITrack-M96, " in capsys.readouterr().out
    yield DRIFTING_WEIGHTS_NAME
    run_cli("weights", "remove", DRIFTING_WEIGHTS_NAME)


@pytest.fixture
def clip(project, tmp_path):
    (tmp_path / "disc").mkdir()
    for frame in range(FRAME_COUNT):
        image = np.where(DISC[..., None], np.uint8([30, 40, 220]), np.uint8(120 + frame))
        cv2.imwrite(tmp_path / "disc" / f"{frame}.png", image)
    return project.add_video(tmp_path / "disc")


def test_missing_weights_queue_nothing_and_error_names_download(project, clip):
    missing_by_name = {info.name: info.missing for info in list_trackers()}
    assert [name for name, missing in missing_by_name.items() if not missing] == ["sam2"]
    assert "drive.google.com" in missing_by_name["mcitrack-b224"]
    track = project.add_track(clip, 0, "disc", box=BOX, boxes_only=True)
    with pytest.raises(AnnotatorError) as error_info:
        project.propagate(track, tracker="mcitrack-b224", wait=False)
    assert str(error_info.value) == missing_by_name["mcitrack-b224"]
    assert not project.jobs()


@pytest.mark.slow
def test_boxes_are_tracked_and_corrected_without_sam(
    project, clip, tracker_name, monkeypatch, tmp_path
):
    monkeypatch.delattr(vos, "load_networks")
    first = project.add_track(clip, 2, "disc", box=(100, 90, 150, 140), boxes_only=True)
    second = project.add_track(clip, 2, "disc", box=(10, 10, 110, 110), boxes_only=True)
    with pytest.raises(AnnotatorError, match="Unknown settings 'otb'"):
        project.propagate(first, tracker=f"{tracker_name}@otb")
    project.propagate([first, second], tracker=f"{tracker_name}@uav123")

    def get_left_edges(track):
        return [project.shapes(track)[frame].box[0] for frame in range(FRAME_COUNT)]

    assert get_left_edges(first) == pytest.approx([102, 101, 100, 101, 102], abs=0.3)
    assert get_left_edges(second) == pytest.approx([14, 12, 10, 12, 14], abs=0.3)
    expected_confidence = torch.tensor(2.0).sigmoid() * np.hanning(8)[3] ** 2
    assert project.shapes(first)[0].confidence == pytest.approx(
        float(expected_confidence), abs=0.005
    )
    project.correct(first, 3, box=(200, 90, 250, 140))
    assert get_left_edges(first)[2:] == pytest.approx([100, 200, 201], abs=0.3)

    faster_weights = save_drifting_weights(tmp_path / "faster.pth.tar", 0.1)
    run_cli("weights", "add", faster_weights, "--name", DRIFTING_WEIGHTS_NAME, "--replace")
    project.propagate(second, tracker=f"{tracker_name}@uav123", again=True)
    assert get_left_edges(second) == pytest.approx([30, 20, 10, 20, 30], abs=0.5)


@pytest.mark.slow
def test_cli_tracks_resumes_and_evaluates(project, clip, tracker_name, tmp_path, capsys):
    options = ["--tracker", tracker_name, "--boxes", "--frames", "0-2", "--project", project.folder]
    run_cli("track", clip.name, "--category", "disc", "--box", "100,90,150,140", *options)
    (track,) = project.tracks(clip)
    assert len(project.shapes(track)) == 3
    project.propagate(track, tracker=tracker_name)
    assert project.shapes(track)[4].box == pytest.approx((104, 90, 154, 140), abs=0.3)

    sequence_directory = tmp_path / "lasot" / "disc-1"
    shutil.copytree(tmp_path / "disc", sequence_directory / "img")
    (sequence_directory / "groundtruth.txt").write_text("101,91,50,50\n" * FRAME_COUNT)
    (sequence_directory / "full_occlusion.txt").write_text("0,0,0,0,1")
    (sequence_directory / "out_of_view.txt").write_text("0,0,0,0,0")
    capsys.readouterr()
    run_cli(
        "eval",
        "sot",
        sequence_directory.parent,
        "--tracker",
        tracker_name,
        "--count-absent",
        "--json",
    )
    mean = json.loads(capsys.readouterr().out)["mean"]
    assert (mean["precision"], mean["normalised_precision"]) == (80, 80)


@pytest.mark.slow
def test_mask_track_gets_masks_from_sam(project, clip, tracker_name):
    track = project.add_track(clip, 0, "disc", mask=DISC)
    project.propagate(track, tracker=tracker_name)
    mask = project.shapes(track)[FRAME_COUNT - 1].mask
    assert (mask & DISC).sum() / (mask | DISC).sum() > 0.9
