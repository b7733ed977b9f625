"""The frame index, which maps a file's packets to frame indices, and its `.npz` file.

A seek point is a packet at which decoding can start: the first packet, or one with the key flag. A
group of pictures (GOP) is the frames from one seek point up to the next.
"""

from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from ..errors import VideoError
from ..files import atomic_write
from .container import Orientation

INDEX_VERSION = 2  # part of the file name; increment it when `PACKET_DTYPE` or the keys change
UNKNOWN = -1  # the position of a packet that has none, or the frame of one that outputs none
PACKET_DTYPE = np.dtype(
    [
        ("position", "i8"),  # byte offset in the file
        ("size", "i4"),
        ("timestamp", "i8"),  # the seek target, in the stream's time base
        ("key", "?"),
        ("frame", "i4"),
        ("checksum", "u4"),  # of the decoded frame; 0 if the index was built without decoding
    ]
)


@dataclass(frozen=True)
class FrameIndex:
    """The packet table of one video file, with lookups for seeking."""

    packets: NDArray[np.void]  # of `PACKET_DTYPE`, in file order
    orientation: Orientation
    frame_bytes: int  # size of the first decoded frame

    @cached_property
    def frame_count(self) -> int:
        """The number of frames that a sequential decode outputs."""
        return int(self.packets["frame"].max()) + 1

    @cached_property
    def seek_point_packets(self) -> NDArray[np.intp]:
        """The packet index of each seek point."""
        return np.append(0, np.flatnonzero(self.packets["key"] & (self.packets["frame"] > 0)))

    @cached_property
    def seek_point_frames(self) -> NDArray[np.intp]:
        """The index of the first frame that each seek point outputs."""
        return np.append(0, self.packets["frame"][self.seek_point_packets[1:]])

    def get_frame_capacity(self, budget_bytes: int) -> int:
        """Return how many decoded frames fit in `budget_bytes`, at least 1."""
        return max(budget_bytes // self.frame_bytes, 1)

    def find_seek_point(self, frame_index: int) -> int:
        """Return the index of the last seek point at or before `frame_index`."""
        return int(self.seek_point_frames.searchsorted(frame_index, side="right")) - 1

    def find_gop_start(self, frame_index: int) -> int:
        """Return the first frame of the GOP that contains `frame_index`."""
        return int(self.seek_point_frames[self.find_seek_point(frame_index)])

    def find_packet(self, position: int | None, size: int) -> int | None:
        """Return the index of the packet with this position and size, if there is exactly one."""
        if position is None:
            return None
        order, positions = self._position_lookup
        start, stop = positions.searchsorted(position), positions.searchsorted(position, "right")
        candidates = order[start:stop]
        matches = candidates[self.packets["size"][candidates] == size]
        return int(matches[0]) if len(matches) == 1 else None

    @cached_property
    def _position_lookup(self) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
        """The packet indices sorted by position, and their positions."""
        order = np.argsort(self.packets["position"], kind="stable")
        return order, self.packets["position"][order]


def save_index(index: FrameIndex, directory: Path, fingerprint: str) -> None:
    """Write the index file atomically, creating `directory` if it is missing."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with atomic_write(_get_index_path(directory, fingerprint)) as temporary_path:
            np.savez(
                temporary_path,
                packets=index.packets,
                orientation=astuple(index.orientation),
                frame_bytes=index.frame_bytes,
            )
    except OSError as error:
        raise VideoError(f"Cannot write a frame index in {directory}: {error.strerror}.") from error


def load_index(directory: Path, fingerprint: str) -> FrameIndex | None:
    """Read the index file. Return None if it is missing, or damaged as its ZIP CRC shows."""
    try:
        with _get_index_path(directory, fingerprint).open("rb") as file, np.load(file) as archive:
            orientation = Orientation(*archive["orientation"].tolist())
            return FrameIndex(archive["packets"], orientation, int(archive["frame_bytes"]))
    except OSError, ValueError, EOFError, KeyError, BadZipFile:
        return None


def _get_index_path(directory: Path, fingerprint: str) -> Path:
    return directory / f"{fingerprint}.v{INDEX_VERSION}.npz"
