"""PyAV primitives: opening a container safely, classifying packets, and inspecting frames."""

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition
from av.video.frame import PictureType
from av.video.plane import VideoPlane
from av.video.stream import VideoStream
from numpy.typing import NDArray

from ..limits import MAX_SIDE
from .source import Image, make_read_error, translate_os_errors, validate_frame_size

# Self-contained formats only. Playlists, scripts and image patterns could make FFmpeg open other
# files or URLs.
_ALLOWED_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,ogg,mxf,dv,nut,ivf,gif,yuv4mpegpipe,"
    "h264,hevc,obu,m4v,mpegvideo,mjpeg,dhav"
)
_MULTIPART_JPEG = re.compile(rb"\s*--.*content-type: *image/jpeg", re.IGNORECASE | re.DOTALL)
_SNIFF_BYTES = 512
_OPEN_OPTIONS = {
    "format_whitelist": _ALLOWED_FORMATS,
    "protocol_whitelist": "file",
    "enable_drefs": "0",
}
_DECODER_OPTIONS = {"max_pixels": str((MAX_SIDE + 64) ** 2)}  # decoders pad the frame
# Each frame that a seek skips still occupies a decoder thread, which leaves a core idle.
_MIN_H264_THREADS = 8
_H264_AVCC_VERSION = b"\x01"  # first byte of the length-prefixed extradata of MP4 and Matroska
_H264_NAL_TYPE_MASK = 0x1F
_H264_IDR_NAL_TYPE = 5


@dataclass(frozen=True, slots=True)
class Orientation:
    """A display matrix as an optional transposition followed by optional flips.

    The frame index stores the fields by position, so their order must not change.
    """

    transposed: bool = False
    flipped_x: bool = False
    flipped_y: bool = False

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self:
        """Read the orientation from the frame's display matrix, if it has one."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
        if abs(b) > abs(a):
            return cls(transposed=True, flipped_x=c < 0, flipped_y=b < 0)
        return cls(transposed=False, flipped_x=a < 0, flipped_y=d < 0)

    @property
    def is_mirrored(self) -> bool:
        """Whether the transform is a reflection rather than a rotation."""
        return self.transposed ^ self.flipped_x ^ self.flipped_y

    def apply_to_size(self, width: int, height: int) -> tuple[int, int]:
        """Convert a coded size to the upright size, or the reverse."""
        return (height, width) if self.transposed else (width, height)

    def apply_to_image(self, image: Image) -> Image:
        """Return `image` upright, as a C-contiguous array."""
        upright = cv2.transpose(image) if self.transposed else image
        if self.flipped_x:
            upright = cv2.flip(upright, 1)
        if self.flipped_y:
            upright = cv2.flip(upright, 0)
        return np.ascontiguousarray(upright, np.uint8)


def open_container(path: Path) -> InputContainer:
    """Open `path` with options that stop FFmpeg from reading any other file or URL."""
    # FFmpeg's demuxer for a camera's multipart stream cannot seek. The one for bare JPEG can.
    with translate_os_errors(path), path.open("rb") as file:
        format_name = "mjpeg" if _MULTIPART_JPEG.match(file.read(_SNIFF_BYTES)) else None
    try:
        return av.open(f"file:{path}", format=format_name, options=_OPEN_OPTIONS | _DECODER_OPTIONS)
    except av.FFmpegError as error:
        raise make_read_error(
            path, "it is not a video, or is truncated, or is a playlist that names other files"
        ) from error


@contextmanager
def translate_ffmpeg_errors(path: Path) -> Iterator[None]:
    """Convert an `FFmpegError` in the block into a `VideoError` that names `path`."""
    try:
        yield
    except av.FFmpegError as error:
        raise make_read_error(path, f"it is damaged or truncated ({error.strerror})") from error


def list_video_streams(container: InputContainer) -> list[VideoStream]:
    """Return the video streams, excluding cover art."""
    streams = container.streams.video
    return [stream for stream in streams if not stream.disposition & Disposition.attached_pic]


def select_video_stream(container: InputContainer, path: Path) -> VideoStream:
    """Configure the first video stream for decoding, and make the demuxer discard the others."""
    video_streams = list_video_streams(container)
    if not video_streams:
        raise make_read_error(path, "it has no video stream")
    stream = video_streams[0]
    if not stream.codec_context:
        raise make_read_error(path, "its video codec is not supported")
    validate_frame_size(path, stream.codec_context.width, stream.codec_context.height)
    for other_stream in container.streams:
        if other_stream is not stream:
            other_stream.discard = Discard.all
    # Frame threading decodes ahead, which is wasted work with an intra-only codec.
    stream.codec_context.thread_type = "SLICE" if stream.codec_context.codec.intra_only else "AUTO"
    if stream.codec_context.name == "h264" and (os.cpu_count() or 1) < _MIN_H264_THREADS:
        stream.codec_context.thread_count = _MIN_H264_THREADS
    stream.codec_context.options = dict(_DECODER_OPTIONS)
    return stream


def iter_packets(
    container: InputContainer, stream: VideoStream
) -> Iterator[av.Packet[VideoStream]]:
    """Yield packets from the current position, except empty ones, which would flush the decoder."""
    return (packet for packet in container.demux(stream) if packet.size)


def is_random_access_point(packet: av.Packet[VideoStream], codec: av.VideoCodecContext) -> bool:
    """Return whether `packet`, which has the key flag, declares that it needs no earlier packet.

    The flag alone may mark a mere recovery point. Only H.264, VP9 and ProRes are recognised.
    """
    if codec.name != "h264":
        return codec.name in ("vp9", "prores")
    extradata = codec.extradata or b""
    if not extradata.startswith(_H264_AVCC_VERSION):
        return False
    prefix_length = (int.from_bytes(extradata[4:5]) & 3) + 1  # of each NAL unit, in bytes
    payload, offset = memoryview(packet), 0
    while (header_offset := offset + prefix_length) < len(payload):
        if payload[header_offset] & _H264_NAL_TYPE_MASK == _H264_IDR_NAL_TYPE:
            return True
        offset = header_offset + int.from_bytes(payload[offset:header_offset])
    return False


def decodes_independently(packet: av.Packet[VideoStream], codec: av.VideoCodecContext) -> bool:
    """Return whether `packet` alone decodes to an I-frame. Flushes `codec`."""
    try:
        frames = codec.decode(packet) + codec.decode(None)
    except av.InvalidDataError:
        frames = []
    codec.flush_buffers()
    return any(map(is_intra_frame, frames))


def is_intra_frame(frame: av.VideoFrame) -> bool:
    """Return whether `frame` is an I-frame with the key flag, not a predicted recovery point."""
    return frame.key_frame and frame.pict_type not in (PictureType.P, PictureType.B)


def plane_to_array(plane: VideoPlane) -> NDArray[np.uint8]:
    """Return a view of shape (height, stride). Each row ends in padding of undefined content."""
    return np.frombuffer(memoryview(plane), np.uint8).reshape(plane.height, -1)


def count_frame_bytes(frame: av.VideoFrame) -> int:
    """Return the total size of the frame's planes, including padding."""
    return sum(plane.buffer_size for plane in frame.planes)


def compute_frame_checksum(frame: av.VideoFrame) -> int:
    """Return the CRC-32 of the first plane, which is luma in YUV formats, without its padding."""
    row_bytes = frame.width * -(-frame.format.components[0].bits // 8)
    return zlib.crc32(plane_to_array(frame.planes[0])[:, :row_bytes].tobytes())
