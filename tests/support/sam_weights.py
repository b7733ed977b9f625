"""Conversion of the hub's SAM ViT-B weights to the keys of the official checkpoint.

python -m tests.support.sam_weights sam_vit_b.pth
"""

import re
import sys
from pathlib import Path

import torch

from annotator.models.weights.checkpoints import read_tensors
from annotator.models.weights.hub import HubModel, fetch_model

_CHECKSUMS = {
    "config.json": "5ebd0d8643b486f3a716bf17c2a15531eb818b2b96ff0c6c5dcc88fa015161af",
    "model.safetensors": "892c410e496344e527255ccdcb2cb7244a609acb5389c7c4fdba1288f861c579",
    "preprocessor_config.json": "225545a743c654e3c495ec6f545a0eaba57c8ba3fbbd8483b3cb1c0fc58db517",
}
_HUB_MODELS = {
    "sam-vit-base": HubModel(
        "facebook/sam-vit-base", "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f", _CHECKSUMS
    )
}
_KEY_SUBSTITUTIONS = {
    r"^vision_encoder\.layers": "image_encoder.blocks",
    r"^vision_encoder": "image_encoder",
    r"patch_embed\.projection": "patch_embed.proj",
    r"neck\.conv1": "neck.0",
    r"neck\.layer_norm1": "neck.1",
    r"neck\.conv2": "neck.2",
    r"neck\.layer_norm2": "neck.3",
    r"mask_embed\.conv1": "mask_downscaling.0",
    r"mask_embed\.layer_norm1": "mask_downscaling.1",
    r"mask_embed\.conv2": "mask_downscaling.3",
    r"mask_embed\.layer_norm2": "mask_downscaling.4",
    r"mask_embed\.conv3": "mask_downscaling.6",
    r"upscale_conv1": "output_upscaling.0",
    r"upscale_layer_norm": "output_upscaling.1",
    r"upscale_conv2": "output_upscaling.3",
    r"layer_norm": "norm",
    r"\.point_embed\.": ".point_embeddings.",
    r"(mlps\.\d|prediction_head)\.layers\.0": r"\1.layers.1",
    r"proj_in": "layers.0",
    r"proj_out": "layers.2",
    r".*\.positional_embedding": "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix",
}


def download_hub_checkpoint() -> Path:
    """Return the directory of the hub's checkpoint, downloading it on first use."""
    return fetch_model("sam-vit-base", _HUB_MODELS, lambda *_: None)


def write_official_checkpoint(path: Path) -> Path:
    """Write the weights to `path` in the official format."""
    state_dict = {}
    for key, tensor in read_tensors(download_hub_checkpoint() / "model.safetensors")[0].items():
        for pattern, replacement in _KEY_SUBSTITUTIONS.items():
            key = re.sub(pattern, replacement, key)
        state_dict[key] = tensor
    torch.save(state_dict, path)
    return path


if __name__ == "__main__":
    write_official_checkpoint(Path(sys.argv[1]))
