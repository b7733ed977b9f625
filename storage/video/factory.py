"""Selects the probe and the reader for each kind of source. PyAV and decord load on first use."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .images import (
    ImageSequenceReader,
    choose_image_rendering,
    image_needs_color_management,
    probe_images,
)
from .integrity import compute_fingerprint, verify_source, write_checksum
from .source import (
    FrameReader,
    Progress,
    VideoSource,
    is_image_source,
    list_source_files,
    translate_os_errors,
)

if TYPE_CHECKING:
    from .decoder import FrameDecoder

# decord reads the whole file each time it opens it, and may queue most of it in memory on a seek.
MAX_DECORD_BYTES = 256 * 2**20


def probe(path: Path, index_folder: Path, progress: Progress) -> VideoSource:
    """Validate and index a video.

    Args:
        path: A video file, a directory of frames or one image.
        index_folder: Directory for the frame index and the checksum file. Created if missing.
        progress: Called with the name of the current stage and its completed fraction.

    Returns:
        The video's metadata, for `open_reader`.

    Raises:
        VideoError: `path` is missing, unsupported, truncated or exceeds `MAX_SIDE` or
            `MAX_FRAMES`, or the frame index cannot be written.
    """
    path, index_directory = path.absolute(), index_folder.absolute()
    fingerprint = compute_fingerprint(path)
    if is_image_source(path):
        source = probe_images(path, index_directory, fingerprint, progress)
    else:
        from .indexer import probe_file

        source = probe_file(path, index_directory, fingerprint, progress)
    write_checksum(source, progress)
    return source


def probe_rendering(source: VideoSource) -> VideoSource:
    """Return `source` with the rendering that `probe` chooses, without indexing it again."""
    verify_source(source)
    if is_image_source(source.path):
        return replace(source, rendering=choose_image_rendering(list_source_files(source.path)))
    from .conversion import needs_color_management
    from .indexer import choose_file_rendering

    with closing(_open_decoder(source)) as decoder:
        first_frame = decoder.decode_frame(0)
        return replace(
            source,
            rendering=choose_file_rendering(decoder, first_frame, source.frame_count),
            decord_exact=source.decord_exact and not needs_color_management(first_frame),
        )


def lacks_color_management(source: VideoSource) -> bool:
    """Return whether `source` has no colour management, although its first frame needs it."""
    if source.rendering.is_color_managed:
        return False
    verify_source(source)
    if is_image_source(source.path):
        return image_needs_color_management(list_source_files(source.path)[0])
    from .conversion import needs_color_management

    with closing(_open_decoder(source)) as decoder:
        return needs_color_management(decoder.decode_frame(0))


def open_reader(source: VideoSource) -> FrameReader:
    """Open a reader that is safe in any process. Rebuilds the frame index if it is missing.

    Args:
        source: A video returned by `probe`.

    Returns:
        A thread-safe reader.

    Raises:
        VideoError: The video is missing or has changed since `probe`.
    """
    if is_image_source(source.path):
        return ImageSequenceReader(source)
    from .pyav_reader import PyAvReader

    return PyAvReader(source)


def open_web_reader(source: VideoSource) -> FrameReader:
    """Open a reader that uses decord for short seeks where that is frame-exact.

    Never call this in a process that imports torch: decord crashes it.

    Args:
        source: A video returned by `probe`.

    Returns:
        A thread-safe reader with the same pixels as `open_reader(source)`.

    Raises:
        VideoError: The video is missing or has changed since `probe`.
    """
    with translate_os_errors(source.path):
        use_decord = source.decord_exact and source.path.stat().st_size <= MAX_DECORD_BYTES
    if use_decord:
        from .decord_reader import DecordReader

        return DecordReader(source)
    return open_reader(source)


def _open_decoder(source: VideoSource) -> FrameDecoder:
    from .decoder import FrameDecoder
    from .indexer import load_or_rebuild_index

    return FrameDecoder(source.path, load_or_rebuild_index(source))
