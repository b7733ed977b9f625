"""The server process: its video decoder, its upload limit and its model subprocess."""

from contextlib import closing
from http.client import HTTPConnection

import cv2
import numpy as np
import pytest

from annotator.storage.video import MAX_UPLOAD_BYTES
from tests.support.edge_case_videos import load_corpus, load_corpus_subset, read_test_pattern
from tests.support.server import FAKE_MODELS_COMMAND, REAL_MODELS_COMMAND, Server, wait_until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("project"), command=FAKE_MODELS_COMMAND) as server:
        yield server


def upload_video(server, path):
    return server.http.post("/api/videos", params={"name": path.name}, content=path.read_bytes())


@pytest.mark.parametrize(
    "load_videos", [load_corpus_subset, pytest.param(load_corpus, marks=pytest.mark.slow)]
)
def test_uploaded_videos_serve_exact_frames(server, load_videos):
    directory, specs = load_videos()
    rng = np.random.default_rng(0)
    for spec in (spec for spec in specs if not spec.broken):
        video = upload_video(server, directory / spec.file).json()
        assert video["frameCount"] == spec.frames, spec.file
        for frame in {0, spec.frames - 1, *rng.integers(spec.frames, size=12)}:
            jpeg = server.http.get(f"/api/videos/{video['id']}/frames/{frame}").content
            image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR_RGB)
            pattern = read_test_pattern(image)
            assert (pattern.index, pattern.rotation) == (spec.first_index + frame, 0), spec.file


def test_broken_uploads_are_rejected_and_deleted(server):
    directory, specs = load_corpus()
    broken_names = [spec.file for spec in specs if spec.broken]
    assert broken_names
    initial_state = server.http.get("/api/videos").json()
    for name in broken_names:
        assert name in upload_video(server, directory / name).json()["error"]
        assert server.http.get("/api/videos").json() == initial_state
        assert list(server.project_directory.rglob(name)) == []


def test_oversized_upload_is_rejected_before_its_body(server):
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        headers = {"Content-Length": MAX_UPLOAD_BYTES + 1}
        connection.request("POST", "/api/videos?name=a.mp4", None, headers)
        assert b"the limit of 64 GiB" in connection.getresponse().read()


@pytest.mark.parametrize(
    ("command", "frames"),
    [
        pytest.param(FAKE_MODELS_COMMAND, range(132), id="fake"),
        pytest.param(REAL_MODELS_COMMAND, range(100, 132), id="real", marks=pytest.mark.slow),
    ],
)
def test_job_survives_killed_model_process(tmp_path, command, frames):
    with Server(tmp_path, command=command) as server:

        def list_jobs():
            return server.http.get("/api/videos/1/sync").json()["jobs"]

        keyframe = {"frame": 100, "category": "rabbit", "click": [450, 450]}
        track_id = server.http.post("/api/videos/1/tracks", json=keyframe).json()["track"]["id"]
        options = {"tracks": [track_id], "frames": [frames.start, frames.stop]}
        server.http.post("/api/videos/1/propagate", json=options)
        wait_until(lambda: list_jobs()[0]["done"], timeout=600)
        model_process = server.get_model_process()
        model_process.suspend()
        remaining_count = sum(job["remaining"] for job in list_jobs())
        model_process.kill()
        assert remaining_count > 0
        wait_until(lambda: not list_jobs(), timeout=600)
        query = {"start": frames.start, "count": len(frames)}
        shapes = server.http.get("/api/videos/1/shapes", params=query).json()
    assert [shape["frame"] for shape in shapes if shape["box"]] == list(frames)
