"""Visible, absent and unknown frames through split, merge, swap, interpolation and completion."""

import random
from contextlib import suppress
from dataclasses import astuple, replace

import pytest
import sqlalchemy as sa

from annotator import AnnotatorError
from annotator.editing.job_requests import list_unfinished_tracks
from annotator.storage.db.schema import shape_table, video_table
from annotator.storage.errors import ConflictError
from annotator.storage.records import Origin, Visibility
from tests.support.postgres import on_both_backends
from tests.support.scripted_tracker import FRAME_COUNT, get_square_columns, make_square_mask

LONG_FRAME_COUNT = 100_000


def make_box(column):
    return (column, 10, column + 10, 20)


def add_boxes(project, video, *frames):
    """Add a track with a keyframe on each of `frames`, whose column is the frame index."""
    track = project.add_track(video, frames[0], "car", box=make_box(frames[0]), boxes_only=True)
    for frame in frames[1:]:
        project.correct(track, frame, box=make_box(frame % FRAME_COUNT))
    return track


def list_frames(project, track, state):
    return [frame for frame, shape in project.shapes(track).items() if shape.state == state]


def read_all_fields(project, track):
    """Return every field of each shape, except the anchors that a split leaves."""
    return {
        frame: astuple(replace(shape, boundary=None) if shape.box else shape)
        for frame, shape in project.shapes(track).items()
    }


def count_shape_rows(project):
    with project.context.database.read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(shape_table))


def import_mot(project, video, path, frames_by_id):
    path.write_text(
        "".join(
            f"{frame + 1},{track_id},{frame % FRAME_COUNT + 1},11,10,10,1,1,1\n"
            for track_id, frames in frames_by_id.items()
            for frame in frames
        )
    )
    return project.import_labels(path, "mot", video=video).tracks


@pytest.fixture
def long_video(project, video):
    """A video that is recorded as very long. Its frames are never decoded."""
    with project.context.database.write() as connection:
        connection.execute(video_table.update().values(frame_count=LONG_FRAME_COUNT))
    return project.videos()[0]


def apply_random_edit(project, track, rng):
    start = rng.randrange(FRAME_COUNT)
    frames = range(start, min(start + rng.randint(1, 12), FRAME_COUNT))
    edits = [
        lambda: project.correct(track, start, box=make_box(start)),
        lambda: project.propagate(track, frames=frames),
        lambda: project.interpolate(track, frames),
        lambda: project.erase(track, frames),
        lambda: project.accept(track, frames, rng.random() < 0.7),
        lambda: project.mark_absent(track, frames, occluded=rng.random() < 0.5),
        lambda: project.mark_absent(track, start, onward=True, occluded=rng.random() < 0.5),
        lambda: project.mark_partly_occluded(track, frames),
        lambda: project.set_attribute(track, "pose", rng.randrange(3), frames),
        lambda: project.set_keyframe(track, start, rng.random() < 0.5),
        lambda: project.split(track, start),
    ]
    with suppress(AnnotatorError):  # for example, there is no shape on `frames`
        rng.choice(edits)()


@on_both_backends
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_split_then_merge_changes_nothing(project, video, tracker, backend, tmp_path, seed):
    tracker.script = lambda start, frame: (None if frame % 13 > 9 else 3 * (frame % 13), 0.7)
    rng, split_count = random.Random(f"{backend} {seed}"), 0
    imported = import_mot(project, video, tmp_path / "gt.txt", {1: [*range(9, 20), 30, 31, 45]})
    for track in [*imported, *(add_boxes(project, video, 15, 45) for _ in range(2 + 4 * seed))]:
        for _ in range(10):
            apply_random_edit(project, track, rng)
            visible_frames = list_frames(project, track, "visible")
            if len(visible_frames) > 1:
                expected = read_all_fields(project, track)
                frame = rng.randint(visible_frames[0] + 1, visible_frames[-1])
                project.merge(track, project.split(track, frame), rng.choice([0, frame]))
                assert read_all_fields(project, track) == expected
                split_count += 1
    assert split_count > 10


def test_split_is_absent_only_on_frames_of_other_part(project, video, tracker):
    first = project.add_track(video, 20, "dog", mask=make_square_mask(5))
    project.propagate(first, frames=range(20, 40))
    second = project.split(first, 30)
    assert list_frames(project, first, "absent") == [*range(30, 40)]
    assert list_frames(project, second, "absent") == [*range(20, 30)]
    assert not any(shape.is_keyframe for shape in project.shapes(second).values())

    project.propagate([first, second])
    assert list_unfinished_tracks(project.context, video) == []
    project.propagate([first, second], again=True)
    project.correct(first, 28, mask=make_square_mask(40))
    project.correct(second, 32, mask=make_square_mask(60))
    assert list_frames(project, first, "visible") == [*range(30)]
    assert list_frames(project, second, "visible") == [*range(30, FRAME_COUNT)]
    project.mark_complete(video)
    summary = project.export("coco", project.folder.with_name("export"), pictures=False)
    assert (summary.frames, summary.shapes) == (FRAME_COUNT, FRAME_COUNT)


def test_click_after_split_tracks_part_onward(project, video, tracker):
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.propagate(dog)
    project.delete(project.split(dog, 30))
    project.correct(dog, 35, mask=make_square_mask(40))
    assert list(get_square_columns(project, dog).values()) == [5] * 30 + [None] * 5 + [40] * 25


def test_swap_makes_no_keyframe_and_twice_changes_nothing(project, video, tracker):
    pair = [project.add_track(video, 0, "dog", mask=make_square_mask(x)) for x in (5, 50)]
    project.propagate(pair)
    expected = [project.shapes(track) for track in pair]
    project.swap(*pair, 30)
    assert project.shape(pair[0], 30) == replace(expected[1][30], track_id=pair[0].id)
    project.swap(*pair, 30)
    assert [project.shapes(track) for track in pair] == expected


def test_merge_ends_absence_where_other_track_shows_object(project, video):
    first, second = add_boxes(project, video, 10), add_boxes(project, video, 30)
    project.mark_absent(first, 11, onward=True)
    project.merge(first, second)
    assert list_frames(project, first, "absent") == [*range(11, 30)]
    assert project.shape(first, 31) is None


def test_absence_onward_keeps_later_occlusion(project, video):
    car = add_boxes(project, video, 5)
    project.mark_absent(car, range(20, 26), occluded=True)
    project.mark_absent(car, 10, onward=True)
    shapes = project.shapes(car, range(10, FRAME_COUNT)).values()
    occluded_frames = [shape.frame for shape in shapes if shape.visibility == "fully_occluded"]
    assert (len(shapes), occluded_frames) == (50, [*range(20, 26)])
    assert {shape.absence_source for shape in shapes} == {Origin.PERSON}


def test_reappearance_makes_rest_of_absence_unknown_until_tracked(project, video, tracker):
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.mark_absent(dog, 10, onward=True)
    project.correct(dog, 40, mask=make_square_mask(9), wait=False)
    assert list_frames(project, dog, "absent") == [*range(10, 40)]
    assert list_frames(project, dog, "unknown") == [*range(41, FRAME_COUNT)]
    project.run_queue()
    assert list_frames(project, dog, "visible") == [0, *range(40, FRAME_COUNT)]


def test_absence_survives_tracking_after_its_first_frame_is_erased(project, video, tracker):
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.mark_absent(dog, range(10, 20))
    project.erase(dog, range(10, 12))
    project.propagate(dog)
    assert list_frames(project, dog, "absent") == [*range(12, 20)]


def test_released_absence_is_unknown(project, video):
    car = add_boxes(project, video, 5)
    project.mark_absent(car, range(10, 14))
    project.set_keyframe(car, 10, is_keyframe=False)
    assert list_frames(project, car, "unknown") == [*range(10, 14)]


def test_lost_frames_are_absent_only_while_accepted(project, video, tracker):
    tracker.script = lambda start, frame: (None if 10 <= frame < 20 else 40, 0.9)
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(40))
    project.propagate(dog)
    project.accept(dog, range(10, 15))
    assert list_frames(project, dog, "absent") == [*range(10, 15)]
    with pytest.raises(AnnotatorError, match="lost dog 1 on frames 15 to 19"):
        project.mark_complete(video)
    project.accept(dog, range(15, 20))
    project.mark_complete(video)
    project.accept(dog, accepted=False)
    assert list_frames(project, dog, "unknown") == [*range(10, 20)]


def test_interpolation_fills_around_marked_absences(project, video):
    car = add_boxes(project, video, 10, 40, 50)
    project.mark_absent(car, range(20, 26), occluded=True)
    project.mark_absent(car, range(44, 46))
    project.interpolate(car)
    absent_frames = [*range(20, 26), 44, 45]
    expected = {frame: None if frame in absent_frames else frame for frame in range(10, 51)}
    assert get_square_columns(project, car) == pytest.approx(expected)
    assert project.shape(car, 25).visibility is Visibility.FULLY_OCCLUDED
    with pytest.raises(AnnotatorError, match="accepted or marked absent"):
        project.interpolate(car, range(20, 26))


def test_new_keyframe_is_interpolated_around_occlusion(project, video):
    car = add_boxes(project, video, 10, 20)
    project.interpolate(car)
    project.mark_absent(car, range(25, 30), occluded=True)
    project.correct(car, 40, box=make_box(40))
    assert list_frames(project, car, "visible") == [*range(10, 25), *range(30, 41)]


def test_interpolation_fills_gap_between_merged_imported_tracks(project, video, tmp_path):
    frames_by_id = {1: range(5, 21), 2: range(30, 51)}
    first, second = import_mot(project, video, tmp_path / "gt.txt", frames_by_id)
    project.merge(first, second)
    project.interpolate(first)
    assert list_frames(project, first, "visible") == [*range(5, 51)]
    assert project.shape(first, 25).box == pytest.approx(make_box(25))


@pytest.mark.parametrize("split_frames", [(20, 35), (35, 20)])
def test_merge_of_outer_parts_leaves_middle_unknown(project, video, split_frames):
    first = add_boxes(project, video, 10, 50)
    project.interpolate(first)
    part = project.split(first, split_frames[0])
    if split_frames[0] < split_frames[1]:
        middle, last = part, project.split(part, split_frames[1])
    else:
        middle, last = project.split(first, split_frames[1]), part
    project.delete(middle)
    project.merge(first, last)
    assert list(project.shapes(first)) == [*range(10, 20), *range(35, 51)]
    project.interpolate(first)
    expected = {frame: frame for frame in range(10, 51)}
    assert get_square_columns(project, first) == pytest.approx(expected)


@pytest.mark.parametrize(("part_index", "frame"), [(0, 45), (1, 15)])
def test_merge_past_end_of_part_keeps_no_absence_of_split(
    project, video, tracker, part_index, frame
):
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.propagate(dog)
    part = (dog, project.split(dog, 30))[part_index]
    project.merge(part, project.add_track(video, frame, "dog", mask=make_square_mask(40)))
    assert list_frames(project, part, "absent") == []
    project.propagate(part)
    assert list_frames(project, part, "visible") == [*range(FRAME_COUNT)]


def test_split_then_merge_keeps_absence_of_earlier_split(project, video, tracker):
    dog = project.add_track(video, 0, "dog", mask=make_square_mask(5))
    project.propagate(dog)
    project.split(dog, 20)
    project.correct(dog, 35, mask=make_square_mask(40))
    project.merge(dog, project.split(dog, 25))
    assert list_frames(project, dog, "absent") == [*range(20, 35)]


@on_both_backends
def test_row_count_follows_object_not_video(project, long_video):
    car, other = (add_boxes(project, long_video, 10, 11, 12) for _ in range(2))
    project.mark_absent(car, 13, onward=True)
    project.accept(car)
    project.merge(car, project.split(car, 11))
    project.swap(car, other, 11)
    last_frame = LONG_FRAME_COUNT - 1
    assert project.shape(car, last_frame) is None
    assert project.shape(other, last_frame).state == "absent"
    project.erase(other, range(20, last_frame))
    assert count_shape_rows(project) < 35
    assert list(project.shapes(other)) == [*range(10, 20), last_frame]


def test_sparse_mot_import_stores_gaps_as_ranges(project, long_video, tmp_path):
    frames_by_id = {1: [10, 11, 12], 2: [50, 90_000]}
    first, second = import_mot(project, long_video, tmp_path / "gt.txt", frames_by_id)
    assert count_shape_rows(project) < 15
    assert list(project.shapes(first)) == [*range(10, 14)]
    shape = project.shape(second, 70_000)
    assert (shape.state, shape.absence_source) == ("absent", Origin.IMPORTED)


@on_both_backends
def test_range_that_starts_before_an_edit_blocks_its_undo(project, video):
    car, ann, bob = add_boxes(project, video, 5), project.acting_as("ann"), project.acting_as("bob")
    ann.correct(car, 30, box=make_box(30))
    bob.mark_absent(car, range(10, 50))
    with pytest.raises(ConflictError, match="bob has since worked"):
        ann.undo(video)
