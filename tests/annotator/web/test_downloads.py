"""The ZIP files that the page downloads."""

from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from annotator import Project
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats.common import input_files
from tests.annotator.datasets.builders import add_stored_track, list_visible_shapes, write_frames


def add_labelled_video(project, directory, frame_count):
    video = project.add_video(write_frames(directory, frame_count))
    add_stored_track(project, video, "dog", dict.fromkeys(range(frame_count), (1, 1, 5, 5)))
    return video


def download_export(client, format):
    response = client.post("/api/exports", json={"format": format}).json()
    return response, client.get(f"/{response['url']}").content


def test_cvat_download_has_one_zip_per_task_and_imports(client, project, tmp_path):
    videos = [add_labelled_video(project, tmp_path / f"v{count}", count) for count in (2, 3)]
    response, content = download_export(client, "cvat")
    assert (response["unreviewedShapes"], response["unknownFrames"]) == (5, 0)
    with ZipFile(BytesIO(content)) as archive:
        assert archive.namelist() == ["v2.zip", "v3.zip"]
        with ZipFile(archive.open("v2.zip")) as task:
            images = ["images/frame_000000.png", "images/frame_000001.png"]
            assert task.namelist() == ["annotations.xml", *images, "labels.json"]

    (tmp_path / "download.zip").write_bytes(content)
    with Project.open(tmp_path / "other") as other_project:
        copies = other_project.import_labels(tmp_path / "download.zip").videos
        assert [list_visible_shapes(other_project, copy) for copy in copies] == [
            list_visible_shapes(project, video) for video in videos
        ]


def test_nested_zip_files_share_size_limit(project, tmp_path, monkeypatch):
    monkeypatch.setattr(input_files, "RATIO_EXEMPT_BYTES", 2**20)
    with ZipFile(tmp_path / "outer.zip", "w") as archive:
        for name in ("a.zip", "b.zip"):
            with archive.open(name, "w") as file, ZipFile(file, "w", ZIP_DEFLATED) as inner:
                inner.writestr("annotations.xml", bytes(600_000))
    with pytest.raises(AnnotatorError, match=r"b\.zip.* times its size"):
        project.import_labels(tmp_path / "outer.zip")


def test_yolo_download_keeps_empty_validation_directory(client, project, tmp_path):
    add_labelled_video(project, tmp_path / "clip", 1)
    with ZipFile(BytesIO(download_export(client, "yolo")[1])) as archive:
        assert "images/val/" in archive.namelist()
