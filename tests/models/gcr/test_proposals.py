"""The choice of detector queries for a click, with fake detectors."""

from dataclasses import dataclass

import pytest
import torch

from annotator.models.gcr.detectors import ClassPredictions
from annotator.models.gcr.proposals import (
    PROPOSAL_COUNT,
    Detections,
    collect_detections,
    select_proposals,
)
from annotator.models.geometry import Window
from annotator.models.sam.prompts import Click

IMAGE_BOUNDS = Window(0, 0, 100, 100)
CLICK = Click(29.5, 29.5)
BOXES = torch.tensor([[10.0, 10, 50, 50]] + [[70.0, 70, 90, 90]] * PROPOSAL_COUNT)


@dataclass
class FakeDetectionProvider:
    """Gives every box the same `score`. DETR's only class is "dog"."""

    score: float

    def get_class_index(self, text):
        return 0 if text == "dog" else None

    def is_common_text(self, text):
        return text == "rabbit"

    def detect_objects(self, window):
        probabilities = torch.tensor([self.score, 1 - self.score]).expand(len(BOXES), 2)
        return ClassPredictions(boxes=BOXES, probabilities=probabilities)

    def detect_text(self, window, text):
        scores = torch.full((len(BOXES),), self.score)
        return Detections(boxes=BOXES, scores=scores, baseline_scores=scores / 2, window=window)


@pytest.mark.parametrize(
    ("text", "score", "expected_sources"),
    [
        (None, 0.95, {"ANY_CLASS"}),
        (None, 0.5, {"ANY_CLASS", "ANY_CLASS_IN_TILE"}),
        ("dog", 0.95, {"ANY_CLASS", "CLASS"}),
        ("dog", 0.5, {"ANY_CLASS", "ANY_CLASS_IN_TILE", "CLASS", "CLASS_IN_TILE"}),
        ("rabbit", 0.5, {"ANY_CLASS", "TEXT"}),
        ("rabbit", 0.01, {"ANY_CLASS", "ANY_CLASS_IN_TILE", "TEXT", "TEXT_IN_TILE"}),
        ("xqzvt", 0.01, {"ANY_CLASS", "ANY_CLASS_IN_TILE"}),
        ("兔子", 0.95, {"ANY_CLASS"}),
    ],
)
def test_queries_depend_on_text_and_confidence(text, score, expected_sources):
    detections = collect_detections(FakeDetectionProvider(score), CLICK, IMAGE_BOUNDS, text)
    assert {source.name for source in detections} == expected_sources


def test_proposal_columns_and_zero_rows():
    detections = FakeDetectionProvider(0.5).detect_text(Window(0, 0, 50, 58), "rabbit")
    best_proposal, *other_proposals = select_proposals(detections, CLICK, IMAGE_BOUNDS).tolist()
    assert best_proposal == [10, 10, 50, 50, 0.5, 0.25, 1, 1]
    assert other_proposals == [[0] * 8] * (PROPOSAL_COUNT - 1)
