"""Tests on a full disk. `test_fault_recovery.py` runs them in a mount namespace."""

import shutil
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from annotator import AnnotatorError, Project
from annotator.review.queries import get_video_progress
from annotator.sample import SAMPLE_CLIP
from annotator.videos import upload_video
from tests.support.requirements import require
from tests.support.scripted_tracker import (
    FRAME_COUNT,
    get_square_columns,
    make_square_mask,
    write_clip,
)
from tests.support.stored_projects import assert_database_intact, read_all_rows

DISK_FULL_PATTERN = r"disk is full|No space left"


@pytest.fixture
def disk():
    with tempfile.TemporaryDirectory() as directory:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", directory], check=True)
        yield Path(directory)
        subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(disk):
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(9 * 2**20))


def test_sqlite_project_is_intact_after_full_disk(disk, tracker, tmp_path):
    (tmp_path / "gt.txt").write_text("1,1,1,1,9,9,1,1,1")
    with Project.open(disk / "project") as project:
        video = project.add_video(write_clip(tmp_path / "clip"))
        track = project.add_track(video, 0, "dog", mask=make_square_mask(9))
        tracker.call_once_at_frame(10, lambda: fill_disk(disk))
        with pytest.raises(AnnotatorError, match=DISK_FULL_PATTERN):
            project.propagate(track)
        expected_rows = read_all_rows(project.context.database)
        for write_operation in (
            lambda: project.correct(track, 3, mask=make_square_mask(20)),
            lambda: project.undo(video),
            lambda: project.import_labels(tmp_path / "gt.txt", "mot"),
            lambda: project.add_video(SAMPLE_CLIP),
            lambda: upload_video(project.context, "clip.mp4", [SAMPLE_CLIP.read_bytes()]),
            lambda: project.export("coco", disk / "out"),
            lambda: project.export("archive", disk / "out.zip"),
            lambda: project.backup(disk / "backup"),
            lambda: Project.open(disk / "project" / "another"),
        ):
            with pytest.raises(AnnotatorError, match=DISK_FULL_PATTERN):
                write_operation()
        assert read_all_rows(project.context.database) == expected_rows
        assert sorted(path.name for path in disk.iterdir()) == ["filler", "project"]
        assert get_video_progress(project.context)[video.id].track_count == 1
        assert len(project.shapes(track)) == 10
        project.backup(tmp_path / "rescued")
        (disk / "filler").unlink()
        project.propagate(track)
        assert_database_intact(project)
        assert get_square_columns(project, track) == dict.fromkeys(range(FRAME_COUNT), 9)
    fill_disk(disk)
    with pytest.raises(AnnotatorError, match=DISK_FULL_PATTERN):
        Project.open(project.folder)


def test_postgresql_project_is_intact_after_full_disk(disk, request, tmp_path):
    has_user_mapping = Path("/proc/self/uid_map").read_text().split()[2] != "1"
    require(has_user_mapping, "only root can run PostgreSQL here")
    postgres = request.getfixturevalue("postgres")
    (disk / "tables").mkdir()
    shutil.chown(disk / "tables", "postgres")
    postgres.execute(postgres.url, f"CREATE TABLESPACE small LOCATION '{disk / 'tables'}'")
    url = postgres.create_database() + "%20-cdefault_tablespace%3Dsmall"
    with Project.open(tmp_path / "project", database=url) as project:
        video = project.add_video(write_clip(tmp_path / "clip"))
        project.add_track(video, 0, "dog", mask=make_square_mask(9))
        fill_disk(disk)
        with pytest.raises(AnnotatorError, match=DISK_FULL_PATTERN):
            for track_count in count(1):  # noqa: B007
                project.add_track(video, 0, "dog", mask=make_square_mask(9))
        (disk / "filler").unlink()
        project.add_track(video, 0, "dog", mask=make_square_mask(9))
        columns = [get_square_columns(project, track) for track in project.tracks(video)]
        assert columns == [{0: 9}] * (track_count + 1)
