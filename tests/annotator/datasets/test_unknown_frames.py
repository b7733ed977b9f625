"""A frame on which a model lost the object stays unknown through every export."""

import csv

import pytest

from annotator.storage.formats import FORMATS
from annotator.storage.records import Origin, ShapeState, Visibility
from tests.annotator.datasets import builders

LOST_FRAMES = range(3, 6)


@pytest.fixture
def lost_track(target_project, clip):
    """A keyframe on 0, low confidence on 2, lost on 3 to 5, and tracked on all others."""
    geometries = {frame: builders.make_ring_and_island_mask(3, frame) for frame in range(12)}
    geometries |= dict.fromkeys(LOST_FRAMES, Visibility.OUT_OF_VIEW)
    shape_fields = {0: {"origin": Origin.PERSON}, 2: {"confidence": 0.3}}
    lost_fields = {"accepted": False, "confidence": 0.0}
    shape_fields |= dict.fromkeys(LOST_FRAMES, lost_fields)
    return builders.add_stored_track(
        target_project, clip, "dog", geometries, shape_fields=shape_fields
    )


@pytest.mark.parametrize("format", [*FORMATS, "archive"])
def test_summary_counts_unreviewed_shapes_and_unknown_frames(
    target_project, lost_track, tmp_path, format
):
    summary = target_project.export(format, tmp_path / "out")
    assert (summary.unreviewed_shapes, summary.low_confidence_shapes) == (8, 1)
    assert "8 unreviewed shapes, 1 with low confidence" in summary.text
    if format != "archive":  # which leaves out nothing
        assert (summary.frames, summary.unknown_frames) == (9, 3)
        assert summary.unfinished == (lost_track,)
        assert "3 frames" in summary.text
        assert "unknown" in summary.text


@pytest.mark.parametrize("format", builders.FORMATS)
def test_import_keeps_lost_frames_unknown_and_predictions_unreviewed(
    project, target_project, clip, lost_track, tmp_path, format
):
    target_project.export(format, tmp_path / "out", pictures=False)
    project.add_video(clip.source.path)
    summary = project.import_labels(tmp_path / "out")
    shapes = [shape for track in summary.tracks for shape in project.shapes(track).values()]
    assert {shape.frame for shape in shapes if shape.box} == set(range(12)) - set(LOST_FRAMES)
    verified_shapes = [shape for shape in shapes if shape.is_keyframe or shape.accepted]
    assert [shape.frame for shape in verified_shapes if shape.box] == [0]
    absent_frames = {shape.frame for shape in shapes if shape.state is ShapeState.ABSENT}
    assert absent_frames.isdisjoint(LOST_FRAMES)


def test_accepted_loss_is_exported_as_absence(target_project, lost_track, tmp_path):
    target_project.accept(lost_track, range(3, 5))
    summary = target_project.export("yolo", tmp_path / "yolo", pictures=False)
    empty_files = [path for path in tmp_path.glob("yolo/labels/*/*") if not path.read_text()]
    assert sorted(int(path.stem[-6:]) for path in empty_files) == [3, 4]
    assert (summary.frames, summary.unknown_frames) == (11, 1)

    target_project.export("csv", tmp_path / "csv")
    with (tmp_path / "csv/annotations.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["frame"] for row in csv.DictReader(file) if not row["x0"]] == ["3", "4"]
