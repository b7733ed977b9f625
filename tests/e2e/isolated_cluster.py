"""Tests on a Ray cluster with two GPUs. `test_cluster.py` runs them in a network namespace."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from annotator import Project
from annotator.storage.db.schema import shape_table
from tests.support.fake_models import RAY_CONFIDENCE, start_fake_engine
from tests.support.postgres import find_free_port
from tests.support.ray_cluster import GetWorkerIdentityRequest, add_node, start_local_cluster
from tests.support.scripted_tracker import get_square_columns, make_square_mask, write_clip
from tests.support.server import FAKE_MODELS_COMMAND, Server, wait_until

FRAME_COUNT = 250


@pytest.fixture(scope="module")
def address():
    with start_local_cluster() as cluster:
        add_node(cluster, cpu_count=1, gpu_count=2)
        yield cluster.address


@pytest.fixture
def tracks(project, tmp_path):
    clips = [write_clip(tmp_path / f"clip{shade}", FRAME_COUNT, shade) for shade in range(3)]
    return [
        project.add_track(project.add_video(clip), 100, "dog", mask=make_square_mask(column))
        for column, clip in enumerate(clips)
    ]


def assert_tracked_once_on_cluster(project, tracks):
    for column, track in enumerate(tracks):
        assert get_square_columns(project, track) == dict.fromkeys(range(FRAME_COUNT), column)
        assert {shape.confidence for shape in project.shapes(track).values()} == {1, RAY_CONFIDENCE}
    with project.context.database.read() as connection:
        query = sa.select(sa.func.count()).where(shape_table.c.track_id <= tracks[-1].id)
        assert connection.scalar(query) == FRAME_COUNT * len(tracks)
    assert project.jobs() == []


def make_work_command(project, address):
    return [*FAKE_MODELS_COMMAND, "work", "--ray", address, "--project", project.folder]


def test_each_gpu_has_worker_and_killing_one_loses_and_repeats_nothing(project, tracks, address):
    def get_identity(engine):
        return engine.execute(GetWorkerIdentityRequest())

    def count_progressing_jobs():
        return sum(job.state == "running" and job.done > 0 for job in project.jobs())

    project.propagate(tracks, wait=False)
    with (
        ThreadPoolExecutor() as executor,
        Project.open(project.folder, ray=address, start_engine=start_fake_engine) as driver,
    ):
        cluster = driver.context.job_runner.cluster
        engines = [cluster.get_engine(index) for index in range(cluster.count_workers())]
        process_ids, gpu_ids = zip(*executor.map(get_identity, engines), strict=True)
        assert sorted(gpu_ids) == ["0", "1"]
        queue_future = executor.submit(driver.run_queue)
        wait_until(lambda: count_progressing_jobs() == 2)
        os.kill(process_ids[0], signal.SIGKILL)
        queue_future.result(120)
        assert get_identity(engines[0])[0] not in process_ids
    assert_tracked_once_on_cluster(project, tracks)


def test_server_and_cli_track_on_cluster(project, tracks, address):
    with Server(project.folder, "--ray", address, command=FAKE_MODELS_COMMAND) as server:
        server.http.post("api/videos/1/propagate", json={}).raise_for_status()
        wait_until(lambda: project.context.get_job(1).done)
    project.propagate(tracks[1], wait=False)
    subprocess.run(make_work_command(project, address), check=True)
    assert_tracked_once_on_cluster(project, tracks[:2])


def test_unreachable_cluster_prints_one_line_and_fails_no_job(project, video):
    project.propagate(project.add_track(video, 0, "dog", mask=make_square_mask(1)), wait=False)
    command = make_work_command(project, f"127.0.0.1:{find_free_port()}")
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.splitlines()[-1].startswith("Error: Cannot reach the Ray cluster")
    assert [job.state for job in project.jobs()] == ["queued"]
