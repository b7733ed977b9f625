"""A loss is an absence only if the object was seen to leave the image."""

import cv2
import numpy as np
import pytest

from annotator.storage.records import Origin
from tests.support.scripted_tracker import HEIGHT, WIDTH, make_square_mask, write_clip

FRAME_COUNT, LOSS_FRAME = 20, 8
LEAVING = [28, 24, 20, 16, 12, 8, 4, 0]


def start_track(project, tracker, clip, columns, *, backward=False):
    """Add a square that has `columns` on its first frames in one direction, and is then lost."""
    frames = range(FRAME_COUNT)[:: -1 if backward else 1]
    columns_by_frame = dict(zip(frames, columns, strict=False))
    tracker.script = lambda start, frame: (columns_by_frame.get(frame), 0.9)
    video = project.add_video(clip)
    return project.add_track(video, frames[0], "dog", mask=make_square_mask(columns[0]))


def list_states(project, track):
    return [shape.state for shape in project.shapes(track).values()]


@pytest.fixture
def clip(tmp_path):
    return write_clip(tmp_path / "short", FRAME_COUNT)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("columns", "expected_state"),
    [
        pytest.param(LEAVING, "absent", id="leaves left"),
        pytest.param([*range(85, 93)], "absent", id="leaves right slowly"),
        pytest.param([column + 30 for column in LEAVING], "unknown", id="lost mid-image"),
        pytest.param([0] * 8, "unknown", id="rests at edge"),
        pytest.param([40] * 7 + [0], "unknown", id="jumps to edge"),
        pytest.param([*LEAVING[:5], None, None, 0], "unknown", id="glimpsed at edge"),
    ],
)
def test_state_after_loss(project, tracker, clip, columns, expected_state, backward):
    track = start_track(project, tracker, clip, columns, backward=backward)
    project.propagate(track)
    states = list_states(project, track)[:: -1 if backward else 1]
    assert states[LOSS_FRAME:] == [expected_state] * (FRAME_COUNT - LOSS_FRAME)
    assert bool(project.doubtful_stretches(track)) == (expected_state == "unknown")


def test_resumed_job_continues_exit_without_accepting_it(project, tracker, clip):
    track = start_track(project, tracker, clip, LEAVING)
    for stop in (LOSS_FRAME, LOSS_FRAME + 3, FRAME_COUNT):
        project.propagate(track, frames=range(stop))
    shape = project.shape(track, FRAME_COUNT - 1)
    assert (shape.state, shape.visibility, shape.accepted) == ("absent", "out_of_view", False)
    assert shape.absence_source is Origin.MODEL


def test_loss_after_return_is_unknown(project, tracker, clip):
    track = start_track(project, tracker, clip, [*LEAVING, None, None, 0, 4, 8])
    project.propagate(track)
    assert list_states(project, track)[8:] == ["absent"] * 2 + ["visible"] * 3 + ["unknown"] * 7


@pytest.mark.parametrize("resumes", [False, True])
@pytest.mark.parametrize("cut_frame", [LOSS_FRAME, LOSS_FRAME + 4])
def test_frames_after_cut_are_unknown(project, tracker, clip, cut_frame, resumes):
    for frame in range(cut_frame, FRAME_COUNT):
        image = np.full((HEIGHT, WIDTH, 3), (200, 200, frame), np.uint8)
        cv2.imwrite(str(clip / f"{frame}.png"), image)
    track = start_track(project, tracker, clip, LEAVING)
    if resumes:
        project.propagate(track, frames=range(cut_frame))
    project.propagate(track)
    expected = ["absent"] * (cut_frame - LOSS_FRAME) + ["unknown"] * (FRAME_COUNT - cut_frame)
    assert list_states(project, track)[LOSS_FRAME:] == expected
