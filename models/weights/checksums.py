"""SHA-256 checksums of the files in a directory, and manifests that detect changes to them."""

import hashlib
import json
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

MANIFEST_FILE = ".manifest.json"  # the expected checksums, by file name
_CACHE_FILE = ".checksum-cache.json"  # the last computed ones, with each file's size and times


def compute_checksums(directory: Path, file_names: Collection[str]) -> dict[str, str]:
    """Return the SHA-256 of each of `file_names` that exists in `directory`.

    A file is read only if its size or timestamps have changed since it was last read.
    """
    cache_path = directory / _CACHE_FILE
    cache = _read_json_object(cache_path)
    cached_at = cache_path.stat().st_mtime_ns if cache else 0
    checksums, new_entries = {}, {}
    for name in file_names:
        if not (path := directory / name).is_file():
            continue
        status = path.stat()
        signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        match cache.get(name):
            # A file as new as the cache may have changed again within the same clock tick.
            case [str(checksum), cached] if cached == signature and status.st_ctime_ns < cached_at:
                checksums[name] = checksum
            case _:
                with path.open("rb") as file:
                    checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()
                new_entries[name] = [checksums[name], signature]
    if new_entries:
        with suppress(OSError):  # a read-only directory is read in full each time
            _write_json_object(cache_path, cache | new_entries)
    return checksums


def find_invalid_files(directory: Path, expected_checksums: Mapping[str, str]) -> list[str]:
    """Return the names in `expected_checksums` whose files are missing or differ."""
    checksums = compute_checksums(directory, expected_checksums)
    return [name for name, value in expected_checksums.items() if checksums.get(name) != value]


def read_manifest(directory: Path) -> dict[str, str]:
    """Return the checksums that `update_manifest` has recorded in `directory`."""
    return _read_json_object(directory / MANIFEST_FILE)


def update_manifest(directory: Path, file_names: Collection[str]) -> None:
    """Record the current checksums of `file_names`, and drop those of them that are missing."""
    old_manifest = read_manifest(directory)
    manifest = {name: value for name, value in old_manifest.items() if name not in file_names}
    manifest |= compute_checksums(directory, file_names)
    if manifest != old_manifest:
        _write_json_object(directory / MANIFEST_FILE, manifest)


def _read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if the file is missing or invalid."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        return {}


def _write_json_object(path: Path, value: Mapping[str, object]) -> None:
    temporary_path = path.with_name(f".{uuid.uuid4().hex}")
    try:
        temporary_path.write_text(json.dumps(value), encoding="ascii")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
