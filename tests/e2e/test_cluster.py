"""Tracking on a Ray cluster. The tests that start one are in the `isolated_cluster*` files."""

from pathlib import Path

import pytest

from annotator import AnnotatorError, Project
from tests.support.namespaces import assert_tests_pass_in_namespace


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["isolated_cluster.py", "isolated_cluster_changes.py"])
def test_jobs_run_on_real_cluster(file_name):
    assert_tests_pass_in_namespace(Path(__file__).with_name(file_name))


@pytest.mark.parametrize("address", ["", "local", "head", "ray://head:10001"])
def test_invalid_cluster_address_is_rejected(tmp_path, address):
    with pytest.raises(AnnotatorError, match="HOST:PORT or auto"):
        Project.open(tmp_path / "project", ray=address)
    assert not (tmp_path / "project").exists()
