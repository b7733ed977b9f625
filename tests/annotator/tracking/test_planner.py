"""Properties of the planner's pure functions."""

from hypothesis import given, settings
from hypothesis import strategies as st

from annotator.storage.records import Origin, Segment, Visibility
from annotator.tracking.planner import plan_gap_filling, plan_retracking, subtract_range
from annotator.tracking.timeline import FrameStatus, Span

KEYFRAME = (Origin.PERSON, Visibility.VISIBLE)
FRAME_METADATA = [
    None,
    KEYFRAME,
    (Origin.PERSON, Visibility.OUT_OF_VIEW),
    (Origin.MODEL, Visibility.VISIBLE),
    (Origin.MODEL, Visibility.FULLY_OCCLUDED),
]
frame_indices = st.integers(0, 20)
deterministic = settings(derandomize=True, database=None, deadline=None)


@deterministic
@given(st.lists(st.sampled_from(FRAME_METADATA), min_size=1).filter(lambda rows: KEYFRAME in rows))
def test_plan_covers_every_target_frame_and_no_keyframe(metadata):
    frames = range(len(metadata))
    timeline = [
        Span(frame, frame + 1, FrameStatus.from_metadata(*row) if row else FrameStatus.UNTRACKED)
        for frame, row in enumerate(metadata)
    ]
    gaps = {frame for frame in frames if metadata[frame] is None}
    tracked = {frame for frame in frames if metadata[frame] and metadata[frame][0] is Origin.MODEL}
    for plan, expected in ((plan_gap_filling, gaps), (plan_retracking, gaps | tracked)):
        segments = plan(1, timeline, frames)
        assert {frame for segment in segments for frame in segment.remaining_frames} == expected
        for segment in segments:
            assert KEYFRAME in (
                metadata[: segment.start] if segment.direction > 0 else metadata[segment.start :]
            )


@deterministic
@given(frame_indices, frame_indices, frame_indices, frame_indices)
def test_subtract_range_keeps_exactly_the_other_frames(position, stop, start, end):
    stop += stop == position
    direction = 1 if stop > position else -1
    segment = Segment(track_id=1, direction=direction, start=position, position=position, stop=stop)
    excluded_frames = range(start, end)
    remaining_frames = [
        frame
        for part in subtract_range([segment], excluded_frames)
        for frame in part.remaining_frames
    ]
    assert remaining_frames == [
        frame for frame in segment.remaining_frames if frame not in excluded_frames
    ]
