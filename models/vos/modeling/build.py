"""Construction of the tracker's torch networks from a SAM 2.1 checkpoint."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from ...runtime.torch_backend import TorchNetwork
from ..networks import TrackerNetworks
from ..postprocess import make_memory_mask, refine_mask
from .encoder import ImageEncoder
from .heads import BoxDecoder, MaskedMean, MemoryEncoder, TrackDecoder
from .memory_attention import MemoryAttention
from .postprocess import PostprocessModule


def load_sam(checkpoint: Path) -> Any:
    """Load transformers' `Sam2VideoModel` in fp32, or raise `ModelError` if it is incomplete."""
    from transformers import Sam2VideoModel

    from ...sam.backend import load_pretrained_strict

    message = "lacks the weights of a SAM 2.1 video tracker"
    return load_pretrained_strict(Sam2VideoModel, checkpoint, message, dtype=torch.float32)


def build_modules(sam: Any) -> dict[str, nn.Module]:
    """Return the modules that are converted for a CPU, in the order of `TrackerNetworks`.

    The keys are the stems of the files in users' conversion caches, so they must not change.
    """
    sam.requires_grad_(requires_grad=False).eval()
    return {
        "encode": ImageEncoder(sam),
        "attend": MemoryAttention(sam),
        "decode": TrackDecoder(sam),
        "decode_box": BoxDecoder(sam),
        "describe": MaskedMean(),
        "memorise": MemoryEncoder(sam),
    }


def build_torch_networks(
    modules: dict[str, nn.Module], device: torch.device, dtype: torch.dtype
) -> TrackerNetworks:
    """Wrap the result of `build_modules` to run on `device`. Post-processing stays in fp32."""
    return TrackerNetworks(
        encode_image=TorchNetwork(modules["encode"], device, dtype, keep_on_device=True),
        attend_memory=TorchNetwork(modules["attend"], device, dtype, keep_on_device=True),
        decode_mask=TorchNetwork(modules["decode"], device, dtype),
        decode_box=TorchNetwork(modules["decode_box"], device, dtype),
        pool_features=TorchNetwork(modules["describe"], device, dtype),
        encode_memory=TorchNetwork(modules["memorise"], device, dtype),
        refine_mask=TorchNetwork(PostprocessModule(refine_mask), device, torch.float32),
        make_memory_mask=TorchNetwork(
            PostprocessModule(make_memory_mask),
            device,
            torch.float32,
            keep_on_device=True,
            host_outputs=[1],
        ),
    )
