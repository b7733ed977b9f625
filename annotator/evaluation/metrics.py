"""Accuracy metrics: success and precision for boxes (OTB, LaSOT), and J and F for masks (DAVIS)."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from annotator.storage.masks import Box, Mask, box_iou

IOU_THRESHOLDS = np.linspace(0, 1, 21)
PRECISION_PIXELS = 20
NORMALISED_PRECISION_THRESHOLD = 0.2  # in widths and heights of the true box
BOUNDARY_TOLERANCE = 0.008  # as a fraction of the frame's diagonal


@dataclass(frozen=True, slots=True)
class BoxScore:
    """One-pass evaluation scores, as percentages of the frames.

    Attributes:
        success_curve: Frames whose IoU exceeds each of `IOU_THRESHOLDS`.
        precision: Frames whose centre error is at most `PRECISION_PIXELS`.
        normalised_precision: Frames whose centre error is at most
            `NORMALISED_PRECISION_THRESHOLD`.
    """

    success_curve: tuple[float, ...]
    precision: float
    normalised_precision: float

    @classmethod
    def from_boxes(
        cls,
        predictions: Sequence[Box | None],
        ground_truth: Sequence[Box | None],
        *,
        count_absent: bool = False,
    ) -> Self:
        """Score the frames that show the object. Predicting absence on one is a miss.

        With `count_absent`, every frame without the object is also a miss, as in papers on LaSOT.
        """
        frame_count = len(ground_truth) if count_absent else sum(map(bool, ground_truth))
        pairs = [
            (predicted, true)
            for predicted, true in zip(predictions, ground_truth, strict=True)
            if predicted and true
        ]
        ious = np.array([box_iou(*pair) for pair in pairs])
        success_curve = 100 * (ious[:, None] > IOU_THRESHOLDS).sum(axis=0) / frame_count
        errors = [_compute_centre_error(*pair) for pair in pairs]
        normalised_errors = [_compute_centre_error(*pair, normalise=True) for pair in pairs]
        hits = sum(error <= PRECISION_PIXELS for error in errors)
        normalised_hits = sum(
            error <= NORMALISED_PRECISION_THRESHOLD for error in normalised_errors
        )
        return cls(
            tuple(success_curve.tolist()),
            100 * hits / frame_count,
            100 * normalised_hits / frame_count,
        )

    @classmethod
    def from_mean(cls, scores: Collection[Self]) -> Self:
        """Average the scores with equal weights."""
        success_curve = np.mean([score.success_curve for score in scores], axis=0)
        return cls(
            tuple(success_curve.tolist()),
            fmean(score.precision for score in scores),
            fmean(score.normalised_precision for score in scores),
        )

    @property
    def success_auc(self) -> float:
        """The area under the success curve."""
        return fmean(self.success_curve)

    def as_json(self) -> dict[str, object]:
        """Return the fields and `success_auc`."""
        return {
            "success_auc": self.success_auc,
            "precision": self.precision,
            "normalised_precision": self.normalised_precision,
            "success_curve": self.success_curve,
        }


@dataclass(frozen=True, slots=True)
class MaskScore:
    """The DAVIS metrics, from 0 to 100.

    Attributes:
        j: Region similarity, which is the IoU.
        f: Boundary accuracy, which is the F-measure of the boundary pixels.
    """

    j: float
    f: float

    @classmethod
    def from_masks(cls, prediction: Mask, ground_truth: Mask) -> Self:
        """Score one frame's masks, each of shape (height, width). Two empty masks score 100."""
        return cls(
            100 * _compute_region_similarity(prediction, ground_truth),
            100 * _compute_boundary_accuracy(prediction, ground_truth),
        )

    @classmethod
    def from_mean(cls, scores: Collection[Self]) -> Self:
        """Average the scores with equal weights."""
        return cls(fmean(score.j for score in scores), fmean(score.f for score in scores))

    @property
    def j_and_f(self) -> float:
        """The mean of J and F."""
        return (self.j + self.f) / 2

    def as_json(self) -> dict[str, float]:
        """Return `j`, `f` and `j_and_f`."""
        return {"j": self.j, "f": self.f, "j_and_f": self.j_and_f}


def _compute_centre_error(predicted: Box, true: Box, *, normalise: bool = False) -> float:
    """Return the distance between the centres, in pixels or in true widths and heights."""
    width, height = (true[2] - true[0], true[3] - true[1]) if normalise else (1, 1)
    twice_dx = predicted[0] + predicted[2] - true[0] - true[2]
    twice_dy = predicted[1] + predicted[3] - true[1] - true[3]
    return math.hypot(twice_dx / width, twice_dy / height) / 2


def _compute_region_similarity(prediction: Mask, ground_truth: Mask) -> float:
    union = np.count_nonzero(prediction | ground_truth)
    return float(np.count_nonzero(prediction & ground_truth) / union) if union else 1.0


def _compute_boundary_accuracy(prediction: Mask, ground_truth: Mask) -> float:
    predicted, true = _extract_boundary(prediction), _extract_boundary(ground_truth)
    if not (predicted.any() and true.any()):
        return float(predicted.any() == true.any())
    # Dilation is the slow step, so crop to the region that has boundary pixels.
    x, y, width, height = cv2.boundingRect(predicted | true)
    predicted, true = (boundary[y : y + height, x : x + width] for boundary in (predicted, true))
    radius = math.ceil(BOUNDARY_TOLERANCE * math.hypot(*ground_truth.shape))
    precision = _compute_matched_fraction(predicted, true, radius)
    recall = _compute_matched_fraction(true, predicted, radius)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _extract_boundary(mask: Mask) -> NDArray[np.uint8]:
    """Mark the pixels that differ from their right, lower or lower-right neighbour."""
    padded = np.pad(mask, ((0, 1), (0, 1)), mode="edge")
    differs: Mask = (mask != padded[:-1, 1:]) | (mask != padded[1:, :-1]) | (mask != padded[1:, 1:])
    return differs.astype(np.uint8)


def _compute_matched_fraction(
    boundary: NDArray[np.uint8], reference: NDArray[np.uint8], radius: int
) -> float:
    """Return the fraction of `boundary`'s pixels within `radius` of one of `reference`'s."""
    offsets = np.arange(-radius, radius + 1)
    disc = (offsets[:, None] ** 2 + offsets**2 <= radius**2).astype(np.uint8)
    return float(cv2.dilate(reference, disc)[boundary > 0].mean())
