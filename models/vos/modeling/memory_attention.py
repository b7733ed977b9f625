"""SAM 2.1's memory attention, over a list of tokens selected from the memory bank.

In shapes, B is the batch size, G the side of the coarse grid and M the number of memory tokens.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..memory import MAX_POINTER_AGE
from .encoder import make_linear

Rotation = tuple[Tensor, Tensor]  # cosines and sines, each (..., tokens, channels / 2)

_POSITION_WEIGHT = 0.1  # of the position embedding that SAM adds to the queries
_SINE_TEMPERATURE = 10000


class MemoryAttention(nn.Module):
    """Conditions a window's coarse features on the fields of a `MemoryTokens`."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_AttentionLayer(layer) for layer in sam.memory_attention.layers)
        self.norm = sam.memory_attention.layer_norm
        self.frequencies = nn.Buffer(sam.memory_attention.rotary_emb.inv_freq.clone())
        self.time_embeddings = nn.Buffer(_make_time_embeddings(sam).detach())
        self.width, self.memory_width = sam.hidden_dim, sam.mem_dim

    def forward(
        self,
        coarse: Tensor,
        values: Tensor,
        cell_indices: Tensor,
        time_indices: Tensor,
        bias: Tensor,
    ) -> Tensor:
        """Update `coarse` (B, G, G, 256) from `values` (B, M, 64) and three inputs of (B, M)."""
        side = coarse.shape[1]
        coordinates = make_grid_coordinates(side, coarse.device)
        angles = (coordinates[:, :, None] * self.frequencies).flatten(1)
        # Object pointers have no position: they use the row of zeros after the last cell.
        key_angles = functional.pad(angles, (0, 0, 0, 1))
        key_positions = functional.pad(
            _embed_coordinates((coordinates + 1) / side, self.memory_width), (0, 0, 0, 1)
        )
        keys = values + key_positions[cell_indices] + self.time_embeddings[time_indices]
        rotation = angles.cos(), angles.sin()
        key_rotation = key_angles.cos()[cell_indices], key_angles.sin()[cell_indices]
        positions = _embed_coordinates((coordinates + 1) / side, self.width)
        tokens = coarse.flatten(1, 2) + _POSITION_WEIGHT * positions
        for layer in self.layers:
            tokens = layer(tokens, rotation, keys, key_rotation, values, bias)
        conditioned: Tensor = self.norm(tokens)
        return conditioned.reshape(-1, side, side, self.width)


def make_grid_coordinates(side: int, device: torch.device) -> Tensor:
    """Return the column and row of each cell in row-major order, as (side * side, 2)."""
    indices = torch.arange(side, device=device).float()
    columns, rows = indices[None].expand(side, side), indices[:, None].expand(side, side)
    return torch.stack([columns, rows], dim=-1).flatten(0, 1)


class _AttentionLayer(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer
        self_attention, cross_attention = layer.self_attn, layer.cross_attn_image
        self.query = _RotaryProjection(self_attention.q_proj)
        self.key = _RotaryProjection(self_attention.k_proj)
        self.cross_query = _RotaryProjection(cross_attention.q_proj)
        self.cross_key = _RotaryProjection(cross_attention.k_proj)
        # With one head, the value and output projections are one matrix, applied after attention.
        # The memory's values then stay a quarter as wide.
        self.output = _fuse_value_and_output(self_attention)
        self.cross_output = _fuse_value_and_output(cross_attention)

    def forward(
        self,
        tokens: Tensor,
        rotation: Rotation,
        keys: Tensor,
        key_rotation: Rotation,
        values: Tensor,
        bias: Tensor,
    ) -> Tensor:
        """Update `tokens` (B, G * G, 256) from `keys` and `values` (B, M, 64) and `bias` (B, M)."""
        layer = self.layer
        normalized = layer.layer_norm1(tokens)
        query, key = self.query(normalized, rotation), self.key(normalized, rotation)
        tokens = tokens + self.output(_attend_single_head(query, key, normalized, None))
        query = self.cross_query(layer.layer_norm2(tokens), rotation)
        key = self.cross_key(keys, key_rotation)
        attended = _attend_single_head(query, key, values, bias[:, None, None])
        tokens = tokens + self.cross_output(attended)
        residual = layer.linear2(layer.activation(layer.linear1(layer.layer_norm3(tokens))))
        return torch.add(tokens, residual)


class _RotaryProjection(nn.Module):
    """A projection and rotary embedding whose even and odd channels are each contiguous."""

    def __init__(self, projection: nn.Linear) -> None:
        super().__init__()
        self.even = make_linear(projection.weight[0::2], projection.bias[0::2])
        self.odd = make_linear(projection.weight[1::2], projection.bias[1::2])

    def forward(self, tokens: Tensor, rotation: Rotation) -> Tensor:
        """Map (B, N, C) to (B, N, 256)."""
        even, odd = self.even(tokens), self.odd(tokens)
        cos, sin = rotation
        return torch.cat([even * cos - odd * sin, odd * cos + even * sin], dim=-1)


def _attend_single_head(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
    """Map shapes (B, N, C), (B, M, C), (B, M, V) and (B, 1, 1, M) to (B, N, V)."""
    return functional.scaled_dot_product_attention(
        query[:, None], key[:, None], value[:, None], bias
    ).squeeze(1)


def _fuse_value_and_output(attention: Any) -> nn.Linear:
    value, output = attention.v_proj, attention.o_proj
    return make_linear(output.weight @ value.weight, output(value.bias))


def _embed_coordinates(coordinates: Tensor, width: int) -> Tensor:
    """Return SAM's sine embedding (N, width) of coordinates (N, 2) as fractions of the grid."""
    exponents = torch.arange(width // 4, device=coordinates.device) / (width // 4)
    angles = 2 * math.pi * coordinates.flip(1)[:, :, None] / _SINE_TEMPERATURE**exponents
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


def _make_time_embeddings(sam: Any) -> Tensor:
    """Return a row of 64 for each frame slot, followed by one for each age of an object pointer."""
    ages = torch.arange(MAX_POINTER_AGE + 1) / (sam.config.max_object_pointers_in_encoder - 1)
    half_width = sam.hidden_dim // 2
    angles = ages[:, None] / _SINE_TEMPERATURE ** (2 * (torch.arange(half_width) // 2) / half_width)
    pointer_embeddings = sam.temporal_positional_encoding_projection_layer(
        torch.cat([angles.sin(), angles.cos()], dim=-1)
    )
    return torch.cat([sam.memory_temporal_positional_encoding.flatten(1), pointer_embeddings])
