"""Pure functions that decide which predicted shapes a person should check."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from annotator.storage.records import Origin, Shape, ShapeState
from annotator.tracking.timeline import LOW_CONFIDENCE_THRESHOLD

# A correction removes the fraction _NEIGHBOR_GAIN * exp(-distance / _GAIN_DECAY_FRAMES) of a
# neighboring frame's correctable error.
_NEIGHBOR_GAIN = 0.3
_GAIN_DECAY_FRAMES = 14
_GAIN_RADIUS_FRAMES = 3 * _GAIN_DECAY_FRAMES
_MIN_ERROR = 1e-3  # so that distance still decides among frames with confidence 1
_MIN_BOX_ERROR = 0.2  # between a box with confidence 1 and the box that a person would draw

FloatArray = NDArray[np.float64]


def is_low_confidence(shape: Shape) -> bool:
    """Return whether `shape` is an unverified prediction below the confidence threshold.

    That includes every lost object.
    """
    if shape.state is ShapeState.UNKNOWN:
        return True
    return _is_unverified_prediction(shape) and shape.confidence < LOW_CONFIDENCE_THRESHOLD


def select_frame_to_correct(shapes: Iterable[Shape], has_masks: bool) -> int | None:
    """Return the frame on which a correction has the highest expected gain.

    The gain is that frame's error plus a fraction of its neighbors' errors, less the fraction that
    a nearby verified frame has removed already.

    Args:
        shapes: The shapes of one track, ordered by frame.
        has_masks: Whether the track has masks rather than boxes alone.

    Returns:
        The frame index, or None if no shape is an unverified prediction.
    """
    error_by_frame, is_lost, verified_frames, absent_frames = {}, [], [], []
    for shape in shapes:
        if _is_unverified_prediction(shape):
            # A change of size or fill, such as an extended limb, degrades a box but not a mask.
            consistency = shape.shape_consistency if has_masks else 1
            error_by_frame[shape.frame] = 1 - shape.confidence / consistency
            is_lost.append(shape.box is None)
        elif shape.is_keyframe or shape.accepted:
            verified_frames.append(shape.frame)
            if shape.box is None:
                absent_frames.append(shape.frame)
    if not error_by_frame:
        return None
    frames = np.array(list(error_by_frame))
    errors = np.fromiter(error_by_frame.values(), float).clip(0)
    # Near a verified absence, a lost object is probably absent too.
    absence_distances = _compute_nearest_distances(frames[is_lost], absent_frames)
    errors[is_lost] *= 1 - np.exp(-absence_distances / _GAIN_RADIUS_FRAMES)
    # The median error of masks is the model's own, and returns on the frame after a correction.
    median_error = min(float(np.median(errors)), 1 - LOW_CONFIDENCE_THRESHOLD)
    baseline_error = median_error if has_masks else -_MIN_BOX_ERROR

    # Dense arrays over the frames, padded by the radius at both ends.
    indices = frames - frames[0] + _GAIN_RADIUS_FRAMES
    correctable_errors, existing_gains = np.zeros((2, indices[-1] + _GAIN_RADIUS_FRAMES + 1))
    correctable_errors[indices] = np.maximum(errors - baseline_error, _MIN_ERROR)
    existing_gains[indices] = _compute_neighbor_gain(
        _compute_nearest_distances(frames, verified_frames)
    )
    total_gains = errors.copy()
    for offset in range(-_GAIN_RADIUS_FRAMES, _GAIN_RADIUS_FRAMES + 1):
        neighbors = indices + offset
        added_gains = np.maximum(0, _compute_neighbor_gain(abs(offset)) - existing_gains[neighbors])
        total_gains += correctable_errors[neighbors] * added_gains
    return int(frames[np.argmax(total_gains)])


def _compute_neighbor_gain(distance: FloatArray | int) -> FloatArray:
    return np.asarray(_NEIGHBOR_GAIN * np.exp(-distance / _GAIN_DECAY_FRAMES))


def _compute_nearest_distances(frames: NDArray[np.int64], target_frames: list[int]) -> FloatArray:
    """Return each frame's distance to the nearest of the sorted `target_frames`, or infinity."""
    bounds = np.array([-np.inf, *target_frames, np.inf])
    next_indices = np.searchsorted(bounds, frames)
    return np.asarray(np.minimum(frames - bounds[next_indices - 1], bounds[next_indices] - frames))


def _is_unverified_prediction(shape: Shape) -> bool:
    return shape.origin is Origin.MODEL and not shape.accepted
