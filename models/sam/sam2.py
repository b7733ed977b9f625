"""SAM 2.1 as a `Segmenter`, sharing the tracker's image encoder."""

import copy
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..geometry import Window, get_image_bounds
from ..runtime import has_gpu
from ..types import Arrays, Box, Image, Mask, Progress
from ..vos import load_cpu_networks
from ..vos.modeling.build import load_sam
from ..vos.modeling.encoder import ImageEncoder
from ..vos.modeling.heads import BoxDecoder
from ..vos.networks import split_into_bands
from .backend import build_gpu_network, build_network
from .prompts import Click
from .segmenter import (
    ImageEmbedding,
    MaskOutputs,
    fingerprint_encoder,
    make_mask_prompt,
    make_point_prompts,
)

_INPUT_SIZE = 768  # under half the latency of 1024; zoom-in crops recover the small objects
_ZOOM_IN_INPUT_SIZE = 256
_MAX_ZOOM_IN_AREA_FRACTION = 0.08  # of the image; a larger window would hardly be magnified
_PROMPT_INPUT_INDEX = 3  # of `_PromptDecoder.forward`


class Sam2Segmenter:
    """SAM 2.1. Its embedding holds channels-last features at strides 4, 8 and 16."""

    def __init__(self, checkpoint_directory: Path, progress: Progress) -> None:
        sam = load_sam(checkpoint_directory).requires_grad_(requires_grad=False).eval()
        self.encoder_fingerprint = fingerprint_encoder(sam.vision_encoder)
        self._prompt_encoder = copy.deepcopy(sam.prompt_encoder)  # the copy stays on the CPU
        self._image_encoder = (
            build_gpu_network(ImageEncoder(sam))
            if has_gpu()
            else load_cpu_networks(checkpoint_directory, progress).encode_image
        )
        self._mask_decoder = build_network(
            "sam2-clicks",
            _PromptDecoder(sam),
            checkpoint_directory,
            _make_decoder_samples,
            progress,
            unquantized_op_types=None,
            dynamic_inputs=[_PROMPT_INPUT_INDEX],
            fuse=False,  # OpenVINO 2026.5's fused kernels give wrong masks at most sizes
        )

    def encode_image(self, image: Image) -> ImageEmbedding:
        """Encode the whole image, resized to a square."""
        return self._encode_window(image, get_image_bounds(image), _INPUT_SIZE)

    def encode_zoom_in(self, image: Image, window: Window) -> ImageEmbedding | None:
        """Encode `window` alone, or return None if it is too large to gain resolution."""
        height, width = image.shape[:2]
        if window.width * window.height > _MAX_ZOOM_IN_AREA_FRACTION * width * height:
            return None
        return self._encode_window(image, window, _ZOOM_IN_INPUT_SIZE)

    def get_feature_map(self, embedding: ImageEmbedding) -> Tensor:
        """Return the stride-16 features, shape (256, H, W)."""
        _, _, coarse = embedding.features
        return torch.from_numpy(coarse).permute(2, 0, 1)

    @torch.no_grad()
    def decode_masks(
        self,
        embedding: ImageEmbedding,
        clicks: Sequence[Click],
        box: Box | None,
        prior: Mask | None = None,
    ) -> MaskOutputs:
        """Decode the prompts to logits at a quarter of the encoder's input size."""
        fine, middle, coarse = embedding.features
        prompt_encoder = self._prompt_encoder
        points, labels = make_point_prompts(embedding.window, clicks, box)
        points = points * prompt_encoder.input_image_size - 0.5  # it adds the half pixel back
        tokens, _ = prompt_encoder(points[None, None], labels[None, None], None, None)
        if prior is not None:
            dense = prompt_encoder.mask_embed(make_mask_prompt(prior, len(fine), len(fine)))[0]
            coarse = coarse + (dense.permute(1, 2, 0) - prompt_encoder.no_mask_embed.weight).numpy()
        ((logits, ious),) = self._mask_decoder([(fine, middle, coarse, tokens[0, 0].numpy())])
        return MaskOutputs(
            logits=torch.from_numpy(logits),
            predicted_ious=torch.from_numpy(ious),
            window=embedding.window,
        )

    def _encode_window(self, image: Image, window: Window, input_size: int) -> ImageEmbedding:
        (features,) = self._image_encoder(
            [(split_into_bands(window.crop_image(image, input_size)),)]
        )
        return ImageEmbedding(features, window)


class _PromptDecoder(BoxDecoder):
    """Takes embedded prompts, since 16-bit floats would round their coordinates."""

    def forward(  # type: ignore[override]
        self, fine: Tensor, middle: Tensor, coarse: Tensor, points: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Decode the masks for embedded point prompts.

        Args:
            fine: Shape (B, 4S, 4S, 32).
            middle: Shape (B, 2S, 2S, 64).
            coarse: Shape (B, S, S, 256).
            points: Shape (B, N, 256).

        Returns:
            Logits (B, 4, 4S, 4S) and predicted IoUs (B, 4).
        """
        coarse = coarse + self.no_memory + self.prompts.no_mask_embed.weight
        logits, predicted_ious, _, _ = self.decode_masks(fine, middle, coarse, points)
        return logits, predicted_ious


def _make_decoder_samples() -> list[Arrays]:
    """Return inputs of two sizes, which makes the exported network's axes dynamic."""
    return [
        (
            np.zeros((4 * size, 4 * size, 32), np.float32),
            np.zeros((2 * size, 2 * size, 64), np.float32),
            np.zeros((size, size, 256), np.float32),
            np.zeros((size // 4, 256), np.float32),
        )
        for size in (8, 16)
    ]
