import os
import socket
import subprocess
import sys
from typing import NamedTuple, get_args

import cv2
import numpy as np
import pytest
from pycocotools.coco import COCO

from annotator import Project
from annotator.cli import main
from annotator.cli.users import RoleName
from annotator.storage.records import Role
from tests.support.fake_models import FakeModelLoader
from tests.support.scripted_tracker import get_square_columns, make_square_mask, write_clip

CLI_COMMAND = (sys.executable, "-m", "annotator")


class CommandResult(NamedTuple):
    status: int
    output: str
    errors: list[str]


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """A function that runs a command line in a directory with `clip` and two mask files."""
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip")
    cv2.imwrite("mask.png", make_square_mask(20) * np.uint8(255))
    cv2.imwrite("empty.png", make_square_mask(20) * np.uint8(0))

    def run_main(command_line):
        with pytest.raises(SystemExit) as exit_info:
            main(command_line.split(), model_loader=FakeModelLoader())
        output, stderr = capsys.readouterr()
        errors = [line for line in stderr.splitlines() if "Error" in line]
        return CommandResult(exit_info.value.code, output, errors)

    return run_main


@pytest.mark.slow
def test_one_click_tracks_camel_into_dataset(shared_data, tmp_path):
    camel_directory = shared_data / "vos" / "camel"
    for arguments in (
        ["track", camel_directory / "video.mp4", "--click", "487,206", "--category", "camel"],
        ["export", "coco", "out"],
    ):
        subprocess.run([*CLI_COMMAND, *arguments, "--project", "p"], cwd=tmp_path, check=True)
    coco = COCO(tmp_path / "out" / "annotations.json")
    images = sorted(coco.imgs.values(), key=lambda image: image["file_name"])
    ious = []
    for image, mask_path in zip(images, sorted((camel_directory / "masks").iterdir()), strict=True):
        (annotation,) = coco.imgToAnns[image["id"]]
        mask, ground_truth = coco.annToMask(annotation) > 0, cv2.imread(str(mask_path), 0) > 0
        ious.append((mask & ground_truth).sum() / (mask | ground_truth).sum())
    assert np.mean(ious) > 0.9
    assert [category["name"] for category in coco.cats.values()] == ["camel"]


def test_importing_cli_loads_no_heavy_library():
    code = "import sys, annotator.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    libraries = {"av", "cv2", "fastapi", "gradio", "openvino", "pycocotools", "sqlalchemy", "torch"}
    assert not libraries & set(modules)


def test_role_choices_match_roles():
    assert get_args(RoleName) == tuple(Role)


def test_jobs_are_queued_listed_cancelled_and_run(run_command):
    assert run_command("add clip") == (0, "clip: 60 frames of 96x32\n", [])
    run_command("track clip --category dog --mask mask.png --frame 5 --frames 0-9 --queue")
    run_command("track clip --category cat --box 40,10,50,20 --boxes --queue")
    assert "Job 1, queued: dog in clip, 0 of 9 shapes" in run_command("jobs").output
    assert run_command("cancel 2").output == "Job 2 is cancelled.\n"
    assert run_command("work")[:2] == (0, "No jobs are left.\n")
    with Project.open("labels") as project:
        dog, cat = project.tracks(project.videos()[0])
        assert (get_square_columns(project, dog), get_square_columns(project, cat)) == (
            dict.fromkeys(range(10), 20),
            {0: 40},
        )


@pytest.mark.parametrize(
    ("command", "expected_text"),
    [
        ("track clip --category dog --click 500,5", "outside the 96x32 frame"),
        ("track clip --category dog --click 5", "--click takes X,Y"),
        ("track clip --category dog --mask empty.png", "mask is empty"),
        ("track clip --category dog --mask mask.png --frame 60", "frames are 0 to 59"),
        ("track clip --category dog --mask mask.png --frames 5-9", "does not contain --frame 0"),
        ("track clip --category dog --mask mask.png --tracker kcf", "Unknown tracker 'kcf'"),
        ("track clip --category dog --mask mask.png --model nowhere", "neither a directory nor"),
        ("track clip --category dog --mask mask.png --project mask.png/p", "Not a directory"),
        ("track clip --category dog", "exactly one of --click"),
        ("track nothing.mp4 --category dog --click 5,5", "missing"),
        ("add nothing.mp4", "missing"),
        ("export coco out", "There is no project"),
        ("jobs", "There is no project"),
    ],
)
def test_bad_input_prints_one_error_and_changes_nothing(run_command, command, expected_text):
    status, output, (error,) = run_command(command)
    assert (status, output) == (1, "")
    assert expected_text in error
    with Project.open("labels") as project:
        assert project.videos() == []


def test_export_one_video_then_remove_another(run_command, tmp_path):
    write_clip(tmp_path / "other", shade=5)
    for name in ("clip", "other"):
        run_command(f"track {name} --category dog --mask mask.png --frames 0-4")
    assert run_command("export coco out --video other").output.startswith(
        "Wrote 5 images with 5 annotations."
    )
    assert run_command("remove clip --yes").status == 0
    assert (
        run_command("list").output
        == "other: 60 frames of 96x32\n  dog (object 2): 5 of 60 frames\n"
    )
    assert "no video named 'clip'" in run_command("remove clip --yes").errors[0]


def test_failed_track_command_keeps_existing_videos(run_command, tmp_path):
    write_clip(tmp_path / "other", shade=5)
    run_command("add clip")
    for name in ("clip", "other"):
        assert run_command(f"track {name} --category dog --click 500,5").status == 1
    with Project.open("labels") as project:
        assert [video.name for video in project.videos()] == ["clip"]


def test_failed_weights_download_names_model(run_command, tmp_path):
    offline_environment = os.environ | {
        "ANNOTATOR_WEIGHTS": str(tmp_path / "weights"),
        "HF_HUB_OFFLINE": "1",
    }
    command = [*CLI_COMMAND, "track", "clip", "--category=dog", "--click=5,5"]
    process = subprocess.run(command, env=offline_environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].startswith("Error: Cannot download the model facebook/")
    assert list((tmp_path / "weights").rglob(".complete")) == []


def test_serve_reports_port_in_use(run_command):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        status, _, (error,) = run_command(f"serve --port {listener.getsockname()[1]}")
    assert status == 1
    assert "already in use" in error
