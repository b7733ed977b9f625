"""A full disk, a database crash and a missing video job give a clear error and lose no data."""

from pathlib import Path

import pytest

from annotator import AnnotatorError
from annotator.editing import ranges
from annotator.storage.errors import NotFoundError
from tests.support.namespaces import assert_tests_pass_in_namespace
from tests.support.scripted_tracker import (
    FRAME_COUNT,
    get_square_columns,
    make_square_mask,
    write_clip,
)
from tests.support.server import FAKE_MODELS_COMMAND, Server, wait_until
from tests.support.stored_projects import read_all_rows


def test_full_disk_loses_no_data():
    assert_tests_pass_in_namespace(Path(__file__).with_name("isolated_full_disk.py"))


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["postgresql"])
def test_server_survives_database_crash(project, postgres, tmp_path):
    video = project.add_video(write_clip(tmp_path / "clip", 200))
    track = project.add_track(video, 0, "dog", mask=make_square_mask(9))
    with Server(project.folder, command=FAKE_MODELS_COMMAND) as server:
        server.http.patch("api/tracks/1", json={"category": "wolf"}).raise_for_status()
        server.http.post("api/videos/1/propagate", json={}).raise_for_status()
        wait_until(lambda: project.context.get_job(1).done)
        postgres.crash()
        try:
            response = server.http.patch("api/tracks/1", json={"category": "never saved"})
            with pytest.raises(AnnotatorError, match=r"Cannot use the database .*refused"):
                project.rename(track, "never saved")
        finally:
            postgres.start()
        assert response.status_code == 503 and "database" in response.json()["error"]
        assert server.http.get("api/videos/1/sync").json()["tracks"][0]["category"] == "wolf"
        wait_until(lambda: not project.jobs())
    assert get_square_columns(project, track) == dict.fromkeys(range(200), 9)
    assert len(read_all_rows(project.context.database)["shape"]) == 200


def test_video_moved_during_tracking_fails_job_until_relinked(project, video, tracker, tmp_path):
    track = project.add_track(video, 0, "dog", mask=make_square_mask(9))
    clip, moved_clip = video.source.path, tmp_path / "away"
    tracker.call_once_at_frame(10, lambda: clip.rename(moved_clip))
    with pytest.raises(AnnotatorError, match=r"clip.* missing"):
        project.propagate(track)
    expected_rows = read_all_rows(project.context.database)
    for read_video in (lambda: video.frame(50), lambda: project.export("coco", tmp_path / "out")):
        with pytest.raises(AnnotatorError, match=r"clip.* missing"):
            read_video()
    assert (
        read_all_rows(project.context.database) == expected_rows and not (tmp_path / "out").exists()
    )
    assert [job.state for job in project.jobs()] == ["failed"]
    project.export("coco", tmp_path / "labels", pictures=False)
    project.relink(video, moved_clip)
    project.run_queue()
    assert get_square_columns(project, track) == dict.fromkeys(range(FRAME_COUNT), 9)


def test_edit_of_concurrently_removed_video_is_rejected(project, video, monkeypatch):
    track = project.add_track(video, 0, "dog", mask=make_square_mask(9))
    load_snapshot = ranges.load_snapshot

    def load_snapshot_then_remove_video(*arguments, **keywords):
        snapshot = load_snapshot(*arguments, **keywords)
        project.remove_video(video)
        return snapshot

    monkeypatch.setattr(ranges, "load_snapshot", load_snapshot_then_remove_video)
    with pytest.raises(NotFoundError, match="no video"):
        project.mark_absent(track, 3)
