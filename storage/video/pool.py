"""An LRU pool of open readers."""

import math
from collections.abc import Callable
from threading import Lock

from cachetools import LRUCache

from .factory import open_reader
from .source import FrameReader, VideoSource

DEFAULT_POOL_SIZE = 3


class ReaderPool:
    """Keeps the readers of the most recently used videos open. Thread-safe.

    Closing a reader only releases its resources, so one that is evicted while in use keeps working.

    Attributes:
        size: The maximum number of open readers. A change applies at the next call.
    """

    def __init__(self, open: Callable[[VideoSource], FrameReader] = open_reader) -> None:
        """Create an empty pool.

        Args:
            open: Opens the reader of a source that is not in the pool.
        """
        self.size = DEFAULT_POOL_SIZE
        self._open_reader = open
        # `__call__` evicts, because `size` can change and an evicted reader must be closed.
        self._readers: LRUCache[VideoSource, FrameReader] = LRUCache(math.inf)
        self._lock = Lock()

    def __call__(self, source: VideoSource) -> FrameReader:
        """Return the reader of `source`, and close the least recently used beyond `size`.

        Args:
            source: A video returned by `probe`.

        Returns:
            A reader that all callers share.

        Raises:
            VideoError: The video is missing or has changed since `probe`.
        """
        # Opening may rebuild an index and closing waits for a read, so both run outside the lock.
        with self._lock:
            candidate = self._readers.get(source)
        candidate = candidate or self._open_reader(source)
        with self._lock:
            reader = self._readers.setdefault(source, candidate)
            excess_count = len(self._readers) - self.size
            unused_readers = [self._readers.popitem()[1] for _ in range(excess_count)]
        if candidate is not reader:  # another thread opened the same source first
            unused_readers.append(candidate)
        for unused_reader in unused_readers:
            unused_reader.close()
        return reader

    def close_readers(self, fingerprint: str) -> None:
        """Close and remove the readers of one video, so that Windows can delete its file.

        Args:
            fingerprint: The `fingerprint` of the video's source.
        """
        with self._lock:
            sources = [source for source in self._readers if source.fingerprint == fingerprint]
            readers = [self._readers.pop(source) for source in sources]
        for reader in readers:
            reader.close()

    def close(self) -> None:
        """Close and remove every reader. The pool remains usable."""
        with self._lock:
            readers = list(self._readers.values())
            self._readers.clear()
        for reader in readers:
            reader.close()
