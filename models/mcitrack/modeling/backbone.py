"""The Fast-iTPN backbone."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ..config import PATCH_SIZE, STAGE_COUNT, Variant
from .layers import compute_attention, drop_path, make_layer_norm, to_feature_map, to_tokens

HEAD_CHANNELS = 64
MLP_RATIO = 3
MAX_DROP_PATH_RATE = 0.1  # of the deepest block
POSITION_INIT_STD = 0.02


class Backbone(nn.Module):
    """A stem that embeds each crop separately, and four stages of attention over all crops."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        width, stem_blocks, main_blocks = variant.width, variant.stem_blocks, variant.main_blocks
        block_count = 2 * stem_blocks + main_blocks
        rates = (MAX_DROP_PATH_RATE * index / (block_count - 1) for index in range(block_count))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, width // 4, 4, stride=4)})
        self.blocks = nn.ModuleList()
        for channels in (width // 4, width // 2):
            self.blocks.extend(MlpBlock(channels, next(rates)) for _ in range(stem_blocks))
            self.blocks.append(PatchMerging(channels))
        self._stem_depth, self._stage_depth = len(self.blocks), main_blocks // STAGE_COUNT
        self.blocks.extend(MainBlock(width, rate, layer_scale=main_blocks**-0.5) for rate in rates)
        self.fc_norm = make_layer_norm(width)
        self._search_token_count = variant.grid_size**2
        self.gradient_checkpointing = False
        self.pos_embed = nn.Parameter(
            torch.empty(1, variant.position_count, width).normal_(std=POSITION_INIT_STD)
        )
        self.search_token = nn.Parameter(torch.zeros(width))
        self.template_foreground_token = nn.Parameter(torch.zeros(width))
        self.template_background_token = nn.Parameter(torch.zeros(width))

    def embed_search(self, crops: Tensor) -> Tensor:
        """Map normalized search crops (B, 3, 16G, 16G) to tokens (B, G * G, C)."""
        tokens = self._run_stem(crops)
        return tokens + (self.pos_embed[:, : self._search_token_count] + self.search_token)

    def embed_template(self, crops: Tensor, foreground_fractions: Tensor) -> Tensor:
        """Map normalized templates (B, 3, 8G, 8G) to tokens (B, G * G / 4, C).

        `foreground_fractions` has shape (B, G * G / 4); see `compute_foreground_fractions`.
        """
        fractions = foreground_fractions[..., None]
        type_embedding = (
            fractions * self.template_foreground_token
            + (1 - fractions) * self.template_background_token
        )
        tokens = self._run_stem(crops)
        return tokens + self.pos_embed[:, self._search_token_count :] + type_embedding

    def run_stage(self, tokens: Tensor, stage_index: int, bias: Tensor | None) -> Tensor:
        """Update `tokens` (B, N, C) with one stage's blocks. `bias` has shape (B, 1, 1, N)."""
        first_index = self._stem_depth + stage_index * self._stage_depth
        for index in range(first_index, first_index + self._stage_depth):
            tokens = self._run_block(index, tokens, bias)
        return tokens

    def _run_stem(self, crops: Tensor) -> Tensor:
        """Map (B, 3, H, W) to (B, H * W / 256, C)."""
        tokens = to_tokens(self.patch_embed["proj"](crops))
        for index in range(self._stem_depth):
            tokens = self._run_block(index, tokens)
        return tokens

    def _run_block(self, index: int, *inputs: Tensor | None) -> Tensor:
        block = self.blocks[index]
        tokens: Tensor = (
            checkpoint(block, *inputs, use_reentrant=False)
            if self.gradient_checkpointing
            else block(*inputs)
        )
        return tokens


class MlpBlock(nn.Module):
    """A stem block, which has no attention."""

    def __init__(self, channels: int, drop_rate: float) -> None:
        super().__init__()
        hidden_width = MLP_RATIO * channels
        self.norm2 = make_layer_norm(channels)
        self.mlp = nn.ModuleDict(
            {
                "fc1": PointwiseConv(channels, hidden_width, 1),
                "ffn_ln": make_layer_norm(hidden_width),
                "fc2": PointwiseConv(hidden_width, channels, 1),
            }
        )
        self._drop_rate = drop_rate

    def forward(self, tokens: Tensor) -> Tensor:
        """Update tokens of shape (B, N, channels)."""
        hidden = functional.gelu(self.mlp["fc1"](self.norm2(tokens)))
        residual = self.mlp["fc2"](self.mlp["ffn_ln"](hidden))
        return tokens + drop_path(residual, self._drop_rate, training=self.training)


class PointwiseConv(nn.Conv2d):
    """A linear layer whose weight is stored as a 1x1 convolution."""

    def forward(self, input: Tensor) -> Tensor:
        """Map (B, N, in_channels) to (B, N, out_channels)."""
        return functional.linear(input, self.weight.flatten(1), self.bias)


class PatchMerging(nn.Module):
    """Halves the resolution of a square grid of tokens."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = make_layer_norm(channels)
        self.reduction = nn.Conv2d(channels, 2 * channels, 2, stride=2)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (B, N, channels) to (B, N / 4, 2 * channels)."""
        side = round(int(tokens.shape[1]) ** 0.5)
        return to_tokens(self.reduction(to_feature_map(self.norm(tokens), side)))


class MainBlock(nn.Module):
    """A transformer block with a SwiGLU feed-forward network and layer scale."""

    def __init__(self, width: int, drop_rate: float, layer_scale: float) -> None:
        super().__init__()
        hidden_width = MLP_RATIO * width
        self.norm1, self.norm2 = make_layer_norm(width), make_layer_norm(width)
        self.attn = SelfAttention(width)
        self.mlp = nn.ModuleDict(
            {
                "w1": nn.Linear(width, hidden_width),
                "w2": nn.Linear(width, hidden_width),
                "ffn_ln": make_layer_norm(hidden_width),
                "w3": nn.Linear(hidden_width, width),
            }
        )
        self.gamma_1 = nn.Parameter(torch.full((width,), layer_scale))
        self.gamma_2 = nn.Parameter(torch.full((width,), layer_scale))
        self._drop_rate = drop_rate

    def forward(self, tokens: Tensor, bias: Tensor | None) -> Tensor:
        """Update `tokens` (B, N, C). `bias` has shape (B, 1, 1, N)."""
        residual = self.gamma_1 * self.attn(self.norm1(tokens), bias)
        tokens = tokens + drop_path(residual, self._drop_rate, training=self.training)
        normalized = self.norm2(tokens)
        gated = functional.silu(self.mlp["w1"](normalized)) * self.mlp["w2"](normalized)
        residual = self.gamma_2 * self.mlp["w3"](self.mlp["ffn_ln"](gated))
        return tokens + drop_path(residual, self._drop_rate, training=self.training)


class SelfAttention(nn.Module):
    """Multi-head self-attention with biases on the queries and values only."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width, bias=False)
        self.q_bias = nn.Parameter(torch.zeros(width))
        self.v_bias = nn.Parameter(torch.zeros(width))
        self.proj = nn.Linear(width, width)
        self._head_count = width // HEAD_CHANNELS

    def forward(self, tokens: Tensor, bias: Tensor | None) -> Tensor:
        """Map `tokens` (B, N, C) to the same shape. `bias` has shape (B, 1, 1, N)."""
        query = functional.linear(tokens, self.q_proj.weight, self.q_bias)
        value = functional.linear(tokens, self.v_proj.weight, self.v_bias)
        attended = compute_attention(query, self.k_proj(tokens), value, self._head_count, bias)
        projected: Tensor = self.proj(attended)
        return projected


def compute_foreground_fractions(boxes: Tensor, template_side: int) -> Tensor:
    """Return the fraction of each template token that the box covers, as (B, G * G / 4).

    `boxes` has shape (B, 4): x, y, width and height as fractions of the template.
    """
    starts, sizes = (boxes * template_side)[..., None].chunk(2, dim=1)
    pixels = torch.arange(template_side, device=boxes.device)
    is_inside = (starts <= pixels) & (pixels < starts + sizes)
    patches = torch.unflatten(is_inside.float(), 2, (-1, PATCH_SIZE))
    x_fractions, y_fractions = patches.mean(dim=3).unbind(1)
    return (y_fractions[:, :, None] * x_fractions[:, None]).flatten(1)
