"""Converts decoded video frames to upright 8-bit RGB, as a video's `Rendering` specifies."""

from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import ChromaLocation, Colorspace, VideoReformatter
from numpy.typing import NDArray

from .container import Orientation, plane_to_array
from .rendering import RawImage, Rendering, composite_on_white
from .source import Image
from .tone_mapping import SIGNAL_FORMAT, is_hdr, tone_map

_UNSPECIFIED_COLORSPACE = 2  # AVCOL_SPC_UNSPECIFIED, which libswscale reads as BT.601
# Untagged video is high definition from this width or above this height, as in mpv.
_MIN_HD_WIDTH = 1280
_MAX_SD_HEIGHT = 576


class RgbConverter:
    """Converts decoded frames to upright RGB arrays of one size. Not thread-safe."""

    def __init__(
        self, width: int, height: int, orientation: Orientation, rendering: Rendering
    ) -> None:
        """Set the upright output size, to which frames of any other size are scaled."""
        self._coded_size = orientation.apply_to_size(width, height)
        self._orientation = orientation
        self._rendering = rendering
        self._reformatter = VideoReformatter()  # reused, because it is slow to initialise

    def __call__(self, frame: av.VideoFrame) -> Image:
        """Return `frame` as a new array of shape (height, width, 3)."""
        if self._rendering.is_color_managed:
            pixels = self._render_managed(frame)
        else:
            pixels = self._reformat_frame(frame, "rgb24")
        return self._orientation.apply_to_image(pixels)

    def _render_managed(self, frame: av.VideoFrame) -> Image:
        frame.colorspace = infer_colorspace(frame, *self._coded_size)
        if is_hdr(frame):
            signal = self._reformat_frame(frame, SIGNAL_FORMAT)
            return tone_map(signal, frame.color_trc, frame.color_primaries)
        if self._rendering.window and is_high_bit_depth(frame):
            image = get_raw_image(frame).render_image(self._rendering.window)
            return np.asarray(cv2.resize(image, self._coded_size, interpolation=cv2.INTER_AREA))
        # Screen recorders leave the alpha channel at zero, and players show those frames.
        if _has_alpha(frame) and (rgba := self._reformat_frame(frame, "rgba"))[..., 3].any():
            return composite_on_white(rgba)
        return self._reformat_frame(frame, "rgb24")

    def _reformat_frame(self, frame: av.VideoFrame, pixel_format: str) -> NDArray[Any]:
        # Bicubic with centred chroma samples, as in decord, so that both give the same pixels.
        frame.chroma_location = ChromaLocation.UNSPECIFIED
        converted = self._reformatter.reformat(
            frame, *self._coded_size, pixel_format, interpolation="BICUBIC", threads=1
        )
        # A frame that needs no conversion is returned as it is, and the decoder owns its buffer.
        return np.array(converted.to_ndarray(), copy=converted is frame or None)


def infer_colorspace(frame: av.VideoFrame, width: int, height: int) -> int:
    """Return the YUV matrix that players use for `frame` in a video of this coded size."""
    is_yuv = len(frame.format.components) >= 3 and not frame.format.is_rgb
    if is_yuv and frame.colorspace == _UNSPECIFIED_COLORSPACE:
        if is_hdr(frame):
            return Colorspace.BT2020
        if width >= _MIN_HD_WIDTH or height > _MAX_SD_HEIGHT:
            return Colorspace.ITU709
    return frame.colorspace


def needs_rgb_processing(frame: av.VideoFrame) -> bool:
    """Return whether colour management does more to `frame` than to apply a YUV matrix."""
    return is_hdr(frame) or is_high_bit_depth(frame) or _has_alpha(frame)


def needs_color_management(frame: av.VideoFrame) -> bool:
    """Return whether colour management can change the pixels of `frame`."""
    colorspace = infer_colorspace(frame, frame.width, frame.height)
    return needs_rgb_processing(frame) or colorspace != frame.colorspace


def is_high_bit_depth(frame: av.VideoFrame) -> bool:
    """Return whether `frame` takes an intensity window: SDR, and grey over 8 bits or 16-bit RGB."""
    components = frame.format.components
    bit_depth = components[0].bits
    if frame.format.is_rgb:
        return bit_depth == 16 and not is_hdr(frame)
    return len(components) <= 2 and bit_depth > 8 and not is_hdr(frame)


def get_raw_image(frame: av.VideoFrame) -> RawImage:
    """Return the samples of a frame for which `is_high_bit_depth` is true, without scaling them."""
    has_alpha = _has_alpha(frame)
    if frame.format.is_rgb:
        frame = frame.reformat(format="rgba64le" if has_alpha else "rgb48le")
    pixel_format = frame.format
    channel_count, bit_depth = len(pixel_format.components), pixel_format.components[0].bits
    byte_order = ">" if pixel_format.is_big_endian else "<"
    kind = "f" if f"f{bit_depth}" in pixel_format.name else "u"
    rows = plane_to_array(frame.planes[0]).view(f"{byte_order}{kind}{-(-bit_depth // 8)}")
    samples = rows[:, : frame.width * channel_count].reshape(frame.height, frame.width, -1)
    return RawImage(
        color=samples[..., : channel_count - has_alpha],
        alpha=samples[..., -1] if has_alpha else None,
        bit_depth=bit_depth,
    )


def _has_alpha(frame: av.VideoFrame) -> bool:
    return frame.format.has_palette or frame.format.components[-1].is_alpha
