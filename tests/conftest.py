"""Command-line options, and the fixtures that every test package uses."""

import pytest

from annotator import Project
from annotator.inference import registry, requests
from tests.support.postgres import PASSWORD, PostgresServer, find_postgres_bin_directory
from tests.support.requirements import SHARED_DATA, require
from tests.support.scripted_tracker import ScriptedTracker, write_clip

SLOW_TIMEOUT_SECONDS = 1200


def pytest_addoption(parser):
    parser.addoption("--backend", choices=("sqlite", "postgresql"), default="sqlite")
    parser.addoption("--record-contract", action="store_true", help="rewrite tests/contract/*.json")
    parser.addoption("--seed", type=int, default=0, help="of the random edits and kills")
    parser.addoption("--sessions", type=int, default=6, help="of random edits")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(SLOW_TIMEOUT_SECONDS))


@pytest.fixture(scope="session", autouse=True)
def _ignore_configured_database():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("ANNOTATOR_DATABASE", raising=False)
        yield


@pytest.fixture(scope="session")
def shared_data():
    require(SHARED_DATA.is_dir(), "the research clips are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def _postgres():
    require(find_postgres_bin_directory(), "PostgreSQL's server is not installed")
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres(_postgres):
    yield _postgres
    _postgres.drop_databases()


@pytest.fixture
def backend(request):
    """Return the --backend option. `on_both_backends` overrides this fixture."""
    return request.config.getoption("backend")


@pytest.fixture
def database(backend, request, monkeypatch):
    """Return the `database` argument for `Project.open`."""
    if backend == "sqlite":
        return backend
    monkeypatch.setenv("PGPASSWORD", PASSWORD)  # so that the directory alone can reopen it
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def tracker(monkeypatch):
    """Return a scripted_tracker tracker, with batches of one frame.

    It is registered as "sam2", so that it also serves the projects that the code under test opens.
    """
    scripted_tracker = ScriptedTracker()
    monkeypatch.setitem(registry.TRACKERS, "sam2", lambda *_: scripted_tracker)
    monkeypatch.setattr(requests, "_BATCH_SECONDS", -1)
    return scripted_tracker


@pytest.fixture
def project(tmp_path, database):
    with Project.open(tmp_path / "project", database=database) as project:
        yield project


@pytest.fixture
def video(project, tmp_path):
    return project.add_video(write_clip(tmp_path / "clip"))
