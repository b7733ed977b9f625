"""Chooses which detectors to run for a click, and selects the detections that contain it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from typing import Protocol

import torch
from torch import Tensor

from ..geometry import Window
from ..sam.prompts import Click, ImageFeatureCache
from ..types import Lazy
from .box_ops import BOX_COLUMNS, compute_centerness, get_box_sizes, get_tile_at
from .detectors import (
    BASELINE_TEXT,
    ClassPredictions,
    ObjectDetector,
    OpenVocabularyDetector,
    RegionEmbeddings,
)

PROPOSAL_COUNT = 6  # per source
PROTOTYPES_PER_SOURCE = 3  # the best proposals, which compete with the anchors
# A proposal is a row of BOX_COLUMNS followed by these.
SCORE_COLUMN = 4
BASELINE_SCORE_COLUMN = 5
CENTERNESS_COLUMN = 6
TRUNCATED_COLUMN = 7
PROPOSAL_DIM = 8

_BORDER_MARGIN_FRACTION = 0.01  # of a window's longer side
_MIN_TEXT_MATCH_SCORE = 0.06  # an uncommon text that scores less at the click is ignored
# The tile is skipped if the best proposal in the whole image reaches all of these.
_CONFIDENT_CLASS_SCORE = 0.9
_CONFIDENT_TEXT_SCORE = 0.15
_CONFIDENT_AREA_FRACTION = 0.02
_CONFIDENT_CENTERNESS = 0.4


class ProposalSource(IntEnum):
    """A detector query on the whole image or on the click's tile. The value is a tensor index."""

    CLASS = 0  # DETR, for the prompted class
    CLASS_IN_TILE = 1
    ANY_CLASS = 2  # DETR, for any class
    ANY_CLASS_IN_TILE = 3
    TEXT = 4  # OWL-ViT, for the text prompt
    TEXT_IN_TILE = 5


TEXT_SOURCES = (ProposalSource.TEXT, ProposalSource.TEXT_IN_TILE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Detections:
    """The N scored boxes of one detector query on `window`."""

    boxes: Tensor  # (N, 4) in image pixels
    scores: Tensor  # (N,)
    baseline_scores: Tensor  # (N,), independent of the prompt
    window: Window


type DetectionsBySource = Mapping[ProposalSource, Detections]


class DetectionProvider(Protocol):
    """The detectors' outputs for one image: computed on demand, or read from a training cache."""

    def get_class_index(self, text: str) -> int | None:
        """Return the index of DETR's class named `text`, or None."""

    def is_common_text(self, text: str) -> bool:
        """Return whether OWL-ViT's vocabulary covers `text`."""

    def detect_objects(self, window: Window) -> ClassPredictions:
        """Return DETR's predictions for `window`."""

    def detect_text(self, window: Window, text: str) -> Detections:
        """Return OWL-ViT's detections of `text` in `window`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Detectors:
    """Both detectors, loaded lazily: a box prompt needs neither, and a COCO class only DETR."""

    object_detector: Lazy[ObjectDetector]
    text_detector: Lazy[OpenVocabularyDetector]


@dataclass(frozen=True, slots=True)
class DetectionCache:
    """A `DetectionProvider` that runs each detector at most once per window."""

    detectors: Detectors
    image_cache: ImageFeatureCache

    def get_class_index(self, text: str) -> int | None:
        """Return the index of DETR's class named `text`, or None."""
        return self._get_object_detector().class_indices.get(text)

    def is_common_text(self, text: str) -> bool:
        """Return whether OWL-ViT's vocabulary covers `text`."""
        return self._get_text_detector().is_common_text(text)

    def detect_objects(self, window: Window) -> ClassPredictions:
        """Return DETR's predictions for `window`."""
        detector = self._get_object_detector()
        return self.image_cache.get_or_compute(
            ("objects", window), lambda image: detector.detect_objects(image, window)
        )

    def embed_regions(self, window: Window) -> RegionEmbeddings:
        """Return OWL-ViT's text-independent output for `window`."""
        detector = self._get_text_detector()
        return self.image_cache.get_or_compute(
            ("regions", window), lambda image: detector.embed_regions(image, window)
        )

    def detect_text(self, window: Window, text: str) -> Detections:
        """Return OWL-ViT's detections of `text` in `window`."""
        regions, detector = self.embed_regions(window), self._get_text_detector()
        return Detections(
            boxes=regions.boxes,
            scores=regions.compute_scores(detector.encode_text(text)),
            baseline_scores=regions.compute_scores(detector.encode_text(BASELINE_TEXT)),
            window=window,
        )

    def _get_object_detector(self) -> ObjectDetector:
        return self.image_cache.resolve_lazy(self.detectors.object_detector)

    def _get_text_detector(self) -> OpenVocabularyDetector:
        return self.image_cache.resolve_lazy(self.detectors.text_detector)


def collect_detections(
    provider: DetectionProvider, click: Click, image_bounds: Window, text: str | None
) -> DetectionsBySource:
    """Run only the detector queries that `text` needs, adding the tile if they are unsure.

    A text that is not ASCII, or is uncommon and matches nothing at the click, is ignored.
    """
    tile = get_tile_at(click, image_bounds)
    detections = {ProposalSource.ANY_CLASS: detect_class(provider, image_bounds, None)}

    def is_confident(source: ProposalSource, min_score: float) -> bool:
        best_proposal = select_proposals(detections[source], click, image_bounds)[0]
        min_area = _CONFIDENT_AREA_FRACTION * image_bounds.width * image_bounds.height
        return bool(
            get_box_sizes(best_proposal[BOX_COLUMNS]).prod() > min_area
            and best_proposal[SCORE_COLUMN] >= min_score
            and best_proposal[CENTERNESS_COLUMN] >= _CONFIDENT_CENTERNESS
        )

    class_index = provider.get_class_index(text) if text else None
    if class_index is not None:
        detections[ProposalSource.CLASS] = detect_class(provider, image_bounds, class_index)
        if not is_confident(ProposalSource.CLASS, _CONFIDENT_CLASS_SCORE):
            detections[ProposalSource.CLASS_IN_TILE] = detect_class(provider, tile, class_index)
            detections[ProposalSource.ANY_CLASS_IN_TILE] = detect_class(provider, tile, None)
        return detections
    if text and text.isascii():
        detections[ProposalSource.TEXT] = provider.detect_text(image_bounds, text)
        if is_confident(ProposalSource.TEXT, _CONFIDENT_TEXT_SCORE):
            return detections
        detections[ProposalSource.TEXT_IN_TILE] = provider.detect_text(tile, text)
        if is_weak_text_match(detections, click, image_bounds) and not provider.is_common_text(
            text
        ):
            for source in TEXT_SOURCES:
                del detections[source]
    if not is_confident(ProposalSource.ANY_CLASS, _CONFIDENT_CLASS_SCORE):
        detections[ProposalSource.ANY_CLASS_IN_TILE] = detect_class(provider, tile, None)
    return detections


def is_text_used(detections: DetectionsBySource) -> bool:
    """Return whether `collect_detections` used the text prompt."""
    return ProposalSource.CLASS in detections or ProposalSource.TEXT in detections


def is_weak_text_match(detections: DetectionsBySource, click: Click, image_bounds: Window) -> bool:
    """Return whether OWL-ViT was queried, and all its proposals at `click` have low scores."""
    proposals = [
        select_proposals(detections[source], click, image_bounds)
        for source in TEXT_SOURCES
        if source in detections
    ]
    return bool(proposals and torch.cat(proposals)[:, SCORE_COLUMN].max() < _MIN_TEXT_MATCH_SCORE)


def detect_class(
    provider: DetectionProvider, window: Window, class_index: int | None
) -> Detections:
    """Return DETR's boxes in `window`, scored for `class_index`, or for any class if None."""
    predictions = provider.detect_objects(window)
    probabilities = predictions.class_probabilities
    if class_index is None:
        scores, baseline_scores = probabilities.sum(dim=1), probabilities.amax(dim=1)
    else:
        scores, baseline_scores = probabilities[:, class_index], probabilities.sum(dim=1)
    return Detections(
        boxes=predictions.boxes, scores=scores, baseline_scores=baseline_scores, window=window
    )


def select_proposals(detections: Detections, click: Click, image_bounds: Window) -> Tensor:
    """Return the top `PROPOSAL_COUNT` detections by score * sqrt(centerness).

    Returns:
        Shape (PROPOSAL_COUNT, PROPOSAL_DIM): x0, y0, x1, y1, score, baseline score, centerness,
        is truncated. A row is zero if its box does not contain `click`.
    """
    centerness = compute_centerness(detections.boxes, torch.tensor(click.center))
    indices = (detections.scores * centerness.sqrt()).topk(PROPOSAL_COUNT).indices
    boxes = detections.boxes[indices]
    proposals = boxes.new_empty(PROPOSAL_COUNT, PROPOSAL_DIM)
    proposals[:, BOX_COLUMNS] = boxes
    proposals[:, SCORE_COLUMN] = detections.scores[indices]
    proposals[:, BASELINE_SCORE_COLUMN] = detections.baseline_scores[indices]
    proposals[:, CENTERNESS_COLUMN] = centerness[indices]
    proposals[:, TRUNCATED_COLUMN] = is_truncated(boxes, detections.window, image_bounds)
    return proposals * (centerness[indices, None] > 0)


def is_truncated(boxes: Tensor, window: Window, image_bounds: Window) -> Tensor:
    """Return whether each of `boxes` (N, 4) ends at a side of `window` inside the image, (N,)."""
    sides = torch.tensor(window)
    is_at_side = (boxes - sides).abs() < _BORDER_MARGIN_FRACTION * max(window.width, window.height)
    return (is_at_side & (sides != torch.tensor(image_bounds))).any(dim=1)
