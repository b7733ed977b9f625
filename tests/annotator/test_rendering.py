"""Changing a video's intensity window, and the rendering of videos in older projects."""

import math
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import PIL.Image
import pytest

from annotator import AnnotatorError, Project
from annotator.cli import main
from annotator.inference.sessions import ClickSession
from annotator.models.types import Estimate, Lazy
from annotator.review.thumbnails import get_thumbnail
from annotator.storage.db.location import DATABASE_FILE
from annotator.storage.video import ReaderPool, probe, proxy, proxy_writer
from annotator.storage.video.container import Orientation
from annotator.storage.video.factory import lacks_color_management
from annotator.storage.video.source import ignore_progress
from tests.support.app_client import add_role_accounts, create_client
from tests.support.high_bit_depth import (
    THERMAL_GREYS,
    draw_stripes,
    read_greys,
    read_stripes,
    write_thermal_clip,
    write_thermal_video,
    write_untagged_video,
)
from tests.support.postgres import on_both_backends
from tests.support.stored_projects import restore_project

NARROW_WINDOW = (29_100, 29_355)
NARROW_GREYS = [0, 0, 200, 255]
GREEN = (40, 200, 40)


@pytest.fixture
def thermal_video(project, tmp_path):
    return project.add_video(write_thermal_clip(tmp_path / "thermal"))


def decode_greys(content):
    return read_greys(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB))


def open_released_project(directory, video_path):
    """Open a project of schema 0003, to which `video_path` was added under that schema."""
    restore_project("0003", directory)
    source = probe(video_path, directory / "indexes", ignore_progress)
    row = (video_path.name, str(video_path), source.fingerprint, source.frame_count)
    row += (source.width, source.height, video_path.suffix == ".mp4")
    with closing(sqlite3.connect(directory / DATABASE_FILE)) as connection, connection:
        connection.execute("INSERT INTO video VALUES (2, ?, ?, ?, ?, ?, ?, 30, 1, ?)", row)
    return Project.open(directory)


@on_both_backends
def test_window_is_stored_and_can_be_reset(project, thermal_video):
    assert thermal_video.intensity_window == (29_000, 29_510)
    track = project.add_track(thermal_video, 1, "deer", box=(2, 2, 20, 20), boxes_only=True)
    with Project.open(project.folder) as other_project:
        assert read_greys(other_project.videos()[0].frame(0)) == THERMAL_GREYS
        updated_video = project.set_intensity_window(thermal_video, *NARROW_WINDOW)
        assert other_project.videos() == [updated_video]
        assert read_greys(other_project.videos()[0].frame(0)) == NARROW_GREYS
    assert updated_video.intensity_window == NARROW_WINDOW
    assert project.shapes(track)[1].box == (2, 2, 20, 20)
    assert project.add_video(thermal_video.source.path) == updated_video
    assert project.reset_rendering(updated_video) == thermal_video


@pytest.mark.parametrize(
    "window",
    [
        (5, 5),
        (9, 1),
        (math.nan, 1),
        (0, math.inf),
        (-1e308, 1e308),
        ("0", "9"),
        (0, None),
        (0, 10**400),
    ],
)
def test_invalid_window_changes_nothing(project, thermal_video, window):
    with pytest.raises(AnnotatorError, match="low < high"):
        project.set_intensity_window(thermal_video, *window)
    assert project.videos() == [thermal_video]


def test_8_bit_video_takes_no_window(project, video):
    assert video.intensity_window is None
    with pytest.raises(AnnotatorError, match="has no intensity window"):
        project.set_intensity_window(video, 0, 100)
    assert project.videos() == [video]


def test_window_change_invalidates_thumbnail_proxy_and_click_features(project, tmp_path):
    click_session = ClickSession(Lazy(object), ReaderPool())

    def assert_caches_show(video, expected_greys):
        source = video.source
        assert not proxy.get_chunk_path(source, 0).exists()
        proxy.get_proxy_directory(source).mkdir()
        proxy_writer.write_chunks(source, [0])
        proxy_frame = proxy._read_proxy_frame(source, 1, Orientation())
        assert read_greys(proxy_frame) == pytest.approx(expected_greys, abs=4)
        assert decode_greys(get_thumbnail(video)) == pytest.approx(expected_greys, abs=2)
        assert read_greys(click_session.get_features(source, 0).image) == expected_greys

    video = project.add_video(write_thermal_video(tmp_path / "thermal.mkv"))
    assert_caches_show(video, THERMAL_GREYS)
    assert_caches_show(project.set_intensity_window(video, *NARROW_WINDOW), NARROW_GREYS)
    index_directory = video.source.index_directory
    assert len([*index_directory.glob("*.drafts"), *index_directory.glob("*.jpg")]) == 2
    project.remove_video(video)
    assert list(index_directory.iterdir()) == []


def test_running_job_uses_new_window(project, tracker, tmp_path, monkeypatch):
    video = project.add_video(write_thermal_clip(tmp_path / "thermal", frame_count=4))
    track = project.add_track(video, 0, "deer", box=(2, 2, 20, 20), boxes_only=True)
    seen_greys = []

    def record_image(states, image):
        seen_greys.append(read_greys(image))
        project.set_intensity_window(video, *NARROW_WINDOW)
        return [Estimate(box=(2, 2, 20, 20), mask=None, confidence=1.0) for _ in states]

    monkeypatch.setattr(tracker, "start", lambda *_: None)
    monkeypatch.setattr(tracker, "step", record_image)
    project.propagate(track)
    assert seen_greys == [THERMAL_GREYS, NARROW_GREYS, NARROW_GREYS]


@pytest.mark.parametrize("format_name", ["coco", "yolo", "mot", "archive"])
def test_export_has_current_window_and_finds_its_video(
    project, thermal_video, tmp_path, format_name
):
    track = project.add_track(thermal_video, 1, "deer", box=(2, 2, 20, 20), boxes_only=True)
    project.set_intensity_window(thermal_video, *NARROW_WINDOW)
    project.export(format_name, output_path := tmp_path / "export", videos=[thermal_video])
    dataset_path = output_path / "project.zip" if format_name == "archive" else output_path
    with Project.open(tmp_path / "other") as other_project:
        other_project.import_labels(dataset_path)
        (imported_video,) = other_project.videos()
        assert read_greys(imported_video.frame(0)) == pytest.approx(NARROW_GREYS, abs=2)
    project.delete(track)
    project.reset_rendering(thermal_video)
    project.import_labels(dataset_path)
    assert project.videos() == [thermal_video]
    (imported_track,) = project.tracks(thermal_video)
    assert project.shapes(imported_track)[1].box == pytest.approx((2, 2, 20, 20), abs=0.01)


def test_cli_shows_sets_and_resets_window(project, thermal_video, capsys):
    def run_command(*options):
        with pytest.raises(SystemExit) as exit_info:
            main(["rendering", "thermal", "--project", str(project.folder), *options])
        return exit_info.value.code, "".join(capsys.readouterr())

    assert run_command() == (0, "thermal: intensity window 29000 to 29510\n")
    assert run_command("--window", "-5", "0.5") == (0, "thermal: intensity window -5 to 0.5\n")
    assert run_command("--window", "1", "2", "--auto")[0] == 1
    assert project.videos()[0].intensity_window == (-5, 0.5)
    assert run_command("--auto") == (0, "thermal: intensity window 29000 to 29510\n")


def test_only_reviewers_change_window_over_http(project, thermal_video):
    headers, path = add_role_accounts(project), f"/api/videos/{thermal_video.id}"
    body = dict(zip(("low", "high"), NARROW_WINDOW, strict=True))
    with create_client(project) as client:
        client.headers.update(headers["annotator"])
        initial_state = client.get(f"{path}/sync").json()
        assert client.post(f"{path}/rendering/window", json=body).status_code == 403
        assert client.post(f"{path}/rendering/reset").status_code == 403
        client.post(f"{path}/rendering/window", json=body, headers=headers["reviewer"])
        assert client.get(f"{path}/rendering").json()["window"] == body
        greys = decode_greys(client.get(f"{path}/frames/0").content)
        assert greys == pytest.approx(NARROW_GREYS, abs=2)
        state = client.get(f"{path}/sync").json()
        assert state["change"] > initial_state["change"]
        assert state["renderingKey"] != initial_state["renderingKey"]


@pytest.mark.parametrize(
    ("name", "released_color", "expected_color"),
    [
        ("thermal", (114, 114, 114), (150, 150, 150)),
        ("thermal.mkv", (114, 114, 114), (150, 150, 150)),
        ("transparent.png", GREEN, (255, 255, 255)),
        ("untagged.mp4", (53, 225, 45), GREEN),
    ],
)
def test_stored_video_keeps_pixels_until_reset(tmp_path, name, released_color, expected_color):
    path = tmp_path / name
    if name == "transparent.png":
        PIL.Image.fromarray(draw_stripes([(*GREEN, 0)], np.uint8)).save(path)
    elif name == "untagged.mp4":
        write_untagged_video(path, [GREEN], 1280, 32, (0.2126, 0.0722))
    else:
        (write_thermal_clip if name == "thermal" else write_thermal_video)(path)
    with open_released_project(tmp_path / "project", path) as project:
        ordinary_video, video = project.videos()
        assert not lacks_color_management(ordinary_video.source)
        assert lacks_color_management(video.source)
        assert read_stripes(video.frame(0))[2] == pytest.approx(released_color, abs=2)
        updated_video = project.reset_rendering(video)
        assert read_stripes(updated_video.frame(0))[2] == pytest.approx(expected_color, abs=2)
        assert updated_video.source == probe(path, video.source.index_directory, ignore_progress)


def test_stored_video_takes_window(tmp_path):
    path = write_thermal_clip(tmp_path / "thermal")
    with open_released_project(tmp_path / "project", path) as project:
        video = project.set_intensity_window(project.videos()[1], *NARROW_WINDOW)
        assert read_greys(video.frame(0)) == NARROW_GREYS
