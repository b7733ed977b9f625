"""Masks from boxes, by prompting SAM 2.1 in a window around each box."""

import math
from collections.abc import Sequence

import numpy as np

from ..geometry import (
    FloatArray,
    Window,
    box_iou,
    compute_mask_box,
    get_image_bounds,
    make_window_around,
)
from ..types import Box, Image, Mask
from .networks import DecoderOutput, TrackerNetworks

WINDOW_MARGIN = 1.5  # in object scales
MAX_OVERFLOW = 0.1  # fraction of the box's side by which a mask may extend beyond it


def segment_boxes(
    networks: TrackerNetworks, input_size: int, image: Image, boxes: Sequence[Box]
) -> list[Mask]:
    """Return a non-empty mask of shape (height, width) for each box."""
    image_bounds = get_image_bounds(image)
    windows = [make_window_around(box, image_bounds, WINDOW_MARGIN) for box in boxes]
    features = networks.encode_crops(window.crop_image(image, input_size) for window in windows)
    outputs = networks.prompt_with_boxes(zip(features, windows, boxes, strict=True))
    return [
        clip_mask_to_box(
            _select_logits(output, window, box), window, box, image_bounds, MAX_OVERFLOW
        )
        for output, window, box in zip(outputs, windows, boxes, strict=True)
    ]


def clip_mask_to_box(
    logits: FloatArray, window: Window, box: Box, image_bounds: Window, max_overflow: float
) -> Mask:
    """Return the predicted mask near `box`, or the whole box if no pixel of it is there.

    Args:
        logits: A square that covers `window`.
        window: The part of the frame that the networks saw.
        box: The prompt, in frame coordinates.
        image_bounds: Gives the result's shape, (height, width).
        max_overflow: The fraction of the box's side by which the mask may extend beyond it.
    """
    predicted_mask = np.zeros((image_bounds.height, image_bounds.width), bool, order="F")
    predicted_mask[window.slices] = window.upsample_logits(logits) > 0
    mask, allowed_slices = np.zeros_like(predicted_mask), _get_box_slices(box, max_overflow)
    mask[allowed_slices] = predicted_mask[allowed_slices]
    if not mask[allowed_slices].any():
        mask[_get_box_slices(box, overflow=0)] = True
    return mask


def _select_logits(output: DecoderOutput, window: Window, box: Box) -> FloatArray:
    """Return the candidate with the best product of predicted IoU and IoU with `box`."""
    mask_boxes = [compute_mask_box(logits > 0, window) for logits in output.logits]
    box_ious = [box_iou(mask_box, box) if mask_box else 0.0 for mask_box in mask_boxes]
    best_logits: FloatArray = output.logits[np.argmax(output.ious * box_ious)]
    return best_logits


def _get_box_slices(box: Box, overflow: float) -> tuple[slice, slice]:
    def get_slice(start: float, stop: float) -> slice:
        margin = overflow * (stop - start)
        return slice(max(0, math.floor(start - margin)), math.ceil(stop + margin))

    return get_slice(box[1], box[3]), get_slice(box[0], box[2])
