"""Atomic writes and temporary directories."""

import os
import time

import pytest

from annotator.storage.files import atomic_write, create_temporary_directory


@pytest.mark.parametrize("fsync", [False, True])
def test_atomic_write_replaces_file_at_end_of_block(tmp_path, fsync):
    path = tmp_path / "index.npz"
    path.write_text("old")
    with atomic_write(path, fsync=fsync) as temporary_path:
        assert (temporary_path.suffix, temporary_path.exists()) == (".npz", False)
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("content", [None, "partial"])
def test_atomic_write_keeps_old_file_on_error(tmp_path, content):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as temporary_path:
        if content:
            temporary_path.write_text(content)
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_atomic_write_removes_temporary_file_if_rename_fails(tmp_path):
    path = tmp_path / "directory"
    path.mkdir()
    with pytest.raises(OSError), atomic_write(path) as temporary_path:
        temporary_path.write_text("new")
    assert list(tmp_path.iterdir()) == [path]


def test_atomic_write_isolates_concurrent_writers(tmp_path):
    path = tmp_path / "file.txt"
    with atomic_write(path) as outer_path:
        outer_path.write_text("outer")
        with atomic_write(path) as inner_path:
            inner_path.write_text("inner")
        assert path.read_text() == "inner"
    assert path.read_text() == "outer"


def test_atomic_write_reuses_fixed_temporary_path(tmp_path):
    path, leftover_path = tmp_path / "checkpoint.pt", tmp_path / "checkpoint.partial"
    leftover_path.write_text("from a killed process")
    with atomic_write(path, temporary_path=leftover_path) as temporary_path:
        temporary_path.write_text("new")
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_create_temporary_directory_deletes_only_stale_directories(tmp_path):
    stale, active = create_temporary_directory(tmp_path), create_temporary_directory(tmp_path)
    (active / "upload.mp4").touch()
    (unrelated := tmp_path / "videos").mkdir()
    two_days_ago = time.time() - 48 * 3600
    for directory in (stale, active, unrelated):
        os.utime(directory, (two_days_ago, two_days_ago))
    new = create_temporary_directory(tmp_path)
    assert set(tmp_path.iterdir()) == {active, unrelated, new}
