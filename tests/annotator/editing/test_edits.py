"""Edits of keyframes, ranges and tracks, through `Project`."""

import numpy as np
import pytest

from annotator import AnnotatorError, Project, Stroke
from annotator.editing import prompts, tracks
from annotator.editing.job_requests import list_unfinished_tracks
from annotator.sample import SAMPLE_CLIP
from annotator.storage.masks import Rle, box_iou
from tests.support.scripted_tracker import (
    FRAME_COUNT,
    HEIGHT,
    WIDTH,
    get_square_columns,
    make_square_mask,
)


@pytest.fixture
def dog(project, video, tracker):
    track = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.propagate(track)
    return track


@pytest.fixture
def cat(project, video, dog):
    track = project.add_track(video, 0, "cat", mask=make_square_mask(50))
    project.propagate(track)
    return track


@pytest.fixture
def car(project, video):
    track = project.add_track(video, 10, "car", box=(0, 0, 10, 10), boxes_only=True)
    project.correct(track, 20, box=(20, 10, 40, 30))
    return track


def read_all_shapes(project, video):
    return {track: project.shapes(track) for track in project.tracks(video)}, project.tracks(video)


def test_polygon_covers_interior_pixels(project, video):
    track = project.add_track(video, 0, "a", stroke=Stroke([(5, 10), (15, 10), (15, 20), (5, 20)]))
    assert (project.shapes(track)[0].mask == make_square_mask(5)).all()
    project.correct(
        track, 0, stroke=Stroke([(8, 12), (10, 12), (10, 14), (8, 14)], mode="subtract")
    )
    assert project.shapes(track)[0].rle.area == 96
    project.correct(track, 0, stroke=Stroke([(-9, -9), (4, -9), (4, 3), (-9, 3)], mode="replace"))
    assert project.shapes(track)[0].box == (0, 0, 4, 3)


@pytest.mark.parametrize("radius", [1, 2, 5, 9])
def test_brush_is_round_with_requested_radius(project, video, radius):
    track = project.add_track(video, 0, "a", stroke=Stroke([(30.5, 15.5), (50.5, 15.5)], radius))
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    distance = np.hypot(rows - 15, columns - columns.clip(30, 50))
    mask = project.shapes(track)[0].mask
    assert mask[distance < radius - 0.6].all() and not mask[distance > radius + 0.6].any()


@pytest.mark.parametrize(
    ("stroke", "expected_message"),
    [
        (Stroke([(1, 1), (5, 5)]), "3 to 10000 points"),
        (Stroke([(1, float("nan"))], 3), "outside"),
        (Stroke([(1, 1)], 0), "radius"),
        (Stroke([(-50, -50)], 3), "no pixel"),
        (Stroke([(10, 15)], 30, "subtract"), "whole mask"),
        (Stroke("path", 3), "points"),
    ],
)
def test_invalid_stroke_is_rejected(project, dog, stroke, expected_message):
    with pytest.raises(AnnotatorError, match=expected_message):
        project.correct(dog, 3, stroke=stroke)


def test_interpolation_follows_new_keyframes_without_tracking(project, car, tracker):
    project.interpolate(car)
    assert project.shapes(car)[15].box == (10, 5, 25, 20)
    project.correct(car, 15, box=(50, 0, 60, 10))
    project.correct(car, 24, box=(24, 10, 44, 30))
    assert list(get_square_columns(project, car).values()) == [
        *range(0, 51, 10),
        44,
        38,
        32,
        26,
        *range(20, 25),
    ]
    project.set_keyframe(car, 15, is_keyframe=False)
    assert project.shapes(car)[15].box == (10, 5, 25, 20)
    assert tracker.steps == [] and project.jobs() == []


def test_interpolation_keeps_accepted_and_absent_frames(project, car):
    project.interpolate(car)
    project.accept(car, range(12, 13))
    project.mark_absent(car, range(17, 19))
    project.correct(car, 10, box=(80, 0, 90, 10))
    assert [get_square_columns(project, car)[frame] for frame in (12, 17, 18)] == [4, None, None]


def test_accepted_shapes_survive_tracking_until_withdrawn(project, dog, tracker):
    project.accept(dog, range(20, 30))
    tracker.script, tracker.steps = lambda start, frame: (70, 0.9), []
    project.propagate(dog)
    assert [get_square_columns(project, dog)[frame] for frame in (19, 20, 29, 30)] == [70, 5, 5, 70]
    assert not {frame for frame, _ in tracker.steps} & set(range(20, 30))
    project.accept(dog, range(20, 25), accepted=False)
    project.propagate(dog, frames=range(15, 28), again=True)
    assert [get_square_columns(project, dog)[frame] for frame in (24, 25)] == [70, 5]


def test_correction_stops_at_accepted_frames(project, dog):
    project.accept(dog, range(20, 22))
    project.correct(dog, 15, mask=make_square_mask(40))
    assert [get_square_columns(project, dog)[frame] for frame in (19, 20, 22)] == [40, 5, 5]


def test_shape_metadata_survives_tracking_and_correction(project, dog, tracker):
    project.set_attribute(dog, "pose", "sitting", range(10, 20))
    project.mark_partly_occluded(dog, range(15, 25))
    project.correct(dog, 16, mask=make_square_mask(40))
    shapes = project.shapes(dog)
    assert shapes[17].box[0] == 40
    assert [frame for frame in shapes if shapes[frame].attributes] == [*range(10, 20)]
    assert [frame for frame in shapes if shapes[frame].visibility == "partly_occluded"] == [
        *range(15, 25)
    ]


def test_erase_of_last_shape_keeps_track_and_undoes_after_reopening(project, video):
    track = project.add_track(video, 3, "dog", mask=make_square_mask(5))
    project.erase(track, range(3, 4))
    assert (project.tracks(video), project.shapes(track)) == ([track], {})
    with Project.open(project.folder) as reopened:
        assert reopened.undo(video) == "Delete frame 3"
        assert get_square_columns(reopened, track) == {3: 5}


def test_split_leaves_two_finished_disjoint_tracks(project, video, dog):
    new_track = project.split(project.describe(dog, "brown"), 40)
    assert list_unfinished_tracks(project.context, video) == [] and new_track.description == "brown"
    project.propagate([dog, new_track])
    assert list(get_square_columns(project, dog).values()) == [5] * 40 + [None] * 20
    assert list(get_square_columns(project, new_track).values()) == [None] * 40 + [5] * 20
    project.merge(dog, new_track)
    assert list(get_square_columns(project, dog).values()) == [5] * FRAME_COUNT
    assert [track.id for track in project.tracks(video)] == [dog.id]


def test_swap_survives_retracking(project, dog, cat):
    project.erase(cat, range(50, FRAME_COUNT))
    project.swap(dog, cat, 30)
    assert list(get_square_columns(project, dog).values()) == [5] * 30 + [50] * 20
    project.propagate([dog, cat], again=True)
    assert list(get_square_columns(project, cat).values())[30:] == [5] * 30


def test_crosswise_merge_of_split_parts_survives_retracking(project, dog, cat):
    dog_tail, cat_tail = project.split(dog, 30), project.split(cat, 30)
    project.merge(dog, cat_tail)
    project.merge(cat, dog_tail)
    project.propagate([dog, cat], again=True)
    assert list(get_square_columns(project, dog).values())[30:] == [50] * 30
    assert list(get_square_columns(project, cat).values())[30:] == [5] * 30


def test_merge_prefers_other_track_from_frame_except_over_accepted_shape(project, video, dog):
    other = project.add_track(video, 40, "dog", mask=make_square_mask(50))
    project.propagate(other)
    project.accept(dog, range(55, 56))
    project.merge(dog, other, 30)
    assert list(get_square_columns(project, dog).values()) == [5] * 30 + [50] * 25 + [5] + [50] * 4


def test_merge_rejects_conflicting_keyframes(project, dog, cat):
    with pytest.raises(AnnotatorError, match=r"On frame 0, .* different places"):
        project.merge(dog, cat)


def test_swap_is_rejected_while_job_is_queued(project, dog, cat):
    project.propagate(cat, wait=False)
    with pytest.raises(AnnotatorError, match="cat 2 is being tracked"):
        project.swap(dog, cat, 30)


EDITS = {
    "accept": lambda project, dog, cat: project.accept(dog),
    "erase": lambda project, dog, cat: project.erase(dog, range(9)),
    "absent": lambda project, dog, cat: project.mark_absent(dog, range(5, 9), occluded=True),
    "occluded": lambda project, dog, cat: project.mark_partly_occluded(dog, range(5, 9)),
    "keyframe": lambda project, dog, cat: project.set_keyframe(dog, 9),
    "paint": lambda project, dog, cat: project.correct(dog, 9, stroke=Stroke([(40, 9)], 6)),
    "split": lambda project, dog, cat: project.split(dog, 9),
    "swap": lambda project, dog, cat: project.swap(cat, dog, 9),
    "describe": lambda project, dog, cat: project.describe(dog, "a brown dog"),
    "attribute": lambda project, dog, cat: project.set_attribute(dog, "age", 3),
    "rename": lambda project, dog, cat: project.rename(dog, "wolf"),
    "delete": lambda project, dog, cat: project.delete(dog),
}


def test_edit_is_one_operation_and_is_rejected_on_locked_track(
    project, video, dog, cat, monkeypatch
):
    monkeypatch.setattr("annotator.editing.transaction._ROWS_PER_TRANSACTION", 7)
    before = read_all_shapes(project, video)
    for name, edit in EDITS.items():
        edit(project, dog, cat)
        assert read_all_shapes(project, video) != before, name
        project.undo(video)
        assert read_all_shapes(project, video) == before, name
    project.lock(dog)
    for edit in EDITS.values():
        with pytest.raises(AnnotatorError, match="dog 1 is locked"):
            edit(project, dog, cat)


def test_mark_complete_rejects_untracked_gap(project, video, dog):
    project.erase(dog, range(30, FRAME_COUNT))
    with pytest.raises(AnnotatorError, match="dog 1 is not labelled on frames 40 to 49"):
        project.mark_complete(video, range(40, 50))
    project.mark_absent(dog, 30)
    project.mark_complete(video)
    project.mark_complete(video, range(10, 20), complete=False)
    assert project.complete_ranges(video) == [range(10), range(20, FRAME_COUNT)]
    project.undo(video)
    assert project.complete_ranges(video) == [range(FRAME_COUNT)]


def test_boxes_to_masks_segments_object(project):
    video, rabbit = project.add_video(SAMPLE_CLIP), (232, 255, 525, 562)
    track = project.add_track(video, 0, "rabbit", box=rabbit, boxes_only=True)
    project.mark_absent(track, 1)
    project.boxes_to_masks(track)
    shape, absent_shape = project.shapes(track).values()
    assert (
        shape.is_keyframe
        and absent_shape.box is None
        and project.context.get_track(track.id).has_masks
    )
    assert shape.mask[485, 345] and not shape.mask[260, 520] and box_iou(shape.box, rabbit) > 0.7
    project.undo(video)
    assert (project.shapes(track)[0].box, project.context.get_track(track.id)) == (rabbit, track)


def test_interpolation_follows_keyframe_up_to_absence(project, car, monkeypatch):
    monkeypatch.setattr("annotator.editing.interpolation._FRAMES_PER_QUERY", 2)
    project.interpolate(car)
    project.mark_absent(car, range(15, 17))
    project.correct(car, 10, box=(48, 0, 58, 10))
    project.correct(car, 20, box=(44, 10, 64, 30))
    assert list(get_square_columns(project, car).values()) == [
        48,
        38,
        28,
        18,
        8,
        None,
        None,
        14,
        24,
        34,
        44,
    ]


def test_merge_keeps_metadata_of_replaced_shapes(project, video, dog):
    project.set_attribute(dog, "pose", "sitting", range(28, 32))
    project.mark_partly_occluded(dog, range(31, 33))
    other = project.add_track(video, 40, "dog", mask=make_square_mask(6))
    project.propagate(other)
    project.set_attribute(other, "wet", value=True, frames=range(29, 30))
    project.merge(dog, other, 30)
    shapes = project.shapes(dog)
    assert [frame for frame in shapes if "pose" in shapes[frame].attributes] == [28, 29, 30, 31]
    assert shapes[29].attributes == {"pose": "sitting", "wet": True}
    assert [frame for frame in shapes if shapes[frame].visibility == "partly_occluded"] == [31, 32]


def test_split_then_merge_keeps_lost_frames_uncertain(project, video, tracker):
    tracker.script = lambda start, frame: (None if frame % 30 in range(10, 15) else 5, 0.9)
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.propagate(dog)
    project.merge(dog, project.split(dog, 30))
    assert project.doubtful_stretches(dog) == [range(10, 15), range(40, 45)]


def test_mark_complete_rejects_gap_after_reappearance(project, video, car):
    project.interpolate(car)
    project.mark_absent(car, range(10))
    project.mark_absent(car, 21, onward=True)
    project.correct(car, 40, box=(0, 0, 10, 10))
    with pytest.raises(AnnotatorError, match="car 1 is not labelled on frames 41 to 59"):
        project.mark_complete(video)
    project.mark_absent(car, 41, onward=True)
    project.mark_complete(video)
    assert project.complete_ranges(video) == [range(FRAME_COUNT)]


def test_rename_predicts_new_mask_only_for_single_click(project, video, monkeypatch):
    def predict_geometry(engine, video, frame, prompt):
        rle = Rle.encode(make_square_mask(50 if prompt.text_prompt else 5))
        return prompts.KeyframeGeometry(rle.box, rle, prompt)

    monkeypatch.setattr(prompts, "predict_geometry", predict_geometry)
    monkeypatch.setattr(tracks, "predict_geometry", predict_geometry)
    clicked, painted = (project.add_track(video, 0, "object", click=(8, 12)) for _ in range(2))
    project.correct(painted, 9, mask=make_square_mask(6))
    for track in (clicked, painted):
        project.rename(track, "dog")
    assert (get_square_columns(project, clicked), get_square_columns(project, painted)) == (
        {0: 50},
        {0: 5, 9: 6},
    )
