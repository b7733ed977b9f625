"""Image files: a directory of frames or one image as a video, and JPEG encoding."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
import PIL.Image
from PIL import ExifTags, ImageOps

from ..limits import MAX_SIDE
from .integrity import SourceValidator, get_stat_signature, verify_source
from .raw_images import RawImageFile, decode_raw_image
from .rendering import DEFAULT_RENDERING, Rendering, choose_window, composite_on_white
from .source import (
    DEFAULT_FPS,
    Image,
    Progress,
    VideoSource,
    list_source_files,
    make_multiple_images_error,
    make_read_error,
    select_histogram_frames,
    translate_os_errors,
    validate_frame_size,
)

# Pillow detects the format from the content, and runs external programs for some other formats.
IMAGE_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_JPEG_SIGNATURE = b"\xff\xd8"
_TRANSPOSING_EXIF_ORIENTATIONS = (5, 6, 7, 8)


class ImageSequenceReader:
    """A `FrameReader` with one image file for each frame."""

    def __init__(self, source: VideoSource) -> None:
        """Verify `source` and list its files."""
        self._validator = SourceValidator(source)
        self._files = list_source_files(source.path)
        self._source = source
        self._size = (source.width, source.height)
        with translate_os_errors(source.path):
            self._stat_signatures = list(map(get_stat_signature, self._files))

    def frame(self, index: int) -> Image:
        """Decode the frame's file."""
        image = read_image(self._get_verified_path(index), self._source.rendering)
        if image.shape[1::-1] != self._size:
            raise make_read_error(self._files[index], "it has changed since it was added")
        return image

    def frames(self, indices: range) -> Iterator[Image]:
        """Decode the frames' files lazily."""
        self._validator.validate_read(indices)
        return (self.frame(index) for index in indices)

    def find_copyable_jpeg(self, index: int) -> Path | None:
        """Return the frame's file if it is an upright RGB JPEG without metadata, else None."""
        file = self._get_verified_path(index)
        with _open_stream(file) as stream:
            if stream.read(len(_JPEG_SIGNATURE)) != _JPEG_SIGNATURE:
                return None  # Pillow cannot open every TIFF file
        with _open_image(file) as image:
            is_rgb_jpeg = (image.format, image.mode, image.size) == ("JPEG", "RGB", self._size)
            # Metadata can rotate the image, and can reveal its location and author.
            has_metadata = image.info.keys() & {"exif", "xmp", "photoshop"}
        return file if is_rgb_jpeg and not has_metadata else None

    def close(self) -> None:
        """Do nothing: no file stays open between reads."""

    def _get_verified_path(self, index: int) -> Path:
        self._validator.validate_read(range(index, index + 1))
        file = self._files[index]
        # Overwriting a file does not change its directory's modification time.
        with translate_os_errors(file):
            if get_stat_signature(file) != self._stat_signatures[index]:
                verify_source(self._source)
                self._stat_signatures = list(map(get_stat_signature, self._files))
        return file


def probe_images(
    path: Path, index_directory: Path, fingerprint: str, progress: Progress
) -> VideoSource:
    """Validate that every image of `path` decodes and has the same size, and return metadata."""
    files = list_source_files(path)
    width, height = read_image_size(files[0])
    raw_files = []
    for checked_count, file in enumerate(files):
        if checked_count:
            progress(f"Checking {path.name}", checked_count / len(files))
        if raw_file := _read_raw_image(file):
            raw_files.append(file)
        size = _get_raw_image_size(raw_file) if raw_file else _validate_image(file)
        if size != (width, height):
            raise make_read_error(
                file, f"it is {size[0]}x{size[1]}, but {files[0].name!r} is {width}x{height}"
            )
    return VideoSource(
        path=path,
        index_directory=index_directory,
        fingerprint=fingerprint,
        frame_count=len(files),
        width=width,
        height=height,
        fps=DEFAULT_FPS,
        pixel_aspect=1.0,
        decord_exact=False,
        rendering=choose_image_rendering(raw_files),
    )


def choose_image_rendering(files: Sequence[Path]) -> Rendering:
    """Return the rendering of a video of `files`, with a window from a sample of them."""
    raw_files = (_read_raw_image(files[index]) for index in select_histogram_frames(len(files)))
    return Rendering(window=choose_window(raw_file.image for raw_file in raw_files if raw_file))


def image_needs_color_management(file: Path) -> bool:
    """Return whether an image file has high bit depth samples or transparency."""
    if _read_raw_image(file):
        return True
    with _open_image(file) as image:
        return image.has_transparency_data


def read_image(file: Path, rendering: Rendering = DEFAULT_RENDERING) -> Image:
    """Decode an image file to upright RGB, shape (height, width, 3).

    If `rendering` has no window, a high bit depth image gets one from its own histogram.
    """
    if rendering.is_color_managed and (raw_file := _read_raw_image(file)):
        return raw_file.render_image(rendering.window)
    with _open_image(file) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if rendering.is_color_managed and image.has_transparency_data:
            return composite_on_white(np.asarray(image.convert("RGBA")))
        return _convert_to_rgb(image)


def read_image_size(file: Path) -> tuple[int, int]:
    """Return the upright (width, height) of an image file."""
    if raw_file := _read_raw_image(file):
        return _get_raw_image_size(raw_file)
    with _open_image(file) as image:
        return _get_upright_size(image)


def encode_jpeg(image: Image, quality: int, max_side: int | None = None) -> bytes:
    """Encode an RGB image as JPEG, first downscaling it if a side exceeds `max_side`."""
    height, width = image.shape[:2]
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    if max_side is not None and max(height, width) > max_side:
        scale = max_side / max(height, width)
        size = (max(round(width * scale), 1), max(round(height * scale), 1))
        bgr = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


@contextmanager
def _open_stream(file: Path) -> Iterator[BinaryIO]:
    """Open `file`, and convert decoding errors in the block into VideoError."""
    with translate_os_errors(file), file.open("rb") as stream:
        try:
            yield stream
        except PIL.Image.DecompressionBombError as error:
            cause = f"it exceeds the limit of {MAX_SIDE:,} pixels a side"
            raise make_read_error(file, cause) from error
        except (OSError, SyntaxError, ValueError, EOFError) as error:
            raise make_read_error(file, "it is not an image, or is damaged or truncated") from error


@contextmanager
def _open_image(file: Path) -> Iterator[PIL.Image.Image]:
    with _open_stream(file) as stream, PIL.Image.open(stream, formats=IMAGE_FORMATS) as image:
        validate_frame_size(file, *image.size)
        yield image


def _read_raw_image(file: Path) -> RawImageFile | None:
    with _open_stream(file) as stream:
        return decode_raw_image(file, stream)


def _get_raw_image_size(raw_file: RawImageFile) -> tuple[int, int]:
    height, width = raw_file.image.color.shape[:2]
    is_transposed = raw_file.orientation in _TRANSPOSING_EXIF_ORIENTATIONS
    return (height, width) if is_transposed else (width, height)


def _validate_image(file: Path) -> tuple[int, int]:
    """Check that `file` holds one image that decodes completely, and return its upright size."""
    with _open_image(file) as image:
        # The extra images of an MPO file, a camera's JPEG, are previews and depth maps.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise make_multiple_images_error(file)
        size = _get_upright_size(image)
        image.draft(None, (1, 1))  # a JPEG decodes several times faster at an eighth of its size
        image.load()
        return size


def _get_upright_size(image: PIL.Image.Image) -> tuple[int, int]:
    width, height = image.size
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    # For TIFF, Pillow already reports the upright size.
    is_transposed = orientation in _TRANSPOSING_EXIF_ORIENTATIONS and image.format != "TIFF"
    return (height, width) if is_transposed else (width, height)


def _convert_to_rgb(image: PIL.Image.Image) -> Image:
    if image.mode.startswith("I"):  # 16-bit greyscale, which Pillow's conversion clips to white
        image = PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
