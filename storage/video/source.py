"""What all kinds of video share: `VideoSource`, `FrameReader`, errors and file listing."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ..errors import AnnotatorError, VideoError
from ..limits import MAX_FRAMES, MAX_SIDE
from .rendering import DEFAULT_RENDERING, Rendering

DEFAULT_FPS = 30.0  # for images, and for files that declare no frame rate
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_HISTOGRAM_FRAME_COUNT = 32

Image = NDArray[np.uint8]  # shape (height, width, 3), RGB
Progress = Callable[[str, float | None], None]  # (stage, completed fraction or None if unknown)


@dataclass(frozen=True, slots=True, kw_only=True)
class VideoSource:
    """Metadata of a probed video file, frame directory or image. Cheap to send to another process.

    Attributes:
        path: Absolute path of the file or directory.
        index_directory: Directory of the frame index, the checksum file and the proxy frames.
        fingerprint: Hash of sampled content, which a move or a copy preserves.
        frame_count: Number of frames.
        width: Frame width in pixels, after rotation.
        height: Frame height in pixels, after rotation.
        fps: Mean frame rate.
        pixel_aspect: Displayed width of a pixel divided by its displayed height.
        decord_exact: Whether decord indexes this file's frames correctly, and converts them
            to the same pixels as PyAV.
        rendering: How the stored samples become 8-bit RGB.
    """

    path: Path
    index_directory: Path
    fingerprint: str
    frame_count: int
    width: int
    height: int
    fps: float
    pixel_aspect: float
    decord_exact: bool
    rendering: Rendering = DEFAULT_RENDERING

    @property
    def pixel_key(self) -> str:
        """The fingerprint followed by the rendering's key. It names every cache of pixels."""
        return f"{self.fingerprint}{self.rendering.key}"


class FrameReader(Protocol):
    """Thread-safe random and sequential access to the frames of one video."""

    def frame(self, index: int) -> Image:
        """Read one frame.

        Args:
            index: Frame index, from 0 to `frame_count - 1`.

        Returns:
            An upright RGB array of shape (height, width, 3) and dtype uint8, owned by the caller.

        Raises:
            AnnotatorError: `index` is out of range.
            VideoError: The video is missing or has changed, or the frame is damaged.
        """
        ...

    def frames(self, indices: range) -> Iterator[Image]:
        """Read a range of frames lazily, in bounded memory.

        Args:
            indices: Frame indices. A negative step reads backward.

        Returns:
            An iterator with one array for each index, as `frame` returns it.

        Raises:
            AnnotatorError: `indices` extends outside the video.
            VideoError: The video is missing or has changed, or a frame is damaged.
        """
        ...

    def close(self) -> None:
        """Release the decoder and the cached frames. A later read reopens the video."""
        ...


def ignore_progress(stage: str, fraction: float | None) -> None:
    """Discard a progress report. The `Progress` of callers that show none."""


def validate_frame_index(
    frame_index: object, frame_count: int, *, video_name: str = "the video"
) -> int:
    """Return `frame_index` as an `int`. Raise AnnotatorError unless it is in [0, frame_count)."""
    if isinstance(frame_index, Integral):
        if 0 <= int(frame_index) < frame_count:
            return int(frame_index)
        value, hint = str(frame_index), ""
    else:
        value, hint = repr(frame_index), ", as integers"
    raise AnnotatorError(
        f"There is no frame {value} in {video_name}: its frames are 0 to {frame_count - 1}{hint}."
    )


def validate_frame_size(path: Path, width: int, height: int) -> None:
    """Raise VideoError if `width` or `height` exceeds `MAX_SIDE`."""
    if max(width, height) > MAX_SIDE:
        raise make_read_error(
            path, f"{width}x{height} exceeds the limit of {MAX_SIDE:,} pixels a side"
        )


def validate_frame_count(path: Path, frame_count: int) -> None:
    """Raise VideoError if `frame_count` exceeds `MAX_FRAMES`."""
    if frame_count > MAX_FRAMES:
        raise make_read_error(path, f"it exceeds the limit of {MAX_FRAMES:,} frames")


def make_read_error(path: Path, cause: str) -> VideoError:
    """Build the error for an unreadable video from `cause`, a lower-case clause."""
    return VideoError(f"Cannot read {path.name or str(path)!r}: {cause}.")


def make_multiple_images_error(path: Path) -> VideoError:
    """Build the error for an image file that is animated or has several pages."""
    return make_read_error(path, "it holds several images; save them as separate files")


@contextmanager
def translate_os_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block into a `VideoError` that names `path`."""
    try:
        yield
    except FileNotFoundError as error:
        raise make_read_error(path, f"it is missing from {path.absolute().parent}") from error
    except OSError as error:
        raise make_read_error(path, (error.strerror or str(error)).lower()) from error


def is_image_source(path: Path) -> bool:
    """Return whether `path` is a frame directory or an image, rather than a video file."""
    return path.is_dir() or path.name.lower().endswith(IMAGE_SUFFIXES)


def list_source_files(path: Path) -> list[Path]:
    """Return a directory's images in frame order, or `[path]` for a file."""
    if not path.is_dir():
        return [path]
    with os.scandir(path) as entries:
        names = [entry.name for entry in entries if _is_frame_file(entry)]
    if not names:
        raise make_read_error(path, f"the directory has no images ({' '.join(IMAGE_SUFFIXES)})")
    validate_frame_count(path, len(names))
    return [path / name for name in sorted(names, key=natural_sort_key)]


def space_evenly(last: int, count: int) -> list[int]:
    """Return `count` evenly spaced integers from 0 to `last` inclusive."""
    return [last * index // max(count - 1, 1) for index in range(count)]


def select_histogram_frames(frame_count: int) -> list[int]:
    """Return the indices of the frames from which an intensity window is chosen."""
    return space_evenly(frame_count - 1, min(frame_count, _HISTOGRAM_FRAME_COUNT))


def natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a case-insensitive key that sorts `2.jpg` before `10.jpg`."""
    parts = re.split(r"(\d+)", name.rpartition(".")[0].casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _is_frame_file(entry: os.DirEntry[str]) -> bool:
    name = entry.name.lower()
    return name.endswith(IMAGE_SUFFIXES) and not name.startswith(".") and not entry.is_dir()
