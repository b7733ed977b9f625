"""The mask fusion network's samples: SAM's masks for the trained refiner's boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor

from annotator.models.gcr.box_predictors import predict_box
from annotator.models.gcr.mask_fusion import CONTEXT_POINT_COLUMNS, FusionInput, build_fusion_input
from annotator.models.gcr.modeling import Refiner
from annotator.models.sam.segmenter import Segmenter
from annotator.storage.masks import Rle

from .box_dataset import BoxDataset, PromptAugmentation, SampleKey
from .feature_cache import CLICKS_PER_OBJECT, FeatureCache, dequantize_logits, quantize_logits

_FUSION_SIZE = 48
# Indices in CLICK_SAMPLERS: a central click, and for training also a uniform one.
_TRAINING_SAMPLER_INDICES = (0, 2)
_VALIDATION_SAMPLER_INDICES = (0,)

# The cache's file format: the fields of one `MaskBatch` row in order, with the logits as int8.
type CachedMaskSample = tuple[Tensor, Tensor, Tensor, Tensor]


@dataclass(frozen=True, slots=True, kw_only=True)
class MaskBatch:
    """The inputs and targets of `MaskFusion` for B clicks, on windows of S x S cells."""

    logits: Tensor  # (B, FUSED_MASK_COUNT, S, S)
    context: Tensor  # (B, CONTEXT_DIM)
    target_masks: Tensor  # (B, S, S): the covered fraction of each cell
    outside_areas: Tensor  # (B,): the target's area beyond the window, in cells

    def to(self, device: torch.device) -> MaskBatch:
        """Return a copy with every tensor on `device`."""
        return MaskBatch(
            logits=self.logits.to(device),
            context=self.context.to(device),
            target_masks=self.target_masks.to(device),
            outside_areas=self.outside_areas.to(device),
        )


@dataclass(frozen=True, slots=True)
class MaskDataset:
    """The clicks of a `BoxDataset` whose objects have masks."""

    box_dataset: BoxDataset
    cache: FeatureCache[dict[int, CachedMaskSample]]  # each entry is by click index

    def list_keys(self, image_indices: Sequence[int], *, is_validation: bool) -> list[SampleKey]:
        """Return the clicks of these images that have a sample."""
        samplers = _VALIDATION_SAMPLER_INDICES if is_validation else _TRAINING_SAMPLER_INDICES
        return [
            key
            for key in self.box_dataset.list_keys(image_indices)
            if key.click_index % CLICKS_PER_OBJECT in samplers
            and self.box_dataset.get_target(key).rle
        ]

    @torch.no_grad()
    def compute_cache_entry(
        self, image_index: int, segmenter: Segmenter, refiner: Refiner, *, is_validation: bool
    ) -> dict[int, CachedMaskSample]:
        """Predict a box for each click of one image, and run SAM on it."""
        dataset, rng = self.box_dataset, np.random.default_rng(image_index)
        pixels = dataset.images[image_index].load_pixels()
        embedding = segmenter.encode_image(pixels)
        samples = {}
        for key in self.list_keys([image_index], is_validation=is_validation):
            if is_validation:
                sample = dataset.build_sample(key, PromptAugmentation(text=dataset.get_text(key)))
            else:
                sample = dataset.build_augmented_sample(key, rng)
            click, masks = dataset.get_click(key)
            box, _ = predict_box(refiner, sample.inputs, sample.text_embeddings[0], masks.window)
            fusion_input = build_fusion_input(
                segmenter,
                pixels,
                embedding,
                click=click,
                click_masks=masks,
                box=box,
                size=_FUSION_SIZE,
            )
            target_rle = dataset.get_target(key).rle
            assert target_rle is not None
            samples[key.click_index] = _make_cached_sample(fusion_input, target_rle)
        return samples

    def load_batch(self, keys: Sequence[SampleKey]) -> MaskBatch:
        """Stack the cached samples of `keys`, without augmentation."""
        samples = [self.cache[key.image_index][key.click_index] for key in keys]
        logits, context, target_masks, outside_areas = map(torch.stack, zip(*samples, strict=True))
        return MaskBatch(
            logits=dequantize_logits(logits),
            context=context,
            target_masks=target_masks,
            outside_areas=outside_areas,
        )

    def sample_batch(
        self, keys: Sequence[SampleKey], batch_size: int, rng: np.random.Generator
    ) -> MaskBatch:
        """Draw samples with replacement, then transpose and flip the whole batch at random."""
        batch = self.load_batch([keys[index] for index in rng.integers(len(keys), size=batch_size)])
        logits, target_masks = batch.logits, batch.target_masks
        # A view of the context: the box's top left, its bottom right and the click, as x and y.
        points = batch.context[:, CONTEXT_POINT_COLUMNS].view(-1, 3, 2)
        if rng.random() < 0.5:
            logits, target_masks = logits.mT, target_masks.mT
            points[:] = points.flip(2)
        if rng.random() < 0.5:
            logits, target_masks = logits.flip(-1), target_masks.flip(-1)
            left, right, click_x = points[:, :, 0].unbind(dim=1)
            points[:, :, 0] = 1 - torch.stack([right, left, click_x], dim=1)
        return replace(batch, logits=logits, target_masks=target_masks)


def _make_cached_sample(fusion_input: FusionInput, target_rle: Rle) -> CachedMaskSample:
    crop = np.ascontiguousarray(target_rle.decode()[fusion_input.window.slices], np.float32)
    target_mask = cv2.resize(crop, (_FUSION_SIZE, _FUSION_SIZE), interpolation=cv2.INTER_AREA)
    outside_area = (target_rle.area - float(crop.sum())) * target_mask.size / crop.size
    return (
        quantize_logits(fusion_input.logits),
        fusion_input.context,
        torch.tensor(target_mask),
        torch.tensor(outside_area),
    )
