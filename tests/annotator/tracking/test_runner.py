"""The job queue: persistence, ordering, failures and leases."""

import pytest

from annotator import AnnotatorError, Project
from annotator.inference.errors import WorkerLostError
from annotator.storage.db import jobs
from annotator.tracking import propagation, runner
from tests.support.scripted_tracker import FRAME_COUNT, make_square_mask, write_clip

pytestmark = [
    pytest.mark.usefixtures("tracker"),
    pytest.mark.parametrize(
        "backend", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]
    ),
]


@pytest.fixture
def tracks(project, tmp_path):
    clips = [write_clip(tmp_path / f"clip{shade}", shade=shade) for shade in range(3)]
    return [
        project.add_track(project.add_video(clip), 0, "dog", mask=make_square_mask(9))
        for clip in clips
    ]


def count_shapes(project, tracks):
    return [len(project.shapes(track)) for track in tracks]


def test_queue_survives_restart(project, tracks):
    queued_jobs = project.propagate(tracks, wait=False)
    assert [(job.state, job.remaining) for job in queued_jobs] == [("queued", FRAME_COUNT - 1)] * 3
    project.close()
    with Project.open(project.folder) as reopened:
        reopened.run_queue()
        assert count_shapes(reopened, tracks) == [FRAME_COUNT] * 3
        assert reopened.jobs() == []


def test_queued_jobs_estimate_time_from_measured_speed(project, tracks, tracker):
    assert project.propagate(tracks, wait=False)[1].seconds_left is None
    snapshot = []
    tracker.call_once_at_frame(31, lambda: snapshot.extend(project.jobs()))
    project.run_queue()
    assert [job.state for job in snapshot] == ["running", "queued", "queued"]
    assert snapshot[0].seconds_left > 0
    assert snapshot[1].seconds_left == pytest.approx(snapshot[0].seconds_left * 59 / 29)


def test_correction_preempts_running_job(project, tracks, tracker):
    project.propagate(tracks[2])
    project.propagate(tracks[0], wait=False)
    tracker.starts.clear()
    tracker.call_once_at_frame(
        10, lambda: project.correct(tracks[2], 50, mask=make_square_mask(9), wait=False)
    )
    project.run_queue()
    assert [state.frame for state in tracker.starts] == [1, 51, 49]  # the first job kept its state


def test_failed_job_waits_for_retry_and_others_run(project, tracks, tmp_path):
    queued_jobs = project.propagate(tracks, wait=False)
    moved_clip = (tmp_path / "clip1").rename(tmp_path / "moved")
    with Project.open(project.folder) as reopened:
        reopened.run_queue()
    assert count_shapes(project, tracks) == [FRAME_COUNT, 1, FRAME_COUNT]
    (failed_job,) = project.jobs()
    assert (failed_job.id, failed_job.state) == (queued_jobs[1].id, "failed")
    assert "missing" in failed_job.error
    project.add_video(moved_clip)
    project.run_queue()
    assert (count_shapes(project, tracks), project.jobs()) == ([FRAME_COUNT] * 3, [])


@pytest.mark.parametrize("wait", [True, False])
def test_keyboard_interrupt_leaves_job_queued(project, tracks, tracker, wait):
    def raise_interrupt():
        raise KeyboardInterrupt

    tracker.call_once_at_frame(10, raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        project.propagate(tracks[0], wait=wait)
        project.run_queue()
    assert (len(project.shapes(tracks[0])), project.jobs()[0].state) == (10, "queued")
    project.run_queue()
    assert len(project.shapes(tracks[0])) == FRAME_COUNT


def test_worker_whose_lease_was_taken_cannot_write(project, tracks, tracker, monkeypatch):
    def take_over_lease():
        with project.context.database.write() as connection:
            assert not jobs.acquire_lease(connection, 1, "another machine")
            expiry_time = jobs.time.time() + jobs.LEASE_SECONDS + 1
            monkeypatch.setattr(jobs.time, "time", lambda: expiry_time)
            assert jobs.acquire_lease(connection, 1, "another machine")

    tracker.call_once_at_frame(10, take_over_lease)
    (job,) = project.propagate(tracks[0])
    assert (job.state, len(project.shapes(tracks[0]))) == ("running", 10)


def test_authors_alternate_and_keep_tracker_states(project, tracks, tracker, monkeypatch):
    monkeypatch.setattr(runner, "TIME_SLICE_SECONDS", 0)
    ann, bob = project.acting_as("ann"), project.acting_as("bob")
    ann.propagate(tracks[:2], frames=range(12), wait=False)
    tracker.call_once_at_frame(5, lambda: bob.propagate(tracks[2], frames=range(4), wait=False))
    project.run_queue()
    order = [frame for frame, _ in tracker.steps]
    assert order == [1, 2, 3, 4, 5, 1, 6, 2, 7, 3, 8, 9, 10, 11, *range(1, 12)]
    assert len(tracker.starts) == 3


def test_long_correction_does_not_block_other_author(project, tracks, tracker, monkeypatch):
    monkeypatch.setattr(runner, "TIME_SLICE_SECONDS", 0)
    project.propagate(tracks[0], frames=range(8))
    project.acting_as("bob").propagate(tracks[1], frames=range(3), wait=False)
    project.acting_as("ann").correct(tracks[0], 0, mask=make_square_mask(50), wait=False)
    tracker.steps.clear()
    project.run_queue()
    assert [frame for frame, _ in tracker.steps] == [1, 1, 2, 2, 3, 4, 5, 6, 7]


def test_removing_video_ends_its_job_without_error(project, tracks, tracker, caplog):
    project.propagate(tracks[:2], frames=range(8), wait=False)
    tracker.call_once_at_frame(
        3, lambda: project.remove_video(project.context.get_video(tracks[0].video_id))
    )
    project.run_queue()
    assert (count_shapes(project, tracks[1:2]), project.jobs(), caplog.text) == ([8], [], "")


def test_job_fails_with_unprintable_error_message(project, tracks, tracker):
    def raise_error():
        raise AnnotatorError("Cannot read caf\udce9\0.")

    tracker.call_once_at_frame(1, raise_error)
    with pytest.raises(AnnotatorError, match="Cannot read"):
        project.propagate(tracks[0])
    assert [job.error for job in project.jobs()] == ["Cannot read caf  ."]


def test_evicted_propagation_is_closed_and_reinitialised(project, tracks, tracker, monkeypatch):
    monkeypatch.setattr(runner, "TIME_SLICE_SECONDS", 0)
    monkeypatch.setattr(propagation, "_PROPAGATION_CACHE_SIZE", 1)
    for author, track in zip(("ann", "bob", "cat"), tracks, strict=True):
        project.acting_as(author).propagate(track, frames=range(4), wait=False)
    sessions, session_counts = project.context.engine._models.tracking_sessions, []
    tracker.on_frame = lambda frame: session_counts.append(len(sessions))
    project.run_queue()
    assert count_shapes(project, tracks) == [4] * 3
    assert (max(session_counts), len(sessions)) == (2, 0)
    assert len(tracker.starts) > 3


@pytest.mark.parametrize(("crash_count", "expected_states"), [(2, []), (3, ["failed"])])
def test_job_survives_two_consecutive_worker_crashes(
    project, tracks, tracker, crash_count, expected_states
):
    crashes = [WorkerLostError("The worker crashed.")] * crash_count

    def crash_at_frame_3(frame):
        if frame == 3 and crashes:
            project.context.engine._models.tracking_sessions.clear()
            raise crashes.pop()

    tracker.on_frame = crash_at_frame_3
    project.propagate(tracks[0], frames=range(6), wait=False)
    project.run_queue()
    assert [job.state for job in project.jobs()] == expected_states
    assert [state.frame for state in tracker.starts] == [1, 3, 3]
