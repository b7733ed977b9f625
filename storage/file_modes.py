"""File modes that keep a project from the machine's other users.

The group keeps its access in a directory that is set up for it: one that has the setgid bit, or
that the group can write to and others cannot. Windows ignores these modes, except that it gives a
new directory of mode 0o700 a private access control list, which its files inherit.
"""

import stat
from contextlib import suppress
from pathlib import Path

_READ_WRITE_MODE = 0o666


def create_private_directory(path: Path) -> None:
    """Create a directory that other users cannot enter. An existing one keeps its mode."""
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    path.mkdir(mode=_get_allowed_mode(path.parent), exist_ok=True)


def create_private_file(path: Path) -> None:
    """Create an empty file that other users cannot read. An existing one is not opened."""
    with suppress(FileExistsError):
        path.touch(mode=_get_allowed_mode(path.parent) & _READ_WRITE_MODE, exist_ok=False)


def restrict_access(path: Path) -> None:
    """Remove other users' permissions from a file or directory, if this user may change them."""
    with suppress(OSError):  # it belongs to another user, or its file system has no modes
        mode = stat.S_IMODE(path.stat().st_mode)
        allowed_mode = _get_allowed_mode(path if path.is_dir() else path.parent)
        if excess_mode := mode & (stat.S_IRWXG | stat.S_IRWXO) & ~allowed_mode:
            path.chmod(mode & ~excess_mode)


def _get_allowed_mode(directory: Path) -> int:
    mode = directory.stat().st_mode
    is_shared = mode & stat.S_ISGID or mode & (stat.S_IWGRP | stat.S_IWOTH) == stat.S_IWGRP
    return stat.S_IRWXU | stat.S_IRWXG if is_shared else stat.S_IRWXU
