"""Whether an object that a tracker no longer finds was seen to leave the image.

Only such a frame is absent without a review. Any other loss leaves the object's state unknown. The
evidence is the stored shapes, so a resumed job decides as an uninterrupted one does.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from annotator.inference.sessions import EDGE_MARGIN_PIXELS
from annotator.storage.masks import Box, box_intersection_area
from annotator.storage.records import Origin, Shape, Video, Visibility

_HISTORY_FRAME_COUNT = 15  # before the loss, on which the motion is measured
_MAX_FRAMES_TO_EXIT = 15  # at the measured speed, for what is left of the object
_MIN_CONFIDENCE = 0.5  # of the best shape in the history


def get_history_frames(video: Video, shape: Shape) -> range:
    """Return the ascending range of frames that precede `shape` in its tracking direction."""
    if shape.direction > 0:
        return range(max(shape.frame - _HISTORY_FRAME_COUNT, 0), shape.frame)
    return range(shape.frame + 1, min(shape.frame + 1 + _HISTORY_FRAME_COUNT, video.frame_count))


def mark_exits(
    video: Video,
    new_shapes: Mapping[int, Shape],
    stored_shapes: Mapping[int, Shape],
    cut_frames: Collection[int],
) -> dict[int, Shape]:
    """Return `new_shapes`, with each loss that follows an exit turned into an absence.

    Args:
        video: The video.
        new_shapes: One track's shapes of one tracking direction, by frame.
        stored_shapes: Its current shapes on and before those frames, by frame.
        cut_frames: The frames that begin another shot, in that direction.
    """
    current_shapes = {**stored_shapes, **new_shapes}
    lost_shapes = [shape for shape in new_shapes.values() if shape.box is None and shape.direction]
    for shape in sorted(lost_shapes, key=lambda shape: shape.frame * shape.direction):
        frames = get_history_frames(video, shape)[:: -shape.direction]
        history = [current_shapes.get(frame) for frame in frames]
        if shape.frame not in cut_frames and _has_exited(video, history, shape.direction):
            current_shapes[shape.frame] = replace(
                shape,
                visibility=Visibility.OUT_OF_VIEW,
                absence_source=Origin.MODEL,
                confidence=1.0,
            )
    return {frame: current_shapes[frame] for frame in new_shapes}


def _has_exited(video: Video, history: Sequence[Shape | None], direction: int) -> bool:
    """Return whether `history`, latest frame first, ends in an exit or in the absence after one."""
    if history and (previous := history[0]) and previous.absence_source is Origin.MODEL:
        return previous.direction == direction
    boxes: list[Box] = []
    confidence = 0.0
    for shape in history:
        # A box that does not overlap its successor means that the tracker changed objects.
        if not (shape and shape.box) or (boxes and not box_intersection_area(shape.box, boxes[-1])):
            break
        boxes.append(shape.box)
        confidence = max(confidence, shape.confidence)
    return len(boxes) > 1 and confidence >= _MIN_CONFIDENCE and _is_crossing_edge(video, boxes)


def _is_crossing_edge(video: Video, boxes: Sequence[Box]) -> bool:
    """Return whether the first of `boxes` touches an edge that its far side is about to reach."""
    # From each box to the left, top, right and bottom edges.
    distances = [(x0, y0, video.width - x1, video.height - y1) for x0, y0, x1, y1 in boxes]
    for edge, image_extent in enumerate((video.width, video.height) * 2):
        # The distance from the edge to the opposite side of the box.
        depths = [image_extent - distance[(edge + 2) % 4] for distance in distances]
        # The last step is left out if possible, since a mask collapses just before any loss.
        steady_depths = depths[1:] if len(depths) > 2 else depths
        speed = (steady_depths[-1] - steady_depths[0]) / (len(steady_depths) - 1)
        if distances[0][edge] <= EDGE_MARGIN_PIXELS and depths[0] <= speed * _MAX_FRAMES_TO_EXIT:
            return True
    return False
