"""Detection of a checkpoint's model type, and its installation in the registry."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from ..gcr.checkpoint import detect_gcr_checkpoint
from ..mcitrack.modeling import checkpoint as mcitrack_checkpoint
from ..runtime.conversion_cache import delete_converted
from ..sam.sam1 import detect_sam_checkpoint
from ..types import ModelError
from .checkpoints import Tensors, read_tensors, write_tensors
from .checksums import update_manifest
from .registry import AddedWeights, CheckpointInfo, find_added_weights, get_added_weights_path

# Each returns None for another model's tensors, and raises ModelError for invalid ones of its own.
CHECKPOINT_DETECTORS: dict[str, Callable[[Tensors, Mapping[str, str]], CheckpointInfo | None]] = {
    "GCR": detect_gcr_checkpoint,
    "MCITrack": mcitrack_checkpoint.detect_checkpoint_type,
    "SAM ViT": detect_sam_checkpoint,
}


def add_weights(file: Path, name: str | None = None, *, replace: bool = False) -> AddedWeights:
    """Validate a checkpoint and store it as safetensors. Adding equal weights again is a no-op.

    Args:
        file: A torch or safetensors file.
        name: The entry's name. The default depends on the model.
        replace: Whether to overwrite different weights of that name.

    Raises:
        ModelError: If the file is unsafe, corrupt or of no known model, or the name is invalid or
            in use.
    """
    from filelock import FileLock

    tensors, metadata = read_tensors(file)
    info = _detect_checkpoint_type(file, tensors, metadata)
    for key, tensor in tensors.items():
        if not tensor.float().isfinite().all():
            raise ModelError(f"{file} is corrupt: {key} contains NaN or infinity.")
    name = info.name if name is None else name
    path = get_added_weights_path(name, info.kind)
    entry = AddedWeights(
        kind=info.kind, name=name, title=info.title, metadata=info.metadata, path=path
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"):
            if find_added_weights(name):
                if _has_same_tensors(path, tensors):
                    return entry
                if not replace:
                    raise ModelError(
                        f"Other weights are already added as {name}. Give these another --name, "
                        "or use --replace."
                    )
            write_tensors(path, tensors, {**info.metadata, "kind": info.kind, "title": info.title})
            update_manifest(path.parent, [path.name])
            delete_converted(name)
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror}.") from error
    return entry


def _detect_checkpoint_type(
    file: Path, tensors: Tensors, metadata: Mapping[str, str]
) -> CheckpointInfo:
    for detector in CHECKPOINT_DETECTORS.values():
        try:
            if info := detector(tensors, metadata):
                return info
        except ModelError as error:
            raise ModelError(f"Cannot add {file}: {error}") from error
    known_models = ", ".join(CHECKPOINT_DETECTORS)
    raise ModelError(f"{file} contains the weights of no known model ({known_models}).")


def _has_same_tensors(path: Path, tensors: Tensors) -> bool:
    stored_tensors, _ = read_tensors(path)
    return stored_tensors.keys() == tensors.keys() and all(
        torch.equal(stored_tensors[key], tensors[key]) for key in tensors
    )
