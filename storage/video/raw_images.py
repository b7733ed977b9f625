"""Decodes high bit depth and floating-point image files, which Pillow truncates or cannot read."""

import struct
from dataclasses import dataclass
from operator import add
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
import PIL.Image
import tifffile
from PIL import ExifTags, ImageOps
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from .rendering import IntensityWindow, RawImage, choose_window
from .source import Image, make_multiple_images_error, make_read_error, validate_frame_size

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_SIGNATURE = b"\x89PNG"
_PNG_BIT_DEPTH_OFFSET = 24
_NETPBM_SIGNATURES = (b"P2", b"P3", b"P5", b"P6")
_TIFF_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_MAX_CHANNELS = 4
_UPRIGHT = 1  # an EXIF orientation


@dataclass(frozen=True, slots=True)
class RawImageFile:
    """The samples of an image file as they are stored, and its EXIF orientation."""

    image: RawImage
    orientation: int

    def render_image(self, window: IntensityWindow | None) -> Image:
        """Return the image as upright RGB. Without `window`, one is chosen from this image."""
        window = window or choose_window([self.image]) or self.image.full_range
        image = PIL.Image.fromarray(self.image.render_image(window))
        image.getexif()[ExifTags.Base.Orientation] = self.orientation
        ImageOps.exif_transpose(image, in_place=True)
        return np.array(image)


def decode_raw_image(file: Path, stream: BinaryIO) -> RawImageFile | None:
    """Decode `stream`, the content of `file`. Return None if its samples need no window.

    Raises:
        ValueError: The content is damaged or truncated.
        VideoError: It exceeds `MAX_SIDE`, or has several images or more than four channels.
    """
    header = stream.read(_PNG_BIT_DEPTH_OFFSET + 1)
    stream.seek(0)
    if header.startswith(_TIFF_SIGNATURES):
        try:
            return _decode_tiff(file, stream)
        except (RuntimeError, LookupError, TypeError, ArithmeticError, struct.error) as error:
            raise ValueError(str(error)) from error  # from a codec, or from an invalid tag
    is_16_bit_png = header.startswith(_PNG_SIGNATURE) and header[-1] == 16
    if is_16_bit_png or (header.startswith(_NETPBM_SIGNATURES) and _is_16_bit_netpbm(stream)):
        return _decode_with_opencv(file, stream)
    return None


def _decode_tiff(file: Path, stream: BinaryIO) -> RawImageFile | None:
    with tifffile.TiffFile(stream) as tiff:
        page = tiff.pages.first
        if (
            page.dtype is None
            or page.dtype.kind not in "uif"
            or page.dtype == np.uint8
            or page.photometric not in _TIFF_PHOTOMETRICS
        ):
            return None
        validate_frame_size(file, page.imagewidth, page.imagelength)
        if tiff.pages.is_multipage or page.imagedepth > 1:
            raise make_multiple_images_error(file)
        if (channel_count := page.samplesperpixel) > _MAX_CHANNELS:
            raise make_read_error(file, f"it has {channel_count} channels; save it as grey or RGB")
        segment_ends = map(add, page.dataoffsets, page.databytecounts, strict=True)
        if max(segment_ends) > tiff.filehandle.size:  # tifffile would pad the image with zeros
            raise ValueError("The image data extends past the end of the file.")
        # The axes are (separate channels, depth, height, width, interleaved channels).
        samples = np.moveaxis(page.asarray(squeeze=False, maxworkers=1), 0, -1)
        samples = samples.reshape(page.imagelength, page.imagewidth, channel_count)
        has_alpha = channel_count % 2 == 0 and page.extrasamples[-1:] != (EXTRASAMPLE.UNSPECIFIED,)
        image = RawImage(
            color=samples[..., : 3 if channel_count >= 3 else 1],
            alpha=samples[..., -1] if has_alpha else None,
            bit_depth=page.bitspersample,
            is_inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        )
        return RawImageFile(image, int(page.tags.valueof("Orientation", _UPRIGHT)))


def _is_16_bit_netpbm(stream: BinaryIO) -> bool:
    with PIL.Image.open(stream, formats=["PPM"]) as image:
        decoder_arguments = image.tile[0].args  # end with the maximum value, unless it is 255
        max_value = decoder_arguments[-1] if isinstance(decoder_arguments, tuple) else 255
        return image.mode == "I" or int(max_value) > 255


def _decode_with_opencv(file: Path, stream: BinaryIO) -> RawImageFile:
    with PIL.Image.open(stream, formats=["PNG", "PPM"]) as header:
        validate_frame_size(file, *header.size)
        if getattr(header, "is_animated", False):
            raise make_multiple_images_error(file)
        # Without EXIF in the header, `getexif` would decode the image to search after it.
        exif = header.getexif() if "exif" in header.info else {}
        orientation = exif.get(ExifTags.Base.Orientation, _UPRIGHT)
    stream.seek(0)
    decoded = cv2.imdecode(np.frombuffer(stream.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if decoded is None:
        raise ValueError("OpenCV cannot decode the image.")
    samples = np.atleast_3d(decoded)  # grey, BGR or BGRA
    alpha = samples[..., 3] if samples.shape[2] == _MAX_CHANNELS else None
    return RawImageFile(RawImage(color=samples[..., 2::-1], alpha=alpha, bit_depth=16), orientation)
