"""Reverse reading: decodes a batch of frames forward onto a stack, then pops them.

The stack is in memory. For a long GOP it spills to disk, to avoid decoding the GOP many times.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import av
import numpy as np

from ..errors import VideoError
from .container import plane_to_array
from .decoder import FrameDecoder
from .index import FrameIndex

REVERSE_MEMORY_BYTES = 256 * 2**20
REVERSE_DISK_BYTES = 8 * 2**30
_MAX_FREE_DISK_FRACTION = 0.25
# Each batch is decoded from the start of its GOP. Up to this many passes cost less than spilling.
_MAX_DECODE_PASSES = 4
_COLOR_ATTRIBUTES = ("colorspace", "color_range", "color_trc", "color_primaries")


@dataclass(frozen=True, slots=True, kw_only=True)
class _SpilledFrame:
    offset: int  # in the file
    width: int
    height: int
    format_name: str
    color_attributes: dict[str, int]
    plane_shapes: list[tuple[int, ...]]  # (height, stride) of each plane


class DiskFrameStack:
    """A stack of decoded frames in a file. It stores the raw planes, half the size of RGB."""

    def __init__(self, file: IO[bytes]) -> None:
        """Use `file`, which must be open for reading and writing."""
        self._file = file
        self._spilled_frames: list[_SpilledFrame] = []

    def append(self, frame: av.VideoFrame) -> None:
        """Push `frame`. Named like `list.append`, so that the two stacks are interchangeable."""
        planes = [plane_to_array(plane) for plane in frame.planes]
        self._spilled_frames.append(
            _SpilledFrame(
                offset=self._file.tell(),
                width=frame.width,
                height=frame.height,
                format_name=frame.format.name,
                color_attributes={name: getattr(frame, name) for name in _COLOR_ATTRIBUTES},
                plane_shapes=[plane.shape for plane in planes],
            )
        )
        self._file.writelines(plane.data for plane in planes)

    def pop(self) -> av.VideoFrame:
        """Remove and return the last frame pushed."""
        spilled = self._spilled_frames.pop()
        frame = av.VideoFrame(spilled.width, spilled.height, spilled.format_name)
        for name, value in spilled.color_attributes.items():
            setattr(frame, name, value)
        self._file.seek(spilled.offset)
        for plane, (height, stride) in zip(frame.planes, spilled.plane_shapes, strict=True):
            rows = np.frombuffer(self._file.read(height * stride), np.uint8).reshape(height, stride)
            destination = plane_to_array(plane)
            row_bytes = min(stride, destination.shape[1])  # the strides differ only in padding
            destination[:, :row_bytes] = rows[:, :row_bytes]
        self._file.seek(spilled.offset)
        return frame


def iter_frames_reversed(
    decoder: FrameDecoder, index: FrameIndex, frame_indices: range, spill_directory: Path
) -> Iterator[av.VideoFrame]:
    """Yield the frames at `frame_indices`, a range with a negative step."""
    memory_capacity = index.get_frame_capacity(REVERSE_MEMORY_BYTES)
    is_first_batch = True  # many callers stop within a few frames, so the first never spills
    while frame_indices:
        gop_start = index.find_gop_start(frame_indices[0])
        gop = range(frame_indices[0], max(gop_start - 1, frame_indices.stop), frame_indices.step)
        if (
            is_first_batch
            or len(gop) <= memory_capacity
            or gop[0] - gop_start < _MAX_DECODE_PASSES * memory_capacity
        ):
            batch = gop[:memory_capacity]
            yield from _reverse_through_stack([], decoder, batch)
        else:
            with _open_disk_stack(spill_directory) as (stack, budget_bytes):
                batch = gop[: index.get_frame_capacity(budget_bytes)]
                yield from _reverse_through_stack(stack, decoder, batch)
        frame_indices, is_first_batch = frame_indices[len(batch) :], False


def _reverse_through_stack(
    stack: list[av.VideoFrame] | DiskFrameStack, decoder: FrameDecoder, batch: range
) -> Iterator[av.VideoFrame]:
    for frame_index in reversed(batch):
        stack.append(decoder.decode_frame(frame_index))
    for _ in batch:
        yield stack.pop()


@contextmanager
def _open_disk_stack(directory: Path) -> Iterator[tuple[DiskFrameStack, int]]:
    """Yield a stack in `directory` and its budget in bytes.

    The system's temporary directory is unsuitable, because it is often backed by memory.
    """
    try:
        directory.mkdir(parents=True, exist_ok=True)
        free_bytes = shutil.disk_usage(directory).free
        budget_bytes = min(REVERSE_DISK_BYTES, int(free_bytes * _MAX_FREE_DISK_FRACTION))
        with tempfile.TemporaryFile(dir=directory) as file:
            yield DiskFrameStack(file), budget_bytes
    except OSError as error:
        raise VideoError(
            f"Cannot write decoded frames to {directory}: {error.strerror}."
        ) from error
