"""Operations that the backbone and the neck share."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def make_layer_norm(width: int) -> nn.LayerNorm:
    """Return a layer normalization with the published epsilon."""
    return nn.LayerNorm(width, eps=1e-6)


def drop_path(residual: Tensor, rate: float, *, training: bool) -> Tensor:
    """In training, zero a `residual` of shape (B, N, C) for a random `rate` of the samples."""
    if not training:
        return residual
    return residual * functional.dropout(residual.new_ones(len(residual), 1, 1), rate)


def compute_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_count: int,
    bias: Tensor | None,
    dropout: float = 0.0,
) -> Tensor:
    """Attend from `query` (B, N, C) to `key` and `value` (B, M, C), and return (B, N, C).

    `bias` has shape (B, 1, 1, M). A key with a bias of log(n) counts as n equal keys.
    """
    query, key, value = (
        torch.unflatten(tokens, 2, (head_count, -1)).transpose(1, 2)
        for tokens in (query, key, value)
    )
    attended = functional.scaled_dot_product_attention(query, key, value, bias, dropout)
    return attended.transpose(1, 2).flatten(2)


def to_feature_map(tokens: Tensor, side: int) -> Tensor:
    """View (B, side * side, C) as (B, C, side, side)."""
    return tokens.reshape(-1, side, side, tokens.shape[-1]).permute(0, 3, 1, 2)


def to_tokens(feature_map: Tensor) -> Tensor:
    """Flatten (B, C, H, W) to (B, H * W, C)."""
    return feature_map.permute(0, 2, 3, 1).flatten(1, 2)
