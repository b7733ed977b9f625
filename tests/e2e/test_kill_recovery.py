"""Recovery from SIGKILL at injected points inside writes and, in the slow tier, at random."""

import json
import random
import shutil
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import httpx
import psutil
import pytest
import sqlalchemy as sa

from annotator import AnnotatorError, Project
from annotator.review.queries import get_video_progress
from annotator.storage.db.schema import job_table, shape_table
from tests.support.killable_process import (
    FileKillPoint,
    SqlKillPoint,
    assert_killed_at_kill_point,
    kill_process,
    start_command,
)
from tests.support.postgres import PASSWORD, find_free_port, on_both_backends
from tests.support.scripted_tracker import (
    FRAME_COUNT,
    get_square_columns,
    make_square_mask,
    write_clip,
)
from tests.support.server import wait_until
from tests.support.stored_projects import assert_database_intact, read_all_rows, restore_project

RANDOM_KILL_COUNT = 5  # in each test, on each database
DATASET_TRACK_COUNT = 70  # enough for an import to take several transactions
DATASET_SHAPE_COUNT = DATASET_TRACK_COUNT * FRAME_COUNT
NO_KILL = None  # among kill points: a run that completes


def with_kill_points(*kill_points):
    """Parametrize `kill_points`: these by default, and None, for random kills, in the slow tier."""
    return pytest.mark.parametrize(
        "kill_points",
        [
            pytest.param(kill_points, id="injected"),
            pytest.param(None, id="random", marks=pytest.mark.slow),
        ],
    )


@pytest.fixture
def rng(request):
    return random.Random(f"{request.node.name} {request.config.getoption('seed')}")


@pytest.fixture
def project_options(project, database):
    return ("--project", project.folder, "--database", database)


@pytest.fixture
def mot_file(tmp_path):
    rows = (
        f"{frame + 1},{track_id},{track_id},1,9,9,1,1,1"
        for frame in range(FRAME_COUNT)
        for track_id in range(1, DATASET_TRACK_COUNT + 1)
    )
    (tmp_path / "gt.txt").write_text("\n".join(rows))
    return tmp_path / "gt.txt"


@contextmanager
def run_server(project_options, kill_point=None):
    """Yield the server's process and an HTTP client for its API. Kill the server on exit."""
    port = find_free_port()
    server = start_command("serve", "--port", port, *project_options, kill_point=kill_point)
    options = {"base_url": f"http://127.0.0.1:{port}/api/", "timeout": 120, "trust_env": False}

    def is_listening():
        assert server.is_alive()
        with suppress(httpx.ConnectError):
            return http.get("trackers")

    try:
        with httpx.Client(**options, verify=False) as http:  # plain HTTP: no certificates to load
            wait_until(is_listening)
            yield server, http
        if kill_point:
            assert_killed_at_kill_point(server)
    finally:
        kill_process(server)


def iter_killed_runs(make_arguments, kill_points, rng):
    """Run a command repeatedly and kill it. After each run, yield whether it completed."""
    if kill_points is None:
        yield from iter_randomly_killed_runs(make_arguments, rng)
        return
    for kill_point in kill_points:
        process = start_command(*make_arguments(), kill_point=kill_point)
        if kill_point:
            assert_killed_at_kill_point(process)
        else:
            process.join()
            assert process.exitcode == 0
        yield process.exitcode == 0


def iter_randomly_killed_runs(make_arguments, rng):
    """The first run completes, and its duration bounds the times of the kills."""
    duration, kill_count = None, 0
    while kill_count < RANDOM_KILL_COUNT:
        process, start_time = start_command(*make_arguments()), time.monotonic()
        process.join(duration and rng.uniform(0, duration))
        if kill_process(process):
            kill_count += 1
        else:
            duration = time.monotonic() - start_time
        yield process.exitcode == 0


def count_shapes_by_job(project):
    """Return each job's number of shape versions, and of distinct frames among them."""
    query = (
        sa.select(sa.func.count(), sa.func.count(shape_table.c.frame.distinct()))
        .join_from(shape_table, job_table, job_table.c.operation_id == shape_table.c.operation_id)
        .group_by(job_table.c.id)
    )
    with project.context.database.read() as connection:
        return connection.execute(query).all()


@on_both_backends
@with_kill_points(SqlKillPoint(r"INSERT INTO shape\b", 4))
def test_acknowledged_edits_survive_server_kill(project, video, project_options, kill_points, rng):
    track = project.add_track(video, 0, "dog", box=(0, 0, 9, 9), boxes_only=True)
    states = [{0: 0}]  # the keyframes' columns after each active operation

    def choose_edit():
        """Return the path and body of a random edit, and `states` after it."""
        frame, column, choice = rng.randrange(FRAME_COUNT), rng.randrange(80), rng.random()
        if choice < 0.2 and len(states) > 1:
            return "videos/1/undo", {}, states[:-1]
        if choice < 0.4:
            state = states[-1] | dict.fromkeys(range(frame, FRAME_COUNT))
            return "tracks/1/absent", {"start": frame, "stop": FRAME_COUNT}, [*states, state]
        body = {"box": (column, 0, column + 9, 9)}
        return f"tracks/1/frames/{frame}/correct", body, [*states, states[-1] | {frame: column}]

    for kill_point in kill_points or [None] * RANDOM_KILL_COUNT:
        with (
            run_server(project_options, kill_point) as (server, http),
            suppress(httpx.TransportError),
        ):
            for request_index in count():
                if request_index == 2 and not kill_point:
                    threading.Timer(rng.uniform(0, 0.2), server.kill).start()
                path, body, unacknowledged_states = choose_edit()
                http.post(path, json=body).raise_for_status()
                states = unacknowledged_states
        with Project.open(project.folder) as reopened:
            assert_database_intact(reopened)
            history = reopened.history(video, 10_000)
            active_count = sum(operation.state == "active" for operation in history)
            # A random kill may fall between a commit and its response. A kill point precedes both.
            if not kill_point and active_count == len(unacknowledged_states):
                states = unacknowledged_states
            assert active_count == len(states)
            shapes = reopened.shapes(track).values()
        expected = {frame: column for frame, column in states[-1].items() if column is not None}
        keyframes = [shape for shape in shapes if shape.is_keyframe and shape.box]
        assert {keyframe.frame: keyframe.box[0] for keyframe in keyframes} == expected


@on_both_backends
def test_job_commits_shapes_and_position_together(project, video, project_options, rng):
    track = project.add_track(video, 20, "dog", mask=make_square_mask(9))
    (job,) = project.propagate(track, wait=False)
    kill_points = [
        SqlKillPoint(r"UPDATE leg\b", 2),  # the second batch's shapes and position are written
        SqlKillPoint(r'INSERT INTO "?change\b', 2),  # a batch's shapes are, but not its position
        NO_KILL,
    ]
    for has_completed in iter_killed_runs(lambda: ("work", *project_options), kill_points, rng):
        assert_database_intact(project)
        job = project.context.get_job(job.id)
        assert job.done == len(project.shapes(track)) - 1 > 0
        assert (job.remaining == 0) == has_completed
    assert count_shapes_by_job(project) == [(FRAME_COUNT - 1, FRAME_COUNT - 1)]
    assert get_square_columns(project, track) == dict.fromkeys(range(FRAME_COUNT), 9)


@pytest.mark.slow
@on_both_backends
def test_jobs_resume_after_server_or_model_worker_kill(project, tmp_path, project_options, rng):
    frame_count = 200
    video = project.add_video(write_clip(tmp_path / "clip", frame_count))
    track = project.add_track(video, 70, "dog", mask=make_square_mask(9))
    queued_jobs = []

    def get_last_job():
        return project.context.get_job(queued_jobs[-1].id)

    def wait_for_progress():
        if not project.jobs():
            queued_jobs.extend(project.propagate(track, again=True, wait=False))
        done_count = get_last_job().done
        wait_until(lambda: (job := get_last_job()).done > done_count or not job.remaining)
        time.sleep(rng.uniform(0, 0.3))

    for kills_worker in (True, True, False):
        with run_server(project_options) as (server, _):
            wait_for_progress()
            if kills_worker:
                (worker,) = psutil.Process(server.pid).children()
                worker.kill()
                wait_for_progress()
        assert_database_intact(project)
    with run_server(project_options):
        wait_until(lambda: not project.jobs())
    assert count_shapes_by_job(project) == [(frame_count - 1, frame_count - 1)] * len(queued_jobs)
    assert get_square_columns(project, track) == dict.fromkeys(range(frame_count), 9)


@on_both_backends
@with_kill_points(
    SqlKillPoint(r"INSERT INTO track_version\b"),
    SqlKillPoint(r"UPDATE operation\b"),  # the shapes are committed, and are being activated
)
def test_import_is_atomic(project, video, mot_file, project_options, kill_points, rng):
    arguments = ("import", "mot", mot_file, *project_options)
    complete, empty = (DATASET_TRACK_COUNT, DATASET_SHAPE_COUNT), (0, 0)
    counts_after_kill = [empty] if kill_points else [complete, empty]
    for has_completed in iter_killed_runs(lambda: arguments, kill_points, rng):
        assert_database_intact(project)
        progress = get_video_progress(project.context)[video.id]
        counts = (progress.track_count, progress.labelled_count)
        assert counts in ([complete] if has_completed else counts_after_kill)
        assert bool(project.undo(None)) == bool(progress.track_count)


@pytest.mark.parametrize("backend", ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
@with_kill_points(
    FileKillPoint("open", r"/images/.*\.jpg$", FRAME_COUNT // 2),
    NO_KILL,
    FileKillPoint("os.rename", r"/new/images$"),  # while it replaces the completed export
)
def test_export_is_never_partial(
    project, video, mot_file, tmp_path, project_options, kill_points, rng
):
    project.import_labels(mot_file, "mot")
    output_directory, expected_rows = tmp_path / "out", read_all_rows(project.context.database)
    arguments = ("export", "coco", output_directory, *project_options)
    for has_completed in iter_killed_runs(lambda: arguments, kill_points, rng):
        if has_completed or (output_directory / "annotations.json").exists():
            dataset = json.loads((output_directory / "annotations.json").read_text())
            assert len(dataset["annotations"]) == DATASET_SHAPE_COUNT
            paths = [
                output_directory / "images" / image["file_name"] for image in dataset["images"]
            ]
            assert len(paths) == FRAME_COUNT and all(path.stat().st_size for path in paths)
    project.export("coco", output_directory)
    entry_names = sorted(path.name for path in output_directory.glob("[!.]*"))
    assert entry_names == ["annotations", "annotations.json", "images"]
    assert read_all_rows(project.context.database) == expected_rows


@with_kill_points(SqlKillPoint(r"ALTER TABLE\b", 2), SqlKillPoint(r"UPDATE alembic_version\b", 2))
def test_interrupted_migration_is_repeated(tmp_path, kill_points, rng):
    with Project.open(restore_project("0001", tmp_path / "expected")) as expected:
        expected_rows = read_all_rows(expected.context.database)
    directory = tmp_path / "old"

    def make_arguments():
        return "jobs", "--project", restore_project("0001", directory)

    for _ in iter_killed_runs(make_arguments, kill_points, rng):
        with Project.open(directory) as migrated:
            assert_database_intact(migrated)
            assert read_all_rows(migrated.context.database) == expected_rows
        shutil.rmtree(directory)


@with_kill_points(
    SqlKillPoint(r"DELETE FROM project\b"),  # while the target is being filled
    FileKillPoint("os.rename", r"/moving/"),  # after both commits, before the location is saved
)
def test_interrupted_move_leaves_project_complete(
    tmp_path, postgres, kill_points, rng, monkeypatch
):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with Project.open(restore_project("0001", tmp_path / "original")) as original:
        expected_rows = read_all_rows(original.context.database)
    directory, urls = tmp_path / "moving", []

    def make_arguments():
        urls.append(postgres.create_database())
        return "move", urls[-1], "--project", shutil.copytree(original.folder, directory)

    for _ in iter_killed_runs(make_arguments, kill_points, rng):
        try:
            project = Project.open(directory)
        except AnnotatorError as error:
            assert "--database" in str(error)
            project = Project.open(directory, database=urls[-1])
        with project:
            assert read_all_rows(project.context.database) == expected_rows
            project.rename(project.context.get_track(1), "wolf")
        shutil.rmtree(directory)
