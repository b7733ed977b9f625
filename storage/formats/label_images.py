"""Label images: PNG files in which a pixel's value is its object's id."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from ..errors import AnnotatorError
from ..masks import Mask
from ..video.images import IMAGE_FORMATS
from ..video.source import list_source_files

type LabelImage = NDArray[np.uint8]  # (height, width); 0 is the background

VOID = 255  # unlabelled, in palette files only: in greyscale files, 255 is the object

# PASCAL VOC's: an id's bits go to red, green and blue in turn, from each channel's top bit down.
_PALETTE = bytes(
    sum((object_id >> (3 * bit + channel) & 1) << (7 - bit) for bit in range(3))
    for object_id in range(256)
    for channel in range(3)
)


def list_label_images(directory: Path) -> list[Path]:
    """Return the directory's images in frame order."""
    if not directory.is_dir():
        raise AnnotatorError(f"The mask directory {directory} is missing.")
    return list_source_files(directory)


def read_label_image(path: Path) -> LabelImage:
    """Read a palette, greyscale or colour image. `VOID` in a palette becomes background."""
    try:
        # OpenCV would convert palette indices to colours.
        with PIL.Image.open(path, formats=IMAGE_FORMATS) as image:
            if image.mode != "P":
                return _convert_to_labels(image)
            labels = np.array(image)
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise AnnotatorError(f"Cannot read the mask {path}: {error}") from error
    labels[labels == VOID] = 0
    return labels


def write_label_image(path: Path, labels: LabelImage) -> None:
    """Write an indexed PNG with PASCAL VOC's palette."""
    image = PIL.Image.fromarray(labels)
    image.putpalette(_PALETTE)
    image.save(path, compress_type=zlib.Z_RLE)  # suits long runs, and is several times as fast


def flatten_masks(masks: Mapping[int, Mask], shape: tuple[int, ...]) -> LabelImage:
    """Combine masks, keyed by object id, into one image. Where they overlap, the smaller wins."""
    labels = np.zeros(shape, np.uint8)
    for object_id in sorted(masks, key=lambda object_id: -np.count_nonzero(masks[object_id])):
        labels[masks[object_id]] = object_id
    return labels


def _convert_to_labels(image: PIL.Image.Image) -> LabelImage:
    """Treat transparency as background. If every opaque pixel is black, those are object 1."""
    labels = _convert_to_greyscale(image)
    if image.mode in ("RGBA", "LA") and not (alpha := np.array(image.getchannel("A"))).all():
        is_opaque = alpha > alpha.max() // 2
        labels[~is_opaque] = 0
        return labels if labels.any() else is_opaque.astype(np.uint8)
    return labels


def _convert_to_greyscale(image: PIL.Image.Image) -> LabelImage:
    """Convert to 8 bits, or raise ValueError if that merges two colours or 16-bit values."""
    greyscale = image.convert("L")
    if image.mode != "L":
        original = image.convert("I") if image.mode.startswith("I") else image.convert("RGB")
        if original.getcolors(int(np.count_nonzero(greyscale.histogram()))) is None:
            raise ValueError("its objects do not fit 8 bits. Save it as an indexed PNG.")
    return np.array(greyscale)
