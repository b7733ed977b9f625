"""Runs a trained refiner on one click: the shipped configuration, and the paper's two."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from ..geometry import Window, box_iou
from ..sam.prompts import Click, ImageFeatureCache, MaskCandidate, make_candidate
from ..sam.segmenter import ImageEmbedding, MaskOutputs, Segmenter
from ..types import Box, Image, Lazy
from .box_ops import clip_boxes, compute_working_scale, get_all_tiles
from .checkpoint import GcrModel
from .config import NO_ABLATION, AblationConfig, Configuration
from .features import PaperRefinerInput, ShippedRefinerInput, project_features
from .mask_fusion import build_fusion_input
from .modeling import Refiner, RefinerInput
from .proposals import (
    DetectionCache,
    Detectors,
    collect_detections,
    is_text_used,
    is_weak_text_match,
)
from .text_encoder import TextEncoder

_FUSION_SIZE = 192
_FULL_IMAGE_IOU = 0.8

type PrefetchStep = Callable[[], object]


@dataclass(frozen=True, slots=True, kw_only=True)
class ClickQuery:
    """One click and its normalized text prompt, with SAM's outputs for them."""

    image_cache: ImageFeatureCache
    embedding: ImageEmbedding
    click: Click
    click_masks: MaskOutputs  # SAM's masks for the click alone
    text: str | None
    ablation: AblationConfig


class BoxPredictor(Protocol):
    """Predicts the clicked object's box with a refiner, and the mask for that box with SAM."""

    def get_prefetch_steps(self, image_cache: ImageFeatureCache) -> list[PrefetchStep]:
        """Return the computations that can precede the click, most often needed first."""

    def predict_candidate(self, query: ClickQuery) -> MaskCandidate | None:
        """Return the mask of the predicted box, or None if it is empty."""


@dataclass(frozen=True, slots=True)
class ShippedBoxPredictor:
    """Selects among detector proposals and SAM's boxes, then fuses SAM's masks for the result."""

    model: GcrModel
    segmenter: Segmenter
    detectors: Detectors

    def get_prefetch_steps(self, image_cache: ImageFeatureCache) -> list[PrefetchStep]:
        """Return DETR's passes over the image and each tile, then OWL-ViT's."""
        cache = DetectionCache(self.detectors, image_cache)
        windows = [image_cache.image_bounds, *get_all_tiles(image_cache.image_bounds)]
        return [
            partial(run_detector, window)
            for run_detector in (cache.detect_objects, cache.embed_regions)
            for window in windows
        ]

    @torch.no_grad()
    def predict_candidate(self, query: ClickQuery) -> MaskCandidate | None:
        """Return the fused mask of the predicted box, or None if it is empty."""
        box, score = self._predict_box(query)
        fusion_input = build_fusion_input(
            self.segmenter,
            query.image_cache.image,
            query.embedding,
            click=query.click,
            click_masks=query.click_masks,
            box=box,
            size=_FUSION_SIZE,
        )
        logits = self.model.blender(fusion_input.logits[None], fusion_input.context[None])[0]
        return make_candidate(logits.numpy(), fusion_input.window, score, [query.click])

    def _predict_box(self, query: ClickQuery) -> tuple[Box, float]:
        model, click, image_bounds = self.model, query.click, query.image_cache.image_bounds
        cache = DetectionCache(self.detectors, query.image_cache)
        detections = collect_detections(cache, click, image_bounds, query.text)
        features = project_features(
            self.segmenter.get_feature_map(query.embedding), model.directions
        )
        if self.segmenter.encoder_fingerprint != model.metadata.encoder_fingerprint:
            features = torch.zeros_like(features)  # as under feature dropout in training
        inputs = ShippedRefinerInput.from_click(click, features, query.click_masks, detections)
        text_embedding = model.get_text_embedding(query.text if is_text_used(detections) else None)
        box, score = predict_box(
            model.refiner, inputs, text_embedding, image_bounds, query.ablation
        )
        is_full_image = box_iou(box, image_bounds) > _FULL_IMAGE_IOU
        if is_full_image and is_weak_text_match(detections, click, image_bounds):
            # OWL-ViT proposes the whole image for a text that it cannot localize.
            return self._predict_box(replace(query, text=None))
        return box, score


@dataclass(frozen=True, slots=True)
class PaperBoxPredictor:
    """Refines anchors on image features alone, and prompts SAM with the resulting box."""

    model: GcrModel
    segmenter: Segmenter
    text_encoder: Lazy[TextEncoder]

    def get_prefetch_steps(self, image_cache: ImageFeatureCache) -> list[PrefetchStep]:
        """Return the backbone's pass, if there is one, and the loading of the text encoder."""
        if self._has_own_backbone:
            return [partial(self._get_pyramid_features, image_cache), self.text_encoder]
        return [self.text_encoder]

    @torch.no_grad()
    def predict_candidate(self, query: ClickQuery) -> MaskCandidate | None:
        """Return SAM's single mask for the predicted box, or None if it is empty."""
        image_cache, image_bounds = query.image_cache, query.image_cache.image_bounds
        scale = compute_working_scale(image_bounds.width, image_bounds.height)
        image_sizes = torch.tensor([[image_bounds.width, image_bounds.height]]) * scale
        if self._has_own_backbone:
            levels, extent = self._get_pyramid_features(image_cache)
        else:
            levels, extent = [self.segmenter.get_feature_map(query.embedding)[None]], image_sizes
        inputs = PaperRefinerInput(
            clicks=torch.tensor([query.click.center]) * scale,
            image_sizes=image_sizes,
            image_indices=torch.zeros(1),
            feature_levels=levels,
            feature_extents=extent.view(1, 2),
        )
        text_embedding = torch.zeros(self.model.metadata.text_dim)
        if query.text and query.text.isascii():
            text_embedding = image_cache.resolve_lazy(self.text_encoder).encode_text(query.text)
        box, score = predict_box(
            self.model.refiner, inputs, text_embedding, image_bounds, query.ablation
        )
        masks = self.segmenter.decode_masks(query.embedding, [], box)
        logits = masks.logits[masks.select_single_index()]
        return make_candidate(logits.numpy(), image_bounds, score, [query.click])

    @property
    def _has_own_backbone(self) -> bool:
        return self.model.metadata.configuration is Configuration.RESNET

    def _get_pyramid_features(
        self, image_cache: ImageFeatureCache
    ) -> tuple[Sequence[Tensor], Tensor]:
        """Return the cached levels (1, C, h, w) and their extent (2,), on the CPU."""

        @torch.no_grad()
        def run_backbone(image: Image) -> tuple[Sequence[Tensor], Tensor]:
            levels, extent = self.model.pyramid([image])
            return [level.float().cpu() for level in levels], extent.cpu()

        return image_cache.get_or_compute("pyramid", run_backbone)


def predict_box(
    refiner: Refiner,
    inputs: RefinerInput,
    text_embedding: Tensor,
    image_bounds: Window,
    ablation: AblationConfig = NO_ABLATION,
) -> tuple[Box, float]:
    """Run `refiner` on a batch of one click with its `text_embedding` (text_dim,).

    Returns:
        The box in image pixels, and its predicted IoU.
    """
    output = refiner(inputs, text_embedding[None], ablation)
    scale = compute_working_scale(image_bounds.width, image_bounds.height)
    x0, y0, x1, y1 = (clip_boxes(output.stage_boxes[-1], inputs.image_sizes)[0] / scale).tolist()
    return (x0, y0, x1, y1), float(output.iou_logits.max().sigmoid())
