"""Trains the paper's configurations: on a trainable ResNet-50, or on a frozen SAM ViT."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from cachetools import LRUCache
from torch import Tensor

from annotator.evaluation.clicks import sample_central_click
from annotator.models.gcr.box_ops import (
    clip_boxes,
    compute_box_iou,
    compute_working_scale,
    flip_boxes,
)
from annotator.models.gcr.checkpoint import GcrMetadata, GcrModel
from annotator.models.gcr.config import WORKING_SHORTER_SIDE, Configuration, normalize_text
from annotator.models.gcr.features import PaperRefinerInput
from annotator.models.gcr.modeling import RefinerOutput
from annotator.models.gcr.text_encoder import load_text_encoder, resolve_text_model_name
from annotator.models.runtime import get_torch_device
from annotator.models.sam.sam1 import SamVitSegmenter
from annotator.models.types import Image
from annotator.models.weights import hub
from annotator.models.weights.registry import find_added_weights
from annotator.storage.errors import AnnotatorError
from annotator.storage.formats.coco import LabelledImage
from annotator.training.config import GcrTrainingConfig
from annotator.training.trainer import Reporter

from .losses import compute_refiner_loss
from .run import GcrRun, Stage, split_dataset

# The paper's schedule.
EPOCH_COUNT = 12
SAMPLES_PER_EPOCH = 64_000
BATCH_SIZE = 16
LEARNING_RATE = 1e-4
WEIGHT_DECAY = 1e-4
_LEARNING_RATE_MILESTONES = (8 / 12, 11 / 12)
_LEARNING_RATE_DECAY = 0.1

_MAX_CLICKS_PER_IMAGE = 8  # they share the image's features
_TEXT_DROPOUT = 0.25
_GRAYSCALE_PROBABILITY = 0.05
_BRIGHTNESS_RANGE = (0.8, 1.2)
_MAX_VALIDATION_IMAGES = 200
_FEATURE_MAP_CACHE_SIZE = 256  # of 4 MB each


@dataclass(frozen=True, slots=True, kw_only=True)
class ImageSample:
    """An image with K clicks on its objects. Coordinates are in working pixels."""

    pixels: Image
    image_size: Tensor  # (2,)
    clicks: Tensor  # (K, 2)
    target_boxes: Tensor  # (K, 4)
    texts: Sequence[str | None]
    cache_key: Path | None  # the image's path, unless the pixels are augmented


@dataclass(frozen=True, slots=True, kw_only=True)
class _SampleRunner:
    """Runs the model on `ImageSample`s, for the loss and for validation."""

    model: GcrModel
    text_embeddings: Mapping[str | None, Tensor]  # of the dataset's texts, and zeros for None
    encode_sample: Callable[[ImageSample], Tensor] | None  # None selects the model's own backbone

    def compute_loss(self, samples: Sequence[ImageSample]) -> Tensor:
        """Return the scalar loss over all clicks of `samples`."""
        target_boxes = torch.cat([sample.target_boxes for sample in samples])
        return compute_refiner_loss(self._run_model(samples), target_boxes.to(get_torch_device()))

    def run_validation(self, images: Sequence[LabelledImage]) -> str:
        rng, ious = np.random.default_rng(0), []
        for image in images:
            sample = _make_image_sample(image, rng, augment=False, text_dropout=0)
            boxes = clip_boxes(self._run_model([sample]).stage_boxes[-1].cpu(), sample.image_size)
            ious.append(compute_box_iou(boxes, sample.target_boxes))
        return f"box IoU {100 * float(torch.cat(ious).mean()):.1f} with the word"

    def _run_model(self, samples: Sequence[ImageSample]) -> RefinerOutput:
        device = get_torch_device()
        image_indices = torch.tensor(
            [index for index, sample in enumerate(samples) for _ in sample.texts]
        )
        image_sizes = torch.stack([sample.image_size for sample in samples])[image_indices]
        image_sizes = image_sizes.to(device)
        if self.encode_sample:
            levels = [torch.stack([self.encode_sample(sample) for sample in samples]).to(device)]
            extents = image_sizes
        else:
            levels, extent = self.model.pyramid([sample.pixels for sample in samples])
            extents = extent.expand_as(image_sizes)
        inputs = PaperRefinerInput(
            clicks=torch.cat([sample.clicks for sample in samples]).to(device),
            image_sizes=image_sizes,
            image_indices=image_indices.to(device),
            feature_levels=levels,
            feature_extents=extents,
        )
        embeddings = [self.text_embeddings[text] for sample in samples for text in sample.texts]
        output: RefinerOutput = self.model.refiner(inputs, torch.stack(embeddings).to(device))
        return output


def train_paper(
    images: Sequence[LabelledImage],
    run_directory: Path,
    config: GcrTrainingConfig,
    reporter: Reporter,
) -> GcrModel:
    """Train the refiner, and its backbone if it has one, in a single stage."""
    sam = _load_frozen_sam(config.sam) if config.sam else None
    text_model = resolve_text_model_name(config.text_model_or_default)
    text_encoder = load_text_encoder(text_model, reporter.progress)
    vocabulary = {
        normalize_text(target.text_prompt) for image in images for target in image.objects
    }
    text_embeddings = {text: text_encoder.encode_text(text) for text in vocabulary}
    text_dim = len(text_encoder.encode_text("object"))
    model = GcrModel(
        GcrMetadata(
            configuration=config.configuration,
            text_dim=text_dim,
            encoder_fingerprint=sam.encoder_fingerprint if sam else "",
            text_model=text_model,
            shorter_side=config.shorter_side or WORKING_SHORTER_SIDE,
        )
    )
    if config.configuration is Configuration.RESNET:
        resnet_directory = hub.fetch_model("resnet-50", hub.BACKBONE_MODELS, reporter.progress)
        model.pyramid.load_imagenet_weights(resnet_directory)
    run = GcrRun(run_directory, model, images, config, reporter)
    runner = _SampleRunner(
        model=model.to(get_torch_device()),
        text_embeddings=text_embeddings | dict.fromkeys((None, ""), torch.zeros(text_dim)),
        encode_sample=_make_sam_encoder(sam) if sam else None,
    )
    split = split_dataset(images, config.holdout_fraction)
    training_images = [images[index] for index in split.training]
    validation_images = [images[index] for index in split.validation[:_MAX_VALIDATION_IMAGES]]
    batch_size = config.batch_size or BATCH_SIZE
    run.fit_stage(
        Stage(
            name="Boxes",
            module=model,
            epoch_count=config.epoch_count or EPOCH_COUNT,
            steps_per_epoch=max(1, (config.samples_per_epoch or SAMPLES_PER_EPOCH) // batch_size),
            get_learning_rate=partial(_compute_step_rate, config.learning_rate or LEARNING_RATE),
            weight_decay=WEIGHT_DECAY,
            sample_batch=partial(
                _sample_batch, training_images, batch_size, augment=config.augment
            ),
            compute_loss=runner.compute_loss,
            validate=partial(runner.run_validation, validation_images)
            if validation_images
            else None,
        )
    )
    return model


def _compute_step_rate(initial_rate: float, completed_fraction: float) -> float:
    decay_count = sum(completed_fraction >= milestone for milestone in _LEARNING_RATE_MILESTONES)
    return initial_rate * _LEARNING_RATE_DECAY**decay_count


def _load_frozen_sam(name: str) -> SamVitSegmenter:
    weights = find_added_weights(name, hub.SAM_KIND)
    if weights is None:
        raise AnnotatorError(f"No SAM ViT is added as {name!r}. See `annotator weights list`.")
    return SamVitSegmenter(weights.path)


def _make_sam_encoder(sam: SamVitSegmenter) -> Callable[[ImageSample], Tensor]:
    """Return a function to a sample's feature map (256, 64, 64), cached if it is not augmented."""
    feature_maps: LRUCache[Path, Tensor] = LRUCache(_FEATURE_MAP_CACHE_SIZE)

    def encode_sample(sample: ImageSample) -> Tensor:
        if sample.cache_key and sample.cache_key in feature_maps:
            return feature_maps[sample.cache_key]
        feature_map = sam.get_feature_map(sam.encode_image(sample.pixels))
        if sample.cache_key:
            feature_maps[sample.cache_key] = feature_map
        return feature_map

    return encode_sample


def _sample_batch(
    images: Sequence[LabelledImage], batch_size: int, rng: np.random.Generator, *, augment: bool
) -> Sequence[ImageSample]:
    return [
        _make_image_sample(images[index], rng, augment=augment, text_dropout=_TEXT_DROPOUT)
        for index in rng.integers(len(images), size=batch_size)
    ]


def _make_image_sample(
    image: LabelledImage, rng: np.random.Generator, *, augment: bool, text_dropout: float
) -> ImageSample:
    """Click random objects of `image`. With `augment`, jitter its color and flip it at random."""
    indices = rng.permutation(len(image.objects))[:_MAX_CLICKS_PER_IMAGE]
    targets = [image.objects[index] for index in indices]
    clicks = torch.tensor([sample_central_click(target, rng).center for target in targets])
    target_boxes = torch.tensor([target.box for target in targets], dtype=torch.float32)
    texts = [
        normalize_text(target.text_prompt) if rng.random() >= text_dropout else None
        for target in targets
    ]
    pixels = image.load_pixels()
    if augment:
        pixels = _jitter_color(pixels, rng)
        if rng.random() < 0.5:
            pixels = np.ascontiguousarray(pixels[:, ::-1])
            clicks[:, 0] = image.width - clicks[:, 0]
            target_boxes = flip_boxes(target_boxes, image.width)
    scale = compute_working_scale(image.width, image.height)
    return ImageSample(
        pixels=pixels,
        image_size=torch.tensor([image.width, image.height]) * scale,
        clicks=clicks * scale,
        target_boxes=target_boxes * scale,
        texts=texts,
        cache_key=None if augment else image.path,
    )


def _jitter_color(pixels: Image, rng: np.random.Generator) -> Image:
    jittered = cv2.convertScaleAbs(pixels, alpha=rng.uniform(*_BRIGHTNESS_RANGE))
    if rng.random() < _GRAYSCALE_PROBABILITY:
        jittered = cv2.cvtColor(cv2.cvtColor(jittered, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return np.asarray(jittered)
