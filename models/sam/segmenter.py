"""The interface of every SAM variant: encode an image once, then decode many prompts."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from ..geometry import Window
from ..types import Arrays, Box, Image, Mask
from .prompts import Click

MASK_COUNT = 4  # the single-mask output, then the three multimask outputs
MULTIMASK_INDICES = (1, 2, 3)
_BOX_CORNER_LABELS = [2, 3]
_STABILITY_DELTA = 0.05
_STABILITY_THRESHOLD = 0.98
_PRIOR_LOGIT = 8.0  # the magnitude of a mask prompt's logits
_FINGERPRINT_VALUES_PER_PARAMETER = 16


@dataclass(frozen=True, slots=True)
class ImageEmbedding:
    """The image encoder's features for one window of an image."""

    features: Arrays
    window: Window


@dataclass(frozen=True, slots=True, kw_only=True)
class MaskOutputs:
    """The mask decoder's single-mask output, followed by its three multimask outputs."""

    logits: Tensor  # (MASK_COUNT, H, W), covering `window`
    predicted_ious: Tensor  # (MASK_COUNT,)
    window: Window

    def sort_by_area(self) -> MaskOutputs:
        """Sort the multimask outputs by area, since SAM's versions order them differently."""
        areas = (self.logits[1:] > 0).sum(dim=(1, 2))
        order = [0, *(areas.argsort(stable=True) + 1).tolist()]
        return MaskOutputs(
            logits=self.logits[order], predicted_ious=self.predicted_ious[order], window=self.window
        )

    def select_single_index(self) -> int:
        """Return 0 if that mask is stable, else the best multimask index, as SAM 2 does."""
        inner_area = (self.logits[0] > _STABILITY_DELTA).sum()
        outer_area = (self.logits[0] > -_STABILITY_DELTA).sum()
        if inner_area >= _STABILITY_THRESHOLD * outer_area:
            return 0
        return 1 + int(self.predicted_ious[1:].argmax())


class Segmenter(Protocol):
    """A promptable segmentation model. Prompts are in image pixels."""

    encoder_fingerprint: str

    def encode_image(self, image: Image) -> ImageEmbedding:
        """Run the image encoder on the whole image."""

    def encode_zoom_in(self, image: Image, window: Window) -> ImageEmbedding | None:
        """Encode a magnified crop, or return None if that adds no detail or is too slow."""

    def get_feature_map(self, embedding: ImageEmbedding) -> Tensor:
        """Return the coarsest features, shape (256, H, W), covering `embedding.window`."""

    def decode_masks(
        self,
        embedding: ImageEmbedding,
        clicks: Sequence[Click],
        box: Box | None,
        prior: Mask | None = None,
    ) -> MaskOutputs:
        """Run the mask decoder on point prompts, a box prompt and the mask prompt `prior`."""


def make_point_prompts(
    window: Window, clicks: Sequence[Click], box: Box | None
) -> tuple[Tensor, Tensor]:
    """Convert the corners of `box`, then `clicks`, to SAM's point prompts.

    Returns:
        Points (N, 2) as fractions of `window`, and their labels (N,).
    """
    corners = [box[:2], box[2:]] if box else []
    points = torch.tensor(corners + [click.center for click in clicks])
    labels = (_BOX_CORNER_LABELS if box else []) + [int(click.include) for click in clicks]
    origin, size = torch.tensor([window.x0, window.y0]), torch.tensor([window.width, window.height])
    return ((points - origin) / size).float(), torch.tensor(labels)


def make_mask_prompt(prior: Mask, width: int, height: int) -> Tensor:
    """Convert a binary mask to logits of shape (1, 1, height, width)."""
    grayscale = np.ascontiguousarray(prior).view(np.uint8) * np.uint8(255)
    coverage = cv2.resize(grayscale, (width, height), interpolation=cv2.INTER_AREA)
    return (torch.from_numpy(coverage)[None, None] / 127.5 - 1) * _PRIOR_LOGIT


def fingerprint_encoder(encoder: nn.Module) -> str:
    """Hash the first values of each parameter, independently of their names and order."""
    prefixes = [
        parameter.detach().flatten()[:_FINGERPRINT_VALUES_PER_PARAMETER].float().cpu()
        for parameter in encoder.parameters()
    ]
    return f"{zlib.crc32(torch.cat(prefixes).sort().values.numpy().tobytes()):08x}"
