"""The server's progress and the project's latest changes, which the event stream sends to pages."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from anyio import to_thread

from annotator.context import ProjectContext
from annotator.editing.history import get_changed_videos, get_last_change_id
from annotator.storage.video import Progress

# The id of each video's last change. The key None is for changes that may affect any video.
type _ChangeIdsByVideo = dict[int | None, int]


class ServerStatus:
    """What the server is doing, as shown in the terminal and in every page.

    Attributes:
        progress: The current message, which is empty when idle, and the fraction finished.
        model_error: Why the models could not be loaded, if they could not.
        is_shutting_down: Tells the event streams to end.
    """

    def __init__(self, terminal_progress: Progress) -> None:
        self.progress: tuple[str, float | None] = ("", None)
        self.model_error: str | None = None
        self.is_shutting_down = False
        self._terminal_progress = terminal_progress

    def report_progress(self, message: str, fraction: float | None) -> None:
        """Show progress in the terminal and in the pages."""
        self.progress = (message, None if fraction is None else round(fraction, 2))
        self._terminal_progress(message, fraction)
        if message.startswith("Loading"):
            self.model_error = None  # loading is being retried

    @contextmanager
    def clear_on_exit(self) -> Iterator[None]:
        """Clear the progress display when the block ends."""
        try:
            yield
        finally:
            self.report_progress("", None)


class ChangeMonitor:
    """Polls the change log on behalf of all event streams, since other processes write to it."""

    def __init__(self, context: ProjectContext) -> None:
        self._context = context
        self._last_change_id = 0
        self._change_ids_by_video: _ChangeIdsByVideo = {}
        self._polled_at = 0.0

    async def poll_last_change_id(self, max_age_seconds: float) -> int:
        """Return the id of the last change, querying at most once in `max_age_seconds`."""
        if time.monotonic() - self._polled_at >= max_age_seconds:
            self._polled_at = math.inf  # one query at a time, so that results arrive in order
            try:
                self._last_change_id, change_ids = await to_thread.run_sync(self._read_changes)
                self._change_ids_by_video |= change_ids
            finally:
                self._polled_at = time.monotonic()
        return self._last_change_id

    def get_videos_changed_after(self, change_id: int | None) -> list[int] | None:
        """Return the ids of the videos that changed after `change_id`, or None if any may have."""
        if (
            change_id is None
            or change_id > self._last_change_id
            or self._change_ids_by_video.get(None, 0) > change_id
        ):
            return None
        return [
            video_id
            for video_id, last_change_id in self._change_ids_by_video.items()
            if video_id and last_change_id > change_id
        ]

    def _read_changes(self) -> tuple[int, _ChangeIdsByVideo]:
        last_change_id = get_last_change_id(self._context)
        if 0 < self._last_change_id <= last_change_id:
            return last_change_id, get_changed_videos(self._context, self._last_change_id)
        return last_change_id, {None: last_change_id}
