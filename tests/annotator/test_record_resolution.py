"""Every method of `Project` rejects the videos, tracks and jobs of another project."""

import inspect
import re
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from annotator import Job, Project, Track, Video
from annotator.editing.history import get_last_change_id
from annotator.storage.errors import NotFoundError
from tests.support.scripted_tracker import make_square_mask, write_clip

FRAME_COUNT = 4


@dataclass(frozen=True)
class PopulatedProject:
    project: Project
    video: Video
    track: Track
    job: Job

    def get_record_arguments(self):
        """Return a value for each parameter name that takes records."""
        return {
            "video": self.video,
            "videos": [self.video],
            "groups": {"group": [self.video]},
            "track": self.track,
            "other": self.track,
            "tracks": [self.track],
            "job": self.job,
        }


def list_record_parameters():
    """Return (method name, parameter name) for each parameter whose type mentions a record."""
    return [
        (method_name, parameter.name)
        for method_name, method in inspect.getmembers(Project, inspect.isfunction)
        for parameter in inspect.signature(method).parameters.values()
        if re.search(r"\b(Video|Track|Job)\b", str(parameter.annotation))
    ]


@pytest.fixture(scope="module")
def projects(tmp_path_factory):
    """Two projects whose video, track and job have equal ids."""
    with ExitStack() as stack:
        populated_projects = []
        for shade in (0, 9):
            directory = tmp_path_factory.mktemp("records")
            project = stack.enter_context(Project.open(directory / "project"))
            video = project.add_video(write_clip(directory / "clip", FRAME_COUNT, shade=shade))
            track = project.add_track(video, 0, "dog", mask=make_square_mask(5))
            (job,) = project.propagate(track, wait=False)
            assert video.id == track.id == job.id == 1
            populated_projects.append(PopulatedProject(project, video, track, job))
        yield populated_projects


def test_record_parameters_are_discovered():
    assert {("cancel", "job"), ("merge", "other"), ("export", "videos"), ("jobs", "video")} <= set(
        list_record_parameters()
    )


@pytest.mark.parametrize(("method_name", "parameter_name"), list_record_parameters())
def test_method_rejects_record_of_other_project(projects, tmp_path, method_name, parameter_name):
    own, foreign = projects
    method = getattr(own.project, method_name)
    valid_arguments = own.get_record_arguments() | {
        "attribute": "coat",
        "category": "dog",
        "choice": "brown",
        "click": (8, 12),
        "comment_id": 1,
        "description": "brown",
        "file": b"cat",
        "format": "coco",
        "frame": 1,
        "frames": range(2),
        "high": 9,
        "low": 0,
        "name": "dog",
        "new_choice": "black",
        "new_name": "wolf",
        "out": tmp_path / "out",
        "path": own.video.source.path,
        "text": "Check the tail",
        "value": 1,
    }
    arguments = {
        name: valid_arguments[name]
        for name, parameter in inspect.signature(method).parameters.items()
        if parameter.default is parameter.empty
    }
    arguments[parameter_name] = foreign.get_record_arguments()[parameter_name]
    change_id = get_last_change_id(own.project.context)
    with pytest.raises(NotFoundError, match=r"of another project|not a video of this project"):
        method(**arguments)
    assert get_last_change_id(own.project.context) == change_id
    assert own.project.jobs() == [own.job]


def test_track_of_other_project_is_rejected_despite_shared_video(project, video, tmp_path):
    own_track = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    with Project.open(tmp_path / "other") as other_project:
        shared_video = other_project.add_video(video.source.path)
        foreign_track = other_project.add_track(shared_video, 0, "dog", mask=make_square_mask(5))
    with pytest.raises(NotFoundError, match="another project"):
        project.delete(foreign_track)
    assert project.tracks(video) == [own_track]
