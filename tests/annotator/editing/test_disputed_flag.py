"""`Shape.disputed` belongs to a prediction's confidence: it is kept or reset with it."""

from dataclasses import replace

import pytest

from annotator import Project
from annotator.editing.transaction import EditTransaction, load_snapshot
from annotator.storage.db.shapes import ShapeEntry
from annotator.storage.records import Origin
from tests.support.scripted_tracker import make_square_mask


@pytest.fixture
def dog(project, video):
    """A keyframe on frame 0, and disputed predictions on frames 1 and 2."""
    track = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    shape = replace(project.shape(track, 0), origin=Origin.MODEL, confidence=0.6, disputed=True)
    edit = EditTransaction(project.context, "Track", load_snapshot(project.context, track))
    edit.add_entries(ShapeEntry.from_shape(replace(shape, frame=frame)) for frame in (1, 2))
    with edit.commit():
        pass
    return track


def get_disputed_frames(project, track):
    return [frame for frame, shape in project.shapes(track).items() if shape.disputed]


def test_set_keyframe_clears_disputed_flag(project, dog):
    project.set_keyframe(dog, 1)
    assert get_disputed_frames(project, dog) == [2]


def test_split_keeps_disputed_flag(project, dog):
    assert get_disputed_frames(project, project.split(dog, 1)) == [1, 2]


def test_archive_import_keeps_disputed_flag(project, dog, tmp_path):
    project.export("archive", tmp_path / "out.zip")
    with Project.open(tmp_path / "other") as other_project:
        (imported_track,) = other_project.import_labels(tmp_path / "out.zip").tracks
        assert get_disputed_frames(other_project, imported_track) == [1, 2]
