"""The partial directories in which downloads and conversions are written, and their cleanup."""

import atexit
import functools
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PARTIAL_SUFFIX = ".partial"
_LOCK_SUFFIX = ".lock"


@contextmanager
def lock_partial_directory(directory: Path) -> Iterator[Path]:
    """Lock `directory` against other processes, and yield an empty sibling to write to.

    Whatever the block leaves in the sibling is deleted.
    """
    from filelock import FileLock

    partial_directory = Path(f"{directory}{_PARTIAL_SUFFIX}")
    clean_up = functools.partial(delete_path, partial_directory)
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}{_LOCK_SUFFIX}"):
        clean_up()
        atexit.register(clean_up)  # after Ctrl+C, a daemon thread runs no `finally`
        try:
            partial_directory.mkdir()
            yield partial_directory
        finally:
            atexit.unregister(clean_up)
            clean_up()


def delete_abandoned_directories(weights_directory: Path) -> None:
    """Delete the partial directories of killed processes, which no longer hold their locks."""
    from filelock import FileLock

    for pattern in (f"*{_PARTIAL_SUFFIX}", f"*/*{_PARTIAL_SUFFIX}"):
        for directory in list(weights_directory.glob(pattern)):
            lock_path = directory.with_suffix(_LOCK_SUFFIX)
            if lock_path.exists():  # otherwise it is the user's own
                with suppress(OSError), FileLock(lock_path, timeout=0):
                    delete_path(directory)


def delete_path(path: Path) -> None:
    """Delete a file or directory, as far as is possible. It may be missing."""
    # OpenVINO's compiled networks are read-only, and Windows does not delete such files.
    for file in (path, *path.rglob("*")):
        with suppress(OSError):
            if not stat.S_IWUSR & (mode := file.lstat().st_mode):
                file.chmod(mode | stat.S_IWUSR)
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
