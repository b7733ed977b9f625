"""Fair-share scheduling: the pure selection, then several authors' jobs on several workers."""

import threading
from collections import Counter
from queue import SimpleQueue

import pytest

from annotator.inference.requests import TrackFramesRequest
from annotator.storage.db.jobs import JobCandidate
from annotator.tracking import runner
from annotator.tracking.scheduler import select_next_job, should_preempt
from tests.support.scripted_tracker import get_square_columns, make_square_mask, write_clip

FRAME_COUNT = 14
TIMEOUT_SECONDS = 10


def make_candidate(job_id, author, *, is_new_correction=False, running_job_count=0):
    return JobCandidate(
        job_id=job_id,
        author=author,
        is_new_correction=is_new_correction,
        running_job_count=running_job_count,
    )


def test_no_candidates_selects_nothing():
    assert select_next_job([], {}) is None


@pytest.mark.parametrize(
    ("ann_fields", "bob_fields", "slice_start_times", "current_job_id", "expected_author"),
    [
        ({}, {"is_new_correction": True, "running_job_count": 3}, {"bob": 9}, 1, "bob"),
        ({"is_new_correction": True}, {"is_new_correction": True}, {"ann": 9}, 2, "ann"),
        ({"running_job_count": 1}, {}, {"bob": 9}, 1, "bob"),
        ({}, {}, {"ann": 9, "bob": 5}, 1, "bob"),
        ({}, {}, {"ann": 9}, 1, "bob"),
        ({"running_job_count": 1}, {"running_job_count": 1}, {"bob": 9}, 2, "bob"),
        ({}, {}, {}, None, "ann"),
    ],
    ids=[
        "new correction",
        "oldest correction",
        "fewest running jobs",
        "longest wait",
        "never run",
        "current job",
        "oldest job",
    ],
)
def test_selection_precedence(
    ann_fields, bob_fields, slice_start_times, current_job_id, expected_author
):
    candidates = [make_candidate(1, "ann", **ann_fields), make_candidate(2, "bob", **bob_fields)]
    for ordering in (candidates, candidates[::-1]):
        assert (
            select_next_job(ordering, slice_start_times, current_job_id).author == expected_author
        )


@pytest.mark.parametrize(
    ("next_job_id", "is_new_correction", "is_time_slice_over", "expected"),
    [
        (2, False, False, False),
        (2, False, True, True),
        (2, True, False, True),
        (1, True, True, False),
    ],
)
def test_preemption(next_job_id, is_new_correction, is_time_slice_over, expected):
    next_job = make_candidate(next_job_id, "ann", is_new_correction=is_new_correction)
    assert should_preempt(1, next_job, is_time_slice_over=is_time_slice_over) is expected


class SteppedEngine:
    """An engine that tracks one frame each time the test calls `step_frame`."""

    def __init__(self, engine):
        self._engine = engine
        self._requesting_authors = SimpleQueue()
        self._step_event = threading.Event()
        self._is_paused = True

    def is_ready(self):
        return True

    def execute(self, request):
        if isinstance(request, TrackFramesRequest):
            self._requesting_authors.put(request.source.path.name.partition("-")[0])
            assert not self._is_paused or self._step_event.wait(TIMEOUT_SECONDS)
            self._step_event.clear()
        return self._engine.execute(request)

    def wait_for_request(self):
        """Return the author of the job whose frame is requested next."""
        return self._requesting_authors.get(timeout=TIMEOUT_SECONDS)

    def step_frame(self):
        self._step_event.set()
        return self.wait_for_request()

    def run_freely(self):
        self._is_paused = False
        self._step_event.set()


class FakeCluster:
    def __init__(self, engines):
        self._engines = engines

    def count_workers(self):
        return len(self._engines)

    def get_engine(self, worker_index):
        return self._engines[worker_index]


@pytest.fixture
def enqueue_job(project, tracker, tmp_path):
    """Yield a function that gives an author a job in a new video. Every job must complete."""
    tracks = []

    def enqueue_author_job(author):
        clip = write_clip(tmp_path / f"{author}-{len(tracks)}", FRAME_COUNT, shade=len(tracks))
        track = project.add_track(project.add_video(clip), 0, "dog", mask=make_square_mask(9))
        project.acting_as(author).propagate(track, wait=False)
        tracks.append(track)

    yield enqueue_author_job
    for track in tracks:
        assert get_square_columns(project, track) == dict.fromkeys(range(FRAME_COUNT), 9)


@pytest.fixture
def engines(project, enqueue_job, monkeypatch):
    """Yield three engines, all running jobs of ann, who has a fourth job queued."""
    monkeypatch.setattr(runner, "POLL_INTERVAL_SECONDS", 0.02)
    monkeypatch.setattr(runner, "CLUSTER_TIME_SLICE_SECONDS", 0)
    for _ in range(4):
        enqueue_job("ann")
    context = project.context
    engines = [SteppedEngine(context.engine) for _ in range(3)]
    job_runner = runner.JobRunner(
        context.database, context.video_table, context.engine, FakeCluster(engines)
    )
    thread = threading.Thread(
        target=lambda: job_runner.run_queue(None, until_empty=True), daemon=True
    )
    thread.start()
    assert [engine.wait_for_request() for engine in engines] == ["ann"] * 3
    yield engines
    for engine in engines:
        engine.run_freely()
    thread.join()


def test_workers_are_shared_by_author_not_by_job(engines, enqueue_job):
    def step_all():
        return [engine.step_frame() for engine in engines]

    assert step_all() == ["ann"] * 3
    enqueue_job("bob")
    enqueue_job("bob")
    assert step_all() == step_all() == ["bob", "ann", "ann"]
    enqueue_job("cat")
    assignment = step_all()
    assert (sorted(assignment), step_all()) == (["ann", "bob", "cat"], assignment)
    enqueue_job("dan")
    enqueue_job("eve")
    assignments = [step_all() for _ in range(5)]
    assert all(len(set(authors)) == 3 for authors in assignments)
    frame_counts = Counter(author for authors in assignments for author in authors)
    assert len(frame_counts) == 5 and max(frame_counts.values()) - min(frame_counts.values()) <= 2
