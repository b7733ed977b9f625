"""The project archive, and videos that move or change."""

import os
import shutil
import sqlite3
import zipfile
from contextlib import closing

import numpy as np
import pytest

from annotator import AnnotatorError, Project
from annotator.editing.categories import get_category_list
from tests.annotator.datasets.builders import (
    add_stored_track,
    decode_frame_index,
    list_visible_shapes,
    write_frames,
)
from tests.support.postgres import on_both_backends


@on_both_backends
def test_extracted_archive_opens_as_project_with_only_selected_videos(project, tmp_path):
    video = project.add_video(write_frames(tmp_path / "clip", 3))
    private_video = project.add_video(write_frames(tmp_path / "secret", 3, tint=1))
    add_stored_track(project, video, "dog", {0: (1, 1, 5, 5)})
    add_stored_track(
        project, private_video, "dog", {0: (1, 1, 5, 5)}, description="not for sharing"
    )
    project.export("archive", tmp_path / "all.zip", videos=[video])
    with pytest.raises(AnnotatorError, match="exists already"):
        project.export("archive", tmp_path / "all.zip")
    shutil.rmtree(tmp_path / "clip")

    shutil.unpack_archive(tmp_path / "all.zip", tmp_path / "there")
    database = (tmp_path / "there/project.sqlite").read_bytes()
    assert b"not for sharing" not in database
    assert bytes(tmp_path) not in database
    with Project.open(tmp_path / "there", create=False) as extracted:
        (copy,) = extracted.videos()
        assert (decode_frame_index(copy.frame(2)), list_visible_shapes(extracted, copy)) == (
            2,
            list_visible_shapes(project, video),
        )
        assert extracted.undo(copy) == "Draw"


def test_archive_import_restores_videos_colours_and_complete_ranges(
    project, target_project, tmp_path
):
    video = project.add_video(write_frames(tmp_path / "clip", 3))
    project.add_video(write_frames(tmp_path / "unlabelled", 1, tint=1) / "0.png")
    project.define_category("dog", colour="#123456")
    add_stored_track(project, video, "dog", dict.fromkeys(range(3), (1, 1, 5, 5)))
    project.mark_complete(video, range(2))
    project.export("archive", tmp_path / "out")
    shutil.rmtree(tmp_path / "clip")

    copy, image = target_project.import_labels(tmp_path / "out/project.zip").videos
    assert (copy.name, image.name, decode_frame_index(copy.frame(2))) == ("clip", "0.png", 2)
    assert list_visible_shapes(target_project, copy) == list_visible_shapes(project, video)
    assert target_project.complete_ranges(copy) == [range(2)]
    assert get_category_list(target_project.context).find_category("dog").colour == "#123456"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("UPDATE video SET path = '{outside}'", "without images"),
        ("CREATE VIEW endless AS SELECT 1", "not a project's database"),
        ("DROP TABLE track_version", "project.sqlite"),
        ("UPDATE shape SET counts = 'oooo0'", "do not add up"),
        ("UPDATE shape SET origin = 'a'", "project.sqlite"),
    ],
)
def test_archive_import_rejects_corrupt_database(
    labelled_project, target_project, tmp_path, statement, message
):
    labelled_project.export("archive", tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        archive.extractall(tmp_path / "a")
    with closing(sqlite3.connect(tmp_path / "a/project.sqlite")) as connection, connection:
        connection.execute(statement.format(outside=labelled_project.videos()[0].source.path))
        connection.execute("DELETE FROM digest")
    with pytest.raises(AnnotatorError, match=message):
        target_project.import_labels(tmp_path / "a")
    assert not target_project.videos()


def test_find_moved_matches_video_by_content(target_project, clip, tmp_path):
    add_stored_track(target_project, clip, "dog", {0: (1, 1, 5, 5)})
    decoy = write_frames(tmp_path / "disk/a/clip", 12, tint=1)
    new_path = shutil.move(clip.source.path, tmp_path / "disk/b/clip")
    assert "is missing" in target_project.video_problem(clip)
    with pytest.raises(AnnotatorError, match="is not the video that was added as clip"):
        target_project.relink(clip, decoy)

    (relinked,) = target_project.find_moved(tmp_path / "disk")
    assert (relinked.source.path, target_project.video_problem(clip)) == (new_path, None)
    assert (
        decode_frame_index(relinked.frame(3)),
        len(list_visible_shapes(target_project, relinked)),
    ) == (3, 1)


def test_frame_overwritten_with_same_size_is_detected(target_project, tmp_path):
    directory = write_frames(tmp_path / "bitmaps", 200, (8, 8), "{}.bmp")
    video = target_project.add_video(directory)
    add_stored_track(target_project, video, "dog", {1: (1, 1, 5, 5)})
    original = video.frame(1)
    os.utime(directory / "1.bmp", (1, 1))
    assert np.array_equal(video.frame(1), original)

    shutil.copyfile(
        directory / "2.bmp", directory / "1.bmp"
    )  # one that the fingerprint does not sample
    assert "has changed" in target_project.video_problem(video)
    for action in (
        lambda: video.frame(1),
        lambda: target_project.export("coco", tmp_path / "out"),
        lambda: target_project.export("archive", tmp_path / "out"),
        lambda: target_project.add_video(directory),
    ):
        with pytest.raises(AnnotatorError, match="change"):
            action()
