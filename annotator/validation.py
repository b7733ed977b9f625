"""Validation of the paths, frames, coordinates and text that callers pass in."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from annotator.storage.db.categories import normalize_line
from annotator.storage.errors import AnnotatorError
from annotator.storage.masks import Box, Mask
from annotator.storage.records import Video
from annotator.storage.video import validate_frame_index

AnyPath = str | os.PathLike[str]


def resolve_path(path: AnyPath) -> Path:
    """Return `path` as an absolute path, with `~` expanded and symbolic links resolved."""
    return Path(path).expanduser().resolve()


def validate_frame(video: Video, frame: int) -> int:
    """Return `frame` as an `int` if it is a frame index of `video`."""
    return validate_frame_index(frame, video.frame_count, video_name=video.name)


def validate_frame_range(video: Video, frames: range | None) -> range:
    """Return the contiguous, non-empty range to edit or track, clipped to the end of `video`.

    None stands for the whole video.
    """
    if frames is None:
        return range(video.frame_count)
    if not isinstance(frames, range) or not frames or frames.step != 1:
        raise AnnotatorError(
            "The last frame of a range must not be before the first, with no step; "
            f"got frames={frames!r}."
        )
    return range(validate_frame(video, frames.start), min(frames.stop, video.frame_count))


def clip_frame_range(video: Video, frames: range | None) -> range:
    """Return the part of `frames` that `video` has, for reading. It may be empty or have a step.

    None stands for the whole video.
    """
    all_frames = range(video.frame_count)
    if frames is None:
        return all_frames
    if frames.start < 0 or frames.step < 0:
        raise AnnotatorError(f"frames must have start >= 0 and step > 0, got {frames!r}.")
    return all_frames[frames.start : max(0, frames.stop) : frames.step]


def validate_point(video: Video, point: Sequence[float] | None) -> tuple[int, int]:
    """Return the pixel (x, y) of a click, which must lie inside the frame."""
    x, y = _parse_coordinates(point, "click", ("x", "y"))
    if not (0 <= x < video.width and 0 <= y < video.height):
        raise AnnotatorError(
            f"The click ({x:g}, {y:g}) is outside the {video.width}x{video.height} frame."
        )
    return int(x), int(y)


def validate_box(video: Video, box: Sequence[float]) -> Box:
    """Return `box` clipped to the frame, which it must overlap."""
    x0, y0, x1, y1 = _parse_coordinates(box, "box", ("x0", "y0", "x1", "y1"))
    subject = f"The box ({x0:g}, {y0:g}, {x1:g}, {y1:g})"
    if x0 >= x1 or y0 >= y1:
        raise AnnotatorError(f"{subject} is empty. Give two corners, not a width and a height.")
    if x1 <= 0 or y1 <= 0 or x0 >= video.width or y0 >= video.height:
        raise AnnotatorError(f"{subject} is outside the {video.width}x{video.height} frame.")
    return (max(x0, 0), max(y0, 0), min(x1, video.width), min(y1, video.height))


def validate_mask(video: Video, mask: ArrayLike) -> Mask:
    """Return `mask` as a non-empty boolean array of shape (height, width)."""
    array = np.asarray(mask)
    if array.shape != (video.height, video.width):
        raise AnnotatorError(
            f"The mask's shape is {array.shape}, but the frame has {video.height} rows "
            f"and {video.width} columns."
        )
    if array.dtype.kind not in "biu":
        raise AnnotatorError(f"A mask holds booleans or integers, not {array.dtype}.")
    if not array.any():
        raise AnnotatorError("The mask is empty.")
    return array.astype(np.bool_)


def validate_text(text: str) -> str:
    """Return a description, comment or attribute value as one line with single spaces."""
    return normalize_line(text, "text")


def _parse_coordinates(value: Any, parameter: str, names: Sequence[str]) -> list[float]:
    try:
        coordinates = [] if isinstance(value, str) else [float(item) for item in value]
    except TypeError, ValueError, OverflowError:
        coordinates = []
    if len(coordinates) != len(names) or not all(map(math.isfinite, coordinates)):
        raise AnnotatorError(f"A {parameter} is the numbers {', '.join(names)}, not {value!r}.")
    return coordinates
