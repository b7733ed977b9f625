"""The networks that the mask tracker calls, independent of the backend."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..geometry import FloatArray, Window
from ..types import Arrays, Box, Image, Network

FEATURE_STRIDE = 16  # input pixels for each cell of the coarse features
LOGIT_STRIDE = 4  # input pixels for each cell of the mask logits
# SAM's first mask is for prompts of several points; the others are its multimask candidates.
FIRST_CANDIDATE_INDEX = 1

_TILE_SIDE = 32
_ATTENTION_WINDOW_SIDE = 256
_ATTENTION_WINDOW_EXCESS = 35  # pixels by which the input may exceed a whole number of windows


class ImageFeatures(NamedTuple):
    """The image encoder's outputs for an input of side S. They may be on a GPU."""

    fine: Any  # (S/4, S/4, 32)
    middle: Any  # (S/8, S/8, 64)
    coarse: Any  # (S/16, S/16, 256)


class DecoderOutput(NamedTuple):
    """A mask decoder's outputs for an input of side S."""

    logits: FloatArray  # (4, S/4, S/4)
    ious: FloatArray  # (4,), predicted
    pointers: FloatArray  # (4, 256)
    object_score: FloatArray  # (1,), the logit that the object is present


class TrackerNetworks(NamedTuple):
    """Each field's comment gives the inputs and outputs of one sample."""

    encode_image: Network  # pixels from `split_into_bands` -> ImageFeatures
    attend_memory: Network  # coarse features, *MemoryTokens -> conditioned features
    decode_mask: Network  # fine, middle and conditioned features -> DecoderOutput
    decode_box: Network  # *ImageFeatures, corners (2, 2) -> DecoderOutput
    pool_features: Network  # coarse features, mask (S/16, S/16) -> unit vector (256,)
    encode_memory: Network  # coarse features, mask (S, S) -> memory (S/16, S/16, 64)
    refine_mask: Network  # see `postprocess.refine_mask`
    make_memory_mask: Network  # see `postprocess.make_memory_mask`

    def encode_crops(self, crops: Iterable[Image]) -> list[ImageFeatures]:
        """Run the image encoder on crops of shape (S, S, 3)."""
        outputs = self.encode_image([(split_into_bands(crop),) for crop in crops])
        return [ImageFeatures(*output) for output in outputs]

    def prompt_with_boxes(
        self, prompts: Iterable[tuple[ImageFeatures, Window, Box]]
    ) -> list[DecoderOutput]:
        """Run the box decoder on each window's features, with a box in frame coordinates."""
        samples: list[Arrays] = []
        for features, window, box in prompts:
            corners = (np.reshape(box, (2, 2)) - window[:2]) / (window.width, window.height)
            samples.append((*features, corners.astype(np.float32)))
        return [DecoderOutput(*output) for output in self.decode_box(samples)]


def split_into_bands(pixels: Image) -> Image:
    """View (S, S, 3) pixels as (attention windows, tiles in a window, 32, S, 3).

    With both counts as axes, the encoder's shapes are products, which torch can export.
    """
    side = len(pixels)
    window_count = math.ceil((side - _ATTENTION_WINDOW_EXCESS) / _ATTENTION_WINDOW_SIDE)
    return pixels.reshape(window_count, -1, _TILE_SIDE, side, 3)
