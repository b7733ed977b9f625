"""The on-disk cache of networks that were converted for this machine."""

import hashlib
import re
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from ..types import ModelError, Progress
from ..weights.checksums import find_invalid_files, read_manifest, update_manifest
from ..weights.hub import get_weights_directory
from ..weights.staging import delete_path, lock_partial_directory

CONVERTING_LIBRARIES = ("nncf", "openvino", "torch", "transformers")
_DIGEST_LENGTH = 12
_CHUNK_BYTES = 1 << 20
_CONSTANT_PATTERN = re.compile(rb'offset="(\d+)" size="(\d+)"')  # in OpenVINO's XML


def get_converted_directory(
    name: str,
    cache_key: str,
    sources: Iterable[Path],
    convert: Callable[[Path], None],
    progress: Progress,
) -> Path:
    """Return the directory of a conversion, running it only if it is missing or damaged.

    Args:
        name: The prefix of the directory's name.
        cache_key: Identifies the graph and the precision. The contents of `sources` and the
            versions of `CONVERTING_LIBRARIES` complete the key.
        sources: The files that the conversion reads.
        convert: Writes the networks into the empty directory that it receives.
        progress: Called before a conversion starts.

    Raises:
        ModelError: If a source cannot be read or the cache cannot be written.
    """
    try:
        key = [cache_key, *map(_compute_checksum, sources), *map(version, CONVERTING_LIBRARIES)]
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:_DIGEST_LENGTH]
        directory = _get_cache_directory() / f"{name}-{digest}"
        if _verify_conversion(directory):
            return directory
        progress("Preparing the networks for this processor (first use only)", None)
        with lock_partial_directory(directory) as partial_directory:
            if not _verify_conversion(directory):
                delete_path(directory)
                convert(partial_directory)
                _record_conversion(partial_directory)
                partial_directory.rename(directory)
    except OSError as error:
        raise ModelError(f"Cannot prepare the networks for this processor: {error}") from error
    return directory


def delete_converted(name: str) -> None:
    """Delete every conversion of this `name`, whatever its cache key."""
    for directory in _get_cache_directory().glob(f"{name}-{'[0-9a-f]' * _DIGEST_LENGTH}"):
        delete_path(directory)


def _verify_conversion(directory: Path) -> bool:
    """Return whether the files match the manifest. Without one, record it if they are complete."""
    if manifest := read_manifest(directory):
        return not find_invalid_files(directory, manifest)
    graph_paths = {path.with_suffix(".xml") for path in _list_network_files(directory)}
    if not graph_paths or not all(map(_is_network_complete, graph_paths)):
        return False
    with suppress(OSError):  # the directory may be read-only
        _record_conversion(directory)
    return True


def _record_conversion(directory: Path) -> None:
    update_manifest(directory, [path.name for path in _list_network_files(directory)])


def _list_network_files(directory: Path) -> list[Path]:
    return [*directory.glob("*.xml"), *directory.glob("*.bin")]


def _is_network_complete(graph_path: Path) -> bool:
    """Return whether neither an XML file nor its weights are missing or truncated."""
    try:
        graph, weight_bytes = graph_path.read_bytes(), graph_path.with_suffix(".bin").stat().st_size
    except FileNotFoundError:
        return False
    return graph.rstrip().endswith(b"</net>") and all(
        int(offset) + int(size) <= weight_bytes for offset, size in _CONSTANT_PATTERN.findall(graph)
    )


def _get_cache_directory() -> Path:
    return get_weights_directory() / "converted"


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum
