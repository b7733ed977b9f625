"""Propagation and correction through `Project`, with the scripted tracker."""

import pytest

from annotator import AnnotatorError
from annotator.editing.job_requests import list_unfinished_tracks
from annotator.inference import requests
from annotator.review.uncertainty import is_low_confidence
from annotator.storage.records import Origin, Visibility
from tests.support.scripted_tracker import FRAME_COUNT, get_square_columns, make_square_mask

pytestmark = pytest.mark.usefixtures("tracker")


@pytest.fixture(params=[-1, 60], ids=["frame by frame", "in long batches"])
def both_batch_sizes(request, tracker, monkeypatch):
    monkeypatch.setattr(requests, "_BATCH_SECONDS", request.param)


@pytest.fixture
def track(project, video):
    return project.add_track(video, 0, "dog", mask=make_square_mask(20))


@pytest.fixture
def box_track(project, video):
    return project.add_track(video, 0, "dog", box=(20, 10, 30, 20), boxes_only=True)


def expand_runs(*runs):
    """Return columns by frame from (column, length) runs. Column None is absent."""
    return dict(enumerate(column for column, length in runs for _ in range(length)))


def test_propagation_runs_both_ways_and_keeps_keyframe(project, video, both_batch_sizes):
    track = project.add_track(video, 25, "dog", mask=make_square_mask(20))
    (job,) = project.propagate(track)
    shapes = project.shapes(track)
    assert get_square_columns(project, track) == expand_runs((20, FRAME_COUNT))
    assert [frame for frame, shape in shapes.items() if shape.origin is Origin.PERSON] == [25]
    assert (shapes[3].mask == make_square_mask(20)).all()
    assert (job.state, job.done, job.remaining) == ("done", FRAME_COUNT - 1, 0)


def test_tracks_join_one_pass_at_their_keyframes(project, video, track, tracker, both_batch_sizes):
    late_track = project.add_track(video, 40, "cat", mask=make_square_mask(60))
    project.propagate([track, late_track])
    forward = [(frame, 1 if frame <= 40 else 2) for frame in range(1, FRAME_COUNT)]
    assert tracker.steps == forward + [(frame, 1) for frame in range(39, -1, -1)]
    assert get_square_columns(project, late_track) == expand_runs((60, FRAME_COUNT))


def test_second_track_leaves_first_unchanged(project, video, track, tracker):
    project.propagate(track)
    expected_shapes = project.shapes(track)
    tracker.script = lambda state, frame: (22, 1.0)
    project.propagate(project.add_track(video, 30, "cat", mask=make_square_mask(22)))
    assert project.shapes(track) == expected_shapes


def test_more_confident_direction_wins_between_keyframes(project, track, tracker, both_batch_sizes):
    project.correct(track, 59, mask=make_square_mask(21))
    unconfident_frames = {0: range(5, 10), 59: range(50, 55)}
    tracker.script = lambda state, frame: (
        state.column,
        0.3 if frame in unconfident_frames[state.keyframe] else 0.9,
    )
    project.propagate(track)
    nearest_runs = [(20, 20), (21, 20)]
    assert get_square_columns(project, track) == expand_runs(
        (20, 5), (21, 5), *nearest_runs, (20, 5), (21, 5)
    )


def get_low_confidence_frames(project, track):
    return [frame for frame, shape in project.shapes(track).items() if is_low_confidence(shape)]


def test_disagreeing_directions_are_disputed_until_corrected(
    project, track, tracker, both_batch_sizes
):
    project.correct(track, 59, mask=make_square_mask(20))
    tracker.script = lambda state, frame: (
        70 if state.keyframe == 0 and 25 <= frame < 35 else 20,
        0.9,
    )
    for _ in range(3):
        project.propagate(track)
        assert get_square_columns(project, track) == expand_runs((20, 25), (70, 5), (20, 30))
        assert get_low_confidence_frames(project, track) == list(range(25, 35))
        disputed_frames = [
            frame for frame, shape in project.shapes(track).items() if shape.disputed
        ]
        assert disputed_frames == list(range(25, 35))
    project.correct(track, 27, mask=make_square_mask(20))
    assert (get_square_columns(project, track), get_low_confidence_frames(project, track)) == (
        expand_runs((20, FRAME_COUNT)),
        [],
    )


def test_correction_stops_after_ten_matching_frames(project, track, tracker):
    project.propagate(track)
    tracker.steps.clear()
    tracker.script = lambda state, frame: (50 if 28 <= frame <= 33 else 20, 0.9)
    project.correct(track, 30, mask=make_square_mask(50))
    assert sorted(frame for frame, _ in tracker.steps) == [*range(18, 30), *range(31, 44)]
    assert get_square_columns(project, track) == expand_runs((20, 28), (50, 6), (20, 26))


def test_correction_tracks_nearest_frames_first_without_reinitialising(project, track, tracker):
    project.propagate(track)
    tracker.steps.clear()
    tracker.starts.clear()
    project.correct(track, 20, mask=make_square_mask(50))
    distances = [abs(frame - 20) for frame, _ in tracker.steps]
    assert distances == sorted([*range(1, 20), *range(1, 40)])
    assert [state.frame for state in tracker.starts] == [21, 19]


def test_absent_frames_do_not_count_as_matches(project, track, tracker, both_batch_sizes):
    tracker.script = lambda state, frame: (20, 0.9) if frame < 10 else (None, 0)
    project.propagate(track)
    tracker.script = lambda state, frame: (None, 0) if 10 <= frame < 40 else (20, 0.9)
    project.correct(track, 5, mask=make_square_mask(20))
    assert get_square_columns(project, track) == expand_runs((20, 10), (None, 30), (20, 20))


def test_correction_stays_between_neighbouring_keyframes(project, track, both_batch_sizes):
    for frame in (20, 40):
        project.correct(track, frame, mask=make_square_mask(20))
    project.propagate(track)
    project.correct(track, 30, mask=make_square_mask(60))
    assert get_square_columns(project, track) == expand_runs((20, 21), (60, 19), (20, 20))


def test_correction_overrides_confident_drift(project, track, tracker, both_batch_sizes):
    tracker.script = lambda state, frame: (20 if frame < 15 else 70, 0.99)
    project.propagate(track)
    tracker.script = lambda state, frame: (None, 0) if 15 <= frame < 20 else (20, 0.8)
    project.correct(track, 40, mask=make_square_mask(20))
    assert get_square_columns(project, track) == expand_runs((20, 15), (None, 5), (20, 40))


def make_drift_script(lost_frames=()):
    """Return a script that drifts confidently from frame 20, unless its keyframe is later."""

    def script(state, frame):
        if state.keyframe > 20 or frame < 20:
            return 20, 0.9
        return (None, 0) if frame in lost_frames else (70, 0.99)

    return script


@pytest.mark.parametrize("lost_frames", [[35], range(38, 60)])
def test_correction_replaces_drift_with_lost_frames(project, track, tracker, lost_frames):
    tracker.script = make_drift_script(lost_frames)
    project.propagate(track)
    project.correct(track, 40, mask=make_square_mask(20))
    assert (get_square_columns(project, track), get_low_confidence_frames(project, track)) == (
        expand_runs((20, FRAME_COUNT)),
        [],
    )


@pytest.mark.parametrize("wait", [True, False])
def test_corrected_frames_survive_retracking(project, track, tracker, both_batch_sizes, wait):
    tracker.script = make_drift_script()
    project.propagate(track)
    project.correct(track, 40, mask=make_square_mask(20), wait=wait)
    for _ in range(3):
        project.propagate(track)
        assert get_square_columns(project, track) == expand_runs((20, FRAME_COUNT))
    project.correct(track, 15, mask=make_square_mask(21))
    assert get_square_columns(project, track) == expand_runs((20, 15), (21, 1), (20, 44))


def test_direction_that_reaches_keyframe_on_object_is_not_overridden(project, track, tracker):
    project.propagate(track)
    tracker.script = lambda state, frame: (None, 0) if frame < 40 else (20, 0.9)
    project.correct(track, 40, mask=make_square_mask(21))
    assert all(get_square_columns(project, track)[frame] == 20 for frame in range(40))


def test_box_around_occluded_object_keeps_earlier_frames(
    project, box_track, tracker, both_batch_sizes
):
    project.propagate(box_track)
    tracker.script = lambda state, frame: (70 if frame < 39 else 20, 0.99)
    project.correct(box_track, 40, box=(15, 5, 35, 25))
    assert all(get_square_columns(project, box_track)[frame] == 20 for frame in range(40))
    assert project.doubtful_stretches(box_track) == [range(30, 39)]


def test_uncertain_box_keeps_later_frames(project, box_track, tracker, both_batch_sizes):
    project.propagate(box_track)
    tracker.script = lambda state, frame: (70, 0.1 if abs(frame - 30) < 5 else 0.99)
    project.correct(box_track, 30, box=(21, 10, 31, 20))
    assert get_square_columns(project, box_track) == expand_runs((20, 30), (21, 1), (20, 29))
    assert get_low_confidence_frames(project, box_track) == [*range(20, 30), *range(31, 41)]


@pytest.mark.parametrize("drift_column", [70, 29])
def test_uncertain_box_still_replaces_drift(project, box_track, tracker, drift_column):
    tracker.script = lambda state, frame: (20 if frame < 20 else drift_column, 0.9)
    project.propagate(box_track)
    tracker.script = lambda state, frame: (20, 0.1)
    project.correct(box_track, 30, box=(20, 10, 30, 20))
    assert all(
        get_square_columns(project, box_track)[frame] == 20 for frame in range(30, FRAME_COUNT)
    )


def test_box_on_object_that_leaves_view_ends_track(project, box_track, tracker):
    project.propagate(box_track)
    tracker.script = lambda state, frame: (None, 0) if frame > 30 else (20, 0.9)
    project.correct(box_track, 30, box=(0, 10, 30, 20))
    assert not any(
        get_square_columns(project, box_track)[frame] for frame in range(31, FRAME_COUNT)
    )


def test_correction_is_trusted_after_matching_stored_boxes(project, box_track, tracker):
    tracker.script = lambda state, frame: (20 if frame < 38 else 70, 0.9)
    project.propagate(box_track)
    tracker.script = lambda state, frame: (20, 0.1 if abs(frame - 30) < 5 else 0.9)
    project.correct(box_track, 30, box=(20, 10, 30, 20))
    assert get_square_columns(project, box_track) == expand_runs((20, FRAME_COUNT))


def test_first_box_keyframe_is_always_first_reference(project, video, tracker):
    track = project.add_track(video, 58, "dog", box=(20, 10, 30, 20), boxes_only=True)
    for frame in (*range(0, 30, 5), 58):
        project.correct(track, frame, box=(21, 10, 31, 20))
    project.propagate(track)
    assert {state.reference_frames[0] for state in tracker.starts} == {58}


def test_next_drawn_box_replaces_removed_first_keyframe(project, box_track, tracker):
    project.propagate(box_track)
    for frame in (50, 10):
        project.correct(box_track, frame, box=(21, 10, 31, 20))
    project.set_keyframe(box_track, 0, is_keyframe=False)
    tracker.starts.clear()
    project.correct(box_track, 30, box=(22, 10, 32, 20))
    assert {state.reference_frames[0] for state in tracker.starts} == {50}


def test_keyframes_on_two_objects_switch_once(project, track, tracker):
    project.propagate(track)
    project.correct(track, 41, mask=make_square_mask(70))
    project.propagate(track)
    assert get_square_columns(project, track) == expand_runs((20, 21), (70, 39))


@pytest.mark.parametrize("job_kind", ["retracking", "correction"])
def test_cancelled_job_over_tracked_frames_resumes(project, video, track, tracker, job_kind):
    project.propagate(track, quality="fast")
    tracker.script = lambda state, frame: (50, 0.9)
    tracker.call_once_at_frame(30, lambda: project.cancel(project.jobs()[0]))
    if job_kind == "correction":
        project.correct(track, 0, mask=make_square_mask(20))
    else:
        project.propagate(track, quality="best")
    project.mark_absent(track, 55, onward=True)
    assert (project.jobs(), list_unfinished_tracks(project.context, video)) == ([], [track])
    tracker.steps.clear()
    project.propagate(track)
    assert [frame for frame, _ in tracker.steps] == list(range(30, 55))
    assert get_square_columns(project, track) == expand_runs((20, 1), (50, 54), (None, 5))
    assert list_unfinished_tracks(project.context, video) == []


def test_unfinished_tracks_have_work_in_range(project, video, track):
    near, far = (
        project.add_track(video, frame, "cat", mask=make_square_mask(50)) for frame in (5, 50)
    )
    project.propagate(track, frames=range(20))
    assert list_unfinished_tracks(project.context, video, range(20)) == [near]
    assert list_unfinished_tracks(project.context, video) == [track, near, far]


def test_correction_that_loses_object_keeps_stored_frames(project, track, tracker):
    tracker.script = lambda state, frame: (20, 0.9) if frame < 15 else (None, 0)
    project.propagate(track)
    tracker.script = lambda state, frame: (50, 0.9) if frame >= 30 else (None, 0)
    project.correct(track, 40, mask=make_square_mask(50))
    assert get_square_columns(project, track) == expand_runs((20, 15), (None, 15), (50, 30))


def test_correction_of_untracked_object_starts_no_job(project, track, tracker):
    project.correct(track, 10, mask=make_square_mask(30))
    assert get_square_columns(project, track) == {0: 20, 10: 30}
    assert tracker.steps == []


def test_frame_range_limits_tracking_and_later_corrections(project, track, both_batch_sizes):
    project.propagate(track, frames=range(20))
    project.correct(track, 15, mask=make_square_mask(50))
    assert get_square_columns(project, track) == expand_runs((20, 1), (50, 19))
    with pytest.raises(AnnotatorError, match="no shape on or next to frames 40 to 49"):
        project.propagate(track, frames=range(40, 50))


def test_superseded_segment_cannot_write_and_is_rescheduled(project, track, tracker):
    tracker.call_once_at_frame(
        30, lambda: project.correct(track, 10, mask=make_square_mask(50), wait=False)
    )
    project.propagate(track)
    assert max(project.shapes(track)) == 29
    project.run_queue()
    assert get_square_columns(project, track) == expand_runs((20, 1), (50, 59))


def test_unfinished_segment_continues_after_correction_stops(project, track, tracker):
    tracker.call_once_at_frame(
        40, lambda: project.correct(track, 10, mask=make_square_mask(20), wait=False)
    )
    project.propagate(track)
    project.run_queue()
    assert get_square_columns(project, track) == expand_runs((20, FRAME_COUNT))


def test_keyframe_added_ahead_of_segment_is_followed(project, track, tracker, both_batch_sizes):
    tracker.call_once_at_frame(
        5, lambda: project.correct(track, 40, mask=make_square_mask(50), wait=False)
    )
    project.propagate(track)
    project.run_queue()
    assert get_square_columns(project, track) == expand_runs((20, 40), (50, 20))


def test_edit_stops_only_its_own_track(project, video, track, tracker):
    other_track = project.add_track(video, 0, "cat", mask=make_square_mask(60))
    tracker.call_once_at_frame(10, lambda: project.delete(track))
    project.propagate([track, other_track])
    assert get_square_columns(project, other_track) == expand_runs((60, FRAME_COUNT))
    assert tracker.steps[-1] == (FRAME_COUNT - 1, 1)


def test_cancelled_job_keeps_shapes_and_resumes_from_them(project, track, tracker):
    tracker.script = lambda state, frame: (20, 0.2 if frame == 28 else 0.9)
    tracker.call_once_at_frame(30, lambda: project.cancel(project.jobs()[0]))
    (job,) = project.propagate(track)
    assert (job.state, max(project.shapes(track))) == ("cancelled", 29)
    project.propagate(track)
    assert (tracker.starts[-1].frame, tracker.starts[-1].reference_frames) == (30, [0, 26, 27, 29])
    assert get_square_columns(project, track) == expand_runs((20, FRAME_COUNT))


def test_other_quality_retracks_everything(project, track, tracker):
    project.propagate(track, quality="fast", frames=range(30))
    tracker.script = lambda state, frame: (21, 0.5)
    project.propagate(track, quality="best")
    assert get_square_columns(project, track) == expand_runs((20, 1), (21, 59))


def test_undo_cancels_running_job_and_redo_resumes_it(project, video, track, tracker):
    tracker.call_once_at_frame(30, lambda: project.undo(video))
    project.propagate(track)
    assert (get_square_columns(project, track), project.jobs()) == ({0: 20}, [])
    assert project.redo(video) == "Track dog"
    project.run_queue()
    assert get_square_columns(project, track) == expand_runs((20, FRAME_COUNT))


def test_absence_extends_to_next_keyframe(project, track, both_batch_sizes):
    project.propagate(track)
    project.mark_absent(track, 22)
    project.mark_absent(track, 20, onward=True)
    project.propagate(track)
    assert get_square_columns(project, track) == expand_runs((20, 20), (None, 40))
    project.correct(track, 45, mask=make_square_mask(50))
    assert get_square_columns(project, track) == expand_runs((20, 20), (None, 25), (50, 15))


def test_tracking_continues_past_single_absent_frame(project, track):
    project.mark_absent(track, 20, occluded=True)
    project.propagate(track)
    assert get_square_columns(project, track) == expand_runs((20, 20), (None, 1), (20, 39))
    absent_shape = project.shapes(track)[20]
    assert (absent_shape.origin, absent_shape.visibility) == (
        Origin.PERSON,
        Visibility.FULLY_OCCLUDED,
    )


@pytest.mark.parametrize(
    ("column", "visibility"), [(0, Visibility.OUT_OF_VIEW), (40, Visibility.FULLY_OCCLUDED)]
)
def test_lost_object_is_out_of_view_or_occluded(project, track, tracker, column, visibility):
    tracker.script = lambda state, frame: (column, 0.9) if frame < 5 else (None, 0)
    project.propagate(track)
    absent_shape = project.shapes(track)[9]
    assert (absent_shape.box, absent_shape.mask, absent_shape.confidence) == (None, None, 0)
    assert (absent_shape.visibility, absent_shape.origin) == (visibility, Origin.MODEL)


def test_box_track_keeps_its_box_and_gets_no_masks(project, video):
    track = project.add_track(video, 0, "dog", box=(20.5, 10, 30, 20), boxes_only=True)
    project.propagate(track)
    shapes = project.shapes(track)
    assert (shapes[0].box, shapes[9].box) == ((20.5, 10, 30, 20), (20, 10, 30, 20))
    assert all(shape.mask is None for shape in shapes.values())


def test_track_without_visible_keyframe_is_rejected(project, track):
    project.mark_absent(track, 0)
    with pytest.raises(AnnotatorError, match="Click the dog"):
        project.propagate(track)
