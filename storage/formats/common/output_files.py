"""Writes an export's files: staging, the manifest, and portable text and JSON.

An export is written to a staging directory and moved into place only when it is complete. Its
manifest lists the files that it wrote, which are the only ones a later export may replace.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
from filelock import Timeout

from ...errors import AnnotatorError
from ...files import STAGING_PREFIX, atomic_write, lock_staging_directory
from ...masks import Box
from ...records import Video

JsonEntry = dict[str, object]

COCO_INFO = {"description": "Exported from ClickTrack Annotator", "version": "1.0"}
# It has no suffix, because TrackEval requires exactly one JSON file in a directory.
MANIFEST_NAME = ".clicktrack-export"

_LEGACY_MANIFEST_NAME = ".clicktrack-export.json"
# Created automatically by file systems and file managers.
_SYSTEM_FILE_NAMES = {".DS_Store", "Thumbs.db", "desktop.ini", "lost+found"}
_FRAME_FILE_NAME = re.compile(r".*\.jpg|frame_\d+\.png")
_MIN_IMAGE_DIGITS = 6
_MIN_FRAME_DIGITS = 5

_encode_json = json.JSONEncoder(
    separators=(",", ":"), check_circular=False, default=np.ndarray.tolist
).encode


# Staging


@contextmanager
def stage_directory(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory whose contents replace those of `output_directory` on success.

    Raises:
        AnnotatorError: `output_directory` has a file that no export wrote, another export is
            writing to it, or writing fails.
    """
    with _translate_write_errors(output_directory):
        target = output_directory.resolve()
        _check_replaceable(target)
        with _lock_staging_directory(target) as staging_directory:
            new_directory = staging_directory / "new"
            new_directory.mkdir()
            yield new_directory
            write_manifest(new_directory)
            _check_replaceable(target)  # again, because an export can take minutes
            if target.exists():
                _replace_contents(target, new_directory, staging_directory / "old")
            else:
                target.parent.mkdir(parents=True, exist_ok=True)
                new_directory.rename(target)


@contextmanager
def stage_file(output_path: Path) -> Iterator[Path]:
    """Yield a path in an empty directory, whose file becomes `output_path` on success.

    Raises:
        AnnotatorError: `output_path` exists, another export is writing to it, or writing fails.
    """

    def check_missing() -> None:
        if os.path.lexists(output_path):
            raise AnnotatorError(f"Cannot export to {output_path}: it exists already.")

    with _translate_write_errors(output_path):
        check_missing()
        with _lock_staging_directory(output_path) as staging_directory:
            staged_path = staging_directory / "new" / output_path.name
            staged_path.parent.mkdir()
            with atomic_write(output_path, temporary_path=staged_path):
                yield staged_path
                check_missing()
                output_path.parent.mkdir(parents=True, exist_ok=True)


@contextmanager
def _translate_write_errors(output_path: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise AnnotatorError(f"Another export is writing to {output_path}.") from None
    except OSError as error:
        cause = error.strerror or error
        raise AnnotatorError(f"Cannot write to {output_path}: {cause}.") from error


def _check_replaceable(directory: Path) -> None:
    if directory.is_file():
        raise AnnotatorError(f"Cannot export to {directory}: it is a file, not a directory.")
    if directory.exists() and (name := find_unmanaged_file(directory)):
        raise AnnotatorError(
            f"Cannot export to {directory}: it holds {name!r}, which is not from an earlier export "
            "or has changed since. Choose a new or empty directory."
        )


def _lock_staging_directory(output_path: Path) -> AbstractContextManager[Path]:
    # The nearest existing ancestor is on the same file system, which a rename requires.
    ancestor = next(path for path in (output_path, *output_path.parents) if path.exists())
    return lock_staging_directory(output_path, ancestor)


def _replace_contents(target: Path, new_directory: Path, backup_directory: Path) -> None:
    """Swap the entries, not `target` itself: it may be a mount point or a working directory."""
    backup_directory.mkdir()
    moves = [(path, backup_directory / path.name) for path in reversed(_list_in_move_order(target))]
    moves += [(path, target / path.name) for path in _list_in_move_order(new_directory)]
    with ExitStack() as rollback:
        for source, destination in moves:
            source.rename(destination)
            rollback.callback(destination.rename, source)
        rollback.pop_all()


def _list_in_move_order(directory: Path) -> list[Path]:
    """Return the manifest, then directories, then files and COCO's `annotations` directory.

    If the process is killed between any two moves, the manifest then lists everything present, and
    no label file refers to missing images.
    """

    def get_sort_key(path: Path) -> tuple[bool, bool]:
        return not path.name.startswith(MANIFEST_NAME), path.is_file() or path.name == "annotations"

    return sorted(map(Path, list_entries(directory)), key=get_sort_key)


# The manifest


def write_manifest(directory: Path) -> None:
    """Record the relative path and the signature of every file under `directory`."""
    signatures = {name: _compute_signature(entry) for name, entry in _iter_files(directory)}
    (directory / MANIFEST_NAME).write_text(json.dumps(signatures), encoding="utf-8")


def find_unmanaged_file(directory: Path) -> str | None:
    """Return the relative path of a file that no export wrote, or that has changed since."""
    has_manifest = (directory / MANIFEST_NAME).exists()
    manifest_name = MANIFEST_NAME if has_manifest else _LEGACY_MANIFEST_NAME
    try:
        signatures = dict(json.loads((directory / manifest_name).read_bytes()))
    except FileNotFoundError:
        signatures = {}
    except ValueError, TypeError:
        return manifest_name
    for name, entry in _iter_files(directory):
        if name != manifest_name and (
            name not in signatures or signatures[name] != _compute_signature(entry)
        ):
            return name
    return None


def list_entries(directory: Path | str) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` by name, except system files and staging directories."""
    with os.scandir(directory) as entries:
        return [
            entry
            for entry in sorted(entries, key=lambda entry: entry.name)
            if entry.name not in _SYSTEM_FILE_NAMES and not entry.name.startswith(STAGING_PREFIX)
        ]


def _iter_files(directory: Path | str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in list_entries(directory):
        # A symbolic link or an empty directory may be the user's too, so it is listed like a file.
        if entry.is_dir(follow_symlinks=False) and list_entries(entry.path):
            yield from _iter_files(entry.path, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry


def _compute_signature(entry: os.DirEntry[str]) -> int | str:
    """Return the size of a frame image or a non-regular file, and the SHA-256 of any other."""
    # Frames are most of the bytes, and an edit almost certainly changes their size.
    if _FRAME_FILE_NAME.fullmatch(entry.name) or not entry.is_file():
        return entry.stat(follow_symlinks=False).st_size
    with Path(entry).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# Text and JSON


def create_text_file(path: Path, encoding: str = "utf-8") -> TextIO:
    """Open `path` for writing without newline translation, creating its parent directories."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("w", encoding=encoding, newline="")


def write_lines(path: Path, lines: Iterable[object]) -> None:
    """Write each of `lines`, followed by a line feed."""
    with create_text_file(path) as file:
        file.writelines(f"{line}\n" for line in lines)


def write_json_lists(path: Path, lists: Mapping[str, Iterable[JsonEntry]]) -> dict[str, int]:
    """Stream a COCO-style JSON file with one entry on each line, and return each list's length."""
    lengths = dict.fromkeys(lists, 0)
    with create_text_file(path) as file:
        file.write(f'{{"info": {json.dumps(COCO_INFO)}, "licenses": []')
        for key, entries in lists.items():
            file.write(f',\n"{key}": [')
            for entry in entries:
                file.write((",\n" if lengths[key] else "\n") + _encode_json(entry))
                lengths[key] += 1
            file.write("]")
        file.write("}\n")
    return lengths


def format_coordinate(value: float) -> str:
    """Format `value` to three decimal places, without trailing zeros."""
    return f"{value:z.3f}".rstrip("0").removesuffix(".")


def clip_box_to_frame(box: Box, video: Video) -> Box:
    """Clip `box` to the frame. Imported boxes can extend past its edges."""
    x0, y0, x1, y1 = map(float, box)
    return max(x0, 0.0), max(y0, 0.0), min(x1, float(video.width)), min(y1, float(video.height))


def format_image_stem(video_stem: str, video: Video, frame_index: int) -> str:
    """Return `<video_stem>-<frame_index>`, zero-padded so that names sort by frame."""
    return f"{video_stem}-{frame_index:0{max(_MIN_IMAGE_DIGITS, len(str(video.frame_count)))}}"


def format_frame_stem(video: Video, frame_index: int) -> str:
    """Return `frame_index`, zero-padded so that names sort by frame."""
    return f"{frame_index:0{max(_MIN_FRAME_DIGITS, len(str(video.frame_count)))}}"
