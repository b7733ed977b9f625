"""Sizing of the video reader pool by the number of people who are using a server."""

import math
import threading
import time
from collections.abc import Callable

from cachetools import TTLCache

from annotator.storage.video import ReaderPool

IDLE_TIMEOUT_SECONDS = 3600


class ActiveUsers:
    """Keeps one more reader open for each further active user, who may watch another video."""

    def __init__(
        self, reader_pool: ReaderPool, *, timer: Callable[[], float] = time.monotonic
    ) -> None:
        self._reader_pool = reader_pool
        self._single_user_pool_size = reader_pool.size
        self._names = TTLCache[str, None](math.inf, IDLE_TIMEOUT_SECONDS, timer)
        self._lock = threading.Lock()

    def record_request(self, name: str) -> None:
        """Count the user `name` as active for `IDLE_TIMEOUT_SECONDS`, and resize the pool.

        It closes no reader and does no I/O, so it may be called on an event loop.
        """
        with self._lock:
            self._names[name] = None
            self._reader_pool.size = self._single_user_pool_size + len(self._names) - 1
