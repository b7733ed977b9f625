"""Deterministic inputs for the merge rules. Any change here invalidates the recorded outcomes."""

import random
from collections.abc import Iterator
from typing import NamedTuple

CASE_COUNT = 20_000
IMAGE_SIZE = 48
KEYFRAME_DISTANCE = 20
DISPUTED_CONFIDENCE = 0.6
IDENTITY_UNCERTAIN_BELOW = 0.2

# Relative to the first: equal, IoU above 0.9, IoU above 0.5, inside, around, touching, disjoint.
_BOXES = [
    *[(4, 4, 24, 24)] * 3,
    (4, 4, 24, 25),
    (8, 4, 28, 24),
    (8, 8, 16, 16),
    (0, 0, 40, 40),
    (18, 4, 38, 24),
    *[(30, 30, 46, 46)] * 2,
]
_CONFIDENCES = [0.1, 0.19, 0.2, 0.3, 0.35, 0.59, 0.61, 0.75, 0.9, 0.9, 1.0]


class ShapeSpec(NamedTuple):
    box: tuple[int, int, int, int] | None
    visibility: str
    origin: str
    confidence: float
    shape_consistency: float
    direction: int
    has_priority: bool
    disputed: bool = False


class MergeCase(NamedTuple):
    has_masks: bool
    direction: int
    frame: int
    stop: int
    is_correction: bool
    state_bits: int
    match_count: int
    new: ShapeSpec
    stored: ShapeSpec | None
    source_frame: int
    source_box: tuple[int, int, int, int] | None
    next_frame: int | None

    @property
    def identity_uncertain(self):
        return self.new.confidence < IDENTITY_UNCERTAIN_BELOW


def iter_merge_cases() -> Iterator[MergeCase]:
    """Yield `CASE_COUNT` cases. Only `Random.random` is used, as its sequence is stable."""
    rng = random.Random(0)

    def choose_option(options):
        return options[int(rng.random() * len(options))]

    def make_shape(direction, *, is_stored):
        origin = choose_option(["model"] * 9 + ["interpolated"]) if is_stored else "model"
        has_priority = is_stored and choose_option([False, False, True])
        if rng.random() < 0.15:
            visibility = choose_option(["fully_occluded", "out_of_view"])
            return ShapeSpec(None, visibility, origin, 0.0, 1.0, direction, has_priority)
        disputed = is_stored and origin == "model" and rng.random() < 0.25
        confidence = DISPUTED_CONFIDENCE if disputed else choose_option(_CONFIDENCES)
        shape_consistency = 1.0 if disputed else choose_option([1.0, 0.8, 0.5])
        box = choose_option(_BOXES)
        return ShapeSpec(
            box, "visible", origin, confidence, shape_consistency, direction, has_priority, disputed
        )

    for _ in range(CASE_COUNT):
        direction = choose_option([1, -1])
        source_frame = 50
        frame = source_frame + direction * choose_option([1, 1, 1, 2, 5, 10, 15, 19])
        next_frame = source_frame + direction * KEYFRAME_DISTANCE
        stored = make_shape(direction * choose_option([-1, -1, -1, 1, 0]), is_stored=True)
        yield MergeCase(
            has_masks=choose_option([False, False, True]),
            direction=direction,
            frame=frame,
            stop=next_frame,
            is_correction=choose_option([False, True, True]),
            state_bits=choose_option([*range(16), *range(8), 0, 0, 0, 3]),
            match_count=choose_option([0, 0, 3, 8, 9]),
            new=make_shape(direction, is_stored=False),
            stored=stored if rng.random() < 0.95 else None,
            source_frame=source_frame,
            source_box=choose_option(_BOXES) if rng.random() < 0.95 else None,
            next_frame=next_frame if rng.random() < 0.85 else None,
        )
