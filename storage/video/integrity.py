"""Identifies a video by its content, and detects changes to it after it was added.

The fingerprint hashes file sizes and sampled blocks, so it is fast for any size. The checksum, a
CRC-32 of all content, detects edits that miss the samples. It is recomputed only when a file's size
or modification time changes: `<fingerprint>.seal` stores `[checksum, *stat_signatures]` as JSON,
with the signatures already verified, newest first.
"""

import hashlib
import json
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ..files import atomic_write
from .source import (
    Progress,
    VideoSource,
    ignore_progress,
    list_source_files,
    make_read_error,
    space_evenly,
    translate_os_errors,
    validate_frame_index,
)

# Fingerprints are stored in databases and exports, so these five values must never change.
_FINGERPRINT_LENGTH = 32  # hexadecimal digits
_SAMPLE_BLOCK_BYTES = 2**16
_SAMPLE_BLOCKS_PER_FILE = 64
_SAMPLE_FRAMES_PER_DIRECTORY = 64
_SAMPLE_BLOCKS_PER_FRAME = 4

_CHECKSUM_BLOCK_BYTES = 2**22
_MIN_BYTES_FOR_PROGRESS = 16 * _CHECKSUM_BLOCK_BYTES
_MAX_STAT_SIGNATURES = 4


class SourceValidator:
    """Validates the frame indices and the video's content before each read."""

    def __init__(self, source: VideoSource) -> None:
        """Verify `source` once, so that opening a missing or changed video raises VideoError."""
        self._source = source
        self._verified_signature: tuple[int, int, int] | None = None
        self._verify_content()

    def validate_read(self, indices: range) -> None:
        """Raise AnnotatorError if `indices` is out of range, or VideoError if the video changed."""
        for frame_index in (*indices[:1], *indices[-1:]):
            validate_frame_index(frame_index, self._source.frame_count)
        self._verify_content()

    def _verify_content(self) -> None:
        path = self._source.path
        with translate_os_errors(path):
            status = path.stat()
        signature = (status.st_ino, status.st_size, status.st_mtime_ns)
        if signature != self._verified_signature:
            verify_source(self._source)
        self._verified_signature = signature


def compute_fingerprint(path: Path) -> str:
    """Hash the size of each file of the video and evenly spaced blocks of its content."""
    with translate_os_errors(path):
        files = list_source_files(path)
        block_count = _SAMPLE_BLOCKS_PER_FRAME if path.is_dir() else _SAMPLE_BLOCKS_PER_FILE
    sizes = [_get_regular_file_size(file) for file in files]
    digest = hashlib.sha256(repr(sizes).encode())
    for index in space_evenly(len(files) - 1, min(len(files), _SAMPLE_FRAMES_PER_DIRECTORY)):
        for block in _iter_sample_blocks(files[index], sizes[index], block_count):
            digest.update(block)
    return digest.hexdigest()[:_FINGERPRINT_LENGTH]


def get_checksum_path(source: VideoSource) -> Path:
    """Return the path of the checksum file of `source`."""
    return source.index_directory / f"{source.fingerprint}.seal"


def write_checksum(source: VideoSource, progress: Progress) -> None:
    """Compute the checksum of `source` and write its checksum file."""
    with translate_os_errors(source.path):
        files = list_source_files(source.path)
        signature = _hash_stat_signatures(files)
        checksum = _compute_checksum(files, source.path.name, progress)
        _write_checksum_file(source, checksum, [signature])


def verify_source(source: VideoSource, progress: Progress = ignore_progress) -> None:
    """Raise VideoError unless `source.path` has the content that was probed."""
    fingerprint = compute_fingerprint(source.path)
    if fingerprint != source.fingerprint or not _matches_checksum(source, progress):
        raise make_read_error(source.path, "it has changed since it was added")


def get_stat_signature(file: Path) -> tuple[int, int]:
    """Return the size of `file` and its modification time in nanoseconds."""
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _get_regular_file_size(file: Path) -> int:
    with translate_os_errors(file):
        status = file.stat()
    if not stat.S_ISREG(status.st_mode):  # opening a FIFO would block indefinitely
        raise make_read_error(file, "it is not a regular file")
    return status.st_size


def _iter_sample_blocks(file: Path, size: int, max_block_count: int) -> Iterator[bytes]:
    last_offset = max(size - _SAMPLE_BLOCK_BYTES, 0)
    block_count = min(max_block_count, size // _SAMPLE_BLOCK_BYTES + 1)
    with translate_os_errors(file), file.open("rb") as stream:
        for offset in space_evenly(last_offset, block_count):
            stream.seek(offset)
            yield stream.read(_SAMPLE_BLOCK_BYTES)


def _matches_checksum(source: VideoSource, progress: Progress) -> bool:
    try:
        checksum, *signatures = json.loads(get_checksum_path(source).read_bytes())
    except OSError, ValueError:
        return True  # a video added by an older release has no checksum file
    with translate_os_errors(source.path):
        files = list_source_files(source.path)
        if (signature := _hash_stat_signatures(files)) in signatures:
            return True
        if _compute_checksum(files, source.path.name, progress) != checksum:
            return False
    with suppress(OSError):  # the signatures are only a cache
        _write_checksum_file(source, checksum, [signature, *signatures][:_MAX_STAT_SIGNATURES])
    return True


def _hash_stat_signatures(files: Sequence[Path]) -> int:
    return zlib.crc32(repr(list(map(get_stat_signature, files))).encode())


def _compute_checksum(files: Sequence[Path], video_name: str, progress: Progress) -> int:
    total_bytes, bytes_read, checksum = sum(file.stat().st_size for file in files), 0, 0
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(_CHECKSUM_BLOCK_BYTES):
                bytes_read, checksum = bytes_read + len(block), zlib.crc32(block, checksum)
                if total_bytes > _MIN_BYTES_FOR_PROGRESS:
                    progress(f"Reading {video_name}", min(bytes_read / total_bytes, 1))
    return checksum


def _write_checksum_file(source: VideoSource, checksum: int, signatures: Sequence[int]) -> None:
    path = get_checksum_path(source)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps([checksum, *signatures]), encoding="ascii")
