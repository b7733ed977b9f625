"""The web server's reader. Never import this in a process that imports torch: decord crashes it."""

import sys

from .pyav_reader import PyAvReader
from .source import Image, VideoSource

# On import, decord loads every CUDA library installed with torch: 600 MB that it never uses.
sys.modules["nvidia"] = None  # type: ignore[assignment]
try:
    import decord
finally:
    del sys.modules["nvidia"]

# decord converts every frame from the start of the GOP to the target to RGB.
MAX_PIXELS_PER_JUMP = 16 * 1920 * 1080


class DecordReader(PyAvReader):
    """A `PyAvReader` that uses decord for jumps that land near the start of a GOP.

    decord cannot keep its position between requests without decoding the rest of the file into
    memory, so playback and stepping use PyAV.
    """

    def __init__(self, source: VideoSource) -> None:
        """Verify `source`, which must be `decord_exact`. decord opens it at the first jump."""
        super().__init__(source)
        self._decord: decord.VideoReader | None = None

    def _read_after_jump(self, index: int) -> Image:
        gop_start = self._index.find_gop_start(index)
        if (index - gop_start) * self._source.width * self._source.height <= MAX_PIXELS_PER_JUMP:
            try:
                return self._decode_with_decord(gop_start, index)
            except decord.DECORDError, decord.DECORDLimitReachedError:
                # decord also fails on a damaged packet that it only read ahead to, so try PyAV.
                self._decord = None
        return super()._read_after_jump(index)

    def _decode_with_decord(self, gop_start: int, index: int) -> Image:
        reader = self._decord = self._decord or decord.VideoReader(str(self._source.path))
        # `reader[index]` is inexact: its frame skipping times out when the decoder is slow, and it
        # then returns an earlier frame.
        reader.seek_accurate(gop_start)
        for _ in range(index - gop_start):
            reader.next()
        frame = reader.next()
        reader.seek(0)  # stops the read-ahead
        image: Image = frame.asnumpy()
        return image

    def _release_decoders(self) -> None:
        super()._release_decoders()
        self._decord = None
