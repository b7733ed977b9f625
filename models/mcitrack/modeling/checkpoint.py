"""Detection of the variant that a state dict belongs to, and strict loading."""

from collections.abc import Mapping

from ...types import ModelError
from ...weights.checkpoints import Tensors
from ...weights.registry import CheckpointInfo
from ..config import KIND, VARIANTS, Variant
from .model import MCITrack, build_empty_model

_KEY_PREFIX = "neck.interactions."  # no other known model has it


def detect_checkpoint_type(tensors: Tensors, metadata: Mapping[str, str]) -> CheckpointInfo | None:
    """Describe MCITrack's weights, or return None for another model's."""
    if not any(key.startswith(_KEY_PREFIX) for key in tensors):
        return None
    variant = detect_variant(tensors)
    name = metadata.get("name", variant.weights_name)  # `annotator train` stores a name
    return CheckpointInfo(KIND, name, variant.title, {"variant": variant.name})


def build_model_from_tensors(tensors: Tensors) -> MCITrack:
    """Return the model of this state dict, in fp32 and in evaluation mode."""
    model = build_empty_model(detect_variant(tensors))
    model.load_state_dict(tensors, assign=True)
    return model.float().eval()


def detect_variant(tensors: Tensors) -> Variant:
    """Return the variant with exactly these keys and shapes, or raise `ModelError`."""
    variant = min(VARIANTS.values(), key=lambda variant: _compute_mismatch(variant, tensors))
    expected = build_empty_model(variant).state_dict()
    differences = [f"{key} is missing" for key in expected if key not in tensors]
    for key, tensor in tensors.items():
        if key not in expected:
            differences.append(f"{key!a} is an unexpected key")
        elif tensor.shape != expected[key].shape:
            differences.append(
                f"{key} has shape {list(tensor.shape)}, expected {list(expected[key].shape)}"
            )
        elif expected[key].is_floating_point() and not tensor.is_floating_point():
            differences.append(f"{key} has dtype {tensor.dtype}, expected a floating-point type")
    if differences:
        suffix = f", with {len(differences) - 1} more differences" if differences[1:] else ""
        raise ModelError(f"It resembles {variant.title}, but {differences[0]}{suffix}.")
    return variant


def _compute_mismatch(variant: Variant, tensors: Tensors) -> tuple[bool, int]:
    """Rank by the position embedding's shape, which gives width and input side, then by depth."""
    positions = tensors.get("encoder.body.pos_embed")
    expected_shape = variant.position_count, variant.width
    has_expected_shape = positions is not None and positions.shape[1:] == expected_shape
    block_count = sum(key.endswith(".gamma_1") for key in tensors)
    return not has_expected_shape, abs(block_count - variant.main_blocks)
