import shutil

import pytest

from annotator import Project
from annotator.storage.records import Visibility
from tests.annotator.datasets.builders import (
    add_stored_track,
    make_ring_and_island_mask,
    write_frames,
)

CATEGORY_NAMES = ['=hot-air/balloon <&"> 1', "狗: no"]


@pytest.fixture(scope="session")
def _empty_project_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("new") / "project"
    Project.open(directory).close()
    return directory


@pytest.fixture
def target_project(tmp_path, _empty_project_directory):
    """A second project, without videos."""
    with Project.open(shutil.copytree(_empty_project_directory, tmp_path / "other")) as project:
        yield project


@pytest.fixture
def clip(target_project, tmp_path):
    """Twelve unlabelled frames in `target_project`."""
    return target_project.add_video(write_frames(tmp_path / "clip", 12))


@pytest.fixture(scope="session")
def labelled_project(tmp_path_factory):
    """Two mask tracks with edge-case names on frames 2 to 11; one is occluded on 5 and 6."""
    directory = tmp_path_factory.mktemp("labelled")
    with Project.open(directory / "project") as project:
        video = project.add_video(write_frames(directory / "my clip", 12))
        occlusions = dict.fromkeys((5, 6), Visibility.FULLY_OCCLUDED)
        add_stored_track(
            project,
            video,
            CATEGORY_NAMES[0],
            {frame: make_ring_and_island_mask(0, frame) for frame in range(2, 12)},
        )
        lower_masks = {frame: make_ring_and_island_mask(25, 33 - frame) for frame in range(2, 12)}
        add_stored_track(project, video, CATEGORY_NAMES[1], lower_masks | occlusions)
        yield project
