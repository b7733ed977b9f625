"""Fake models, for processes that must start quickly, and the `annotator` command that uses them.

    python -m tests.support.fake_models serve ...

In-process, pass `start_fake_engine` to `Project.open` as `start_engine`.
"""

import sys
import time
from dataclasses import dataclass

import numpy as np

from annotator.inference.engine import LocalEngine
from annotator.models.types import Estimate

FRAME_SECONDS = 0.01  # about a GPU's speed
LOCAL_CONFIDENCE = 0.9
RAY_CONFIDENCE = 0.875  # shows a test that a shape was tracked in a Ray actor
CLICK_HALF_SIDE = 8
CANDIDATE_COUNT = 3


class StaticTracker:
    """Leaves each object where its source keyframe has it."""

    def start(self, references, frame):
        keyframe = [reference for reference in references if reference.is_keyframe][-1]
        confidence = RAY_CONFIDENCE if "ray" in sys.modules else LOCAL_CONFIDENCE
        return Estimate(keyframe.box, keyframe.mask, confidence)

    def step(self, states, image):
        time.sleep(FRAME_SECONDS)
        return list(states)


@dataclass(frozen=True)
class BoxCandidate:
    """A mask candidate that fills a box."""

    box: tuple[float, float, float, float]
    score: float = 0.9
    ignores_previous_prompts: bool = False

    def to_mask(self, image_bounds):
        return make_box_mask(image_bounds.height, image_bounds.width, self.box)


class SquareClickPredictor:
    """Predicts the prompt's box, or else a square around the last click.

    Each further candidate is 1 px larger on every side.
    """

    def warm_up(self):
        pass

    def get_prefetch_steps(self, features):
        return []

    def predict_candidates(self, features, clicks, box, prior_mask, text_prompt):
        x0, y0, x1, y1 = box or _make_square(clicks[-1].x, clicks[-1].y)
        return [
            BoxCandidate((x0 - margin, y0 - margin, x1 + margin, y1 + margin))
            for margin in range(CANDIDATE_COUNT)
        ]

    def find_all(self, features, text_prompt):
        """Yield one square, at the centre of the frame."""
        bounds = features.image_bounds
        yield BoxCandidate(_make_square(bounds.width // 2, bounds.height // 2))


@dataclass(frozen=True)
class FakeModelLoader:
    """A `ModelLoader` that loads no weights and imports no torch."""

    def load_tracker(self, settings, box_segmenter, progress):
        return StaticTracker()

    def load_click_predictor(self, progress):
        return SquareClickPredictor()

    def load_box_segmenter(self, progress):
        return fill_boxes


def start_fake_engine(model_config, progress):
    """Return an in-process engine with the fake models, whatever `model_config` says."""
    return LocalEngine(FakeModelLoader(), progress)


def fill_boxes(input_size, image, boxes):
    time.sleep(FRAME_SECONDS * len(boxes))
    return [make_box_mask(*image.shape[:2], box) for box in boxes]


def make_box_mask(height, width, box):
    x0, y0, x1, y1 = np.array(box, int).clip(0)
    mask = np.zeros((height, width), bool)
    mask[y0:y1, x0:x1] = True
    return mask


def _make_square(x, y):
    return x - CLICK_HALF_SIDE, y - CLICK_HALF_SIDE, x + CLICK_HALF_SIDE, y + CLICK_HALF_SIDE


if __name__ == "__main__":
    from annotator.cli import main

    # Imported by name, since a worker process cannot unpickle a class from `__main__`.
    from tests.support import fake_models

    main(model_loader=fake_models.FakeModelLoader())
