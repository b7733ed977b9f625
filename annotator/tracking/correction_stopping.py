"""When a correction stops re-propagating, before the verified shape that ends its segment."""

from dataclasses import replace

from annotator.storage.records import Segment, Shape

MATCH_IOU = 0.9  # at or above this, a correction has not changed the frame
EARLY_STOP_MATCH_COUNT = 10


def advance_segment(segment: Segment, *, is_match: bool) -> Segment:
    """Return `segment` one frame on, finished if `EARLY_STOP_MATCH_COUNT` frames in a row matched.

    `is_match` is whether the frame just merged left the stored track as it was.
    """
    match_count = segment.consecutive_match_count + 1 if is_match else 0
    segment = replace(
        segment, position=segment.position + segment.direction, consecutive_match_count=match_count
    )
    return finish_segment(segment) if match_count >= EARLY_STOP_MATCH_COUNT else segment


def is_correction_blocked(segment: Segment, stored: Shape | None) -> bool:
    """Return whether `segment` is a correction that must end before the frame of `stored`.

    A correction stays on tracked frames. It does not enter the other part of a split, nor go
    backward into an absence that a user set.
    """
    if not segment.is_correction:
        return False
    if stored is None or stored.boundary:
        return True
    return segment.direction < 0 and stored.is_propagated_absence


def finish_segment(segment: Segment) -> Segment:
    """Return `segment` with no frames remaining."""
    return replace(segment, stop=segment.position)
