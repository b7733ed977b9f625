"""Tone-maps HLG and PQ video to BT.709, with the colour management of FFmpeg's libswscale.

libswscale takes seconds to initialise for each frame size, and reads per-frame metadata that a
reverse read loses. So it fills one lookup table in each process, and frames are mapped through
that. It clips at reference white, so highlights are first compressed to that level.
"""

from functools import cache
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter
from numpy.typing import NDArray

from .source import Image

SIGNAL_FORMAT = "gbrp10le"
_MAX_SIGNAL_CODE = 2**10 - 1
_MAX_UINT16 = 2**16 - 1
_TABLE_INDEX_MASK = 2**24 - 1


class _SignalLevels(NamedTuple):
    reference_white: float  # 203 cd/m², as in ITU-R BT.2408
    peak: float  # 1,000 cd/m²


_LEVELS_BY_TRANSFER: dict[int, _SignalLevels] = {
    ColorTrc.ARIB_STD_B67: _SignalLevels(reference_white=0.75, peak=1.0),
    ColorTrc.SMPTE2084: _SignalLevels(reference_white=0.5807, peak=0.7518),
}


def is_hdr(frame: av.VideoFrame) -> bool:
    """Return whether the transfer function of `frame` is HLG or PQ."""
    return frame.color_trc in _LEVELS_BY_TRANSFER


def tone_map(signal: NDArray[np.generic], transfer: int, primaries: int) -> Image:
    """Convert `signal`, the R'G'B' array of a frame in `SIGNAL_FORMAT`, to 8-bit BT.709 RGB."""
    if primaries == ColorPrimaries.UNSPECIFIED:
        primaries = ColorPrimaries.BT2020
    levels = cv2.LUT(np.asarray(signal, np.uint16), _build_highlight_curve(transfer))
    indices = cv2.cvtColor(levels, cv2.COLOR_RGB2RGBA).view("<u4") & _TABLE_INDEX_MASK
    rgba = _build_color_table(transfer, primaries).take(indices).view(np.uint8)
    return np.asarray(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), np.uint8)


@cache
def _build_highlight_curve(transfer: int) -> NDArray[np.uint8]:
    """Map each signal code to a level of which 255 is reference white, by ITU-R BT.2390's EETF.

    The curve is linear up to a knee near 90 cd/m², and above it a cubic that is flat at the peak.
    """
    white, peak = _LEVELS_BY_TRANSFER[transfer]
    knee = 1.5 * white - 0.5 * peak
    signal = np.arange(_MAX_UINT16 + 1) / _MAX_SIGNAL_CODE  # `cv2.LUT` needs every 16-bit value
    headroom = ((peak - signal) / (peak - knee)).clip(0, 1)
    compressed = np.minimum(signal, white - (white - knee) * headroom**3)
    return np.asarray(np.rint(compressed / white * 255), np.uint8)


@cache
def _build_color_table(transfer: int, primaries: int) -> NDArray[np.uint32]:
    """Return the packed BT.709 RGBA of each triple of levels, indexed by (blue, green, red)."""
    white = _LEVELS_BY_TRANSFER[transfer].reference_white
    codes = np.rint(np.linspace(0, white * _MAX_UINT16, 256)).astype(np.uint16)
    red, green = np.meshgrid(codes, codes)
    table, reformatter = np.empty((256, 256, 256, 4), np.uint8), VideoReformatter()
    for blue_level, blue in enumerate(codes):
        signal = np.dstack([red, green, np.full_like(red, blue)])
        frame = av.VideoFrame.from_ndarray(signal, "rgb48le")
        frame.color_trc, frame.color_primaries = transfer, primaries
        table[blue_level] = reformatter.reformat(
            frame,
            format="rgba",
            dst_color_trc=ColorTrc.BT709,
            dst_color_primaries=ColorPrimaries.BT709,
        ).to_ndarray()
    return table.view(np.uint32).ravel()
