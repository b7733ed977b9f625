"""Safe reading and atomic writing of tensor files. No code in a file is ever run."""

import pickle
import warnings
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..types import ModelError

Tensors = Mapping[str, Tensor]

# Training statistics and settings, which MCITrack's checkpoints contain besides the weights.
IGNORED_CLASSES = (
    "lib.train.admin.stats.AverageMeter",
    "lib.train.admin.stats.StatValue",
    "lib.train.admin.settings.Settings",
    "lib.train.admin.local.EnvironmentSettings",
)
STATE_DICT_KEYS = ("net", "model", "state_dict")

_PREFIX_BYTES = 64  # enough to identify a format
_ZIP_MAGIC = b"PK\x03\x04"
_LEGACY_TORCH_MAGIC = b"\x80\x02\x8a\x0a"
# The high half of the header's 64-bit length, and the start of its JSON.
_SAFETENSORS_MAGIC, _SAFETENSORS_MAGIC_OFFSET = b"\0\0\0\0{", 4
_MAX_LISTED_NAMES = 10


class _Placeholder:
    """Unpickled in place of each of `IGNORED_CLASSES`."""


def read_tensors(path: Path) -> tuple[Tensors, Mapping[str, str]]:
    """Return the state dict and metadata of a safetensors or torch file, whatever its extension.

    Raises:
        ModelError: If the file is unreadable, corrupt, unsafe or of another format.
    """
    try:
        with path.open("rb") as file:
            prefix = file.read(_PREFIX_BYTES)
        if prefix.startswith(_ZIP_MAGIC):
            is_compressed = any(member.compress_type for member in _validate_archive(path))
            # Memory mapping skips an optimizer's state, which is twice the size of the weights.
            # But torch would map compressed bytes as if they were the values.
            return _read_torch(path, mmap=not is_compressed), {}
        if prefix.startswith(_LEGACY_TORCH_MAGIC):
            raise ModelError(
                f"{path} has the format of torch before 1.6, which cannot be read safely. "
                "If you trust it, load it and save it again with torch."
            )
        if prefix.startswith(_SAFETENSORS_MAGIC, _SAFETENSORS_MAGIC_OFFSET):
            return _read_safetensors(path)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror or error}.") from error
    if not prefix:
        raise ModelError(f"{path} is empty.")
    if prefix.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise ModelError(f"{path} is a web page, not weights. Download the file in a browser.")
    raise ModelError(f"{path} is neither a torch checkpoint nor a safetensors file.")


def write_tensors(path: Path, tensors: Tensors, metadata: Mapping[str, str]) -> None:
    """Write a safetensors file atomically: `save_file` renames a temporary file into place."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    # safetensors rejects views, and tensors that share memory.
    copies = {
        key: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, tensor in tensors.items()
    }
    try:
        save_file(copies, path, dict(metadata))
    except SafetensorError as error:
        raise ModelError(f"Cannot write {path}: {_get_first_line(error)}") from error


def _read_safetensors(path: Path) -> tuple[Tensors, Mapping[str, str]]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            keys = file.keys()
            return {key: file.get_tensor(key) for key in keys}, file.metadata() or {}
    except SafetensorError as error:
        raise _make_corruption_error(path, error) from error


def _validate_archive(path: Path) -> list[zipfile.ZipInfo]:
    """Return the members after verifying their checksums, which torch itself ignores."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            names = {member.filename.partition("/")[2] for member in members}
            if "constants.pkl" in names:
                raise ModelError(f"{path} is unsafe: it is a TorchScript program.")
            if "data.pkl" not in names:
                raise ModelError(f"{path} is a zip archive, not a checkpoint. Unpack it first.")
            # torch can be configured to write no checksums.
            corrupt_member = any(member.CRC for member in members) and archive.testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise _make_corruption_error(path, "its index is missing or invalid") from error
    if corrupt_member:
        raise _make_corruption_error(path, "a checksum does not match")
    return members


def _read_torch(path: Path, *, mmap: bool) -> Tensors:
    placeholders: list[Any] = [(_Placeholder, name) for name in IGNORED_CLASSES]
    with torch.serialization.safe_globals(placeholders), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            unsafe_globals = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            if not unsafe_globals:
                checkpoint = torch.load(path, "cpu", weights_only=True, mmap=mmap)
        except pickle.UnpicklingError as error:
            raise ModelError(f"{path} is unsafe: it has more than tensors and data.") from error
        except Exception as error:  # the parser of a corrupt file may raise any type
            raise _make_corruption_error(path, error) from error
    if unsafe_globals:
        raise ModelError(f"{path} is unsafe: loading it would run {_format_names(unsafe_globals)}.")
    if isinstance(checkpoint, dict):
        for value in (*map(checkpoint.get, STATE_DICT_KEYS), checkpoint):
            if isinstance(value, dict) and value and all(map(_is_named_tensor, value.items())):
                return value
    raise ModelError(f"{path} contains no state dict of tensors.")


def _is_named_tensor(item: tuple[object, object]) -> bool:
    key, value = item
    if not (isinstance(key, str) and isinstance(value, Tensor)):
        return False
    return value.is_cpu and value.layout == torch.strided and not value.is_quantized


def _format_names(names: list[str]) -> str:
    return ", ".join(map(ascii, sorted(names)[:_MAX_LISTED_NAMES]))


def _make_corruption_error(path: Path, cause: object) -> ModelError:
    detail = _get_first_line(cause)
    return ModelError(f"{path} is truncated or corrupt ({detail}). Download it again.")


def _get_first_line(cause: object) -> str:
    return str(cause).partition("\n")[0] or type(cause).__name__
