"""Seeded MCITrack weights and inputs, for which the authors' outputs are known."""

import math
import zlib
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from annotator.models.mcitrack.config import Variant
from annotator.models.mcitrack.modeling.model import build_empty_model


def make_seeded_array(name: str, shape: Sequence[int]) -> NDArray[np.float64]:
    """Return uniform random values in [-1, 1), seeded by `name`."""
    return 2 * np.random.RandomState(zlib.crc32(name.encode())).random_sample(tuple(shape)) - 1


def make_seeded_weights(variant: Variant) -> dict[str, torch.Tensor]:
    """Return a deterministic state dict for `variant`, seeded by the parameter names."""
    weights = {}
    for key, placeholder in build_empty_model(variant).state_dict().items():
        center, scale = _get_center_and_scale(key, placeholder.shape)
        weights[key] = torch.tensor(
            center + scale * make_seeded_array(key, placeholder.shape), dtype=placeholder.dtype
        )
    return weights


def _get_center_and_scale(key: str, shape: Sequence[int]) -> tuple[float, float]:
    if key.endswith("num_batches_tracked"):
        return 0, 0
    if key.endswith("A_log"):
        return -1, 1
    if "gamma" in key:
        return 0.3, 0.2
    if key.endswith(("pos_embed", "_token")):
        return 0, 1
    if key.endswith("conv5_size.bias"):
        return -1.1, 0.1
    if len(shape) == 1:
        return (1, 0.3) if key.endswith(("weight", "running_var", ".D")) else (0, 0.2)
    is_attention_projection = any(part in key for part in ("q_proj", "k_proj", "in_proj_weight"))
    gain = 0.5 if "conv5_size" in key else 2.5 if is_attention_projection else 1.7
    return 0, gain / math.sqrt(math.prod(shape[1:]))
