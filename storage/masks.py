"""Boxes and run-length encoded (RLE) masks, with conversions from and to pixels.

The conversions work on run lengths or on the bounding box's patch, so their cost is proportional to
the object's size, not the frame's. Those that return `Rle | None` return None for an empty mask.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pycocotools import mask as coco_mask

from .errors import AnnotatorError

Mask = NDArray[np.bool_]  # shape (height, width)
Box = tuple[float, float, float, float]  # x0, y0, x1, y1; x1 and y1 are exclusive
Size = tuple[int, int]  # width, height
IntArray = NDArray[np.int64]

_LOSSLESS_FORMATS = ("PNG", "BMP", "GIF", "TIFF")
# In COCO's compressed string, each character is `_DIGIT_OFFSET` plus a six-bit digit: five bits of
# the count, least significant first, and a flag that says another digit follows.
_DIGIT_OFFSET = 48
_VALUE_BITS = 5
_CONTINUATION_FLAG = 1 << _VALUE_BITS
_MAX_DIGITS_PER_COUNT = 7


@dataclass(frozen=True, slots=True)
class Rle:
    """A binary mask in COCO's compressed run-length encoding.

    Attributes:
        height: Height of the mask in pixels.
        width: Width of the mask in pixels.
        counts: Compressed lengths of the column-major runs, starting with a run of zeros.
    """

    height: int
    width: int
    counts: str

    @classmethod
    def encode(cls, mask: Mask) -> Self:
        """Encode a boolean array of shape (height, width)."""
        encoded: Any = coco_mask.encode(np.asfortranarray(mask).view(np.uint8))
        return cls(mask.shape[0], mask.shape[1], encoded["counts"].decode("ascii"))

    def decode(self) -> Mask:
        """Return the mask as a boolean array of shape (height, width)."""
        return coco_mask.decode(self.as_coco()).view(np.bool_)

    def as_coco(self) -> Any:
        """Return the `{"size": [height, width], "counts": ...}` object of COCO and pycocotools."""
        return {"size": [self.height, self.width], "counts": self.counts}

    @property
    def area(self) -> int:
        """The number of foreground pixels."""
        return int(coco_mask.area(self.as_coco()))

    @property
    def box(self) -> Box:
        """The bounding box as (x0, y0, x1, y1), where x1 and y1 are exclusive."""
        x, y, width, height = coco_mask.toBbox(self.as_coco()).tolist()
        return (x, y, x + width, y + height)

    def iou(self, other: Rle) -> float:
        """Return the intersection over union with `other`, a mask of the same size."""
        iou_matrix: Any = coco_mask.iou([self.as_coco()], [other.as_coco()], [False])
        return float(iou_matrix[0, 0])


@dataclass(frozen=True, slots=True)
class MaskPatch:
    """A rectangular part of a mask, outside which the mask is empty."""

    left: int
    top: int
    pixels: NDArray[np.uint8]  # shape (height, width); 0 or 1

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and columns that the patch occupies in the full frame."""
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


def box_area(box: Box) -> float:
    """Return the area of `box` in pixels."""
    return (box[2] - box[0]) * (box[3] - box[1])


def box_intersection_area(a: Box, b: Box) -> float:
    """Return the area that both boxes cover."""
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    return max(0.0, width) * max(0.0, height)


def box_iou(a: Box, b: Box) -> float:
    """Return the intersection over union of two boxes, or 0 if both are empty."""
    intersection = box_intersection_area(a, b)
    union = box_area(a) + box_area(b) - intersection
    return intersection / union if union > 0 else 0.0


def read_mask(path: Path) -> Mask:
    """Read one object's mask from a lossless image file.

    Black, palette entry 0 and transparent pixels are background. The object has one other value.

    Raises:
        AnnotatorError: The file cannot be read, or has more than one non-zero value.
    """
    try:
        with Image.open(path, formats=_LOSSLESS_FORMATS) as image:
            pixels = np.atleast_3d(np.asarray(image).astype(np.int32))
            has_alpha = image.getbands()[-1] == "A"
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or "it is not a PNG, BMP, GIF or TIFF image"
        raise AnnotatorError(f"Cannot read the mask {path}: {cause}.") from error
    if has_alpha and not pixels[..., -1].all():
        return np.asarray(pixels[..., -1] > pixels[..., -1].max() // 2)
    colours = pixels[..., :-1] if has_alpha else pixels
    mask = np.asarray(colours.any(axis=2))
    if (colours[mask] != colours[mask][:1]).any():
        raise AnnotatorError(
            f"The mask {path} has several values besides 0. Save one object in one value."
        )
    return mask


def decompress_counts(compressed: str) -> IntArray:
    """Return the run lengths in a COCO counts string. pycocotools only decodes to a full image."""
    digits = np.frombuffer(compressed.encode(), np.uint8).astype(np.int64) - _DIGIT_OFFSET
    if not len(digits) or (digits >> (_VALUE_BITS + 1)).any() or digits[-1] & _CONTINUATION_FLAG:
        raise ValueError("the mask's counts are not compressed RLE")
    ends = np.flatnonzero(digits < _CONTINUATION_FLAG)
    starts = np.concatenate(([0], ends[:-1] + 1))
    lengths = ends - starts + 1
    if lengths.max() > _MAX_DIGITS_PER_COUNT:
        raise ValueError("the mask's counts are not compressed RLE")
    shifts = _VALUE_BITS * (np.arange(len(digits)) - starts.repeat(lengths))
    counts: IntArray = np.add.reduceat((digits & (_CONTINUATION_FLAG - 1)) << shifts, starts)
    # The top value bit of the last digit is the sign.
    counts -= (digits[ends] >> (_VALUE_BITS - 1)) << (_VALUE_BITS * lengths)
    # From index 3 on, the string stores counts[i] - counts[i - 2].
    counts[1::2] = counts[1::2].cumsum()
    counts[2::2] = counts[2::2].cumsum()
    return counts


def validate_counts(counts: IntArray, size: Size) -> None:
    """Raise ValueError unless the run lengths are non-negative and cover exactly `size`."""
    area = size[0] * size[1]
    if counts.min(initial=0) < 0 or counts.max(initial=0) > area or counts.sum() != area:
        raise ValueError(f"the mask's runs do not add up to {size[0]}x{size[1]} pixels")


def counts_to_rle(counts: IntArray, size: Size) -> Rle | None:
    """Validate and compress uncompressed run lengths."""
    validate_counts(counts, size)
    return _edges_to_rle(counts.cumsum()[: len(counts) // 2 * 2], size)


def string_to_rle(compressed: str, size: Size) -> Rle | None:
    """Validate an untrusted COCO counts string, and remove its zero-length runs."""
    counts = decompress_counts(compressed)
    if len(counts) < 2 or not counts[1:].all():
        return counts_to_rle(counts, size)
    validate_counts(counts, size)
    return Rle(size[1], size[0], compressed)


def patch_to_rle(patch: MaskPatch, size: Size) -> Rle | None:
    """Encode `patch`, which must lie inside a frame of `size`."""
    height, width = patch.pixels.shape
    columns = np.zeros((width, height + 2), np.uint8)
    columns[:, 1:-1] = patch.pixels.T
    x, y = np.divmod(np.flatnonzero(columns[:, 1:] != columns[:, :-1]), height + 1)
    return _edges_to_rle((x + patch.left) * size[1] + y + patch.top, size)


def label_image_to_rles(labels: NDArray[np.uint8]) -> Iterator[tuple[int, Rle]]:
    """Yield each non-zero value of `labels`, shape (height, width), with its mask, in one pass."""
    height, width = labels.shape
    flat = cv2.transpose(labels).ravel()
    bounds = np.concatenate(([0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]))
    values = flat[bounds[:-1]]
    spans = np.column_stack((bounds[:-1], bounds[1:]))
    for value in np.unique(values).tolist():
        if value and (rle := _edges_to_rle(spans[values == value].ravel(), (width, height))):
            yield value, rle


def rle_to_patch(rle: Rle) -> MaskPatch:
    """Decode only the pixels inside the mask's bounding box."""
    left, top, right, bottom = map(int, rle.box)
    counts = decompress_counts(rle.counts)
    edges = counts.cumsum()[: len(counts) // 2 * 2]
    x, y = np.divmod(edges, rle.height)
    height = bottom - top
    patch_edges = (x - left) * height + y.clip(top, bottom) - top
    columns = fill_runs(patch_edges, (right - left) * height).reshape(-1, height)
    return MaskPatch(left, top, columns.T.copy())


def fill_runs(edges: IntArray, length: int) -> NDArray[np.uint8]:
    """Return `length` values that start at 0 and toggle between 0 and 1 at each of `edges`."""
    bounds = np.concatenate(([0], np.minimum(edges, length), [length]))
    return (np.arange(len(edges) + 1) & 1).astype(np.uint8).repeat(bounds[1:] - bounds[:-1])


def _edges_to_rle(edges: IntArray, size: Size) -> Rle | None:
    """Encode the ascending column-major offsets at which foreground runs start and stop."""
    if (edges[1:] == edges[:-1]).any():  # pycocotools computes a wrong box from zero-length runs
        offsets, repeat_counts = np.unique(edges, return_counts=True)
        edges = offsets[repeat_counts & 1 == 1]
    if not len(edges):
        return None
    width, height = size
    bounds = np.concatenate(([0], edges, [width * height]))
    counts = (bounds[1:] - bounds[:-1]).tolist()
    uncompressed: Any = {"size": [height, width], "counts": counts if counts[-1] else counts[:-1]}
    encoded: Any = coco_mask.frPyObjects(uncompressed, height, width)
    return Rle(height, width, encoded["counts"].decode("ascii"))
