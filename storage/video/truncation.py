"""Detects truncated files from their container structure. FFmpeg reads them without an error."""

from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from ..errors import VideoError
from .source import make_read_error, translate_os_errors

_MPEGTS_PACKET_LAYOUTS = ((188, 0), (192, 4), (204, 0))  # packet size, offset of the sync byte
_MPEGTS_SYNC_BYTE = 0x47
_MPEGTS_CHECKED_PACKETS = 3
# EBML element ids, without their length markers.
_MATROSKA_SEGMENT_ID = 0x08538067
_MATROSKA_CLUSTER_ID = 0x0F43B675
_FLV_TAG_HEADER_BYTES = 11
_GIF_TAIL_BYTES = 1024


def check_not_truncated(path: Path, format_name: str) -> None:
    """Raise VideoError if the file ends before its structure does. Other formats pass."""
    if is_truncated := _TRUNCATION_CHECKS.get(format_name):
        with translate_os_errors(path), path.open("rb") as file:
            if is_truncated(file, path.stat().st_size):
                raise make_truncation_error(path)


def make_truncation_error(path: Path) -> VideoError:
    """Build the error for a truncated video."""
    return make_read_error(
        path, "it is truncated; copy it again, or re-encode it to keep the readable part"
    )


def _read_at(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    file.seek(max(offset, 0))
    return file.read(byte_count)


def _is_mp4_truncated(file: BinaryIO, file_size: int) -> bool:
    offset, box_type = 0, b""
    while offset + 8 <= file_size:
        header = _read_at(file, offset, 16)
        box_size, box_type = int.from_bytes(header[:4]), header[4:8]
        if box_size == 1:  # a 64-bit size follows the type
            box_size = int.from_bytes(header[8:])
        if box_size < 8:  # the box extends to the end of the file
            return False
        offset += box_size
    # Some cameras append data that is not a box, so only these types count.
    return box_type == b"moof" or (offset > file_size and box_type in (b"mdat", b"moov"))


def _is_avi_truncated(file: BinaryIO, file_size: int) -> bool:
    offset = 0
    while (header := _read_at(file, offset, 8)).startswith(b"RIFF"):
        if header[4:] == b"\xff" * 4:  # written to a pipe, so the size was never filled in
            return False
        offset += 8 + int.from_bytes(header[4:], "little")
    return offset > file_size


def _is_matroska_truncated(file: BinaryIO, file_size: int) -> bool:
    offset = 0
    while offset < file_size:
        element_id, offset = _read_ebml_integer(file, offset)
        element_size, offset = _read_ebml_integer(file, offset)
        if element_size is None and element_id in (_MATROSKA_SEGMENT_ID, _MATROSKA_CLUSTER_ID):
            continue  # a live recording declares no size for these, so check their children
        offset += element_size or 0
        if element_id == _MATROSKA_SEGMENT_ID or element_size is None:
            break
    return offset > file_size


def _read_ebml_integer(file: BinaryIO, offset: int) -> tuple[int | None, int]:
    """Return the variable-length integer at `offset`, or None for "unknown", and its end offset."""
    encoded = _read_at(file, offset, 8).ljust(8, b"\xff")
    byte_count = min(9 - encoded[0].bit_length(), 8)
    all_ones = (1 << 7 * byte_count) - 1
    value = int.from_bytes(encoded[:byte_count]) & all_ones
    return None if value == all_ones else value, offset + byte_count


def _is_mpegts_truncated(file: BinaryIO, file_size: int) -> bool:
    """In a complete file, the last packets have their sync bytes at the expected offsets."""
    for packet_size, sync_offset in _MPEGTS_PACKET_LAYOUTS:
        tail_size = _MPEGTS_CHECKED_PACKETS * packet_size
        tail = _read_at(file, file_size - tail_size, tail_size)
        if set(tail[sync_offset::packet_size]) == {_MPEGTS_SYNC_BYTE}:
            return False
    return True


def _is_flv_truncated(file: BinaryIO, file_size: int) -> bool:
    """A complete file ends with the size of its last tag, which that tag's header repeats."""
    tag_size = int.from_bytes(_read_at(file, file_size - 4, 4))
    payload_size = int.from_bytes(_read_at(file, file_size - 4 - tag_size, 4)[1:])
    return payload_size + _FLV_TAG_HEADER_BYTES != tag_size


def _is_gif_truncated(file: BinaryIO, file_size: int) -> bool:
    tail = _read_at(file, file_size - _GIF_TAIL_BYTES, _GIF_TAIL_BYTES)
    return not tail.rstrip(b"\0\r\n").endswith(b"\0;")


_TRUNCATION_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "mov": _is_mp4_truncated,
    "avi": _is_avi_truncated,
    "matroska": _is_matroska_truncated,
    "mpegts": _is_mpegts_truncated,
    "flv": _is_flv_truncated,
    "gif": _is_gif_truncated,
}
