"""A model's output is imported as predictions, which tracking and review then work on."""

import json

import pytest

from annotator import AnnotatorError, Project
from annotator.storage.masks import Rle
from annotator.storage.records import Origin, Visibility
from tests.annotator.datasets.builders import (
    FORMATS,
    add_stored_track,
    make_ring_and_island_mask,
    write_files,
)
from tests.annotator.datasets.scenes import format_coco
from tests.support.scripted_tracker import get_square_columns, make_square_mask

SCORES = {0: 0.9, 2: 0.5}
RESULTS = [
    {"image_id": frame, "category_id": 1, "bbox": [4, 4, 9, 9], "score": score}
    for frame, score in SCORES.items()
]
IMAGE_NAMES = ["0.jpg", "1.jpg", "2.jpg"]


def get_predictions(project, video):
    """Return each shape's confidence by frame, after checking that it is a visible prediction."""
    shapes = [shape for track in project.tracks(video) for shape in project.shapes(track).values()]
    assert all(
        shape.box and shape.origin is Origin.MODEL and not shape.accepted for shape in shapes
    )
    assert project.complete_ranges(video) == []
    return {shape.frame: pytest.approx(shape.confidence) for shape in shapes}


@pytest.mark.parametrize(
    ("files", "path", "options"),
    [
        ({"det/det.txt": "1,-1,5,5,9,9,.9\n3,-1,5,5,9,9,.5"}, "", {}),
        ({"a.txt": "1,7,5,5,9,9,.9,-1,-1,-1\n3,7,5,5,9,9,.5,-1,-1,-1"}, "a.txt", {}),
        (
            {
                "labels/f0.txt": "0 .5 .5 .2 .2 .9",
                "labels/f1.txt": "",
                "labels/f2.txt": "0 .5 .5 .2 .2 .5",
            },
            "",
            {},
        ),
        ({"a.json": format_coco(IMAGE_NAMES, RESULTS, (48, 32))}, "", {}),
        ({"a.json": json.dumps(RESULTS)}, "a.json", {"first_frame": 0}),
        ({"a.json": json.dumps(RESULTS), "b.json": format_coco(IMAGE_NAMES, [], (48, 32))}, "", {}),
    ],
)
def test_labels_with_scores_are_predictions(target_project, clip, tmp_path, files, path, options):
    summary = target_project.import_labels(write_files(tmp_path / "set", files) / path, **options)
    assert get_predictions(target_project, clip) == SCORES
    assert "2 shapes as a model's predictions" in summary.text
    target_project.accept(summary.tracks[0], range(1))
    assert target_project.export("csv", tmp_path / "out", accepted_only=True).shapes == 1


def test_scores_outside_unit_range_keep_their_order(target_project, clip, tmp_path):
    rows = "1,-1,5,5,9,9,-0.5\n2,-1,5,5,9,9,0\n3,-1,5,5,9,9,2"
    summary = target_project.import_labels(write_files(tmp_path / "set", {"det.txt": rows}))
    assert get_predictions(target_project, clip) == {0: 0, 1: 0.2, 2: 1}
    assert "Scaled the scores" in summary.text


def test_results_without_images_are_rejected(target_project, clip, tmp_path):
    with pytest.raises(AnnotatorError, match="COCO results file"):
        target_project.import_labels(write_files(tmp_path / "set", {"a.json": json.dumps(RESULTS)}))


def test_option_overrides_what_files_show(target_project, clip, tmp_path):
    root = write_files(tmp_path / "a", {"gt.txt": "1,1,5,5,9,9,1\n3,1,5,5,9,9,1"})
    target_project.import_labels(root, predictions=True)
    assert get_predictions(target_project, clip) == {0: 1, 2: 1}

    root = write_files(tmp_path / "b", {"det.txt": "1,-1,7,7,9,9,.5"})
    (track,) = target_project.import_labels(root, predictions=False).tracks
    assert target_project.shapes(track)[0].is_keyframe


@pytest.mark.parametrize(
    ("format", "split"), [*((format, None) for format in FORMATS), ("mot", (50, 50))]
)
def test_exported_unreviewed_shapes_stay_unreviewed(
    project, target_project, clip, tmp_path, format, split
):
    video = project.add_video(clip.source.path)
    masks = {frame: make_ring_and_island_mask(3, frame) for frame in range(12)}
    fields = {0: {"origin": Origin.PERSON}, 5: {"accepted": True}}
    add_stored_track(project, video, "dog", masks, shape_fields=fields)
    project.export(format, tmp_path / "out", pictures=False, split=split)
    verified_frames = [
        frame
        for track in target_project.import_labels(tmp_path / "out").tracks
        for frame, shape in target_project.shapes(track).items()
        if shape.is_keyframe or shape.accepted
    ]
    assert verified_frames == [0, 5]


def test_review_state_is_kept_for_each_exported_track(project, target_project, clip, tmp_path):
    video, boxes = project.add_video(clip.source.path), dict.fromkeys(range(3), (1, 1, 5, 5))
    add_stored_track(project, video, "cat", boxes)
    add_stored_track(
        project, video, "dog", boxes, shape_fields={frame: {"accepted": True} for frame in boxes}
    )
    for format in ("mot", "lasot"):
        project.export(format, tmp_path / "out", pictures=False)
        with Project.open(tmp_path / format) as other:
            other.add_video(clip.source.path)
            tracks = other.import_labels(tmp_path / "out").tracks
            origins = {track.category: other.shapes(track)[1].origin for track in tracks}
        assert origins == {"cat": Origin.MODEL, "dog": Origin.IMPORTED}


@pytest.mark.parametrize("format", ["mot", "yolo"])
def test_export_with_unreviewed_shapes_keeps_its_absences(
    project, target_project, clip, tmp_path, format
):
    video = project.add_video(clip.source.path)
    geometries = dict.fromkeys(range(12), (1, 1, 5, 5))
    add_stored_track(project, video, "dog", geometries | {4: Visibility.OUT_OF_VIEW})
    project.export(format, tmp_path / "out", pictures=False)
    target_project.import_labels(tmp_path / "out")
    summary = target_project.export("coco", tmp_path / "coco", pictures=False)
    assert (summary.frames, summary.shapes, summary.unreviewed_shapes) == (12, 11, 11)


def test_predicted_track_is_unknown_only_in_its_gaps(target_project, clip, tmp_path):
    frames_by_id = {1: (0, 1, 3), 2: (2, 3, 4, 5), 3: (8,)}
    rows = (f"{i + 1},{key},5,5,9,9,.9" for key, frames in frames_by_id.items() for i in frames)
    path = write_files(tmp_path, {"results.txt": "\n".join(rows)}) / "results.txt"
    target_project.import_labels(path)
    summary = target_project.export("yolo", tmp_path / "out", pictures=False)
    exported_frames = sorted(int(path.stem[-6:]) for path in tmp_path.glob("out/labels/*/*"))
    assert exported_frames == [0, 1, 3, 4, 5, 8]
    assert (summary.unreviewed_shapes, summary.unknown_frames) == (7, 1)

    target_project.mark_complete(clip, range(3, 12))
    with pytest.raises(AnnotatorError, match="not labelled on frame 2"):
        target_project.mark_complete(clip, range(3))


def test_predictions_withhold_only_their_frames_of_ground_truth(target_project, clip, tmp_path):
    rows = "\n".join(f"{number},1,5,5,9,9,1" for number in range(1, 13))
    root = write_files(tmp_path / "set", {"gt.txt": rows, "det.txt": "4,-1,20,5,9,9,.5"})
    target_project.import_labels(root / "gt.txt")
    target_project.import_labels(root / "det.txt")
    summary = target_project.export("coco", tmp_path / "out", pictures=False, accepted_only=True)
    assert (summary.frames, summary.shapes) == (11, 11)


def test_tracked_object_without_keyframe_is_unknown_outside_its_range(
    target_project, clip, tmp_path
):
    add_stored_track(target_project, clip, "dog", dict.fromkeys(range(12), (1, 1, 5, 5)))
    add_stored_track(target_project, clip, "cat", dict.fromkeys(range(3, 6), (9, 9, 15, 15)))
    summary = target_project.export("coco", tmp_path / "out", pictures=False)
    assert (summary.frames, summary.unknown_frames) == (3, 9)


@pytest.fixture
def predicted_track(project, video, tmp_path):
    """Predictions at columns 20, 22 and 30 on frames 10, 11 and 15. The first is uncertain."""
    rows = "11,1,21,11,10,10,.3\n12,1,23,11,10,10,.9\n16,1,31,11,10,10,.8"
    path = write_files(tmp_path, {"results.txt": rows}) / "results.txt"
    return project.import_labels(path).tracks[0]


def test_tracking_fills_gaps_and_then_replaces_predictions(project, tracker, predicted_track):
    project.propagate(predicted_track)
    expected = [20] * 11 + [22] * 4 + [30] * 45
    assert get_square_columns(project, predicted_track) == dict(enumerate(expected))

    project.propagate(predicted_track, again=True)
    assert len(set(get_square_columns(project, predicted_track).values())) == 1
    assert not any(shape.is_keyframe for shape in project.shapes(predicted_track).values())


def test_correction_replaces_adjacent_predictions(project, tracker, predicted_track):
    project.correct(predicted_track, 10, box=(50, 10, 60, 20))
    assert get_square_columns(project, predicted_track) == {10: 50, 11: 50, 15: 30}


def test_masks_of_predictions_stay_predictions(project, video, predicted_track, monkeypatch):
    rle = Rle.encode(make_square_mask(20))
    monkeypatch.setattr(type(project.context.engine), "execute", lambda _, request: [rle])
    project.boxes_to_masks(predicted_track)
    assert get_predictions(project, video) == {10: 0.3, 11: 0.9, 15: 0.8}
    assert {shape.rle for shape in project.shapes(predicted_track).values()} == {rle}
