"""The subprocess that encodes proxy chunks.

Run as a module, it reads one pickled `(source, chunk_starts)` from standard input, writes those
chunks and exits.
"""

import io
import os
import pickle
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

import av
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ..errors import VideoError
from ..files import atomic_write
from .container import Orientation
from .conversion import RgbConverter, infer_colorspace, needs_rgb_processing
from .decoder import FrameDecoder
from .index import load_index
from .integrity import SourceValidator
from .proxy import (
    CHUNK_FRAMES,
    PROXY_DIRECTORY_SUFFIX,
    get_chunk_path,
    get_proxy_directory,
    get_proxy_size,
    remove_proxy_directory,
)
from .source import VideoSource

MAX_PROXY_BYTES = 4 * 2**30  # for a whole project; also the disk space that is left free
_BATCH_BYTES = 2**28  # made available for each batch by evicting other videos' proxies
_ENCODER_OPTIONS = {"qmin": "6", "qmax": "6", "g": str(CHUNK_FRAMES), "threads": "1"}


class _FrameDownscaler:
    """Converts decoded frames to YUV 4:2:0 at the proxy size, with the video's rendering."""

    def __init__(self, source: VideoSource, orientation: Orientation) -> None:
        self._is_color_managed = source.rendering.is_color_managed
        self._source_size = orientation.apply_to_size(source.width, source.height)
        self._proxy_size = orientation.apply_to_size(*get_proxy_size(source))
        self._convert_to_rgb = RgbConverter(*self._proxy_size, Orientation(), source.rendering)
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._is_color_managed:
            frame.colorspace = infer_colorspace(frame, *self._source_size)
            if needs_rgb_processing(frame):
                return self._reformatter.reformat(
                    av.VideoFrame.from_ndarray(self._convert_to_rgb(frame), "rgb24"),
                    format="yuv420p",
                    dst_colorspace=Colorspace.ITU709,
                    dst_color_range=ColorRange.MPEG,
                    threads=1,
                )
        return self._reformatter.reformat(
            frame, *self._proxy_size, "yuv420p", interpolation="AREA", threads=1
        )


def write_chunks(source: VideoSource, chunk_starts: Sequence[int]) -> None:
    """Write the chunks. Stop early if the disk budget is spent or the parent process has exited."""
    parent_id, validator = os.getppid(), SourceValidator(source)
    budget_bytes = _evict_proxies(get_proxy_directory(source))
    if not (index := load_index(source.index_directory, source.fingerprint)):
        return
    downscale = _FrameDownscaler(source, index.orientation)
    with closing(FrameDecoder(source.path, index)) as decoder:
        for chunk_start in chunk_starts:
            frame_indices = range(chunk_start, min(chunk_start + CHUNK_FRAMES, source.frame_count))
            chunk = _encode_chunk(map(downscale, _decode_until_error(decoder, frame_indices)))
            validator.validate_read(frame_indices)  # the file may have changed during decoding
            budget_bytes -= len(chunk)
            if budget_bytes < 0 or os.getppid() != parent_id:
                return
            with atomic_write(get_chunk_path(source, chunk_start), fsync=True) as temporary_path:
                temporary_path.write_bytes(chunk)


def _decode_until_error(decoder: FrameDecoder, frame_indices: range) -> Iterator[av.VideoFrame]:
    with suppress(VideoError):
        yield from map(decoder.decode_frame, frame_indices)


def _encode_chunk(frames: Iterator[av.VideoFrame]) -> bytes:
    """Encode `frames` as MPEG-4 Part 2 in Matroska, at one frame a second.

    At this size it is as fast and as small as x264's fastest preset, and every FFmpeg build has it.
    """
    buffer = io.BytesIO()
    with av.open(buffer, "w", "matroska") as container:
        stream = container.add_stream("mpeg4", 1, _ENCODER_OPTIONS)
        encoder = stream.codec_context
        for offset, frame in enumerate(frames):
            if not offset:
                encoder.width, encoder.height = frame.width, frame.height
                encoder.colorspace, encoder.color_range = frame.colorspace, frame.color_range
            frame.pts, frame.time_base, frame.pict_type = offset, Fraction(1), PictureType.NONE
            container.mux(stream.encode(frame))
        if encoder.is_open:
            container.mux(stream.encode(None))
    return buffer.getvalue()


def _evict_proxies(active_directory: Path) -> int:
    """Delete other videos' proxies, least recently used first, and return the bytes available."""
    directories = active_directory.parent.glob(f"*{PROXY_DIRECTORY_SUFFIX}")
    sizes = {
        directory: sum(map(os.path.getsize, directory.iterdir()))
        for directory in sorted(directories, key=os.path.getmtime)
    }
    for directory in list(sizes):
        if directory != active_directory and MAX_PROXY_BYTES - sum(sizes.values()) < _BATCH_BYTES:
            remove_proxy_directory(directory)
            del sizes[directory]
    free_bytes = shutil.disk_usage(active_directory).free
    return min(MAX_PROXY_BYTES - sum(sizes.values()), free_bytes - MAX_PROXY_BYTES)


if __name__ == "__main__":
    # If the video is removed or changed, or the disk fills up, jumps work without proxy frames.
    with suppress(OSError, VideoError):
        write_chunks(*pickle.load(sys.stdin.buffer))
