"""The registry of weights that a user has added: one safetensors file for each name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..runtime.conversion_cache import delete_converted
from ..types import ModelError
from .checksums import find_invalid_files, read_manifest, update_manifest
from .hub import get_weights_directory

_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9._-]{0,79}")


@dataclass(frozen=True, slots=True)
class CheckpointInfo:
    """The model that a file's tensors belong to."""

    kind: str  # such as "mcitrack"; every name starts with its kind and a hyphen
    name: str  # the default, if the user gives none
    title: str
    metadata: Mapping[str, str] = field(default_factory=dict)  # stored with the tensors


@dataclass(frozen=True, slots=True, kw_only=True)
class AddedWeights:
    """One entry of the registry."""

    kind: str
    name: str
    title: str
    metadata: Mapping[str, str]
    path: Path  # a safetensors file


def list_added_weights(kind: str | None = None) -> list[AddedWeights]:
    """Return the entries by name. A corrupt file is omitted, and adding it again repairs it."""
    directory = _get_registry_directory()
    damaged_names = find_invalid_files(directory, read_manifest(directory))
    paths = sorted(directory.glob("*.safetensors"))
    entries = (_read_entry(path) for path in paths if path.name not in damaged_names)
    return [entry for entry in entries if entry and kind in (None, entry.kind)]


def find_added_weights(name: str, kind: str | None = None) -> AddedWeights | None:
    """Return the entry of this `name` and, if given, `kind`."""
    return next((entry for entry in list_added_weights(kind) if entry.name == name), None)


def remove_added_weights(name: str) -> None:
    """Delete an entry and the networks that were converted from it."""
    entry = find_added_weights(name)
    if entry is None:
        raise ModelError(f"No weights are added as {name!r}. See `annotator weights list`.")
    try:
        entry.path.unlink()
        update_manifest(entry.path.parent, [entry.path.name])
    except OSError as error:
        raise ModelError(f"Cannot remove {entry.path}: {error.strerror}.") from error
    delete_converted(name)


def get_added_weights_path(name: str, kind: str) -> Path:
    """Return the path for an entry, or raise `ModelError` if `name` is invalid for `kind`."""
    if not (_NAME_PATTERN.fullmatch(name) and name.startswith(f"{kind}-")):
        raise ModelError(
            f"The name {name!r} must start with {kind}- and consist of at most 80 lowercase "
            "letters, digits, dots, hyphens and underscores."
        )
    return _get_registry_directory() / f"{name}.safetensors"


def _get_registry_directory() -> Path:
    return get_weights_directory() / "added"


def _read_entry(path: Path) -> AddedWeights | None:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            metadata = dict(file.metadata() or {})
        kind, title = metadata.pop("kind"), metadata.pop("title")
    except OSError, SafetensorError, KeyError:
        return None
    return AddedWeights(kind=kind, name=path.stem, title=title, metadata=metadata, path=path)
