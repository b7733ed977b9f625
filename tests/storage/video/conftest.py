"""Fixtures for the video readers' tests."""

import pytest

from annotator.storage.video import probe
from annotator.storage.video.source import ignore_progress
from tests.support.edge_case_videos import load_corpus


@pytest.fixture(scope="session")
def corpus_directory():
    return load_corpus()[0]


@pytest.fixture
def index_directory(tmp_path):
    return tmp_path / "indexes"


@pytest.fixture
def probe_video(index_directory):
    return lambda path: probe(path, index_directory, ignore_progress)
