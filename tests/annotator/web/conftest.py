import pytest

from annotator import Project
from tests.support.app_client import create_client
from tests.support.fake_models import start_fake_engine


@pytest.fixture
def project(tmp_path, database):
    """An empty project with fake models."""
    directory = tmp_path / "project"
    with Project.open(directory, database=database, start_engine=start_fake_engine) as project:
        yield project


@pytest.fixture
def client(project):
    with create_client(project) as client:
        yield client
