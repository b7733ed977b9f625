"""The PyAV reader of video files, and its cache of decoded frames."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from threading import Lock

import av
from cachetools import LRUCache

from .conversion import RgbConverter
from .decoder import FrameDecoder
from .index import FrameIndex
from .indexer import load_or_rebuild_index
from .integrity import SourceValidator
from .reverse import iter_frames_reversed
from .source import Image, VideoSource

CACHE_BYTES = 192 * 2**20
MAX_CACHED_FRAMES = 256
# A read within this distance of the previous one is a step, and any other is a jump. It covers the
# editor's step of ten frames, and playback requests that arrive out of order.
MAX_STEP_FRAMES = 16
_FRAMES_CACHED_PER_JUMP = 4


class PyAvReader:
    """A `FrameReader` for any video file. Opens the file at the first read after each `close`."""

    def __init__(self, source: VideoSource) -> None:
        """Verify `source` and load its frame index, rebuilding it if it is missing or damaged."""
        self._source = source
        self._validator = SourceValidator(source)
        self._index = load_or_rebuild_index(source)
        self._lock = Lock()
        self._convert_to_rgb = self._create_converter()
        self._cache: FrameCache | None = None
        self._previous_index: int | None = None

    def frame(self, index: int) -> Image:
        """Read one frame through the cache."""
        self._validator.validate_read(range(index, index + 1))
        with self._lock:
            previous_index, self._previous_index = self._previous_index, index
            is_step = previous_index is not None and abs(index - previous_index) <= MAX_STEP_FRAMES
            if is_step or (self._cache and index in self._cache):
                return self._read_cached(index, is_jump=False)
            return self._read_after_jump(index)

    def frames(self, indices: range) -> Iterator[Image]:
        """Read a range with a separate decoder, so that `frame` keeps its position and cache."""
        self._validator.validate_read(indices)
        return self._iter_frames(indices)

    def close(self) -> None:
        """Release the decoder and the cache of `frame`. Iterators from `frames` remain valid."""
        with self._lock:
            self._release_decoders()

    def _read_after_jump(self, index: int) -> Image:
        return self._read_cached(index, is_jump=True)

    def _read_cached(self, index: int, *, is_jump: bool) -> Image:
        self._cache = self._cache or FrameCache(self._source.path, self._index)
        return self._convert_to_rgb(self._cache.get_frame(index, is_jump=is_jump))

    def _release_decoders(self) -> None:
        if self._cache:
            self._cache.close()
        self._cache = None

    def _iter_frames(self, indices: range) -> Iterator[Image]:
        with closing(FrameDecoder(self._source.path, self._index)) as decoder:
            if indices.step > 0:
                frames: Iterator[av.VideoFrame] = map(decoder.decode_frame, indices)
            else:
                spill_directory = self._source.index_directory
                frames = iter_frames_reversed(decoder, self._index, indices, spill_directory)
            yield from map(self._create_converter(), frames)

    def _create_converter(self) -> RgbConverter:
        source = self._source
        return RgbConverter(source.width, source.height, self._index.orientation, source.rendering)


class FrameCache:
    """An LRU cache of decoded frames, and the decoder that adds to them. Not thread-safe."""

    def __init__(self, path: Path, index: FrameIndex) -> None:
        """Open the video file at `path`, whose frame index is `index`."""
        self._decoder = FrameDecoder(path, index)
        self._capacity = min(index.get_frame_capacity(CACHE_BYTES), MAX_CACHED_FRAMES)
        self._frames: LRUCache[int, av.VideoFrame] = LRUCache(self._capacity)

    def __contains__(self, frame_index: int) -> bool:
        """Return whether the frame is cached."""
        return frame_index in self._frames

    def get_frame(self, frame_index: int, *, is_jump: bool) -> av.VideoFrame:
        """Return the frame. On a miss, also cache the frames decoded just before it."""
        if frame_index not in self._frames:
            start = self._find_first_frame_to_cache(frame_index, is_jump=is_jump)
            for decoded_index in range(start, frame_index + 1):
                self._frames[decoded_index] = self._decoder.decode_frame(decoded_index)
        return self._frames[frame_index]

    def close(self) -> None:
        """Close the decoder."""
        self._decoder.close()

    def _find_first_frame_to_cache(self, frame_index: int, *, is_jump: bool) -> int:
        next_index = self._decoder.next_frame_index
        if next_index is not None and 0 <= frame_index - next_index <= MAX_STEP_FRAMES:
            return next_index
        # One backward step predicts more, so cache every frame that must be decoded anyway.
        frame_count = _FRAMES_CACHED_PER_JUMP if is_jump else self._capacity
        return max(frame_index - frame_count + 1, self._decoder.find_decode_start(frame_index))
