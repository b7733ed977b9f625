"""Per-pixel work on a window's mask, written once for OpenCV and torch.

`ImageOps` has the few operations in which the two differ. OpenVINO could run the torch form, but
takes six times as long as OpenCV over so few channels.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import cv2
import numpy as np

from ..types import Arrays, Network
from .networks import FEATURE_STRIDE, LOGIT_STRIDE

FILTER_SIZE = 5  # side of the guided filter's neighborhood, at half the input's resolution
FILTER_EPSILON = 1e-3 * 255**2  # color variance below which a neighborhood has no edge to follow
_FILTER_STRIDE = 2  # input pixels for each pixel at which the filter's coefficients are computed

Plane = Any  # floats of shape (H, W) in OpenCV, or (B, H, W) in torch


class ImageOps(Protocol):
    """The operations on planes that a backend provides."""

    def split_channels(self, pixels: Any) -> Sequence[Plane]:
        """Return the three float planes of channels-last pixels."""

    def upsample(self, plane: Plane, factor: int, *, bicubic: bool = False) -> Plane:
        """Enlarge both sides by `factor`, bilinearly by default."""

    def downsample(self, plane: Plane, factor: int) -> Plane:
        """Average blocks of `factor` by `factor` pixels."""

    def box_blur(self, plane: Plane) -> Plane:
        """Average neighborhoods of side `FILTER_SIZE`, reflecting at the borders."""

    def tanh(self, plane: Plane) -> Plane:
        """Apply the hyperbolic tangent."""

    def transpose(self, plane: Plane) -> Plane:
        """Swap rows and columns, into contiguous memory."""


def refine_mask(ops: ImageOps, logits: Plane, pixels: Any) -> Arrays:
    """Align SAM's coarse outline with the image's edges: a fast guided filter (He and Sun, 2015).

    Args:
        ops: The backend.
        logits: Shape (S/4, S/4).
        pixels: Shape (S, S, 3).

    Returns:
        Scores from -1 to 1 of shape (S, S), transposed because masks are stored column by column.
    """
    scores = ops.tanh(ops.upsample(logits / 2, LOGIT_STRIDE // _FILTER_STRIDE, bicubic=True))
    mean_score = ops.box_blur(scores)
    channels = ops.split_channels(pixels)
    guides = [ops.downsample(channel, _FILTER_STRIDE) for channel in channels]
    means = [ops.box_blur(guide) for guide in guides]
    variance = ops.box_blur(_sum_squares(guides)) - _sum_squares(means) + FILTER_EPSILON
    slopes = [
        (ops.box_blur(guide * scores) - mean * mean_score) / variance
        for guide, mean in zip(guides, means, strict=True)
    ]
    offset = mean_score - sum(slope * mean for slope, mean in zip(slopes, means, strict=True))
    refined_scores = ops.upsample(ops.box_blur(offset), _FILTER_STRIDE)
    for slope, channel in zip(slopes, channels, strict=True):
        channel *= ops.upsample(ops.box_blur(slope), _FILTER_STRIDE)
        refined_scores += channel
    return (ops.transpose(refined_scores),)


def make_memory_mask(ops: ImageOps, logits: Plane, reassigned: Plane) -> Arrays:
    """Return the probabilities for the memory encoder. A soft edge keeps errors from compounding.

    Args:
        ops: The backend.
        logits: Shape (S/4, S/4).
        reassigned: Shape (S, S) or (1, 1); +1 or -1 where overlap resolution changed a pixel.

    Returns:
        The mask, of shape (S, S), and its mean in each cell, of shape (S/16, S/16).
    """
    # sigmoid(x) = 0.5 * tanh(x / 2) + 0.5
    mask = (0.5 * ops.tanh(ops.upsample(logits / 2, LOGIT_STRIDE)) + (0.5 + reassigned)).clip(0, 1)
    return mask, ops.downsample(mask, FEATURE_STRIDE)


def make_opencv_network(function: Callable[..., Arrays]) -> Network:
    """Wrap `refine_mask` or `make_memory_mask` as a network that runs in OpenCV."""
    return lambda samples: [function(_OpenCvOps(), *sample) for sample in samples]


def _sum_squares(channels: Sequence[Plane]) -> Plane:
    red, green, blue = channels
    return red * red + green * green + blue * blue


class _OpenCvOps:
    def split_channels(self, pixels: Any) -> Sequence[Plane]:
        return [channel.astype(np.float32) for channel in cv2.split(pixels)]

    def upsample(self, plane: Plane, factor: int, *, bicubic: bool = False) -> Plane:
        interpolation = cv2.INTER_CUBIC if bicubic else cv2.INTER_LINEAR
        return cv2.resize(plane, None, fx=factor, fy=factor, interpolation=interpolation)

    def downsample(self, plane: Plane, factor: int) -> Plane:
        return cv2.resize(plane, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)

    def box_blur(self, plane: Plane) -> Plane:
        return cv2.blur(plane, (FILTER_SIZE, FILTER_SIZE))

    def tanh(self, plane: Plane) -> Plane:
        return np.tanh(plane)

    def transpose(self, plane: Plane) -> Plane:
        return cv2.transpose(plane)
