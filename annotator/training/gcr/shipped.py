"""Trains the shipped configuration on cached features: the refiner, then the mask fusion."""

import itertools
import math
import random
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from annotator.models.gcr.box_ops import clip_boxes, compute_box_iou
from annotator.models.gcr.checkpoint import GcrMetadata, GcrModel, load_gcr_model
from annotator.models.gcr.config import SHIPPED_WEIGHTS_PATH, normalize_text
from annotator.models.gcr.features import fit_feature_projection
from annotator.models.gcr.mask_fusion import MaskFusion
from annotator.models.gcr.modeling import Refiner
from annotator.models.gcr.predictor import load_detectors, load_segmenter
from annotator.models.runtime import get_torch_device
from annotator.models.weights.hub import DEFAULT_SAM_MODEL, DEFAULT_WORD_MODEL
from annotator.storage.formats.coco import LabelledImage
from annotator.training.config import GcrTrainingConfig
from annotator.training.trainer import Reporter

from .box_dataset import BoxBatch, BoxDataset, PromptAugmentation, concatenate_batches
from .feature_cache import CLICKS_PER_OBJECT, FeatureCache, FeatureExtractor, ImageFeatures
from .losses import compute_fusion_loss, compute_mask_iou, compute_refiner_loss
from .mask_dataset import MaskBatch, MaskDataset
from .run import DatasetSplit, GcrRun, Stage, split_dataset

EPOCH_COUNT = 5
BATCH_SIZE = 32
LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.1
_FUSION_LEARNING_RATE_FACTOR = 2
_WARMUP_FRACTION = 0.03
_INITIAL_RATE_FRACTION = 0.01
# The fusion network is small, so a sample of the images is enough.
_MAX_FUSION_TRAINING_IMAGES = 160
_MAX_FUSION_VALIDATION_IMAGES = 40
_MAX_VALIDATION_SAMPLES = 1500
_VALIDATION_BATCH_SIZE = 64
# Subdirectories of the run directory.
_FEATURE_CACHE_NAME = "observations"
_MASK_CACHE_NAME = "canvases"


def train_shipped(
    images: Sequence[LabelledImage],
    run_directory: Path,
    config: GcrTrainingConfig,
    reporter: Reporter,
) -> GcrModel:
    """Cache the frozen networks' outputs, then run both stages."""
    segmenter = load_segmenter(config.sam or DEFAULT_SAM_MODEL, reporter.progress)
    detectors = load_detectors(DEFAULT_WORD_MODEL, reporter.progress)
    object_detector, text_detector = detectors.object_detector(), detectors.text_detector()
    vocabulary = sorted(
        {normalize_text(target.text_prompt) for image in images for target in image.objects}
    )
    text_embeddings = torch.stack([text_detector.encode_text(text) for text in vocabulary])
    model = GcrModel(
        GcrMetadata(
            configuration=config.configuration,
            text_dim=text_embeddings.shape[1],
            encoder_fingerprint=segmenter.encoder_fingerprint,
            vocabulary=tuple(vocabulary),
        )
    )
    model.texts.copy_(text_embeddings)
    model.directions.copy_(fit_feature_projection(segmenter))
    run = GcrRun(run_directory, model, images, config, reporter)

    extractor = FeatureExtractor(
        segmenter=segmenter,
        object_detector=object_detector,
        text_detector=text_detector,
        projection=model.directions,
        vocabulary=vocabulary,
    )
    features: FeatureCache[ImageFeatures] = FeatureCache(run_directory / _FEATURE_CACHE_NAME)
    features.compute_missing(
        range(len(images)),
        lambda index: extractor.extract_features(images[index]),
        "Extracting image features",
        reporter.progress,
    )
    box_dataset = BoxDataset(
        images=images,
        features=features,
        class_indices=object_detector.class_indices,
        common_texts=set(filter(text_detector.is_common_text, vocabulary)),
        text_embeddings={text: model.get_text_embedding(text) for text in (*vocabulary, None)},
    )
    split = split_dataset(images, config.holdout_fraction)
    run.fit_stage(_make_box_stage(model.refiner, box_dataset, split, config))
    model.cpu()

    mask_split = DatasetSplit(
        training=_sample_mask_images(images, split.training, _MAX_FUSION_TRAINING_IMAGES),
        validation=_sample_mask_images(images, split.validation, _MAX_FUSION_VALIDATION_IMAGES),
    )
    if not mask_split.training:
        reporter.log("The set has no masks, so masks will be blended as the shipped model does.")
        model.blender = load_gcr_model(SHIPPED_WEIGHTS_PATH).blender
        return model
    mask_dataset = MaskDataset(box_dataset, FeatureCache(run_directory / _MASK_CACHE_NAME))
    mask_dataset.cache.compute_missing(
        mask_split.training + mask_split.validation,
        lambda index: mask_dataset.compute_cache_entry(
            index, segmenter, model.refiner, is_validation=index in mask_split.validation
        ),
        "Drawing masks for the boxes",
        reporter.progress,
    )
    run.fit_stage(_make_mask_stage(model.blender, mask_dataset, mask_split, config))
    return model


def _make_box_stage(
    refiner: Refiner, dataset: BoxDataset, split: DatasetSplit, config: GcrTrainingConfig
) -> Stage[BoxBatch]:
    device, batch_size = get_torch_device(), config.batch_size or BATCH_SIZE
    training_keys = dataset.list_keys(split.training)
    validation_keys = dataset.list_keys(split.validation, stride=CLICKS_PER_OBJECT)
    validation_keys = validation_keys[:_MAX_VALIDATION_SAMPLES]

    def compute_loss(batch: BoxBatch) -> Tensor:
        batch = batch.to(device)
        return compute_refiner_loss(
            refiner(batch.inputs, batch.text_embeddings), batch.target_boxes
        )

    def compute_mean_iou(*, use_text: bool) -> float:
        samples = (
            dataset.build_sample(
                key, PromptAugmentation(text=dataset.get_text(key) if use_text else None)
            )
            for key in validation_keys
        )
        ious = []
        for batch_samples in itertools.batched(samples, _VALIDATION_BATCH_SIZE, strict=False):
            batch = concatenate_batches(batch_samples).to(device)
            boxes = refiner(batch.inputs, batch.text_embeddings).stage_boxes[-1]
            boxes = clip_boxes(boxes, batch.inputs.image_sizes)
            ious.append(compute_box_iou(boxes, batch.target_boxes))
        return 100 * float(torch.cat(ious).mean())

    def run_validation() -> str:
        return (
            f"box IoU {compute_mean_iou(use_text=True):.1f} with the word, "
            f"{compute_mean_iou(use_text=False):.1f} without"
        )

    return Stage(
        name="Boxes",
        module=refiner.to(device),
        epoch_count=config.epoch_count or EPOCH_COUNT,
        steps_per_epoch=max(1, (config.samples_per_epoch or len(training_keys)) // batch_size),
        get_learning_rate=partial(_compute_one_cycle_rate, config.learning_rate or LEARNING_RATE),
        weight_decay=WEIGHT_DECAY,
        sample_batch=partial(dataset.sample_batch, training_keys, batch_size),
        compute_loss=compute_loss,
        validate=run_validation if validation_keys else None,
    )


def _make_mask_stage(
    fusion: MaskFusion, dataset: MaskDataset, split: DatasetSplit, config: GcrTrainingConfig
) -> Stage[MaskBatch]:
    device, batch_size = get_torch_device(), config.batch_size or BATCH_SIZE
    peak_rate = _FUSION_LEARNING_RATE_FACTOR * (config.learning_rate or LEARNING_RATE)
    training_keys = dataset.list_keys(split.training, is_validation=False)
    validation_keys = dataset.list_keys(split.validation, is_validation=True)

    def compute_loss(batch: MaskBatch) -> Tensor:
        batch = batch.to(device)
        logits = fusion(batch.logits, batch.context)
        return compute_fusion_loss(logits, batch.target_masks, batch.outside_areas)

    def run_validation() -> str:
        """Measure the IoU on the window's cells, which are coarser than a large object's pixels."""
        batch = dataset.load_batch(validation_keys[:_MAX_VALIDATION_SAMPLES]).to(device)
        masks = (fusion(batch.logits, batch.context) > 0).float()
        ious = compute_mask_iou(masks, batch.target_masks, batch.outside_areas)
        return f"mask IoU {100 * float(ious.mean()):.1f}"

    return Stage(
        name="Masks",
        module=fusion.to(device),
        epoch_count=config.epoch_count or EPOCH_COUNT,
        steps_per_epoch=max(1, (config.samples_per_epoch or len(training_keys)) // batch_size),
        get_learning_rate=partial(_compute_one_cycle_rate, peak_rate),
        weight_decay=WEIGHT_DECAY,
        sample_batch=partial(dataset.sample_batch, training_keys, batch_size),
        compute_loss=compute_loss,
        validate=run_validation if validation_keys else None,
    )


def _sample_mask_images(
    images: Sequence[LabelledImage], indices: Sequence[int], max_count: int
) -> list[int]:
    """Return a fixed random sample of the `indices` whose images have a mask."""
    indices = [index for index in indices if any(target.rle for target in images[index].objects)]
    return sorted(random.Random(0).sample(indices, min(max_count, len(indices))))


def _compute_one_cycle_rate(peak_rate: float, completed_fraction: float) -> float:
    """Return the learning rate for a linear warmup followed by cosine decay."""
    warmup_factor = completed_fraction / _WARMUP_FRACTION + _INITIAL_RATE_FRACTION
    return peak_rate * min(warmup_factor, (1 + math.cos(math.pi * completed_fraction)) / 2)
