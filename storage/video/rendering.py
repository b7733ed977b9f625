"""How a video's stored samples become 8-bit RGB: the intensity window and alpha compositing."""

import hashlib
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from ..errors import AnnotatorError

_HISTOGRAM_PIXELS_PER_FRAME = 2**16
_CORE_QUANTILES = (0.001, 0.999)  # a sample over one span beyond these is an outlier
_MIN_INTERIOR_SPAN = 1 / 4  # the extreme values are outliers if the rest span less of the core
_OUTLIER_MARGIN = 1 / 8  # of the window's width; keeps clipped samples distinct from the rest
# Samples that reach above a quarter of their full range are not 14-bit data stored in 16 bits.
_MIN_FULL_RANGE_PEAK = 1 / 4
# The fraction of the full range that a photograph spans. Thermal images, which are grey, span less.
_MIN_GREY_PHOTO_SPAN = 1 / 4
_MIN_COLOR_PHOTO_SPAN = 1 / 16
_MAX_SAMPLE_MAGNITUDE = float(np.finfo(np.float32).max)  # differences stay finite in float64
_KEY_LENGTH = 12  # hexadecimal digits


class IntensityWindow(NamedTuple):
    """The sample values that are displayed as black and as white, with a linear ramp between."""

    low: float
    high: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Rendering:
    """The settings that determine a video's pixels, given its content.

    Attributes:
        window: The intensity window of a high bit depth video, and None for any other.
        is_color_managed: Whether HDR is tone-mapped, untagged HD video is read as BT.709, alpha is
            composited and high bit depth samples are windowed. False for a video that was stored
            without this setting, so that it keeps the pixels on which it was labelled.
    """

    window: IntensityWindow | None = None
    is_color_managed: bool = True

    @property
    def key(self) -> str:
        """A hash of the settings, for file names and URLs. Empty without colour management."""
        if not self.is_color_managed:
            return ""
        return hashlib.sha256(repr(self.window).encode()).hexdigest()[:_KEY_LENGTH]


DEFAULT_RENDERING = Rendering()
UNMANAGED_RENDERING = Rendering(is_color_managed=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class RawImage:
    """The samples of a high bit depth or floating-point image.

    Attributes:
        color: Shape (height, width, 1) for grey, or (height, width, 3) for RGB.
        alpha: Shape (height, width), or None if the image is opaque.
        bit_depth: The bits per sample that the format declares.
        is_inverted: Whether the lowest value is displayed as white.
    """

    color: NDArray[Any]
    alpha: NDArray[Any] | None
    bit_depth: int
    is_inverted: bool = False

    @property
    def full_range(self) -> IntensityWindow:
        """The window that an image viewer uses."""
        if self.color.dtype.kind == "f":
            return IntensityWindow(0.0, 1.0)
        return IntensityWindow(0.0, 2.0 ** (self.bit_depth - (self.color.dtype.kind == "i")) - 1)

    def render_image(self, window: IntensityWindow) -> NDArray[np.uint8]:
        """Return the image as 8-bit RGB, shape (height, width, 3)."""
        levels = _apply_window(self.color, window)
        if self.is_inverted:
            levels = ~levels
        if levels.shape[2] == 1:
            levels = np.asarray(cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB), np.uint8)
        if self.alpha is None:
            return levels
        if self.alpha.max() > _MIN_FULL_RANGE_PEAK * self.full_range.high:
            alpha = _apply_window(self.alpha, self.full_range)
        else:  # 12-bit alpha or an infrared channel, which would fade the whole image
            alpha = np.where(self.alpha > 0, 255, 0).astype(np.uint8)
        return composite_on_white(np.dstack([levels, alpha]))


def composite_on_white(rgba: NDArray[Any]) -> NDArray[np.uint8]:
    """Blend an 8-bit RGBA image with straight alpha over white, and return it as RGB."""
    rgb, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.extractChannel(rgba, 3)
    if alpha.min() < 255:
        weights = cv2.cvtColor(alpha, cv2.COLOR_GRAY2RGB)
        rgb = cv2.bitwise_not(cv2.multiply(cv2.bitwise_not(rgb), weights, scale=1 / 255))
    return np.asarray(rgb, np.uint8)


def validate_window(low: object, high: object) -> IntensityWindow:
    """Return the window from `low` to `high`, or raise AnnotatorError if it is not valid."""
    if isinstance(low, Real) and isinstance(high, Real):
        with suppress(OverflowError):
            window = IntensityWindow(float(low), float(high))
            if 0 < window.high - window.low < math.inf:
                return window
    raise AnnotatorError(
        f"An intensity window is two finite numbers with low < high, got {low!r} and {high!r}."
    )


def choose_window(images: Iterable[RawImage]) -> IntensityWindow | None:
    """Choose one window from the joint histogram of `images`. Return None if there are none.

    The window is the full range if the samples fill it as a photograph's do. Otherwise it is the
    range that they occupy, without outliers.
    """
    samples, full_range, min_span = [], None, _MIN_GREY_PHOTO_SPAN
    for image in images:
        pixels = _sample_pixels(image)
        samples.append(pixels.ravel())
        full_range = image.full_range
        if (pixels != pixels[:, :1]).any():
            min_span = _MIN_COLOR_PHOTO_SPAN
    if full_range is None:
        return None
    values = np.concatenate(samples).clip(-_MAX_SAMPLE_MAGNITUDE, _MAX_SAMPLE_MAGNITUDE)
    if not values.size:
        return full_range
    low, high = _find_occupied_range(values)
    is_photo = (
        high > _MIN_FULL_RANGE_PEAK * full_range.high and high - low >= min_span * full_range.high
    )
    if full_range.low <= low and high <= full_range.high and (is_photo or low == high):
        return full_range
    if low == high:
        return IntensityWindow(low - abs(low), high + abs(high))
    margin = _OUTLIER_MARGIN * (high - low)
    return IntensityWindow(
        low - margin if values.min() < low else low, high + margin if values.max() > high else high
    )


def _apply_window(samples: NDArray[Any], window: IntensityWindow) -> NDArray[np.uint8]:
    """Map `window` linearly to the levels 0 to 255, and NaN to 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        dtype = np.float32 if samples.itemsize <= 2 else np.float64
        levels: NDArray[np.floating] = samples.astype(dtype, order="C")
        levels -= window.low
        levels *= 255 / (window.high - window.low)
    np.fmin(np.fmax(levels, 0, out=levels), 255, out=levels)  # unlike `clip`, `fmax` replaces NaN
    return np.rint(levels, out=levels).astype(np.uint8)


def _sample_pixels(image: RawImage) -> NDArray[np.float64]:
    """Return a grid of the visible pixels, and their extremes, with shape (count, channels)."""
    height, width, channel_count = image.color.shape
    stride = math.ceil(math.sqrt(height * width / _HISTOGRAM_PIXELS_PER_FRAME))
    is_visible = np.isfinite(image.color).all(axis=2)
    if image.alpha is not None:
        is_visible &= image.alpha > 0
    grid = image.color[::stride, ::stride][is_visible[::stride, ::stride]].astype(np.float64)
    if not (values := image.color[is_visible]).size:
        return grid
    # The grid can miss a small object on a uniform background.
    extremes = np.repeat([[values.min()], [values.max()]], channel_count, axis=1)
    return np.concatenate([grid, extremes])


def _find_occupied_range(values: NDArray[np.float64]) -> tuple[float, float]:
    """Return the minimum and maximum of `values` without outliers."""
    minimum, maximum = float(values.min()), float(values.max())
    low, high = np.quantile(values, _CORE_QUANTILES)
    # Dead pixels, saturated pixels and "no data" can be numerous, but have the two extreme values.
    if (interior := values[(values > minimum) & (values < maximum)]).size:
        interior_low, interior_high = np.quantile(interior, _CORE_QUANTILES)
        if 0 < interior_high - interior_low < _MIN_INTERIOR_SPAN * (high - low):
            low, high = interior_low, interior_high
    if not (span := high - low):
        return minimum, maximum
    inliers = values[(values >= low - span) & (values <= high + span)]
    return float(inliers.min(initial=low)), float(inliers.max(initial=high))
