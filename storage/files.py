"""File system helpers: atomic writes, temporary directories and hard links."""

import os
import shutil
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

STAGING_PREFIX = ".clicktrack-partial-"

_STAGING_LOCK_NAME = "lock"
_DELETION_MARKER_NAME = ".deleted"
_TEMPORARY_DIRECTORY_PREFIX = "scratch-"
_STALE_AFTER_SECONDS = 24 * 3600


@contextmanager
def atomic_write(
    path: Path, *, fsync: bool = False, temporary_path: Path | None = None
) -> Iterator[Path]:
    """Yield a temporary path to write to, then rename it over `path`.

    Readers see the old file or the new one, never a partial one. If the block raises, the
    temporary file is deleted and `path` is unchanged.

    Args:
        path: The destination. Its directory must exist by the end of the block.
        fsync: Flush the file to disk before the rename, so that it is complete after a power loss.
        temporary_path: A path on the same file system as `path`. The default is a unique hidden
            sibling with the same suffix, which is safe for concurrent writers. A caller with
            exclusive access can pass a fixed path, so that killed processes leave at most one file.
    """
    temporary_path = temporary_path or path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        if fsync:
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        temporary_path.replace(path)
    except BaseException:
        with suppress(OSError):  # a failed cleanup must not hide the original error
            temporary_path.unlink()
        raise


@contextmanager
def lock_staging_directory(output_path: Path, parent: Path) -> Iterator[Path]:
    """Yield a private directory in `parent` in which to prepare `output_path`, then delete it.

    Also deletes the staging directories that killed processes have left in `parent`.

    Raises:
        filelock.Timeout: Another thread or process is preparing `output_path`.
    """
    for other_directory in list(parent.glob(f"{STAGING_PREFIX}*")):
        with suppress(OSError):  # it is in use, or belongs to another user
            # One without subdirectories may be new, and about to be locked.
            if any(path.is_dir() for path in other_directory.iterdir()):
                with _lock_then_delete(other_directory):
                    pass
    directory = parent / f"{STAGING_PREFIX}{zlib.crc32(bytes(output_path)):08x}"
    directory.mkdir(mode=0o700, exist_ok=True)
    with _lock_then_delete(directory):
        yield directory


@contextmanager
def _lock_then_delete(directory: Path) -> Iterator[None]:
    lock = FileLock(directory / _STAGING_LOCK_NAME, timeout=0)
    lock.acquire()
    try:
        yield
    finally:
        for path in list(directory.glob("*/")):
            shutil.rmtree(path, ignore_errors=True)
        lock.release()  # Windows cannot delete the lock file while it is open
        shutil.rmtree(directory, ignore_errors=True)


def delete_or_mark_directory(directory: Path) -> None:
    """Delete `directory`, or else mark it for `delete_marked_directories`.

    Windows cannot delete a file that any process has open.
    """
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(OSError):  # normally the directory is gone
        (directory / _DELETION_MARKER_NAME).touch()


def delete_marked_directories(parent: Path) -> None:
    """Retry the subdirectories of `parent` that `delete_or_mark_directory` could not delete."""
    for marker_path in list(parent.glob(f"*/{_DELETION_MARKER_NAME}")):
        delete_or_mark_directory(marker_path.parent)


def create_temporary_directory(parent: Path) -> Path:
    """Create a unique directory under `parent`, which the caller deletes.

    Also deletes temporary directories under `parent` that have not been modified for a day, since
    a killed process never deletes its own.
    """
    parent.mkdir(exist_ok=True)
    for directory in parent.glob(f"{_TEMPORARY_DIRECTORY_PREFIX}*"):
        with suppress(OSError):  # another process may be deleting it too
            last_modified = max(path.stat().st_mtime for path in (directory, *directory.iterdir()))
            if last_modified < time.time() - _STALE_AFTER_SECONDS:
                shutil.rmtree(directory)
    return Path(tempfile.mkdtemp(prefix=_TEMPORARY_DIRECTORY_PREFIX, dir=parent))


def link_or_copy(source: Path, destination: Path) -> None:
    """Create `destination` as a hard link to `source`, or as a copy if linking fails."""
    try:
        destination.hardlink_to(source.resolve())
    except OSError:  # another drive, or FAT and many network shares, which have no hard links
        shutil.copyfile(source, destination)
