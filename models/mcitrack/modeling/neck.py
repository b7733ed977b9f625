"""Contextual Information Fusion: attention between the backbone's tokens and the context.

`tokens` has shape (B, N, C), `context` (B, G * G, C), and an attention `bias` (B, 1, 1, N).
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..config import STAGE_COUNT, Variant
from .layers import compute_attention, drop_path, make_layer_norm, to_feature_map, to_tokens
from .mamba import MambaLayer

HEAD_COUNT = 8
ATTENTION_DROPOUT = 0.1
DROP_PATH_RATE = 0.1
EXTRA_EXTRACTOR_COUNT = 2  # in the last stage


class ContextFusion(nn.Module):
    """One Mamba layer and one interaction for each stage. `MCITrack.fuse_context` runs them."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        extra_counts = [0] * (STAGE_COUNT - 1) + [EXTRA_EXTRACTOR_COUNT]
        self.layers = nn.ModuleList(MambaLayer(variant.width) for _ in extra_counts)
        self.interactions = nn.ModuleList(Interaction(variant, count) for count in extra_counts)


class Interaction(nn.Module):
    """The injector that precedes a backbone stage, and the extractors that follow it."""

    def __init__(self, variant: Variant, extra_extractor_count: int) -> None:
        super().__init__()
        self.injector = Injector(variant.width)
        self.extractor = Extractor(variant)
        self.extra_extractors = nn.ModuleList(
            Extractor(variant) for _ in range(extra_extractor_count)
        )

    def extract_context(self, context: Tensor, tokens: Tensor, bias: Tensor | None) -> Tensor:
        """Return `context` (B, G * G, C) updated from `tokens` (B, N, C) by every extractor."""
        for extractor in (self.extractor, *self.extra_extractors):
            context = extractor(context, tokens, bias)
        return context


class _CrossAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_norm, self.feat_norm = make_layer_norm(width), make_layer_norm(width)
        # Only its weights are used: its own forward pass transposes the batch axis twice.
        self.attn = nn.MultiheadAttention(width, HEAD_COUNT)

    def cross_attend(self, target: Tensor, source: Tensor, bias: Tensor | None = None) -> Tensor:
        """Attend from `target` (B, N, C) to `source` (B, M, C), and return (B, N, C)."""
        target, source = self.query_norm(target), self.feat_norm(source)
        weights, biases = self.attn.in_proj_weight.chunk(3), self.attn.in_proj_bias.chunk(3)
        query, key, value = map(
            functional.linear, (target, source, source), weights, biases, strict=True
        )
        dropout = ATTENTION_DROPOUT if self.training else 0.0
        attended = compute_attention(query, key, value, HEAD_COUNT, bias, dropout)
        projected: Tensor = self.attn.out_proj(attended)
        return projected


class Injector(_CrossAttention):
    """Adds the context to the backbone's tokens."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.gamma = nn.Parameter(torch.zeros(width))

    def forward(self, tokens: Tensor, context: Tensor) -> Tensor:
        """Return the updated `tokens`, of shape (B, N, C)."""
        return tokens + self.gamma * self.cross_attend(tokens, context)


class Extractor(_CrossAttention):
    """Updates the context from the backbone's tokens."""

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant.width)
        self.ffn_norm = make_layer_norm(variant.width)
        self.ffn = ConvolutionalMlp(variant)

    def forward(self, context: Tensor, tokens: Tensor, bias: Tensor | None) -> Tensor:
        """Return the updated `context`, of shape (B, G * G, C)."""
        context = context + self.cross_attend(context, tokens, bias)
        residual = self.ffn(self.ffn_norm(context))
        return context + drop_path(residual, DROP_PATH_RATE, training=self.training)


class ConvolutionalMlp(nn.Module):
    """A feed-forward network with a depthwise 3x3 convolution."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        hidden_width = variant.width // 4
        self.fc1 = nn.Linear(variant.width, hidden_width)
        depthwise = nn.Conv2d(hidden_width, hidden_width, 3, padding=1, groups=hidden_width)
        self.dwconv = nn.ModuleDict({"dwconv": depthwise})
        self.fc2 = nn.Linear(hidden_width, variant.width)
        self._grid_size = variant.grid_size

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (B, G * G, C) to the same shape."""
        hidden = self.dwconv["dwconv"](to_feature_map(self.fc1(tokens), self._grid_size))
        output: Tensor = self.fc2(functional.gelu(to_tokens(hidden)))
        return output
