"""The behaviours of Windows that can be simulated on any system."""

import mimetypes
import ntpath
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import closing, suppress
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace
from zipfile import ZipFile

import psutil
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from annotator import AnnotatorError, Project
from annotator.inference.worker_client import WorkerClient
from annotator.sample import SAMPLE_CLIP
from annotator.storage.formats.common import input_files
from annotator.videos import sanitize_file_name, upload_video
from tests.support.app_client import create_client
from tests.support.requirements import ROOT

PATH_TOKENS = ["/", "\\", ".", "..", " ", "C:", "D:", "x", "?", "aux"]


@pytest.fixture
def _forbid_deleting_open_files(monkeypatch):
    unlink = os.unlink

    def unlink_if_closed(path, **options):
        if Path(path).name in {Path(file.path).name for file in psutil.Process().open_files()}:
            raise PermissionError(path)
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", unlink_if_closed)


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from(PATH_TOKENS), max_size=7).map("".join))
@example("./C:/x")
@example(".\\C:x")
@example("x/.. /.. /x")
def test_accepted_path_stays_inside_windows_directory(name):
    root = PureWindowsPath("D:/project/upload")
    assert not ntpath.isreserved(sanitize_file_name(name))
    with suppress(ValueError):
        path = root / input_files.parse_relative_path(name)
        assert path.is_relative_to(root)
        assert all(part.strip(". ") for part in path.parts)


def test_zip_member_with_drive_is_rejected(project, tmp_path):
    with ZipFile(tmp_path / "labels.zip", "w") as archive:
        archive.writestr("./C:/x.json", "{}")
    with pytest.raises(AnnotatorError, match="reaches outside"):
        project.import_labels(tmp_path / "labels.zip")


@pytest.mark.parametrize("name", ["clip/12:30:00.jpg", "clip/NUL", "aux.txt"])
def test_reserved_name_is_rejected_only_on_windows(monkeypatch, name):
    monkeypatch.setattr(input_files, "sys", SimpleNamespace(platform="linux"))
    assert str(input_files.parse_relative_path(name)) == name
    monkeypatch.setattr(input_files, "sys", SimpleNamespace(platform="win32"))
    with pytest.raises(ValueError, match="not a valid file name on Windows"):
        input_files.parse_relative_path(name)


@pytest.mark.usefixtures("_forbid_deleting_open_files")
def test_removed_upload_is_deleted_although_it_was_read(project):
    video = upload_video(project.context, "clip.mp4", [SAMPLE_CLIP.read_bytes()])
    video.frame(3)
    project.remove_video(video)
    assert not video.source.path.parent.exists()


@pytest.mark.usefixtures("_forbid_deleting_open_files")
def test_removed_upload_that_was_open_elsewhere_is_deleted_later(project):
    video = upload_video(project.context, "clip.mp4", [SAMPLE_CLIP.read_bytes()])
    with video.source.path.open("rb"):
        project.remove_video(video)
    assert video.source.path.exists()
    added_again = upload_video(project.context, "clip.mp4", [SAMPLE_CLIP.read_bytes()])
    Project.open(project.folder).close()
    assert list(project.folder.glob("videos/*")) == [added_again.source.path.parent]


def test_page_files_ignore_wrong_system_media_types(project):
    import gradio  # noqa: F401  (importing it resets the table)

    expected_types = {"sign-in.js": "text/javascript", "theme.css": "text/css"}
    expected_types |= {"icon.svg": "image/svg+xml", "sign-in.html": "text/html"}
    for name in expected_types:
        mimetypes.add_type("text/plain", Path(name).suffix)
    client = create_client(project)
    for name, expected_type in expected_types.items():
        assert client.get(f"/editor/{name}").headers["content-type"].startswith(expected_type)


def test_app_runs_from_checkout_without_symlinks(tmp_path):
    shutil.copy(ROOT / "app.py", tmp_path)
    ignore = shutil.ignore_patterns("models", "storage", "*.mp4", "*.safetensors", "*.jpg")
    for name in ("annotator", "models", "storage"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=ignore)
    for name in ("models", "storage"):
        (tmp_path / "annotator" / name).write_text(f"../{name}")
    # -S disables the editable install, which would supply the two packages.
    command = [sys.executable, "-S", "app.py", "--help"]
    environment = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "Start the editor" in process.stdout, process.stderr


def test_worker_has_no_pipe_on_standard_input(monkeypatch):
    """A pending read of it would deadlock the loading of numpy's and scipy's DLLs."""
    stdin_arguments = []

    def record_stdin(*_, stdin=None, **__):
        stdin_arguments.append(stdin)
        raise InterruptedError

    monkeypatch.setattr(subprocess, "Popen", record_stdin)
    with closing(WorkerClient(print, print)) as client, pytest.raises(InterruptedError):
        client.run_command(None)
    assert stdin_arguments == [subprocess.DEVNULL]
