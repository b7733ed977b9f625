"""The merge rules as pure functions: each row of the table, each state change, and a recording."""

import lzma
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from annotator.storage.masks import Rle
from annotator.storage.records import MergeState, Origin, Segment, Shape, Visibility
from annotator.tracking.correction_stopping import EARLY_STOP_MATCH_COUNT
from annotator.tracking.merge import (
    MAX_DISPUTED_CONFIDENCE,
    MERGE_RULES,
    MergeInputs,
    merge_shape,
    select_shape,
    update_segment_state,
)
from tests.support.fake_models import make_box_mask
from tests.support.merge_cases import IMAGE_SIZE, iter_merge_cases

# One line for each case of `iter_merge_cases`, as `format_outcome` writes it.
RECORDED_OUTCOMES = Path(__file__).with_name("merge_outputs.txt.xz")

OBJECT, OBJECT_PART, DISTRACTOR = (0, 0, 20, 20), (2, 2, 8, 8), (30, 30, 40, 40)
NEW_ID, STORED_ID = 1, 2  # as track ids, which the rules ignore, they show which shape was selected
NEXT_KEYFRAME_INDEX = 20
PRIORITY = MergeState(tracker_interrupted=False, stored_interrupted=False)
NO_PRIORITY = MergeState()


@cache
def encode_box(box):
    return Rle.encode(make_box_mask(IMAGE_SIZE, IMAGE_SIZE, box))


def make_keyframe(frame, box=OBJECT, *, has_mask=False):
    rle = encode_box(box) if has_mask else None
    return Shape(0, frame, box, rle, Visibility.VISIBLE, Origin.PERSON)


def make_shape(track_id, frame, *, box=OBJECT, **fields):
    visibility = Visibility.VISIBLE if box else Visibility.FULLY_OCCLUDED
    shape = Shape(track_id, frame, box, None, visibility, Origin.MODEL, 0.9 if box else 0.0)
    return replace(shape, **{"direction": 1 if track_id == NEW_ID else -1} | fields)


def make_inputs(frame=5, new=None, stored=None, **overrides):
    """Return inputs for a forward segment between box keyframes, over backward-tracked shapes."""
    inputs = MergeInputs(
        new=make_shape(NEW_ID, frame, **new or {}),
        identity_uncertain=False,
        stored=make_shape(STORED_ID, frame, **stored or {}),
        source_keyframe=make_keyframe(0),
        next_keyframe=make_keyframe(NEXT_KEYFRAME_INDEX),
        is_correction=False,
    )
    return replace(inputs, **overrides)


def make_segment(frame=5, direction=1, **fields):
    stop = NEXT_KEYFRAME_INDEX if direction > 0 else -1
    return Segment(
        track_id=1, direction=direction, start=frame, position=frame, stop=stop, **fields
    )


def mark_disputed(shape):
    return replace(shape, confidence=MAX_DISPUTED_CONFIDENCE, disputed=True)


def assert_decision(state, inputs, expected_rule, expected_shape):
    rule, shape = select_shape(state, inputs)
    assert (rule.name, shape) == (expected_rule, expected_shape)


@pytest.mark.parametrize("missing_field", ["stored", "source_keyframe"])
def test_rule_nothing_to_compare_writes_new_shape(missing_field):
    inputs = replace(make_inputs(new={"box": DISTRACTOR}), **{missing_field: None})
    assert_decision(MergeState(low_confidence_start=True), inputs, "nothing_to_compare", inputs.new)


@pytest.mark.parametrize("new_box", [DISTRACTOR, None])
def test_rule_low_confidence_start_keeps_stored_shape_as_disputed(new_box):
    inputs = make_inputs(new={"box": new_box}, next_keyframe=None)
    state = MergeState(low_confidence_start=True)
    assert_decision(state, inputs, "low_confidence_start", mark_disputed(inputs.stored))


def test_rule_no_next_keyframe_writes_new_shape_however_unconfident():
    inputs = make_inputs(new={"box": DISTRACTOR, "confidence": 0.1}, next_keyframe=None)
    assert_decision(NO_PRIORITY, inputs, "no_next_keyframe", inputs.new)


@pytest.mark.parametrize("stored_direction", [1, 0])
def test_rule_stored_not_opposite_passes_priority_to_new_shape(stored_direction):
    inputs = make_inputs(stored={"direction": stored_direction, "has_priority": True})
    expected = replace(inputs.new, has_priority=True)
    assert_decision(NO_PRIORITY, inputs, "stored_not_opposite", expected)


@pytest.mark.parametrize(
    ("is_correction", "new_box", "expected_disputed"),
    [(False, OBJECT, True), (True, OBJECT, False), (False, DISTRACTOR, False)],
)
def test_rule_stored_not_opposite_keeps_dispute_until_corrected_or_moved(
    is_correction, new_box, expected_disputed
):
    stored = {"direction": 1, "confidence": MAX_DISPUTED_CONFIDENCE, "disputed": True}
    inputs = make_inputs(new={"box": new_box}, stored=stored, is_correction=is_correction)
    expected = mark_disputed(inputs.new) if expected_disputed else inputs.new
    assert_decision(NO_PRIORITY, inputs, "stored_not_opposite", expected)


def test_rule_stored_connects_keyframes_overrides_correction_on_another_object():
    inputs = make_inputs(new={"box": DISTRACTOR, "confidence": 1.0}, is_correction=True)
    state = replace(PRIORITY, stored_matches_keyframe=True)
    assert_decision(state, inputs, "stored_connects_keyframes", mark_disputed(inputs.stored))


def test_rule_stored_connects_keyframes_ignores_box_inside_stored_one():
    inputs = make_inputs(new={"box": OBJECT_PART}, is_correction=True)
    state = replace(PRIORITY, stored_matches_keyframe=True)
    assert_decision(state, inputs, "opposite_directions", replace(inputs.new, has_priority=True))


@pytest.mark.parametrize(("frame", "expected_new"), [(9, True), (10, True), (11, False)])
def test_rule_opposite_directions_prefers_shape_nearer_its_keyframe(frame, expected_new):
    inputs = make_inputs(frame)
    expected = inputs.new if expected_new else None
    assert_decision(NO_PRIORITY, inputs, "opposite_directions", expected)


@pytest.mark.parametrize(("frame", "winner_field"), [(5, "new"), (15, "stored")])
def test_rule_opposite_directions_disputes_winner_on_different_objects(frame, winner_field):
    inputs = make_inputs(frame, new={"box": DISTRACTOR})
    expected = mark_disputed(getattr(inputs, winner_field))
    assert_decision(NO_PRIORITY, inputs, "opposite_directions", expected)


def test_rule_opposite_directions_lets_priority_outweigh_distance_and_absence():
    inputs = make_inputs(19, new={"box": None}, stored={"box": DISTRACTOR, "confidence": 0.7})
    assert_decision(PRIORITY, inputs, "opposite_directions", replace(inputs.new, has_priority=True))
    assert_decision(NO_PRIORITY, inputs, "opposite_directions", None)


def test_rule_opposite_directions_clears_dispute_when_both_agree():
    inputs = make_inputs(15, stored={"confidence": MAX_DISPUTED_CONFIDENCE, "disputed": True})
    expected = replace(inputs.stored, confidence=inputs.new.confidence, disputed=False)
    assert_decision(NO_PRIORITY, inputs, "opposite_directions", expected)


@pytest.mark.parametrize(
    ("stored_direction", "expected_rule"), [(1, "stored_not_opposite"), (-1, "opposite_directions")]
)
def test_confidence_equal_to_disputed_cap_is_not_a_dispute(stored_direction, expected_rule):
    stored = {"confidence": MAX_DISPUTED_CONFIDENCE, "direction": stored_direction}
    inputs = make_inputs(11, stored=stored)
    assert_decision(NO_PRIORITY, inputs, expected_rule, inputs.new)


@pytest.mark.parametrize(
    ("new_box", "stored_box", "expected_state"),
    [
        (OBJECT, DISTRACTOR, PRIORITY),
        (None, DISTRACTOR, replace(PRIORITY, tracker_interrupted=True)),
        (OBJECT, None, replace(PRIORITY, stored_interrupted=True)),
        (None, None, NO_PRIORITY),
        (OBJECT, OBJECT, replace(NO_PRIORITY, stored_matches_keyframe=True)),
    ],
)
def test_state_records_interruptions_and_meetings(new_box, stored_box, expected_state):
    inputs = make_inputs(new={"box": new_box}, stored={"box": stored_box})
    assert update_segment_state(PRIORITY, inputs) == expected_state


@pytest.mark.parametrize(
    ("stored_box", "has_mask", "expected_state"),
    [
        (OBJECT, False, replace(NO_PRIORITY, stored_matches_keyframe=True)),
        (OBJECT, True, NO_PRIORITY),
        (OBJECT_PART, False, replace(PRIORITY, stored_matches_keyframe=True)),
        (OBJECT_PART, True, PRIORITY),
        ((25, 0, 45, 20), False, PRIORITY),
    ],
)
def test_state_compares_stored_shape_with_adjacent_keyframe(stored_box, has_mask, expected_state):
    keyframe = make_keyframe(0, has_mask=has_mask)
    inputs = make_inputs(1, {"box": DISTRACTOR}, {"box": stored_box}, source_keyframe=keyframe)
    assert update_segment_state(PRIORITY, inputs) == expected_state


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, True),
        ({"identity_uncertain": False, "new": {"confidence": 0.01}}, False),
        ({"frame": 2}, False),
        ({"is_correction": False}, False),
        ({"source_keyframe": make_keyframe(0, has_mask=True)}, False),
        ({"stored": {"box": DISTRACTOR}}, False),
        ({"new": {"box": None}}, True),
        ({"new": {"box": None, "visibility": Visibility.OUT_OF_VIEW}}, False),
    ],
)
def test_low_confidence_start_needs_uncertain_identity_next_to_corrected_box(overrides, expected):
    inputs = make_inputs(
        **{"frame": 1, "identity_uncertain": True, "is_correction": True} | overrides
    )
    assert update_segment_state(PRIORITY, inputs).low_confidence_start is expected


@pytest.mark.parametrize(
    ("new_box", "identity_uncertain", "expected"),
    [(OBJECT, False, False), (OBJECT, True, True), (DISTRACTOR, False, True)],
)
def test_low_confidence_start_ends_on_certain_match(new_box, identity_uncertain, expected):
    inputs = make_inputs(
        new={"box": new_box}, identity_uncertain=identity_uncertain, is_correction=True
    )
    state = update_segment_state(MergeState(low_confidence_start=True), inputs)
    assert state.low_confidence_start is expected


@pytest.mark.parametrize(
    ("is_correction", "new_box", "expected_count"),
    [(True, OBJECT, EARLY_STOP_MATCH_COUNT), (True, (0, 0, 20, 25), 0), (False, OBJECT, 0)],
)
def test_only_matching_correction_stops_early(is_correction, new_box, expected_count):
    segment = make_segment(
        is_correction=is_correction, consecutive_match_count=EARLY_STOP_MATCH_COUNT - 1
    )
    inputs = make_inputs(new={"box": new_box}, is_correction=is_correction)
    segment, _ = merge_shape(segment, inputs)
    assert (segment.position, segment.consecutive_match_count) == (6, expected_count)
    assert bool(segment.remaining_frames) == (expected_count == 0)


@pytest.mark.parametrize(
    "stored", [None, make_shape(STORED_ID, 5, box=None, origin=Origin.INTERPOLATED)]
)
def test_backward_correction_ends_at_gap_or_propagated_absence(stored):
    inputs = replace(make_inputs(new={"direction": -1}, is_correction=True), stored=stored)
    segment, shape = merge_shape(make_segment(direction=-1, is_correction=True), inputs)
    assert (segment.position, segment.stop, shape) == (5, 5, None)


def build_case_shape(case, spec, track_id):
    return Shape(
        track_id=track_id,
        frame=case.frame,
        box=spec.box,
        rle=encode_box(spec.box) if spec.box and case.has_masks else None,
        visibility=Visibility(spec.visibility),
        origin=Origin(spec.origin),
        confidence=spec.confidence,
        direction=spec.direction,
        has_priority=spec.has_priority,
        shape_consistency=spec.shape_consistency,
        disputed=spec.disputed,
    )


def build_case(case):
    segment = Segment(
        track_id=1,
        direction=case.direction,
        start=case.frame,
        position=case.frame,
        stop=case.stop,
        is_correction=case.is_correction,
        merge_state=MergeState.from_bits(case.state_bits),
        consecutive_match_count=case.match_count,
    )
    inputs = MergeInputs(
        new=build_case_shape(case, case.new, NEW_ID),
        identity_uncertain=case.identity_uncertain,
        stored=case.stored and build_case_shape(case, case.stored, STORED_ID),
        source_keyframe=case.source_box
        and make_keyframe(case.source_frame, case.source_box, has_mask=case.has_masks),
        next_keyframe=case.next_frame and make_keyframe(case.next_frame, has_mask=case.has_masks),
        is_correction=case.is_correction,
    )
    return segment, inputs


def format_outcome(segment, shape):
    """Return frames advanced, finished, state bits and match count, then the shape or a dash."""
    fields = [abs(segment.position - segment.start), int(not segment.remaining_frames)]
    fields += [segment.merge_state.to_bits(), segment.consecutive_match_count]
    if shape is None:
        fields.append("-")
    else:
        fields += ["new" if shape.track_id == NEW_ID else "stored", shape.confidence]
        fields += [shape.shape_consistency, int(shape.has_priority), int(shape.disputed)]
    return " ".join(map(str, fields))


def test_merge_outcomes_equal_recording():
    recorded_outcomes = lzma.decompress(RECORDED_OUTCOMES.read_bytes()).decode().splitlines()
    rule_counts = Counter()
    for case, expected in zip(iter_merge_cases(), recorded_outcomes, strict=True):
        segment, inputs = build_case(case)
        assert format_outcome(*merge_shape(segment, inputs)) == expected, case
        state = update_segment_state(segment.merge_state, inputs)
        rule_counts[select_shape(state, inputs).rule.name] += 1
    assert all(rule_counts[rule.name] >= 100 for rule in MERGE_RULES), rule_counts
