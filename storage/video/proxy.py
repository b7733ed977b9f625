"""Proxy frames: low-resolution copies of the frames too far into a GOP to decode quickly.

The editor shows a proxy frame only until the exact frame is ready. They are stored in chunks, each
a short video, in `<pixel key>.drafts/` beside the frame index. This module reads the chunks and
schedules `proxy_writer`, which writes them in a subprocess.
"""

import os
import pickle
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock, Thread
from typing import NamedTuple

import av
import numpy as np

from ..errors import VideoError
from .container import Orientation, open_container
from .conversion import RgbConverter
from .index import load_index
from .integrity import verify_source
from .pool import DEFAULT_POOL_SIZE
from .rendering import UNMANAGED_RENDERING
from .source import Image, VideoSource

CHUNK_FRAMES = 32
MAX_FAST_JUMP_PIXELS = 64 * 1920 * 1080  # a jump that decodes at most this many needs no proxy
PROXY_DIRECTORY_SUFFIX = ".drafts"
_MAX_PROXY_SIDE = 960
_CHUNKS_PER_BATCH = 64  # for one writer process, rounded up to the end of a GOP
_RETRY_DELAY_SECONDS = 120  # after a batch that wrote nothing, as on a full disk
_MAX_NICENESS = 19


class _ProxyPlan(NamedTuple):
    gop_start_by_chunk: dict[int, int]  # keyed by the first frame of each chunk that is needed
    orientation: Orientation


class ProxyManager:
    """Reads proxy frames, and has the missing ones written in the background. Thread-safe.

    One writer runs at a time. After each batch, the most recently requested video goes next.
    """

    def __init__(self) -> None:
        """Create an idle manager. Its thread starts at the first request."""
        self._queue: list[VideoSource] = []  # most recently requested last
        self._retry_times: dict[VideoSource, float] = {}  # by `time.monotonic`
        self._lock = Lock()
        self._thread: Thread | None = None
        self._writer: subprocess.Popen[bytes] | None = None

    def read_frame(self, source: VideoSource, frame_index: int) -> Image | None:
        """Return the proxy frame, and queue the video's missing chunks.

        Return None if the frame needs no proxy or has none yet, or the video is missing or changed.
        """
        with suppress(OSError, VideoError, av.FFmpegError):
            if (plan := _load_plan(source)).gop_start_by_chunk:
                verify_source(source)
                self._enqueue_source(source)
                return _read_proxy_frame(source, frame_index, plan.orientation)
        return None

    def close(self) -> None:
        """Clear the queue and kill the running writer."""
        with self._lock:
            self._queue = []
            if self._writer:
                self._writer.kill()

    def _enqueue_source(self, source: VideoSource) -> None:
        get_proxy_directory(source).mkdir(exist_ok=True)
        get_proxy_directory(source).touch()  # eviction goes by modification time
        if time.monotonic() < self._retry_times.get(source, 0):
            return
        with self._lock:
            self._queue = [*(queued for queued in self._queue if queued != source), source]
            if not self._thread:
                self._thread = Thread(target=self._process_queue, daemon=True)
                self._thread.start()

    def _process_queue(self) -> None:
        while source := self._get_next_source():
            with suppress(OSError):  # the video may have been removed
                if chunk_starts := _select_next_chunks(source):
                    if self._run_writer(source, chunk_starts):
                        continue
                    self._retry_times[source] = time.monotonic() + _RETRY_DELAY_SECONDS
            with self._lock:
                self._queue = [queued for queued in self._queue if queued != source]

    def _get_next_source(self) -> VideoSource | None:
        with self._lock:
            if self._queue:
                return self._queue[-1]
            self._thread = None
            return None

    def _run_writer(self, source: VideoSource, chunk_starts: list[int]) -> bool:
        """Write one batch in a subprocess, and return whether it wrote at least one chunk.

        A low-priority thread is no alternative: it could be descheduled while it holds the GIL.
        """
        self._writer = writer = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.proxy_writer"],
            stdin=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
        with suppress(OSError):  # some sandboxes forbid it
            _lower_priority(writer.pid)
        writer.communicate(pickle.dumps((source, chunk_starts)))
        return get_chunk_path(source, chunk_starts[0]).exists()


def get_proxy_directory(source: VideoSource) -> Path:
    """Return the directory of the video's chunks."""
    return source.index_directory / f"{source.pixel_key}{PROXY_DIRECTORY_SUFFIX}"


def get_chunk_path(source: VideoSource, chunk_start: int) -> Path:
    """Return the path of the chunk whose first frame is `chunk_start`."""
    return get_proxy_directory(source) / f"{chunk_start}.mkv"


def get_proxy_size(source: VideoSource) -> tuple[int, int]:
    """Return the upright (width, height) of a proxy frame. The codec requires both to be even."""
    half_scale = min(1, _MAX_PROXY_SIDE / max(source.width, source.height)) / 2
    return (
        2 * max(1, round(source.width * half_scale)),
        2 * max(1, round(source.height * half_scale)),
    )


def remove_proxy_directory(directory: Path) -> None:
    """Delete a proxy directory, if it exists, even while a writer is running."""
    with suppress(OSError):
        # Rename it first. Otherwise a writer could add a chunk, and the removal would fail.
        shutil.rmtree(directory.rename(directory.with_stem(uuid.uuid4().hex)))


@lru_cache(DEFAULT_POOL_SIZE)
def _load_plan(source: VideoSource) -> _ProxyPlan:
    index = load_index(source.index_directory, source.fingerprint)
    if index is None:
        # Images have no index. A missing one is rebuilt later, so raise: errors are not cached.
        raise FileNotFoundError
    frame_indices = np.arange(index.frame_count)
    seek_points = index.seek_point_frames.searchsorted(frame_indices, side="right") - 1
    gop_starts = index.seek_point_frames[seek_points]
    max_fast_offset = MAX_FAST_JUMP_PIXELS / (source.width * source.height)
    slow_frames = frame_indices[frame_indices - gop_starts > max_fast_offset]
    chunk_starts = np.unique(slow_frames - slow_frames % CHUNK_FRAMES)
    chunks = zip(chunk_starts.tolist(), gop_starts[chunk_starts].tolist(), strict=True)
    return _ProxyPlan(dict(chunks), index.orientation)


def _select_next_chunks(source: VideoSource) -> list[int]:
    """Return the next batch of missing chunks. It ends with a GOP, so none is decoded twice."""
    gop_start_by_chunk = _load_plan(source).gop_start_by_chunk
    written_stems = {path.stem for path in get_proxy_directory(source).iterdir()}
    missing_chunks = [start for start in gop_start_by_chunk if str(start) not in written_stems]
    gop_starts = {gop_start_by_chunk[start] for start in missing_chunks[:_CHUNKS_PER_BATCH]}
    return [start for start in missing_chunks if gop_start_by_chunk[start] in gop_starts]


def _read_proxy_frame(
    source: VideoSource, frame_index: int, orientation: Orientation
) -> Image | None:
    offset = frame_index % CHUNK_FRAMES
    with open_container(get_chunk_path(source, frame_index - offset)) as container:
        for frame in container.decode(video=0):
            if frame.time == offset:  # chunks are encoded at one frame a second
                # The writer has applied the video's rendering.
                convert = RgbConverter(*get_proxy_size(source), orientation, UNMANAGED_RENDERING)
                return convert(frame)
    return None


def _lower_priority(process_id: int) -> None:
    if sys.platform == "linux":
        os.sched_setscheduler(process_id, os.SCHED_IDLE, os.sched_param(0))
        # With autogrouping, Linux first divides CPU time between sessions, and the browser has
        # its own.
        Path(f"/proc/{process_id}/autogroup").write_text(str(_MAX_NICENESS))
    elif sys.platform != "win32":
        os.setpriority(os.PRIO_PROCESS, process_id, _MAX_NICENESS)
