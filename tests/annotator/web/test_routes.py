"""Error responses, uploads and change notifications."""

import json

import pytest

from annotator.storage.errors import AnnotatorError, ConflictError, NotFoundError, UnavailableError
from annotator.web.status import ChangeMonitor
from tests.annotator.datasets.builders import write_frames


def create_upload(client):
    """Return the URL path of a new upload."""
    return f"/api/uploads/{client.post('/api/uploads').json()['upload']}"


@pytest.mark.usefixtures("video")
@pytest.mark.parametrize(
    ("path", "body", "expected_status", "expected_text"),
    [
        ("/api/videos/1/frames/999", None, 400, "0 to 59"),
        ("/api/videos/999/sync", None, 404, "no video 999"),
        (f"/api/videos/{10**30}/sync", None, 422, "video_id"),
        ("/api/videos/1/tracks", {"frame": 0, "click": [5000, 5]}, 400, "outside"),
        ("/api/videos/1/tracks", {"frame": "first"}, 422, "frame"),
        ("/api/videos/1/propagate", {"tracker": "kcf"}, 400, "Unknown tracker"),
        ("/api/exports", {"format": "../x"}, 400, "Unknown export format"),
    ],
)
def test_bad_request_reports_its_cause(client, path, body, expected_status, expected_text):
    response = client.request("POST" if body else "GET", path, json=body)
    assert response.status_code == expected_status
    assert expected_text in response.json()["error"]


def test_undecodable_body_gets_error_response(client):
    headers = {"Content-Type": "application/json"}
    response = client.post("/api/exports", content=b'{"format": "\xff"}', headers=headers)
    assert (response.status_code, list(response.json())) == (400, ["error"])


def test_error_subclass_gets_status_of_its_base(project, client, monkeypatch):
    statuses = {AnnotatorError: 400, NotFoundError: 404, ConflictError: 409, UnavailableError: 503}
    for base_type, expected_status in statuses.items():

        def raise_subclass(*_, base_type=base_type):
            raise type("DerivedError", (base_type,), {})("The cause.")

        monkeypatch.setattr(type(project), "undo", raise_subclass)
        response = client.post("/api/undo")
        assert (response.status_code, response.json()) == (expected_status, {"error": "The cause."})


def test_upload_rejects_paths_outside_its_directory(client, tmp_path):
    for field_name in ("../out.txt", "..%2Fout.txt", "a/../../out.txt", "."):
        response = client.post(create_upload(client), files={field_name: b"1"})
        assert response.status_code == 400, field_name
    assert not list(tmp_path.rglob("out.txt"))


def test_import_reads_no_images_beside_upload(project, client):
    labels = {"categories": [], "images": [{"id": 1, "file_name": "0.png"}], "annotations": []}
    upload_path = create_upload(client)
    client.post(upload_path, files={"a.json": json.dumps(labels).encode()})
    write_frames(project.folder / "temporary" / upload_path.rpartition("/")[2], 1)
    assert "without images" in client.post(f"{upload_path}/import", json={}).json()["error"]


def test_change_monitor_names_changed_videos(project, client, video):
    monitor = ChangeMonitor(project.context)
    first_change_id = client.portal.call(monitor.poll_last_change_id, 0)
    assert monitor.get_videos_changed_after(None) is None
    assert monitor.get_videos_changed_after(first_change_id) == []
    project.mark_complete(video, range(5))
    assert client.portal.call(monitor.poll_last_change_id, 3600) == first_change_id
    assert client.portal.call(monitor.poll_last_change_id, 0) > first_change_id
    assert monitor.get_videos_changed_after(first_change_id) == [video.id]
