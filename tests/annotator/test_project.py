"""Opening a project, adding and removing videos, and input validation."""

import shutil

import numpy as np
import pytest

from annotator import AnnotatorError, Project, videos
from annotator.editing import keyframes
from annotator.editing.history import get_last_change_id
from annotator.sample import SAMPLE_CLIP
from annotator.storage.errors import ConflictError
from annotator.videos import upload_video
from tests.support.postgres import on_both_backends
from tests.support.scripted_tracker import HEIGHT, WIDTH, make_square_mask, write_clip


@on_both_backends
def test_records_and_masks_survive_reopening(project, video):
    mask = np.random.default_rng(1).random((HEIGHT, WIDTH)) < 0.1
    track = project.add_track(video, np.int64(3), "dog", mask=mask)
    project.close()
    with Project.open(project.folder) as reopened:
        assert (reopened.videos(), reopened.tracks(video)) == ([video], [track])
        assert (reopened.shapes(track)[3].mask == mask).all()
    assert video.frame(7)[0, 0, 0] == 7


@on_both_backends
def test_add_video_returns_existing_video_for_same_content(project, video, tmp_path):
    copy = shutil.copytree(video.source.path, tmp_path / "copy")
    assert project.add_video(video.source.path) == project.add_video(copy) == video


@on_both_backends
def test_duplicate_video_name_gets_suffix(project, video, tmp_path):
    (tmp_path / "other").mkdir()
    assert project.add_video(write_clip(tmp_path / "other" / "clip", shade=9)).name == "clip (2)"


@on_both_backends
def test_add_video_relinks_moved_video(project, video, tmp_path):
    track = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    moved = project.add_video(video.source.path.rename(tmp_path / "moved"))
    assert (project.tracks(moved), moved.frame(7)[0, 0, 0]) == ([track], 7)


@pytest.mark.parametrize("name", ["../../clip.mp4", "C:\\a\\视频 %d.mp4", "é" * 300 + ".mp4", ".."])
def test_upload_stays_inside_project_and_moves_with_it(project, tmp_path, name):
    uploaded = upload_video(project.context, name, [SAMPLE_CLIP.read_bytes()])
    assert uploaded.source.path.resolve().parents[1] == project.folder / "videos"
    project.close()
    with Project.open(project.folder.rename(tmp_path / "moved")) as moved:
        assert moved.videos()[0].frame(5).shape == (720, 1280, 3)


def test_oversized_upload_leaves_no_file(project, monkeypatch):
    monkeypatch.setattr(videos, "MAX_UPLOAD_BYTES", 1000)
    with pytest.raises(AnnotatorError, match="past the limit"):
        upload_video(project.context, "endless.mp4", iter(lambda: b"x" * 100, None))
    assert list(project.folder.rglob("*.mp4")) == []


@on_both_backends
def test_remove_video_deletes_upload_but_not_original(project, video, tracker):
    uploaded = upload_video(project.context, "clip.mp4", [SAMPLE_CLIP.read_bytes()])
    project.propagate(project.add_track(video, 0, "dog", mask=make_square_mask(5)))
    project.remove_video(video)
    project.remove_video(uploaded)
    assert (project.videos(), project.categories()) == ([], [])
    assert (video.source.path.exists(), uploaded.source.path.exists()) == (True, False)


@on_both_backends
def test_categories_ignore_case_and_spacing(project, video):
    names = ["dog", " Dog ", "DOG\t", "sheep  dog"]
    tracks = [project.add_track(video, 0, name, mask=make_square_mask(5)) for name in names]
    assert [track.category for track in tracks] == ["dog", "dog", "dog", "sheep dog"]
    project.rename(tracks[3], "collie")
    assert project.categories() == ["dog", "collie"]
    assert project.rename(tracks[3], "Collie").category == "Collie"  # no other track has it
    assert project.rename(tracks[0], "DOG").category == "dog"
    assert project.undo(video) == "Rename collie to Collie"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"click": (WIDTH, 5)}, r"click \(96, 5\) is outside the 96x32 frame"),
        ({"click": (-0.5, 5)}, "outside"),
        ({"click": (float("nan"), 5)}, "A click is the numbers x, y"),
        ({"click": "12"}, "A click is the numbers x, y"),
        ({"box": (30, 10, 10, 10)}, "not a width and a height"),
        ({"box": (200, 0, 300, 10)}, "outside"),
        ({"box": (1, 2, 3)}, "A box is the numbers"),
        ({"mask": np.zeros((HEIGHT, WIDTH), bool)}, "mask is empty"),
        ({"mask": np.ones((WIDTH, HEIGHT), bool)}, "32 rows and 96 columns"),
        ({"mask": np.full((HEIGHT, WIDTH), 0.1)}, "not float64"),
        ({}, "exactly one"),
        ({"click": (1, 1), "mask": make_square_mask(5)}, "exactly one"),
        ({"mask": make_square_mask(5), "frame": 60}, "frames are 0 to 59"),
        ({"mask": make_square_mask(5), "frame": -1}, "frames are 0 to 59"),
        ({"mask": make_square_mask(5), "category": " "}, "category is empty"),
        ({"mask": make_square_mask(5), "category": "a" * 101}, "at most 100"),
        ({"mask": make_square_mask(5), "category": "a\0b"}, "not text"),
    ],
)
def test_invalid_track_input_reports_cause_and_changes_nothing(
    project, video, options, expected_message
):
    before = get_last_change_id(project.context)
    with pytest.raises(AnnotatorError, match=expected_message):
        project.add_track(video, **{"frame": 0, "category": "dog"} | options)
    assert (get_last_change_id(project.context), project.tracks(video)) == (before, [])


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"tracker": "sam3"}, "Unknown tracker 'sam3'. Choose from: sam2"),
        ({"quality": "good"}, "fast, balanced, best"),
        ({"frames": range(70, 80)}, "no frame 70"),
        ({"frames": range(0, 50, 2)}, "no step"),
    ],
)
def test_invalid_tracking_options_are_rejected(project, video, options, expected_message):
    track = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    with pytest.raises(AnnotatorError, match=expected_message):
        project.propagate(track, **options)
    assert project.undo(video) == "Add dog"


@on_both_backends
def test_edit_from_stale_snapshot_is_rejected(project, video, monkeypatch):
    track = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    build_geometry = keyframes.build_geometry

    def build_geometry_during_edit(*args, **kwargs):
        project.mark_absent(track, 9)
        return build_geometry(*args, **kwargs)

    monkeypatch.setattr(keyframes, "build_geometry", build_geometry_during_edit)
    with pytest.raises(ConflictError):
        project.correct(track, 9, mask=make_square_mask(30))
    assert project.shapes(track)[9].box is None


def test_open_reports_invalid_directory_and_missing_model(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(AnnotatorError, match=r"Cannot make a project in .*file"):
        Project.open(tmp_path / "file" / "project")
    with pytest.raises(AnnotatorError, match=r"has no config\.json"):
        Project.open(tmp_path / "project", model=tmp_path)
    assert not (tmp_path / "project").exists()
