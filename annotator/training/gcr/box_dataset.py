"""The shipped refiner's samples, which are augmented again from cached features at each step."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from annotator.models.gcr.box_ops import (
    BOX_COLUMNS,
    compute_box_iou,
    compute_working_scale,
    flip_boxes,
    get_box_sizes,
)
from annotator.models.gcr.config import normalize_text
from annotator.models.gcr.detectors import BASELINE_TEXT, ClassPredictions
from annotator.models.gcr.features import ShippedRefinerInput
from annotator.models.gcr.proposals import (
    SCORE_COLUMN,
    TEXT_SOURCES,
    Detections,
    ProposalSource,
    collect_detections,
    is_text_used,
)
from annotator.models.geometry import Window
from annotator.models.sam.prompts import Click
from annotator.models.sam.segmenter import MaskOutputs
from annotator.storage.formats.coco import LabelledImage, LabelledObject

from .feature_cache import CLICKS_PER_OBJECT, FeatureCache, ImageFeatures, dequantize_logits

_BOX_NOISE_STD = 0.025  # of a box's side
_SCORE_NOISE_STD = 0.5  # in logits
_MIN_TEXT_LOGIT_SHIFT = -1.5  # OWL-ViT scores most texts lower than COCO's classes
_HIDDEN_BOX_IOU = 0.5
_KEEP_FEATURES_PROBABILITY = 0.7
_OPEN_VOCABULARY_EMBEDDING_PROBABILITY = 0.2
# By prompt case: a DETR class, no text, the text through OWL-ViT, a negative text.
_CASE_PROBABILITIES = (0.16, 0.16, 0.6, 0.08)
_CASE_PROBABILITIES_WITHOUT_OWL = (0.62, 0.38, 0, 0)
_HIDE_TARGET_PROBABILITIES = (0.06, 0.12, 0.6, 0.12)
# The sources that score the same DETR boxes.
_DETR_SOURCE_GROUPS = (
    [ProposalSource.CLASS, ProposalSource.ANY_CLASS],
    [ProposalSource.CLASS_IN_TILE, ProposalSource.ANY_CLASS_IN_TILE],
)


class SampleKey(NamedTuple):
    """Identifies one cached click."""

    image_index: int
    click_index: int


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptAugmentation:
    """Which inputs a sample keeps. The defaults keep all of them, as in inference."""

    text: str | None
    use_class_detector: bool = True  # if False, even DETR's classes go to OWL-ViT
    use_text_embedding: bool = True
    use_image_features: bool = True
    hide_target: bool = False  # DETR misses the object and every other of its class


@dataclass(frozen=True, slots=True, kw_only=True)
class BoxBatch:
    """The refiner's inputs and targets for B clicks."""

    inputs: ShippedRefinerInput
    text_embeddings: Tensor  # (B, text_dim)
    target_boxes: Tensor  # (B, 4) in working pixels

    def to(self, device: torch.device) -> BoxBatch:
        """Return a copy with every tensor on `device`."""
        return BoxBatch(
            inputs=self.inputs.to(device),
            text_embeddings=self.text_embeddings.to(device),
            target_boxes=self.target_boxes.to(device),
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class BoxDataset:
    """Builds the refiner's inputs with the inference code, from cached detections."""

    images: Sequence[LabelledImage]
    features: FeatureCache[ImageFeatures]
    class_indices: Mapping[str, int]  # DETR's
    common_texts: Container[str]  # the dataset's texts for which `is_common_text` holds
    text_embeddings: Mapping[str | None, Tensor]  # of the dataset's texts, and zeros for None

    def list_keys(self, image_indices: Sequence[int], stride: int = 1) -> list[SampleKey]:
        """Return every `stride`th click of each image."""
        return [
            SampleKey(index, click_index)
            for index in image_indices
            for click_index in range(0, len(self.images[index].objects) * CLICKS_PER_OBJECT, stride)
        ]

    def get_target(self, key: SampleKey) -> LabelledObject:
        """Return the clicked object."""
        return self.images[key.image_index].objects[key.click_index // CLICKS_PER_OBJECT]

    def get_text(self, key: SampleKey) -> str:
        """Return the clicked object's text prompt."""
        return normalize_text(self.get_target(key).text_prompt)

    def get_click(self, key: SampleKey) -> tuple[Click, MaskOutputs]:
        """Return the click, and SAM's masks for it."""
        image, features = self.images[key.image_index], self.features[key.image_index]
        masks = MaskOutputs(
            logits=dequantize_logits(features["logits"][key.click_index]),
            predicted_ious=features["qualities"][key.click_index],
            window=Window(0, 0, image.width, image.height),
        )
        return Click(*features["clicks"][key.click_index]), masks

    def build_sample(self, key: SampleKey, augmentation: PromptAugmentation) -> BoxBatch:
        """Return a batch of one, without noise."""
        target, features = self.get_target(key), self.features[key.image_index]
        click, masks = self.get_click(key)
        is_hidden = augmentation.hide_target and self.get_text(key) in self.class_indices
        provider = _CachedDetections(
            dataset=self,
            features=features,
            use_class_detector=augmentation.use_class_detector,
            hidden_target=target if is_hidden else None,
        )
        detections = collect_detections(provider, click, masks.window, augmentation.text)
        has_embedding = augmentation.use_text_embedding and is_text_used(detections)
        image_features = features["features"] * augmentation.use_image_features
        scale = compute_working_scale(masks.window.width, masks.window.height)
        return BoxBatch(
            inputs=ShippedRefinerInput.from_click(click, image_features, masks, detections),
            text_embeddings=self.text_embeddings[augmentation.text if has_embedding else None][
                None
            ],
            target_boxes=torch.tensor([target.box]) * scale,
        )

    def build_augmented_sample(self, key: SampleKey, rng: np.random.Generator) -> BoxBatch:
        """Return a batch of one, with a random prompt case and noisy proposals."""
        negative_texts = self.features[key.image_index]["decoys"]
        sample = self.build_sample(
            key, _sample_augmentation(self.get_text(key), negative_texts, rng)
        )
        _jitter_proposals(sample.inputs.proposals[0], rng)
        return sample

    def sample_batch(
        self, keys: Sequence[SampleKey], batch_size: int, rng: np.random.Generator
    ) -> BoxBatch:
        """Draw augmented samples with replacement, and flip half of them."""
        indices = rng.integers(len(keys), size=batch_size)
        samples = [self.build_augmented_sample(keys[index], rng) for index in indices]
        return concatenate_batches([*samples[::2], *map(_flip_sample, samples[1::2])])


@dataclass(frozen=True, slots=True, kw_only=True)
class _CachedDetections:
    """A `DetectionProvider` that reads cached features."""

    dataset: BoxDataset
    features: ImageFeatures
    use_class_detector: bool
    hidden_target: LabelledObject | None

    def get_class_index(self, text: str) -> int | None:
        return self.dataset.class_indices.get(text) if self.use_class_detector else None

    def is_common_text(self, text: str) -> bool:
        return text in self.dataset.common_texts

    def detect_objects(self, window: Window) -> ClassPredictions:
        boxes, probabilities = self.features["views"][window]["objects"]
        predictions = ClassPredictions(boxes=boxes, probabilities=probabilities)
        if (target := self.hidden_target) is None:
            return predictions
        # The boxes are zeroed, not their scores: even a low-scoring box would leak the target.
        class_index = self.dataset.class_indices[normalize_text(target.text_prompt)]
        is_same_class = predictions.class_probabilities.argmax(dim=1) == class_index
        is_on_target = compute_box_iou(boxes, torch.tensor(target.box)) > _HIDDEN_BOX_IOU
        return replace(predictions, boxes=boxes * ~(is_same_class | is_on_target)[:, None])

    def detect_text(self, window: Window, text: str) -> Detections:
        features = self.features["views"][window]
        return Detections(
            boxes=features["regions"],
            scores=features["scores"][text],
            baseline_scores=features["scores"][BASELINE_TEXT],
            window=window,
        )


def concatenate_batches(batches: Sequence[BoxBatch]) -> BoxBatch:
    """Concatenate `batches` along the batch axis."""
    return BoxBatch(
        inputs=ShippedRefinerInput.concatenate_batches([batch.inputs for batch in batches]),
        text_embeddings=torch.cat([batch.text_embeddings for batch in batches]),
        target_boxes=torch.cat([batch.target_boxes for batch in batches]),
    )


def _sample_augmentation(
    text: str, negative_texts: Sequence[str], rng: np.random.Generator
) -> PromptAugmentation:
    """Simulate every prompt case of inference, even if all training texts are DETR's classes.

    DETR was trained on COCO's training images, so the target is also hidden from it at random.
    """
    use_text_embedding = rng.random() < _OPEN_VOCABULARY_EMBEDDING_PROBABILITY
    negative_text = str(rng.choice(negative_texts or [text]))
    cases = [
        PromptAugmentation(text=text),
        PromptAugmentation(text=None),
        PromptAugmentation(
            text=text, use_class_detector=False, use_text_embedding=use_text_embedding
        ),
        PromptAugmentation(text=negative_text, use_class_detector=False, use_text_embedding=False),
    ]
    probabilities = _CASE_PROBABILITIES if negative_texts else _CASE_PROBABILITIES_WITHOUT_OWL
    case_index = rng.choice(len(cases), p=probabilities)
    return replace(
        cases[case_index],
        hide_target=rng.random() < _HIDE_TARGET_PROBABILITIES[case_index],
        use_image_features=rng.random() < _KEEP_FEATURES_PROBABILITY,
    )


def _jitter_proposals(proposals: Tensor, rng: np.random.Generator) -> None:
    """Add noise in place to `proposals` (len(ProposalSource), PROPOSAL_COUNT, PROPOSAL_DIM).

    It makes DETR's boxes as inexact, and OWL-ViT's scores as low, as they are on unseen images.
    """
    for sources in _DETR_SOURCE_GROUPS:
        boxes = proposals[sources, :, BOX_COLUMNS]
        offsets = torch.tensor(rng.normal(0, _BOX_NOISE_STD, 4), dtype=torch.float32)
        proposals[sources, :, BOX_COLUMNS] = boxes + offsets * get_box_sizes(boxes).tile(2)
    logit_shifts = rng.normal(0, _SCORE_NOISE_STD, (len(ProposalSource), 1))
    logit_shifts[list(TEXT_SOURCES)] += rng.uniform(_MIN_TEXT_LOGIT_SHIFT, 0)
    logits = proposals[..., SCORE_COLUMN].clamp(max=1 - 1e-6).logit()
    proposals[..., SCORE_COLUMN] = (logits + torch.tensor(logit_shifts)).sigmoid()


def _flip_sample(sample: BoxBatch) -> BoxBatch:
    """Flip a batch of one horizontally."""
    inputs = sample.inputs
    width, _ = inputs.image_sizes[0]
    click_x, click_y = inputs.clicks.unbind(dim=1)
    flipped_inputs = replace(
        inputs,
        clicks=torch.stack([width - click_x, click_y], dim=1),
        features=inputs.features.flip(-1),
        masks=inputs.masks.flip(-1),
        mask_stats=flip_boxes(inputs.mask_stats, width),
        proposals=flip_boxes(inputs.proposals, width),
    )
    return replace(
        sample, inputs=flipped_inputs, target_boxes=flip_boxes(sample.target_boxes, width)
    )
