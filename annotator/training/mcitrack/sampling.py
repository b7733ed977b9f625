"""Draws and augments MCITrack's training samples, with the authors' parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from annotator.models.mcitrack.config import TEMPLATE_COUNT, Variant
from annotator.models.mcitrack.crops import SEARCH_FACTOR, Rectangle, Square, crop_template
from annotator.models.types import Image

from .datasets import ObjectSequence

SEARCH_COUNT = 2
_MAX_FRAME_DISTANCE = 400  # from a random center frame
_SCALE_JITTER = 0.5
_CENTER_JITTER = 3.5
_GRAYSCALE_PROBABILITY = 0.05
_BRIGHTNESS_RANGE = (0.8, 1.2)

type _Crop = tuple[Image, Rectangle]  # the pixels, and the object's box as fractions of them


@dataclass(frozen=True, slots=True, kw_only=True)
class TrackingSample:
    """Crops of one object. Boxes are x, y, width, height as fractions of their crop."""

    templates: NDArray[np.uint8]  # (TEMPLATE_COUNT, T, T, 3)
    template_boxes: NDArray[np.float32]  # (TEMPLATE_COUNT, 4)
    searches: NDArray[np.uint8]  # (SEARCH_COUNT, S, S, 3)
    search_boxes: NDArray[np.float32]  # (SEARCH_COUNT, 4)


def draw_sample(
    datasets: Sequence[Sequence[ObjectSequence]], variant: Variant, rng: Generator
) -> TrackingSample:
    """Draw a dataset, an object and its frames uniformly, and return the augmented crops."""
    dataset = datasets[int(rng.integers(len(datasets)))]
    sequence = dataset[int(rng.integers(len(dataset)))]
    rows = sample_frame_rows(sequence.frame_indices, rng)
    frames = {row: sequence.read_frame(row) for row in set(rows)}
    template_crops = [
        crop_template(*frames[row], variant.template_side) for row in rows[:TEMPLATE_COUNT]
    ]
    search_crops = [
        _crop_search_region(*frames[row], variant.search_side, rng) for row in rows[TEMPLATE_COUNT:]
    ]
    grayscale = rng.random() < _GRAYSCALE_PROBABILITY
    templates, template_boxes = _augment_crops(template_crops, rng, grayscale=grayscale)
    searches, search_boxes = _augment_crops(search_crops, rng, grayscale=grayscale)
    return TrackingSample(
        templates=templates,
        template_boxes=template_boxes,
        searches=searches,
        search_boxes=search_boxes,
    )


def sample_frame_rows(frame_indices: NDArray[np.int64], rng: Generator) -> list[int]:
    """Return the positions of a sample's frames in `frame_indices`, ascending or descending."""
    distances = abs(frame_indices - rng.choice(frame_indices))
    nearby_rows = np.flatnonzero(distances <= _MAX_FRAME_DISTANCE)
    rows = rng.choice(nearby_rows, TEMPLATE_COUNT + SEARCH_COUNT).tolist()
    return sorted(rows, reverse=rng.random() < 0.5)


def _crop_search_region(image: Image, box: Rectangle, size: int, rng: Generator) -> _Crop:
    """Crop a square of `size` pixels around a randomly scaled and shifted copy of `box`."""
    width, height = np.exp(_SCALE_JITTER * rng.standard_normal(2)) * (box.width, box.height)
    dx, dy = _CENTER_JITTER * math.sqrt(width * height) * rng.uniform(-0.5, 0.5, 2)
    x, y = box.center
    square = Square.from_box(Rectangle.from_center(x + dx, y + dy, width, height), SEARCH_FACTOR)
    scale = size / square.side / (size - 1)
    box_in_crop = Rectangle.from_center(
        0.5 - scale * dx, 0.5 - scale * dy, scale * box.width, scale * box.height
    )
    return square.crop_image(image, size), box_in_crop


def _augment_crops(
    crops: Sequence[_Crop], rng: Generator, *, grayscale: bool
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Jitter and flip N crops independently, and stack them as (N, H, W, 3) and (N, 4)."""
    images, boxes = zip(
        *(_augment_crop(*crop, rng, grayscale=grayscale) for crop in crops), strict=True
    )
    return np.stack(images), np.array(boxes, np.float32)


def _augment_crop(pixels: Image, box: Rectangle, rng: Generator, *, grayscale: bool) -> _Crop:
    if grayscale:
        luminance = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        pixels = np.asarray(cv2.cvtColor(luminance, cv2.COLOR_GRAY2RGB))
    pixels = np.asarray(cv2.convertScaleAbs(pixels, alpha=rng.uniform(*_BRIGHTNESS_RANGE)))
    # The authors also flip whole samples, which does not change the distribution of the flips.
    if rng.random() < 0.5:
        return pixels[:, ::-1], box._replace(x=1 - box.x - box.width)
    return pixels, box
