"""Tests on Ray clusters whose nodes change. `test_cluster.py` runs them in a network namespace."""

import pytest

from annotator import Project
from annotator.sample import SAMPLE_CLIP
from tests.support.ray_cluster import add_node, kill_all_nodes, start_local_cluster
from tests.support.scripted_tracker import get_square_columns, make_square_mask, write_clip
from tests.support.server import FAKE_MODELS_COMMAND, Server, wait_until


@pytest.fixture
def cluster():
    with start_local_cluster() as local_cluster:
        yield local_cluster


def test_real_tracker_on_cpu_cluster_matches_local_result(cluster, tmp_path):
    frames = range(120, 130)

    def track_rabbit(directory, address):
        with Project.open(directory, ray=address) as project:
            video = project.add_video(SAMPLE_CLIP)
            box = (250, 80, 650, 700)
            track = project.add_track(video, 124, "rabbit", box=box, boxes_only=True)
            project.propagate(track, quality="fast", frames=frames)
            return project.shapes(track)

    add_node(cluster, cpu_count=1, gpu_count=0)
    cluster_shapes = track_rabbit(tmp_path / "cluster", cluster.address)
    local_shapes = track_rabbit(tmp_path / "local", None)
    assert all(cluster_shapes[frame].compute_iou(local_shapes[frame]) > 0.95 for frame in frames)


def test_server_survives_loss_of_worker_node_and_head_node(cluster, project, tmp_path):
    frame_count, get_job = 250, project.context.get_job
    video = project.add_video(write_clip(tmp_path / "clip", frame_count))
    track = project.add_track(video, 0, "dog", mask=make_square_mask(9))
    (job,) = project.propagate(track, wait=False)
    with Server(project.folder, "--ray", cluster.address, command=FAKE_MODELS_COMMAND) as server:
        node = add_node(cluster, cpu_count=1, gpu_count=1)
        wait_until(lambda: get_job(job.id).done)
        cluster.remove_node(node, allow_graceful=False)
        wait_until(lambda: get_job(job.id).state == "queued")
        add_node(cluster, cpu_count=1, gpu_count=1)
        wait_until(lambda: not project.jobs())
        assert get_square_columns(project, track) == dict.fromkeys(range(frame_count), 9)

        (job,) = project.propagate(track, again=True, wait=False)
        wait_until(lambda: get_job(job.id).done)
        kill_all_nodes(cluster)
        wait_until(lambda: get_job(job.id).state != "running")
        assert get_job(job.id).state == "queued"
        server.http.patch("api/tracks/1", json={"category": "wolf"}).raise_for_status()
