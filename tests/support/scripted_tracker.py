"""A tracker that follows a script, for testing the tracking rules without a model's noise.

Each frame of its clip encodes the frame index, and its object is a square at a scripted column.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from annotator.models.types import Estimate

FRAME_COUNT, WIDTH, HEIGHT, SQUARE_SIZE = 60, 96, 32, 10
SQUARE_TOP = 10
IDENTITY_UNCERTAIN_BELOW = 0.2  # as in the real trackers


def write_clip(directory, frame_count=FRAME_COUNT, shade=0):
    """Write frames whose red channel is their index. `shade` varies the clip's fingerprint."""
    directory.mkdir()
    for index in range(frame_count):
        image = np.full((HEIGHT, WIDTH, 3), (shade, shade, index), np.uint8)
        cv2.imwrite(str(directory / f"{index}.png"), image)
    return directory


def make_square_mask(column):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[SQUARE_TOP : SQUARE_TOP + SQUARE_SIZE, column : column + SQUARE_SIZE] = True
    return mask


def get_square_columns(project, track):
    """Return the square's left column by frame, with None where it is absent."""
    return {frame: shape.box and shape.box[0] for frame, shape in project.shapes(track).items()}


@dataclass
class ScriptedState:
    """The arguments with which one track was initialised."""

    keyframe: int  # the index of the source keyframe
    column: int  # of the square on that keyframe
    frame: int  # the first to be tracked
    reference_frames: list[int]


class ScriptedTracker:
    """Reports the (column, confidence) that `script(state, frame)` returns; column None is absent.

    By default the square stays where the source keyframe has it.
    """

    def __init__(self):
        self.script = lambda state, frame: (state.column, 0.9)
        self.on_frame = lambda frame: None
        self.starts = []  # a ScriptedState for each call of `start`
        self.steps = []  # (frame, object count) for each call of `step`

    def start(self, references, frame):
        keyframe = [reference for reference in references if reference.is_keyframe][-1]
        assert all(reference.image[0, 0, 0] == reference.frame for reference in references)
        reference_frames = [reference.frame for reference in references]
        state = ScriptedState(keyframe.frame, int(keyframe.box[0]), frame, reference_frames)
        self.starts.append(state)
        return state

    def step(self, states, image):
        frame = int(image[0, 0, 0])
        self.steps.append((frame, len(states)))
        self.on_frame(frame)
        return [_make_estimate(*self.script(state, frame)) for state in states]

    def call_once_at_frame(self, frame, action):
        """Call `action()` the first time that the tracker works on `frame`."""

        def on_frame(current_frame):
            if current_frame == frame:
                self.on_frame = lambda frame: None
                action()

        self.on_frame = on_frame


def _make_estimate(column, confidence):
    if column is None:
        return Estimate(None, None, 0.0, identity_uncertain=True)
    return Estimate(
        box=(column, SQUARE_TOP, column + SQUARE_SIZE, SQUARE_TOP + SQUARE_SIZE),
        mask=make_square_mask(column),
        confidence=confidence,
        identity_uncertain=confidence < IDENTITY_UNCERTAIN_BELOW,
    )
