"""The original SAM (ViT-B, ViT-L or ViT-H) as a `Segmenter`, from an official checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..geometry import Window, get_image_bounds
from ..runtime import get_torch_device
from ..types import Box, Image, Mask, ModelError
from ..vos.modeling.encoder import PIXEL_MEAN, PIXEL_STD
from ..weights.checkpoints import Tensors, read_tensors
from ..weights.hub import SAM_KIND
from ..weights.registry import CheckpointInfo
from .backend import ImageNormalizer, autocast_fast_dtype, resize_image
from .prompts import Click
from .segmenter import (
    ImageEmbedding,
    MaskOutputs,
    fingerprint_encoder,
    make_mask_prompt,
    make_point_prompts,
)

_VARIANT_BY_WIDTH = {768: "b", 1024: "l", 1280: "h"}
_POSITION_EMBEDDING_KEY = "image_encoder.pos_embed"
_IOU_TOKEN_KEY = "mask_decoder.iou_token.weight"
_INPUT_SIZE = 1024
_MASK_SIZE = 256


class SamVitSegmenter:
    """The original SAM. Its input is padded to a square; its outputs have the padding removed."""

    def __init__(self, checkpoint_path: Path) -> None:
        self._device = get_torch_device()
        tensors, _ = read_tensors(checkpoint_path)
        sam = _build_sam(tensors)
        self.encoder_fingerprint = fingerprint_encoder(sam.image_encoder)
        self._image_encoder = sam.image_encoder.to(self._device)
        self._prompt_encoder = sam.prompt_encoder.to(self._device)
        self._mask_decoder = sam.mask_decoder.to(self._device)
        self._normalizer = ImageNormalizer(PIXEL_MEAN, PIXEL_STD).to(self._device)

    @torch.no_grad()
    def encode_image(self, image: Image) -> ImageEmbedding:
        """Encode the whole image to one padded feature map, shape (1, 256, 64, 64)."""
        image_bounds = get_image_bounds(image)
        resized_image = resize_image(image, *_fit_longer_side(image_bounds, _INPUT_SIZE))
        pixels = torch.tensor(resized_image, device=self._device)[None]
        with autocast_fast_dtype(self._device):
            features = self._image_encoder(_pad_to_square(self._normalizer(pixels), _INPUT_SIZE))
        return ImageEmbedding((features.float(),), image_bounds)

    def encode_zoom_in(self, image: Image, window: Window) -> ImageEmbedding | None:
        """Return None: a second encoder pass is too slow for a click."""
        return None

    def get_feature_map(self, embedding: ImageEmbedding) -> Tensor:
        """Return the features without padding, shape (256, 64, 64)."""
        return _remove_padding(embedding.features[0], embedding.window)

    @torch.no_grad()
    def decode_masks(
        self,
        embedding: ImageEmbedding,
        clicks: Sequence[Click],
        box: Box | None,
        prior: Mask | None = None,
    ) -> MaskOutputs:
        """Decode the prompts to logits of shape (4, 256, 256)."""
        window, device = embedding.window, self._device
        points, labels = make_point_prompts(window, clicks, box)
        # The prompt encoder adds the half pixel back.
        points = points * torch.tensor(_fit_longer_side(window, _INPUT_SIZE)) - 0.5
        points, labels = points[None].to(device), labels[None].to(device)
        corner_count = 2 if box else 0
        box_prompt = points[:, :corner_count].flatten(1) if box else None
        point_prompt = (points[:, corner_count:], labels[:, corner_count:]) if clicks else None
        mask_prompt = None
        if prior is not None:
            logits = make_mask_prompt(prior, *_fit_longer_side(window, _MASK_SIZE))
            mask_prompt = _pad_to_square(logits, _MASK_SIZE, float(logits.min())).to(device)
        sparse, dense = self._prompt_encoder(point_prompt, box_prompt, mask_prompt)
        logits, ious = self._mask_decoder.predict_masks(
            embedding.features[0], self._prompt_encoder.get_dense_pe(), sparse, dense
        )
        return MaskOutputs(
            logits=_remove_padding(logits, window),
            predicted_ious=ious[0].clamp(0, 1).cpu(),
            window=window,
        )


def detect_sam_checkpoint(tensors: Tensors, metadata: Mapping[str, str]) -> CheckpointInfo | None:
    """Describe an official SAM checkpoint, or return None for another model's tensors."""
    if _POSITION_EMBEDDING_KEY not in tensors or _IOU_TOKEN_KEY not in tensors:
        return None
    fingerprint = fingerprint_encoder(_build_sam(tensors).image_encoder)
    variant = _get_variant(tensors)
    return CheckpointInfo(
        kind=SAM_KIND,
        name=f"sam-vit-{variant}",
        title=f"SAM ViT-{variant.upper()}",
        metadata={"encoder": fingerprint},
    )


def _get_variant(tensors: Tensors) -> str:
    return _VARIANT_BY_WIDTH[tensors[_POSITION_EMBEDDING_KEY].shape[-1]]


def _build_sam(tensors: Tensors) -> Any:
    from segment_anything import sam_model_registry

    try:
        with torch.device("meta"):
            sam = sam_model_registry[f"vit_{_get_variant(tensors)}"]()
        sam.load_state_dict({key: tensor.float() for key, tensor in tensors.items()}, assign=True)
    except (IndexError, KeyError, RuntimeError) as error:
        raise ModelError("It is like SAM, but is not exactly ViT-B, ViT-L or ViT-H.") from error
    return sam.eval().requires_grad_(requires_grad=False)


def _fit_longer_side(window: Window, size: int) -> tuple[int, int]:
    """Return the width and height of `window` scaled so that its longer side is `size`."""
    scale = size / max(window.width, window.height)
    return max(1, round(window.width * scale)), max(1, round(window.height * scale))


def _pad_to_square(maps: Tensor, size: int, value: float = 0.0) -> Tensor:
    """Pad (..., H, W) at the right and bottom to (..., size, size)."""
    return functional.pad(maps, (0, size - maps.shape[-1], 0, size - maps.shape[-2]), value=value)


def _remove_padding(maps: Tensor, window: Window) -> Tensor:
    """Resample the unpadded part of (1, C, S, S) to (C, S, S) on the CPU."""
    width, height = (side / _INPUT_SIZE for side in _fit_longer_side(window, _INPUT_SIZE))
    transform = maps.new_tensor([[[width, 0, width - 1], [0, height, height - 1]]])
    grid = functional.affine_grid(transform, list(maps.shape), align_corners=False)
    return functional.grid_sample(maps, grid, padding_mode="border", align_corners=False)[0].cpu()
