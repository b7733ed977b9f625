"""The merge rules: whether a newly tracked shape replaces the stored one.

`merge_shape` handles one frame. It updates the segment's `MergeState` with `update_segment_state`,
applies the first matching row of `MERGE_RULES` with `select_shape`, and advances the segment.

Between two keyframes the more confident direction wins. A tracker that has drifted is often still
confident, so `compute_merge_score` weights confidence by two other signs: how near each direction
is to its own keyframe, and whether the other one reached that keyframe on the wrong object. If the
two are on different objects and neither has priority, the winner is marked as disputed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from annotator.storage.masks import Box, box_area, box_intersection_area
from annotator.storage.records import MergeState, Segment, Shape, Visibility
from annotator.tracking.correction_stopping import (
    MATCH_IOU,
    advance_segment,
    finish_segment,
    is_correction_blocked,
)

MAX_DISPUTED_CONFIDENCE = 0.6  # below the low-confidence threshold, so the frame gets reviewed
_SAME_OBJECT_IOU = 0.5
_MIN_CONTAINED_FRACTION = 0.6  # of the inner box's area
_ABSENCE_SCORE = 0.35  # an absent shape has no confidence, yet should beat a low-confidence mask
_FAR_END_WEIGHT = 0.5  # of a direction's score, where it reaches the opposite keyframe
_PRIORITY_WEIGHT = 4.0  # outweighs distance and absence together


@dataclass(frozen=True, kw_only=True)
class MergeInputs:
    """The facts about one track on one frame that the rules read."""

    new: Shape
    identity_uncertain: bool  # the tracker cannot confirm that `new` is the object
    stored: Shape | None
    source_keyframe: Shape | None  # the nearest visible keyframe behind the segment
    next_keyframe: Shape | None  # the nearest one ahead of it
    is_correction: bool

    @cached_property
    def iou(self) -> float:
        """The IoU of the new and stored shapes, or 0 if either is missing or absent."""
        return self.new.compute_iou(self.stored) if self.stored else 0.0

    @property
    def is_same_object(self) -> bool:
        """Whether the new and stored shapes overlap enough to be on one object."""
        return self.iou >= _SAME_OBJECT_IOU

    @property
    def is_stored_visible(self) -> bool:
        """Whether there is a stored shape, with a box."""
        return bool(self.stored and self.stored.box)

    @property
    def is_stored_opposite(self) -> bool:
        """Whether the stored shape was tracked in the opposite direction."""
        return self.stored is not None and self.stored.direction == -self.new.direction

    @property
    def are_boxes_apart(self) -> bool:
        """Whether both shapes are visible, and neither box lies within the other."""
        new_box, stored_box = self.new.box, self.stored.box if self.stored else None
        if new_box is None or stored_box is None:
            return False
        return not _is_contained(new_box, stored_box) and not _is_contained(stored_box, new_box)

    @property
    def is_next_to_keyframe(self) -> bool:
        """Whether this frame is adjacent to the source keyframe."""
        keyframe = self.source_keyframe
        return keyframe is not None and abs(self.new.frame - keyframe.frame) == 1


class MergeAction(Enum):
    """What a rule does with the new and stored shapes."""

    WRITE_NEW = auto()
    REPLACE_STORED = auto()  # write the new shape, with the stored one's priority and dispute
    MARK_DISPUTED = auto()  # keep the stored shape, marked as disputed
    COMPARE_SCORES = auto()  # keep the shape with the higher merge score


class MergeRule(NamedTuple):
    """A row of the decision table."""

    name: str
    condition: Callable[[MergeState, MergeInputs], bool]
    action: MergeAction


# The first row whose condition holds applies.
MERGE_RULES = (
    MergeRule(
        "nothing_to_compare",
        lambda state, inputs: inputs.stored is None or inputs.source_keyframe is None,
        MergeAction.WRITE_NEW,
    ),
    # The keyframe's box may enclose an occluded object, and the tracker is then on the occluder.
    MergeRule(
        "low_confidence_start",
        lambda state, inputs: _is_distrusted(state, inputs),
        MergeAction.MARK_DISPUTED,
    ),
    MergeRule(
        "no_next_keyframe",
        lambda state, inputs: inputs.next_keyframe is None,
        MergeAction.WRITE_NEW,
    ),
    # Only a shape that was tracked from the next keyframe competes with the new one.
    MergeRule(
        "stored_not_opposite",
        lambda state, inputs: not inputs.is_stored_opposite,
        MergeAction.REPLACE_STORED,
    ),
    # The stored shapes connect both keyframes, so the correction has probably followed an occluder.
    MergeRule(
        "stored_connects_keyframes",
        lambda state, inputs: (
            inputs.is_correction and state.stored_matches_keyframe and inputs.are_boxes_apart
        ),
        MergeAction.MARK_DISPUTED,
    ),
    MergeRule("opposite_directions", lambda state, inputs: True, MergeAction.COMPARE_SCORES),
)


class MergeDecision(NamedTuple):
    """The rule that applied, and the shape to write, or None to leave the stored shape as it is."""

    rule: MergeRule
    shape: Shape | None


def merge_shape(segment: Segment, inputs: MergeInputs) -> tuple[Segment, Shape | None]:
    """Return `segment` advanced by one frame, or finished, and the shape to write, if any."""
    if is_correction_blocked(segment, inputs.stored):
        return finish_segment(segment), None
    state = update_segment_state(segment.merge_state, inputs)
    rule, shape = select_shape(state, inputs)
    is_match = rule.action is MergeAction.MARK_DISPUTED or (
        inputs.is_correction and inputs.iou >= MATCH_IOU
    )
    return advance_segment(replace(segment, merge_state=state), is_match=is_match), shape


def update_segment_state(state: MergeState, inputs: MergeInputs) -> MergeState:
    """Return the merge state of a segment after the frame that `inputs` describes."""
    stored, keyframe = inputs.stored, inputs.source_keyframe
    if stored is None or inputs.is_same_object:
        state = _revoke_priority(state)
    else:
        state = replace(
            state,
            tracker_interrupted=state.tracker_interrupted or inputs.new.box is None,
            stored_interrupted=state.stored_interrupted or stored.box is None,
        )
    if stored is None or keyframe is None:
        return state
    # Only a box can be drawn around an occluded object. A mask shows what is visible.
    is_box_keyframe = keyframe.rle is None
    if inputs.is_correction and is_box_keyframe:
        state = _update_low_confidence_start(state, inputs, stored, keyframe)
    if inputs.next_keyframe is None or _is_distrusted(state, inputs):
        return state
    if inputs.is_next_to_keyframe and stored.compute_iou(keyframe) >= _SAME_OBJECT_IOU:
        state = _revoke_priority(state)
    if is_box_keyframe and (
        (inputs.is_next_to_keyframe and _matches_keyframe(stored, keyframe))
        or (inputs.is_stored_opposite and inputs.is_same_object)
    ):
        state = replace(state, stored_matches_keyframe=True)
    return state


def select_shape(state: MergeState, inputs: MergeInputs) -> MergeDecision:
    """Apply the first matching row of `MERGE_RULES`. `state` must include this frame."""
    rule = next(rule for rule in MERGE_RULES if rule.condition(state, inputs))
    new, stored = inputs.new, inputs.stored
    if rule.action is MergeAction.WRITE_NEW or stored is None:
        return MergeDecision(rule, new)
    match rule.action:
        case MergeAction.REPLACE_STORED:
            # Tracking the same object again does not resolve a dispute. A correction does.
            if stored.disputed and inputs.is_same_object and not inputs.is_correction:
                new = _mark_disputed(new)
            return MergeDecision(rule, replace(new, has_priority=stored.has_priority))
        case MergeAction.MARK_DISPUTED:
            return MergeDecision(rule, _mark_disputed(stored))
        case MergeAction.COMPARE_SCORES:
            return MergeDecision(rule, _compare_scores(state, inputs, stored))


def compute_merge_score(shape: Shape, distance_fraction: float) -> float:
    """Return the confidence of `shape`, weighted by its priority and its distance.

    `distance_fraction` is 0 at the keyframe that it was tracked from, and 1 at the opposite one.
    """
    confidence = shape.confidence if shape.box else _ABSENCE_SCORE
    distance_weight = 1 - (1 - _FAR_END_WEIGHT) * distance_fraction
    return confidence * distance_weight * (_PRIORITY_WEIGHT if shape.has_priority else 1)


def _compare_scores(state: MergeState, inputs: MergeInputs, stored: Shape) -> Shape | None:
    """Return the better of the new and stored shapes, or None if that is `stored`, unchanged."""
    source_keyframe, next_keyframe = inputs.source_keyframe, inputs.next_keyframe
    assert source_keyframe and next_keyframe, "earlier rows handle missing keyframes"
    has_priority = not (state.tracker_interrupted and state.stored_interrupted)
    new = replace(inputs.new, has_priority=has_priority)
    rival = replace(stored, has_priority=False) if inputs.is_same_object else stored
    if stored.disputed and new.box:
        # Its confidence has been capped, so it competes with the same confidence as the new shape.
        rival = replace(
            rival,
            confidence=new.confidence,
            shape_consistency=new.shape_consistency,
            disputed=False,
        )
    fraction = (new.frame - source_keyframe.frame) / (next_keyframe.frame - source_keyframe.frame)
    is_new_better = compute_merge_score(new, fraction) >= compute_merge_score(rival, 1 - fraction)
    winner = new if is_new_better else rival
    is_conflict = new.box and stored.box and not inputs.is_same_object
    if is_conflict and new.has_priority == rival.has_priority:
        winner = _mark_disputed(winner)
    is_unchanged = (winner.confidence, winner.disputed) == (stored.confidence, stored.disputed)
    return None if is_unchanged and not is_new_better else winner


def _update_low_confidence_start(
    state: MergeState, inputs: MergeInputs, stored: Shape, keyframe: Shape
) -> MergeState:
    """Set or clear `low_confidence_start` for a correction whose keyframe is a box.

    A box in which the tracker cannot identify the object may enclose an occluded one. It is then
    no evidence against the stored shapes, unless they are on something else at that keyframe.
    """
    if not inputs.identity_uncertain:
        return replace(state, low_confidence_start=False) if inputs.is_same_object else state
    if not inputs.is_next_to_keyframe or inputs.new.visibility is Visibility.OUT_OF_VIEW:
        return state
    if stored.box and not _matches_keyframe(stored, keyframe):
        return state
    return replace(state, low_confidence_start=True)


def _is_distrusted(state: MergeState, inputs: MergeInputs) -> bool:
    """Return whether a segment with a low-confidence start contradicts a visible stored shape."""
    return state.low_confidence_start and inputs.is_stored_visible and not inputs.is_same_object


def _revoke_priority(state: MergeState) -> MergeState:
    """Return `state` without priority over the stored shapes, which two interruptions end."""
    return replace(state, tracker_interrupted=True, stored_interrupted=True)


def _matches_keyframe(stored: Shape, keyframe: Shape) -> bool:
    """Return whether `stored` overlaps `keyframe` or, like a partly occluded object, is in it."""
    if stored.compute_iou(keyframe) >= _SAME_OBJECT_IOU:
        return True
    return bool(stored.box and keyframe.box and _is_contained(stored.box, keyframe.box))


def _is_contained(inner: Box, outer: Box) -> bool:
    return box_intersection_area(inner, outer) / box_area(inner) >= _MIN_CONTAINED_FRACTION


def _mark_disputed(shape: Shape) -> Shape:
    """Cap the confidence and flag that. A shape at or below the cap is already up for review."""
    if shape.confidence <= MAX_DISPUTED_CONFIDENCE:
        return shape
    return replace(shape, confidence=MAX_DISPUTED_CONFIDENCE, shape_consistency=1.0, disputed=True)
