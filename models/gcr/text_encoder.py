"""The open_clip text encoder that guides the paper's configurations."""

import functools
from collections.abc import Callable
from pathlib import Path

import torch
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from ..types import ModelError, Progress
from ..weights.checkpoints import Tensors, read_tensors
from ..weights.hub import TEXT_MODELS, fetch_model

_SIGLIP_ARCHITECTURE = "ViT-B-16-SigLIP"
_TEXT_CACHE_SIZE = 4096
_MAX_CAUSE_LENGTH = 200
# From transformers' keys within a layer to open_clip's.
_LAYER_KEY_MAP = {
    "layer_norm1": "ln_1",
    "layer_norm2": "ln_2",
    "self_attn.out_proj": "attn.out_proj",
    "mlp.fc1": "mlp.c_fc",
    "mlp.fc2": "mlp.c_proj",
}

type Tokenize = Callable[[list[str]], Tensor]  # B texts to token ids (B, L)


class TextEncoder:
    """Embeds text prompts through `encode_text`, which caches its results."""

    def __init__(self, encode_tokens: Callable[[Tensor], Tensor], tokenize: Tokenize) -> None:
        self._encode_tokens = encode_tokens
        self._tokenize = tokenize
        self.encode_text = functools.lru_cache(_TEXT_CACHE_SIZE)(self._encode_text)

    @torch.no_grad()
    def _encode_text(self, text: str) -> Tensor:
        """Return the unit-length embedding of `text`, shape (D,)."""
        tokens = self._tokenize([f"a photo of a {text}"])
        return functional.normalize(self._encode_tokens(tokens)[0].float(), dim=0)


def resolve_text_model_name(name: str) -> str:
    """Make the path in ARCHITECTURE:FILE absolute, so that it is valid in any directory."""
    architecture, _, weights = name.partition(":")
    path = Path(weights).expanduser()
    return f"{architecture}:{path.resolve()}" if path.is_file() else name


def load_text_encoder(name: str, progress: Progress) -> TextEncoder:
    """Load one of `TEXT_MODELS`, or open_clip's ARCHITECTURE:TAG or ARCHITECTURE:FILE."""
    if name in TEXT_MODELS:
        return load_siglip_encoder(fetch_model(name, TEXT_MODELS, progress))
    import open_clip

    architecture, _, weights = name.partition(":")
    if architecture not in open_clip.list_models() or not weights:
        raise ModelError(
            f"The text model {name!r} is neither {', '.join(TEXT_MODELS)} nor an open_clip "
            "architecture with its weights, such as ViT-B-32:openai, or "
            "ViT-B-32-quickgelu:FILE for a file of the same weights."
        )
    # On a mismatch with the activation that a tag was trained with, open_clip only warns.
    quick_gelu = open_clip.get_pretrained_cfg(architecture, weights).get("quick_gelu", False)
    try:
        # A whole checkpoint loads strictly, whereas `pretrained_text_path` ignores missing keys.
        model = open_clip.create_model(
            architecture, weights, require_pretrained=True, force_quick_gelu=quick_gelu
        ).eval()
        return TextEncoder(model.encode_text, open_clip.get_tokenizer(architecture))
    except Exception as error:  # the hub's client and each file parser have their own types
        cause = str(error).partition("\n")[0][:_MAX_CAUSE_LENGTH]
        raise ModelError(f"The weights of the text model {name} did not load: {cause}") from error


def load_siglip_encoder(directory: Path) -> TextEncoder:
    """Load SigLIP's text encoder from transformers' file layout into open_clip."""
    import open_clip

    config = open_clip.get_model_config(_SIGLIP_ARCHITECTURE)
    # open_clip's configuration has the exact GELU, but SigLIP was trained with the approximation.
    text_config = config["text_cfg"] | {"act_kwargs": {"approximate": "tanh"}}
    with torch.device("meta"):
        model = open_clip.model._build_text_tower(config["embed_dim"], text_config)
    try:
        tensors, _ = read_tensors(directory / "model.safetensors")
        model.load_state_dict(_convert_siglip_keys(tensors, text_config["layers"]), assign=True)
    except (KeyError, RuntimeError) as error:
        raise ModelError(f"The weights of the text model in {directory} did not load.") from error
    tokenize = _load_siglip_tokenizer(directory, text_config["context_length"])
    return TextEncoder(model.eval(), tokenize)


def _load_siglip_tokenizer(directory: Path, context_length: int) -> Tokenize:
    """Read tokenizer.json, since open_clip's own SigLIP tokenizer requires SentencePiece."""
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.enable_truncation(context_length)
    tokenizer.enable_padding(length=context_length, pad_id=tokenizer.token_to_id("</s>"))
    return lambda texts: torch.tensor([encoding.ids for encoding in tokenizer.encode_batch(texts)])


def _convert_siglip_keys(tensors: Tensors, layer_count: int) -> dict[str, Tensor]:
    """Convert transformers' state dict to open_clip's, which fuses the QKV projections."""
    source = {key.removeprefix("text_model."): tensor for key, tensor in tensors.items()}
    target = {
        "token_embedding.weight": source["embeddings.token_embedding.weight"],
        "positional_embedding": source["embeddings.position_embedding.weight"],
    }
    for suffix in ("weight", "bias"):
        target[f"ln_final.{suffix}"] = source[f"final_layer_norm.{suffix}"]
        target[f"text_projection.{suffix}"] = source[f"head.{suffix}"]
        for index in range(layer_count):
            layer, block = f"encoder.layers.{index}", f"transformer.resblocks.{index}"
            projections = [source[f"{layer}.self_attn.{name}_proj.{suffix}"] for name in "qkv"]
            target[f"{block}.attn.in_proj_{suffix}"] = torch.cat(projections)
            for source_key, target_key in _LAYER_KEY_MAP.items():
                target[f"{block}.{target_key}.{suffix}"] = source[f"{layer}.{source_key}.{suffix}"]
    return target
