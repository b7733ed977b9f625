"""`ClickPredictor`, the entry point from prompts to ranked masks, and its construction."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torchvision.ops import nms

from ..geometry import Window
from ..runtime import get_torch_device
from ..sam.prompts import (
    Click,
    ImageFeatureCache,
    MaskCandidate,
    deduplicate_candidates,
    find_deepest_pixel,
    make_candidate,
)
from ..sam.sam1 import SamVitSegmenter
from ..sam.sam2 import Sam2Segmenter
from ..sam.segmenter import MULTIMASK_INDICES, ImageEmbedding, MaskOutputs, Segmenter
from ..types import Box, Lazy, Mask, ModelError, Progress
from ..weights import hub
from ..weights.registry import AddedWeights, find_added_weights, list_added_weights
from .box_ops import compute_centerness, get_all_tiles, get_box_sizes
from .box_predictors import (
    BoxPredictor,
    ClickQuery,
    PaperBoxPredictor,
    PrefetchStep,
    ShippedBoxPredictor,
)
from .checkpoint import GcrModel, load_gcr_model
from .config import (
    GCR_KIND,
    NO_ABLATION,
    SHIPPED_WEIGHTS_PATH,
    AblationConfig,
    Configuration,
    normalize_text,
    validate_click_model,
)
from .detectors import ObjectDetector, OpenVocabularyDetector
from .proposals import DetectionCache, DetectionProvider, Detectors, detect_class, is_truncated
from .text_encoder import load_text_encoder

_DUPLICATE_CANDIDATE_IOU = 0.95
_SAME_OBJECT_IOU = 0.85  # between the refiner's mask and SAM's own masks for one click
# A mask is a missing part of the prior mask if it is small and close enough.
_MAX_PART_AREA_FRACTION = 0.5  # of the prior's area
_MAX_PART_GAP_FRACTION = 0.05  # of the square root of the prior's area
_PART_GAP_PIXELS = 2  # added to that

# For `find_all`.
MAX_INSTANCE_COUNT = 100
_MIN_CLASS_SCORE = 0.7
_MIN_TEXT_SCORE = 0.06
_MIN_FRACTION_OF_BEST_SCORE = 0.3  # OWL-ViT's scores are comparable only within one text
_TILE_SCORE_FACTOR = 0.9  # so that NMS prefers the whole image's box to a tile's
_MAX_TILE_AREA_FRACTION = 0.15  # a larger box may be part of an object that the tile truncates
_BOX_NMS_IOU = 0.5
_MASK_NMS_IOU = 0.5


class _ClickViolations(NamedTuple):
    """A sort key for candidates, in which the latest click has priority."""

    violates_last: bool
    total: int


@dataclass(frozen=True, slots=True)
class ClickPredictor:
    """Turns clicks, boxes and text into mask candidates. It holds no per-image state."""

    segmenter: Segmenter
    box_predictor: BoxPredictor
    detectors: Detectors

    def warm_up(self) -> None:
        """Load every network, and compile it for the 16:9 aspect ratio of most videos."""
        image_cache, click = ImageFeatureCache(np.zeros((90, 160, 3), np.uint8)), Click(80, 45)
        self.predict_candidates(image_cache, [click], box=None, prior=None, text=None)
        if zoom_in := self.segmenter.encode_zoom_in(image_cache.image, Window(0, 0, 8, 8)):
            self.segmenter.decode_masks(zoom_in, [Click(4, 4)], None)
        # Not a COCO class, so it loads OWL-ViT.
        self.predict_candidates(image_cache, [click], box=None, prior=None, text="rabbit")

    def get_prefetch_steps(self, image_cache: ImageFeatureCache) -> list[PrefetchStep]:
        """Return the computations that can precede a click, most often needed first."""
        return [
            partial(self._get_embedding, image_cache),
            *self.box_predictor.get_prefetch_steps(image_cache),
        ]

    def predict_candidates(
        self,
        image_cache: ImageFeatureCache,
        clicks: Sequence[Click],
        box: Box | None,
        prior: Mask | None,
        text: str | None,
        ablation: AblationConfig = NO_ABLATION,
    ) -> list[MaskCandidate]:
        """Return the distinct masks for the prompts, most likely first.

        Args:
            image_cache: The image, with the features computed so far.
            clicks: The point prompts, oldest first.
            box: A box prompt.
            prior: The current mask, which the last click is meant to correct.
            text: The category name, which guides the refiner on a single click.
            ablation: The parts of the refiner to use.

        Raises:
            NotReadyError: If `image_cache` is non-blocking and lacks a needed feature.
        """
        is_single_click = box is None and len(clicks) == 1
        if is_single_click and prior is None:
            return self._predict_single_click(image_cache, clicks[0], text, ablation)
        corrections = self._predict_from_prompts(image_cache, clicks, box, prior)
        if prior is None or not clicks[-1].include:
            return deduplicate_candidates(corrections, _DUPLICATE_CANDIDATE_IOU)
        replacements = [
            replace(candidate, ignores_previous_prompts=True)
            for candidate in self._predict_single_click(image_cache, clicks[-1], text, ablation)
        ]
        candidates = corrections[:1] + replacements
        # A first click outside a tracked mask either adds a part, or means that the track drifted.
        if is_single_click and replacements:
            clicked_mask = replacements[0].to_mask(image_cache.image_bounds)
            if not _is_part_of_prior(clicked_mask, clicks[0], prior):
                candidates = replacements + corrections[:1]
        return deduplicate_candidates(candidates, _DUPLICATE_CANDIDATE_IOU)

    def predict_unguided(
        self, image_cache: ImageFeatureCache, click: Click
    ) -> MaskCandidate | None:
        """Return SAM's own mask for `click`, the baseline against which the refiner is measured."""
        masks = self.segmenter.decode_masks(self._get_embedding(image_cache), [click], None)
        return next(iter(_make_candidates(masks, [masks.select_single_index()], [click])), None)

    def find_all(self, image_cache: ImageFeatureCache, text: str) -> Iterator[MaskCandidate]:
        """Yield a mask for each detected instance of `text`, by descending detector score."""
        embedding = self._get_embedding(image_cache)
        cache = DetectionCache(self.detectors, image_cache)
        boxes, scores = _detect_instances(cache, image_cache.image_bounds, normalize_text(text))
        instances: list[MaskCandidate] = []
        for index in nms(boxes, scores, _BOX_NMS_IOU)[:MAX_INSTANCE_COUNT].tolist():
            masks = self.segmenter.decode_masks(embedding, [], tuple(boxes[index].tolist()))
            logits = masks.logits[masks.select_single_index()].numpy()
            instance = make_candidate(logits, masks.window, float(scores[index]), [])
            if instance and all(instance.compute_iou(other) < _MASK_NMS_IOU for other in instances):
                instances.append(instance)
                yield instance

    def _get_embedding(self, image_cache: ImageFeatureCache) -> ImageEmbedding:
        return image_cache.get_or_compute("embedding", self.segmenter.encode_image)

    def _predict_single_click(
        self,
        image_cache: ImageFeatureCache,
        click: Click,
        text: str | None,
        ablation: AblationConfig,
    ) -> list[MaskCandidate]:
        """Return the refiner's mask, then those of SAM's multimask outputs that differ from it."""
        embedding = self._get_embedding(image_cache)
        masks = self.segmenter.decode_masks(embedding, [click], None)
        query = ClickQuery(
            image_cache=image_cache,
            embedding=embedding,
            click=click,
            click_masks=masks,
            text=text and normalize_text(text),
            ablation=ablation,
        )
        candidates = _make_candidates(masks, MULTIMASK_INDICES, [click])
        candidates.sort(key=partial(_score_for_click, click=click), reverse=True)
        if guided_candidate := self.box_predictor.predict_candidate(query):
            candidates.insert(0, guided_candidate)
        return deduplicate_candidates(candidates, _SAME_OBJECT_IOU)

    def _predict_from_prompts(
        self,
        image_cache: ImageFeatureCache,
        clicks: Sequence[Click],
        box: Box | None,
        prior: Mask | None,
    ) -> list[MaskCandidate]:
        """Return SAM's masks for all the prompts, ordered by how few clicks they violate."""
        points = list(clicks)
        if prior is not None and box is None and not any(click.include for click in clicks[:-1]):
            points = [*_derive_prior_click(prior, clicks), *clicks]
        masks = self.segmenter.decode_masks(self._get_embedding(image_cache), points, box, prior)
        candidates = _make_candidates(masks, [masks.select_single_index()], points)
        is_consistent = candidates and not _count_violated_clicks(candidates[0], clicks).total
        # After an including click on a prior mask, the caller uses only the best of these.
        if not (is_consistent and prior is not None and clicks[-1].include):
            candidates += _make_candidates(masks, MULTIMASK_INDICES, points)
        return sorted(candidates, key=partial(_count_violated_clicks, clicks=clicks))


def build_click_predictor(
    sam_model: str, word_model: str, click_model: str, progress: Progress
) -> ClickPredictor:
    """Load the segmenter and the refiner. The other networks load on first use.

    Args:
        sam_model: SAM 2.1's name or directory, unless `click_model` implies a SAM ViT.
        word_model: OWL-ViT's name or directory.
        click_model: The default, an added refiner, or an added SAM for the default refiner.
        progress: Reports downloads and conversions.
    """
    added_weights = find_added_weights(validate_click_model(click_model))
    if added_weights and added_weights.kind == GCR_KIND:
        model = load_gcr_model(added_weights.path)
    else:
        model = load_gcr_model(SHIPPED_WEIGHTS_PATH)
    if added_weights and added_weights.kind == hub.SAM_KIND:
        sam_model = added_weights.name
    elif matching_sam := _find_matching_sam(model, click_model):
        sam_model = matching_sam.name
    segmenter = load_segmenter(sam_model, progress)
    detectors = load_detectors(word_model, progress)
    if model.metadata.configuration is Configuration.SHIPPED:
        return ClickPredictor(
            segmenter, ShippedBoxPredictor(model, segmenter, detectors), detectors
        )
    if model.metadata.configuration is Configuration.RESNET:
        model.pyramid.to(get_torch_device())
    load_encoder = partial(load_text_encoder, model.metadata.text_model, progress)
    text_encoder = _load_lazily("Loading the text model", load_encoder, progress)
    return ClickPredictor(segmenter, PaperBoxPredictor(model, segmenter, text_encoder), detectors)


def load_segmenter(name: str, progress: Progress) -> Segmenter:
    """Load an added SAM ViT by name, or SAM 2.1 by name or directory."""
    if added_weights := find_added_weights(name, hub.SAM_KIND):
        return SamVitSegmenter(added_weights.path)
    return Sam2Segmenter(hub.fetch_model(name, hub.SAM_MODELS, progress), progress)


def load_detectors(word_model: str, progress: Progress) -> Detectors:
    """Return DETR and the OWL-ViT named `word_model`, each of which loads on first use."""

    def load_object_detector() -> ObjectDetector:
        directory = hub.fetch_model(hub.DETECTOR_MODEL, hub.DETECTOR_MODELS, progress)
        return ObjectDetector(directory, progress)

    def load_text_detector() -> OpenVocabularyDetector:
        directory = hub.fetch_model(word_model, hub.OPEN_VOCABULARY_MODELS, progress)
        return OpenVocabularyDetector(directory, progress)

    return Detectors(
        object_detector=_load_lazily("Loading the object model", load_object_detector, progress),
        text_detector=_load_lazily("Loading the word model", load_text_detector, progress),
    )


def _find_matching_sam(model: GcrModel, model_name: str) -> AddedWeights | None:
    """Return the added SAM ViT that `model` was trained on, if any."""
    for added_weights in list_added_weights(hub.SAM_KIND):
        if added_weights.metadata["encoder"] == model.metadata.encoder_fingerprint:
            return added_weights
    if model.metadata.configuration is Configuration.SAM_VIT:
        raise ModelError(
            f"{model_name} needs the SAM ViT that it was trained on. "
            "Add it with `annotator weights add`."
        )
    return None


def _load_lazily[Value](message: str, load: Callable[[], Value], progress: Progress) -> Lazy[Value]:
    """Defer `load`, and show `message` as the progress while it runs."""

    def load_with_progress() -> Value:
        progress(message, None)
        try:
            return load()
        finally:
            progress("", None)

    return Lazy(load_with_progress)


def _make_candidates(
    masks: MaskOutputs, indices: Sequence[int], clicks: Sequence[Click]
) -> list[MaskCandidate]:
    """Return a candidate for each non-empty mask at `indices`."""
    logits, scores = masks.logits.numpy(), masks.predicted_ious.tolist()
    candidates = (
        make_candidate(logits[index], masks.window, scores[index], clicks) for index in indices
    )
    return [candidate for candidate in candidates if candidate]


def _score_for_click(candidate: MaskCandidate, click: Click) -> float:
    centerness = compute_centerness(torch.tensor(candidate.box), torch.tensor(click.center))
    return candidate.score * float(centerness.sqrt())


def _derive_prior_click(prior: Mask, clicks: Sequence[Click]) -> list[Click]:
    """Return a click for a tracked mask, which has none: far from its boundary and exclusions."""
    mask = prior.copy()
    for click in clicks:
        if not click.include:
            mask[int(click.y), int(click.x)] = False
    return [find_deepest_pixel(mask)] if mask.any() else []


def _count_violated_clicks(candidate: MaskCandidate, clicks: Sequence[Click]) -> _ClickViolations:
    is_violated = [candidate.contains_click(click) != click.include for click in clicks]
    return _ClickViolations(violates_last=any(is_violated[-1:]), total=sum(is_violated))


def _is_part_of_prior(mask: Mask, click: Click, prior: Mask) -> bool:
    """Return whether `click` is inside `prior`, or its `mask` is small and adjacent to `prior`."""
    if prior[int(click.y), int(click.x)]:
        return True
    prior_area = np.count_nonzero(prior)
    distances = cv2.distanceTransform((~prior).astype(np.uint8, order="C"), cv2.DIST_L2, 3)
    max_gap = _PART_GAP_PIXELS + _MAX_PART_GAP_FRACTION * prior_area**0.5
    is_adjacent = distances[mask].min(initial=np.inf) <= max_gap
    return bool(is_adjacent and np.count_nonzero(mask) < _MAX_PART_AREA_FRACTION * prior_area)


def _detect_instances(
    provider: DetectionProvider, image_bounds: Window, text: str
) -> tuple[Tensor, Tensor]:
    """Return the confident boxes (N, 4) and scores (N,) in the image and its tiles, before NMS."""
    class_index = provider.get_class_index(text)
    window_boxes, window_scores = [], []
    for window in (image_bounds, *get_all_tiles(image_bounds)):
        if class_index is None:
            detections = provider.detect_text(window, text)
        else:
            detections = detect_class(provider, window, class_index)
        boxes, scores = detections.boxes, detections.scores
        if window != image_bounds:
            max_area = _MAX_TILE_AREA_FRACTION * window.width * window.height
            is_small = get_box_sizes(boxes).prod(dim=1) < max_area
            is_complete = is_small & ~is_truncated(boxes, window, image_bounds)
            scores = scores * _TILE_SCORE_FACTOR * is_complete
        window_boxes.append(boxes)
        window_scores.append(scores)
    boxes, scores = torch.cat(window_boxes), torch.cat(window_scores)
    min_score = _MIN_CLASS_SCORE
    if class_index is None:
        min_score = max(_MIN_TEXT_SCORE, _MIN_FRACTION_OF_BEST_SCORE * float(scores.max()))
    return boxes[scores >= min_score], scores[scores >= min_score]
