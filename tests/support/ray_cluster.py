"""A real Ray cluster on one machine, whose GPUs are only declared."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.requirements import ROOT


class GetWorkerIdentityRequest:
    """Returns the worker's process id and visible GPUs."""

    def run(self, models):
        return os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES")


@contextmanager
def start_local_cluster():
    """Yield a cluster that has only a head node, with no CPUs or GPUs."""
    active_interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert active_interfaces == ["lo"], "Ray is started only where there is no network but loopback"
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray's head asks for cloud metadata, even with reporting off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for name, value in {
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"),
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,  # on any system, this keeps it to loopback
            "RAY_enable_worker_prestart": 0,
            "RAY_prestart_worker_first_driver": 0,
            "PYTHONPATH": ROOT,
        }.items():
            patch.setenv(name, str(value))
        from ray.cluster_utils import Cluster

        cluster = Cluster(shutdown_at_exit=False)
        try:
            add_node(cluster, cpu_count=0, gpu_count=0)
            yield cluster
        finally:
            kill_all_nodes(cluster)


def kill_all_nodes(cluster):
    for node in cluster.list_all_nodes():
        node.kill_all_processes(check_alive=False, allow_graceful=False)


def add_node(cluster, cpu_count, gpu_count):
    return cluster.add_node(
        num_cpus=cpu_count,
        num_gpus=gpu_count,
        object_store_memory=80 * 2**20,
        include_dashboard=False,
    )
