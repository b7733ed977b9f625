"""Frame-exact seeking and decoding.

Timestamps can restart, repeat or be missing, so they only steer a seek. The position and size of
the packets that follow it identify where it landed.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import av
from av.format import Flags
from av.video.stream import VideoStream

from .container import (
    compute_frame_checksum,
    is_intra_frame,
    iter_packets,
    open_container,
    select_video_stream,
    translate_ffmpeg_errors,
)
from .index import UNKNOWN, FrameIndex
from .source import make_read_error

IndexedPackets = Iterator[tuple[int, "av.Packet[VideoStream]"]]  # (packet index, packet)

_UNRELIABLE_TIMESTAMP_FLAGS = Flags.ts_discont.value | Flags.no_timestamps.value


class FrameDecoder:
    """Decodes frames by index, and seeks only when that saves work. Not thread-safe.

    Attributes:
        next_frame_index: The frame that the decoder outputs next, or None if a seek is needed.
    """

    def __init__(self, path: Path, index: FrameIndex) -> None:
        """Open the video file at `path`, whose frame index is `index`."""
        self._path = path
        self._index = index
        self._seeker = PacketSeeker(path, index)
        self._decoded_frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
        self._target_index = 0
        self._started_at_intra_frame = False  # refers to the latest seek
        self.next_frame_index: int | None = None
        if self._seeker.stream.codec_context.pix_fmt == "pal8":
            self.decode_frame(0)  # only the first packet carries the palette

    def find_decode_start(self, frame_index: int) -> int:
        """Return the first frame that must be decoded to reach `frame_index`."""
        gop_start = self._index.find_gop_start(frame_index)
        if self.next_frame_index is not None and gop_start <= self.next_frame_index <= frame_index:
            return self.next_frame_index
        return gop_start

    def decode_frame(self, frame_index: int) -> av.VideoFrame:
        """Return the frame at `frame_index`, or raise VideoError if it cannot be decoded."""
        with translate_ffmpeg_errors(self._path):
            can_continue = self.find_decode_start(frame_index) == self.next_frame_index
            if can_continue and (frame := self._advance_to(frame_index)):
                return frame
            for seek_point in iter_seek_backoff(self._index.find_seek_point(frame_index)):
                self._decoded_frames = self._iter_verified_frames(seek_point)
                if frame := self._advance_to(frame_index):
                    return frame
                if self._started_at_intra_frame:
                    break  # starting earlier would decode the same frames
        raise make_read_error(self._path, f"frame {frame_index} is damaged")

    def close(self) -> None:
        """Close the file."""
        self._decoded_frames = iter(())
        self._seeker.close()

    def _advance_to(self, target_index: int) -> av.VideoFrame | None:
        self._target_index, self.next_frame_index = target_index, None
        for frame_index, frame in self._decoded_frames:
            if frame_index == target_index:
                self.next_frame_index = frame_index + 1
                return frame
            if frame_index > target_index:
                break
        return None

    def _iter_verified_frames(self, seek_point: int) -> Iterator[tuple[int, av.VideoFrame]]:
        """Yield (frame index, frame) from `seek_point` on, omitting incorrectly decoded frames.

        After a seek point that is not an I-frame, as with intra refresh, the decoder reports frames
        as recovered too early. Such frames are yielded only if they match the index's checksum.
        """
        self._started_at_intra_frame = seek_point == 0
        gop_start = self._index.seek_point_frames[seek_point]
        packets = self._index.packets
        for frame in self._decode_from(int(self._index.seek_point_packets[seek_point])):
            if frame.pts is None:
                continue
            frame_index = int(packets["frame"][frame.pts])
            if frame_index == gop_start and is_intra_frame(frame):
                self._started_at_intra_frame = True
            if (
                self._started_at_intra_frame
                or compute_frame_checksum(frame) == packets["checksum"][frame.pts]
            ):
                yield frame_index, frame
            elif frame_index >= self._target_index:
                return

    def _decode_from(self, start_packet: int) -> Iterator[av.VideoFrame]:
        """Decode from packet `start_packet` on. Each frame's `pts` is the index of its packet."""
        packets = self._seeker.iter_packets_from(start_packet)
        codec = self._seeker.stream.codec_context
        # In other codecs, higher layers may still need a frame that is marked as non-reference.
        can_skip = codec.name == "h264"
        frame_indices = self._index.packets["frame"]
        for packet_index, packet in packets:
            packet.pts = packet_index
            if can_skip:
                is_before_target = UNKNOWN < frame_indices[packet_index] < self._target_index
                codec.skip_frame = "NONREF" if is_before_target else "DEFAULT"
            with suppress(av.InvalidDataError):  # it matters only if the target frame is lost
                yield from codec.decode(packet)
        yield from codec.decode(None)


class PacketSeeker:
    """Positions the demuxer at a packet given by its index in the file.

    Attributes:
        stream: The video stream of the open container.
    """

    def __init__(self, path: Path, index: FrameIndex) -> None:
        """Open the video file at `path`, whose frame index is `index`."""
        self._path = path
        self._index = index
        self._is_at_start = True
        self._open_container()

    def iter_packets_from(self, start_packet: int) -> IndexedPackets:
        """Yield the packets from `start_packet` on.

        Flushes the decoder of `stream`. Reopens the file, replacing `stream`, if no seek succeeds.
        """
        is_positioned, self._is_at_start = self._is_at_start and start_packet == 0, False
        if not is_positioned:
            seek_packets = self._index.seek_point_packets
            for seek_point in iter_seek_backoff(int(seek_packets.searchsorted(start_packet))):
                if packets := self._seek_to_packet(int(seek_packets[seek_point]), start_packet):
                    return self._verify_packets(packets, start_packet)
            self.close()
            self._open_container()
        packets = enumerate(iter_packets(self._container, self.stream))
        return self._verify_packets(packets, start_packet)

    def close(self) -> None:
        """Close the file."""
        self._container.close()

    def _open_container(self) -> None:
        self._container = open_container(self._path)
        self.stream = select_video_stream(self._container, self._path)

    def _seek_to_packet(self, target_packet: int, max_packet: int) -> IndexedPackets | None:
        """Seek to `target_packet`. Return None if that fails or lands after `max_packet`."""
        row = self._index.packets[target_packet]
        try:
            if self._container.format.flags & _UNRELIABLE_TIMESTAMP_FLAGS:
                self._container.seek(max(int(row["position"]), 0), unsupported_byte_offset=True)
            else:
                self._container.seek(int(row["timestamp"]), stream=self.stream)
        except av.FFmpegError:
            return None
        packets = iter_packets(self._container, self.stream)
        for packet in packets:
            if (packet_index := self._index.find_packet(packet.pos, packet.size)) is not None:
                if packet_index > max_packet:
                    return None
                return enumerate(chain([packet], packets), packet_index)
        return None

    def _verify_packets(self, packets: IndexedPackets, start_packet: int) -> IndexedPackets:
        """Skip to `start_packet`, and raise VideoError at a packet that differs from the index."""
        sizes = self._index.packets["size"]
        for packet_index, packet in packets:
            if packet_index < start_packet:
                continue
            if packet_index >= len(sizes) or packet.size != sizes[packet_index]:
                raise make_read_error(self._path, "it no longer matches its frame index")
            yield packet_index, packet


def iter_seek_backoff(seek_point: int) -> Iterator[int]:
    """Yield `seek_point`, then earlier seek points in doubling steps, ending with 0."""
    step = 1
    while seek_point > 0:
        yield seek_point
        seek_point, step = seek_point - step, step * 2
    yield 0
