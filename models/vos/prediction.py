"""One batched pass of the networks: the mask that each object's memory selects in a window."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..geometry import FloatArray, MaskCrop, Window, compute_mask_box, dilate_mask
from ..types import Box, Image
from .appearance import Appearance, compute_appearances
from .config import TrackerConfig
from .memory import MemoryTokens
from .motion import MotionModel
from .networks import FEATURE_STRIDE, FIRST_CANDIDATE_INDEX, DecoderOutput, TrackerNetworks
from .state import Hypothesis, TrackState


class CropSpec(NamedTuple):
    """The networks' input. Requests with equal specifications share one image encoding."""

    window: Window
    input_size: int
    excluded_masks: tuple[MaskCrop, ...] = ()  # other objects, erased so that SAM cannot pick them


@dataclass(frozen=True, slots=True, kw_only=True)
class SearchRequest:
    """One crop to run, and the object to search for in it."""

    crop: CropSpec
    hypothesis: Hypothesis
    known_appearances: Sequence[Appearance]
    step_index: int
    reliable_only: bool  # omit unreliable recent frames, which may show the object half occluded

    @classmethod
    def for_track(cls, state: TrackState, crop: CropSpec, *, reliable_only: bool) -> SearchRequest:
        """Return a request for the track's current hypothesis."""
        return cls(
            crop=crop,
            hypothesis=state.hypothesis,
            known_appearances=state.known_appearances,
            step_index=state.step_index,
            reliable_only=reliable_only,
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class MaskPrediction:
    """The mask that SAM predicts in one crop of side S."""

    window: Window
    pixels: Image  # (S, S, 3)
    coarse_features: Any  # (S/16, S/16, 256), possibly on a GPU
    logits: FloatArray  # (S/4, S/4)
    pointer: FloatArray  # (256,)
    box: Box  # in the frame, to within one cell of `logits`
    iou: float  # as SAM predicts it
    motion_iou: float  # of `box` with the motion model's predicted box
    object_score: float  # SAM's logit for presence, which is also high on a distractor
    appearance: Appearance
    match_score: float  # `object_score` plus the appearance similarity


# A search yields requests, is sent each one's prediction, and returns the one that it accepts.
# None means that the object is absent.
Search = Generator[SearchRequest, MaskPrediction | None, MaskPrediction | None]


class _Candidate(NamedTuple):
    mask_index: int
    box: Box
    motion_iou: float


def run_searches(
    networks: TrackerNetworks,
    config: TrackerConfig,
    image: Image,
    searches: Mapping[TrackState, Search],
) -> dict[TrackState, MaskPrediction]:
    """Run the searches in lockstep, batching their requests, and return what they accept."""
    accepted: dict[TrackState, MaskPrediction] = {}
    responses: dict[TrackState, MaskPrediction | None] = dict.fromkeys(searches)
    while True:
        requests: dict[TrackState, SearchRequest] = {}
        for state, response in responses.items():
            try:
                requests[state] = searches[state].send(response)
            except StopIteration as stop:
                if stop.value is not None:
                    accepted[state] = stop.value
        if not requests:
            return accepted
        predictions = run_search_batch(networks, config, image, list(requests.values()))
        responses = dict(zip(requests, predictions, strict=True))


def run_search_batch(
    networks: TrackerNetworks,
    config: TrackerConfig,
    image: Image,
    requests: Sequence[SearchRequest],
) -> list[MaskPrediction | None]:
    """Return a prediction for each request, or None where the object is not in the window."""
    crop_specs = dict.fromkeys(request.crop for request in requests)
    pixels = {crop: _extract_crop(image, crop, config) for crop in crop_specs}
    features = dict(zip(pixels, networks.encode_crops(pixels.values()), strict=True))
    conditioned_features = networks.attend_memory(
        [(features[request.crop].coarse, *_get_memory_tokens(request)) for request in requests]
    )
    decoder_samples = [
        (features[request.crop].fine, features[request.crop].middle, conditioned)
        for request, (conditioned,) in zip(requests, conditioned_features, strict=True)
    ]
    outputs = [DecoderOutput(*output) for output in networks.decode_mask(decoder_samples)]

    candidates: dict[int, _Candidate] = {}
    appearance_samples = []
    for index, (request, output) in enumerate(zip(requests, outputs, strict=True)):
        crop = request.crop
        if candidate := _select_candidate(output, crop.window, request.hypothesis.motion, config):
            candidates[index] = candidate
            mask = (output.logits[candidate.mask_index] > 0).astype(np.float32)
            appearance_samples.append((pixels[crop], features[crop].coarse, mask))
    appearances = compute_appearances(networks, appearance_samples)

    predictions: list[MaskPrediction | None] = [None] * len(requests)
    for (index, candidate), appearance in zip(candidates.items(), appearances, strict=True):
        request, output = requests[index], outputs[index]
        match_score = object_score = float(output.object_score[0])
        if config.use_appearance_similarity:
            match_score += appearance.compute_similarity(request.known_appearances, config)
        predictions[index] = MaskPrediction(
            window=request.crop.window,
            pixels=pixels[request.crop],
            coarse_features=features[request.crop].coarse,
            logits=output.logits[candidate.mask_index],
            pointer=output.pointers[candidate.mask_index],
            box=candidate.box,
            iou=float(output.ious[candidate.mask_index]),
            motion_iou=candidate.motion_iou,
            object_score=object_score,
            appearance=appearance,
            match_score=match_score,
        )
    return predictions


def _get_memory_tokens(request: SearchRequest) -> MemoryTokens:
    return request.hypothesis.memory.get_tokens(
        request.crop.input_size // FEATURE_STRIDE,
        request.step_index,
        reliable_only=request.reliable_only,
    )


def _extract_crop(image: Image, crop: CropSpec, config: TrackerConfig) -> Image:
    """Return the window's pixels, with the excluded masks filled with the mean of the rest."""
    window = crop.window
    pixels = window.crop_image(image, crop.input_size)
    if crop.excluded_masks:
        excluded = np.zeros((window.height, window.width), np.uint8)
        for mask_crop in crop.excluded_masks:
            if intersection := window.intersect(mask_crop.window):
                excluded[intersection.get_slices_in(window)] |= mask_crop.get_view(intersection)
        dilated = dilate_mask(cv2.resize(excluded, pixels.shape[:2]), config.exclusion_kernel_size)
        pixels[dilated] = cv2.mean(pixels, (~dilated).astype(np.uint8))[:3]
    return pixels


def _select_candidate(
    output: DecoderOutput, window: Window, motion: MotionModel, config: TrackerConfig
) -> _Candidate | None:
    """Return the mask with the best weighted sum of predicted IoU and motion IoU."""
    min_iou = config.min_candidate_iou if output.object_score[0] > 0 else config.confident_iou
    candidates = []
    for mask_index in range(FIRST_CANDIDATE_INDEX, len(output.logits)):
        box = compute_mask_box(output.logits[mask_index] > 0, window)
        if box is not None and output.ious[mask_index] > min_iou:
            candidates.append(_Candidate(mask_index, box, motion.compute_iou(box)))
    weight = config.motion_iou_weight if config.use_motion_prior else 0.0
    return max(
        candidates,
        key=lambda candidate: output.ious[candidate.mask_index] + weight * candidate.motion_iou,
        default=None,
    )
