"""SAM 2.1's image encoder, for square inputs smaller than the 1024 px that it was trained on.

Tokens are put in nested order once: by attention window, then by 32 px tile, then by quarters of
quarters. Every window and every pooled group is then contiguous, and no block moves data.

The deep stages would pad a small grid with up to 70% more tokens. Their attention has no relative
positions, so windows that divide the grid serve as well. The input's side must therefore split
into equal windows of about 256 px or less, each a multiple of 32 px.

In shapes, B is the batch size, S the input's side, N a token count and C a channel count.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

PIXEL_MEAN = (123.675, 116.28, 103.53)
PIXEL_STD = (58.395, 57.12, 57.375)

_PATCH_STRIDE = 4  # input pixels for each token of the first stage
_TOKENS_PER_TILE_SIDE = 8  # in the first stage
_POOL_SIZE = 4  # tokens that each stage pools into one


class ImageEncoder(nn.Module):
    """Computes channels-last features at strides 4, 8 and 16."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.backbone = sam.vision_encoder.backbone
        deepest, deep, middle, shallow = sam.vision_encoder.neck.convs
        self.to_fine = fuse_convolutions(shallow, sam.mask_decoder.conv_s0)
        self.to_middle = fuse_convolutions(middle, sam.mask_decoder.conv_s1)
        self.to_coarse = fuse_convolutions(deep)
        self.to_context = fuse_convolutions(deepest)
        self.mean = nn.Buffer(torch.tensor(PIXEL_MEAN))
        self.std = nn.Buffer(torch.tensor(PIXEL_STD))

    def forward(self, bands: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Encode pixels of shape (B, windows, tiles, 32, S, 3), from `split_into_bands`.

        Returns:
            Shapes (B, S/4, S/4, 32), (B, S/8, S/8, 64) and (B, S/16, S/16, 256).
        """
        backbone, (window_count, tile_count) = self.backbone, bands.shape[1:3]
        side = _TOKENS_PER_TILE_SIDE * window_count * tile_count
        pixels = bands.reshape(-1, _PATCH_STRIDE * side, _PATCH_STRIDE * side, 3)
        normalized = ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
        tokens = _to_nested_order(backbone.patch_embed(normalized), window_count)
        tokens = tokens + _to_nested_order(self._get_position_embedding(side), window_count)
        stage_outputs: list[Tensor] = []
        for index, block in enumerate(backbone.blocks):
            if block.window_size == 0:  # global attention
                window_length = tokens.shape[1]
            elif index <= backbone.stage_ends[1] + 1:
                window_length = block.window_size**2
            else:
                window_length = tokens.shape[1] // (window_count * window_count)
            tokens = _run_block(block, tokens, window_length)
            if index in backbone.stage_ends:
                stage_outputs.append(tokens)
        context = self.to_context(stage_outputs[3])[:, :, None]
        groups = self.to_coarse(stage_outputs[2]).unflatten(1, (-1, _POOL_SIZE))
        coarse = (groups + context).flatten(1, 2)
        return (
            _from_nested_order(self.to_fine(stage_outputs[0]), side, window_count, depth=3),
            _from_nested_order(self.to_middle(stage_outputs[1]), side // 2, window_count, depth=2),
            _from_nested_order(coarse, side // 4, window_count, depth=1),
        )

    def _get_position_embedding(self, side: int) -> Tensor:
        """Return shape (1, side, side, C)."""
        tile = self.backbone.pos_embed_window
        repeats = side // tile.shape[-1]
        background = functional.interpolate(self.backbone.pos_embed, (side, side), mode="bicubic")
        embedding: Tensor = background + tile.repeat(1, 1, repeats, repeats)
        return embedding.permute(0, 2, 3, 1)


def fuse_convolutions(*convolutions: nn.Conv2d) -> nn.Linear:
    """Return one channels-last layer that is equivalent to a chain of 1x1 convolutions."""
    weight = torch.eye(convolutions[0].in_channels)
    bias = torch.zeros(convolutions[0].in_channels)
    for convolution in convolutions:
        matrix = convolution.weight.flatten(1)
        weight, bias = matrix @ weight, functional.linear(bias, matrix, convolution.bias)
    return make_linear(weight, bias)


def make_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a layer with a `weight` of shape (out, in) and a `bias` of shape (out,)."""
    layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
    layer.weight = nn.Parameter(weight.detach().contiguous())
    layer.bias = nn.Parameter(bias.detach().contiguous())
    return layer


def _to_nested_order(grid: Tensor, window_count: int) -> Tensor:
    """Reorder (B, side, side, C) as (B, side * side, C), with `window_count` windows a side."""
    side = grid.shape[1]
    axes = (window_count, side // window_count // _TOKENS_PER_TILE_SIDE, 2, 2, 2)
    order = torch.arange(side * side, device=grid.device).reshape(*axes, *axes)
    return grid.flatten(1, 2).index_select(1, order.permute(0, 5, 1, 6, 2, 7, 3, 8, 4, 9).flatten())


def _from_nested_order(tokens: Tensor, side: int, window_count: int, depth: int) -> Tensor:
    """Reorder (B, side * side, C) as (B, side, side, C). A tile is `2**depth` tokens a side."""
    tile_count = side // window_count // 2**depth
    order = torch.arange(side * side, device=tokens.device)
    order = order.reshape(window_count, window_count, tile_count, tile_count, *[2, 2] * depth)
    rows_then_columns = *range(0, order.ndim, 2), *range(1, order.ndim, 2)
    grid = tokens.index_select(1, order.permute(rows_then_columns).flatten())
    return torch.unflatten(grid, 1, (side, side))


def _run_block(block: Any, tokens: Tensor, window_length: int) -> Tensor:
    """Map (B, N, C) to (B, N, C), or to (B, N/4, 2C) in the first block of a stage."""
    normalized = block.layer_norm1(tokens)
    if block.dim != block.dim_out:
        tokens = _pool_tokens(block.proj(normalized))
    tokens = tokens + _attend_in_windows(block.attn, normalized, window_length)
    residual: Tensor = block.mlp(block.layer_norm2(tokens))
    return tokens + residual


def _attend_in_windows(attention: Any, tokens: Tensor, window_length: int) -> Tensor:
    """Apply attention inside each run of `window_length` tokens; shapes as in `_run_block`."""
    head_count, width = attention.num_attention_heads, attention.dim_out
    weights, biases = attention.qkv.weight.chunk(3), attention.qkv.bias.chunk(3)
    query, key, value = (
        functional.linear(tokens, weight, bias)
        for weight, bias in zip(weights, biases, strict=True)
    )
    query_length = window_length
    if attention.query_stride:
        query, query_length = _pool_tokens(query), window_length // _POOL_SIZE
    attended = functional.scaled_dot_product_attention(
        query.reshape(-1, query_length, head_count, width // head_count).transpose(1, 2),
        key.reshape(-1, window_length, head_count, width // head_count).transpose(1, 2),
        value.reshape(-1, window_length, head_count, width // head_count).transpose(1, 2),
    )
    projected: Tensor = attention.proj(attended.transpose(1, 2).reshape(-1, query.shape[1], width))
    return projected


def _pool_tokens(tokens: Tensor) -> Tensor:
    """Max-pool (B, N, C) in nested order to (B, N/4, C)."""
    return torch.unflatten(tokens, 1, (-1, _POOL_SIZE)).amax(dim=2)
