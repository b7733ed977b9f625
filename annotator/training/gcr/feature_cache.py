"""Runs the frozen networks once per training image, and caches their outputs on disk.

The keys of `ImageFeatures` and `WindowFeatures` are the cache's file format. They hold only
tensors and built-in types, which torch loads without running code.
"""

import functools
import string
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import torch
from torch import Tensor

from annotator.evaluation.clicks import sample_central_click, sample_random_click
from annotator.models.gcr.box_ops import get_tile_at
from annotator.models.gcr.config import normalize_text
from annotator.models.gcr.detectors import BASELINE_TEXT, ObjectDetector, OpenVocabularyDetector
from annotator.models.gcr.features import project_features
from annotator.models.geometry import Window, get_image_bounds
from annotator.models.sam.segmenter import Segmenter
from annotator.models.types import Image, Progress
from annotator.storage.formats.coco import LabelledImage
from annotator.training.trainer import write_torch_file

CLICK_SAMPLERS = (sample_central_click, sample_central_click, sample_random_click)
CLICKS_PER_OBJECT = len(CLICK_SAMPLERS)
_LOGIT_STEP = 1 / 8  # mask logits are cached as int8
_TEXT_DETECTION_FRACTION = 0.5  # of the images whose categories are all DETR's
_NEGATIVE_TEXT_COUNT = 2  # of each kind: random letters, and categories absent from the image
_RANDOM_TEXT_LENGTH_RANGE = (3, 9)
_OPEN_FILE_CACHE_SIZE = 600


class WindowFeatures(TypedDict):
    """The detectors' outputs for the whole image or one tile."""

    objects: tuple[Tensor, Tensor]  # DETR's boxes (Q, 4) and probabilities (Q, class_count + 1)
    regions: NotRequired[Tensor]  # OWL-ViT's boxes (R, 4)
    scores: NotRequired[dict[str, Tensor]]  # their scores (R,), by text


class ImageFeatures(TypedDict):
    """The frozen networks' outputs for one image and its K clicks, in the order of its objects."""

    features: Tensor  # (PROJECTED_CHANNELS, h, w) in float16
    clicks: list[tuple[float, float]]
    logits: Tensor  # (K, MASK_COUNT, H, W), from `quantize_logits`
    qualities: Tensor  # (K, MASK_COUNT): the predicted IoUs
    decoys: list[str]  # the negative texts; empty if OWL-ViT did not run on the image
    views: dict[tuple[int, ...], WindowFeatures]  # by window


@dataclass(frozen=True, slots=True)
class FeatureCache[Entry]:
    """A directory with one file for each image index."""

    directory: Path

    def compute_missing(
        self,
        image_indices: Sequence[int],
        compute_entry: Callable[[int], Entry],
        message: str,
        progress: Progress,
    ) -> None:
        """Compute and save the entries that have no file, so an interrupted call can resume."""
        self.directory.mkdir(exist_ok=True)
        for completed_count, image_index in enumerate(image_indices):
            if not (path := self._get_path(image_index)).exists():
                progress(message, completed_count / len(image_indices))
                write_torch_file(path, compute_entry(image_index))

    def __getitem__(self, image_index: int) -> Entry:
        path = self._get_path(image_index)
        return cast("Entry", _load_entry(path, path.stat().st_mtime_ns))

    def _get_path(self, image_index: int) -> Path:
        return self.directory / f"{image_index}.pt"


@dataclass(frozen=True, slots=True, kw_only=True)
class FeatureExtractor:
    """Computes `ImageFeatures`. Its clicks and negative texts are seeded by the file name."""

    segmenter: Segmenter
    object_detector: ObjectDetector
    text_detector: OpenVocabularyDetector
    projection: Tensor  # from `fit_feature_projection`
    vocabulary: Sequence[str]

    def extract_features(self, image: LabelledImage) -> ImageFeatures:
        """Simulate clicks on each object, and run SAM and the detectors for them."""
        rng = np.random.default_rng(zlib.crc32(image.path.name.encode()))
        pixels = image.load_pixels()
        image_bounds, embedding = get_image_bounds(pixels), self.segmenter.encode_image(pixels)
        clicks = [sampler(target, rng) for target in image.objects for sampler in CLICK_SAMPLERS]
        outputs = [self.segmenter.decode_masks(embedding, [click], None) for click in clicks]
        positive_texts = sorted({normalize_text(target.text_prompt) for target in image.objects})
        negative_texts = self._sample_negative_texts(positive_texts, rng)
        # OWL-ViT is slow, and on DETR's classes it only simulates the use of other texts.
        detects_text = rng.random() < _TEXT_DETECTION_FRACTION or any(
            text not in self.object_detector.class_indices for text in positive_texts
        )
        texts = [BASELINE_TEXT, *positive_texts, *negative_texts] if detects_text else []
        windows = {image_bounds, *(get_tile_at(click, image_bounds) for click in clicks)}
        feature_map = self.segmenter.get_feature_map(embedding)
        return {
            "features": project_features(feature_map, self.projection).half(),
            "clicks": [(click.x, click.y) for click in clicks],
            "logits": quantize_logits(torch.stack([masks.logits for masks in outputs])),
            "qualities": torch.stack([masks.predicted_ious for masks in outputs]),
            "decoys": negative_texts if detects_text else [],
            "views": {
                tuple(window): self._run_detectors(pixels, window, texts) for window in windows
            },
        }

    def _run_detectors(self, pixels: Image, window: Window, texts: Sequence[str]) -> WindowFeatures:
        predictions = self.object_detector.detect_objects(pixels, window)
        features: WindowFeatures = {"objects": (predictions.boxes, predictions.probabilities)}
        if texts:
            regions = self.text_detector.embed_regions(pixels, window)
            features["regions"] = regions.boxes
            features["scores"] = {
                text: regions.compute_scores(self.text_detector.encode_text(text)) for text in texts
            }
        return features

    def _sample_negative_texts(
        self, positive_texts: Sequence[str], rng: np.random.Generator
    ) -> list[str]:
        letters = list(string.ascii_lowercase)
        random_texts = [
            "".join(rng.choice(letters, rng.integers(*_RANDOM_TEXT_LENGTH_RANGE)))
            for _ in range(_NEGATIVE_TEXT_COUNT)
        ]
        absent_texts = [text for text in self.vocabulary if text not in positive_texts]
        indices = rng.permutation(len(absent_texts))[:_NEGATIVE_TEXT_COUNT]
        return random_texts + [absent_texts[index] for index in indices]


def quantize_logits(logits: Tensor) -> Tensor:
    """Convert float `logits` (...) to int8 (...)."""
    return (logits / _LOGIT_STEP).round().clamp(-127, 127).to(torch.int8)


def dequantize_logits(logits: Tensor) -> Tensor:
    """Convert int8 `logits` (...) from `quantize_logits` to float32 (...)."""
    return logits * _LOGIT_STEP


@functools.lru_cache(_OPEN_FILE_CACHE_SIZE)
def _load_entry(path: Path, mtime_ns: int) -> Any:
    """Memory-map a cache file. `mtime_ns` is only part of the LRU key."""
    return torch.load(path, "cpu", weights_only=True, mmap=True)
