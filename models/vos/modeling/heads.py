"""The modules that follow the image encoder: mask decoders, feature pooling, memory encoder.

In shapes, B is the batch size and G the side of the coarse grid. The features are `fine`
(B, 4G, 4G, 32), `middle` (B, 2G, 2G, 64) and `coarse` (B, G, G, 256).
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .encoder import fuse_convolutions, make_linear
from .memory_attention import make_grid_coordinates

# Mask logits (B, 4, 4G, 4G), predicted IoUs (B, 4), pointers (B, 4, 256) and object score (B, 1).
DecoderOutputs = tuple[Tensor, Tensor, Tensor, Tensor]

# The order of the decoder's output tokens.
_OBJECT_SCORE_TOKEN, _IOU_TOKEN, _FIRST_MASK_TOKEN = 0, 1, 2
_BOX_CORNER_LABELS = slice(2, 4)  # among SAM's point embeddings


class _Decoder(nn.Module):
    """SAM's mask decoder on channels-last features."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        self.decoder = sam.mask_decoder
        self.prompts = sam.prompt_encoder
        self.to_pointer = sam.object_pointer_proj
        self.to_middle = _convert_transposed_convolution(self.decoder.upscale_conv1)
        self.to_fine = _convert_transposed_convolution(self.decoder.upscale_conv2)

    def make_padding_points(self, batch: Tensor, point_count: int) -> Tensor:
        """Return the "not a point" embedding as (B, point_count, 256), with B from `batch`."""
        embedding: Tensor = self.prompts.not_a_point_embed.weight
        return embedding.expand(batch.shape[0], point_count, -1)

    def decode_masks(
        self, fine: Tensor, middle: Tensor, coarse: Tensor, points: Tensor
    ) -> DecoderOutputs:
        """Decode the features, prompted by embedded `points` of shape (B, P, 256)."""
        decoder, side = self.decoder, coarse.shape[1]
        output_tokens = (decoder.obj_score_token, decoder.iou_token, decoder.mask_tokens)
        tokens = torch.cat([token.weight for token in output_tokens]).expand(fine.shape[0], -1, -1)
        cell_centers = (make_grid_coordinates(side, coarse.device) + 0.5) / side
        positions = self.embed_coordinates(cell_centers)
        tokens, features = decoder.transformer(
            torch.cat([tokens, points], dim=1)[:, None],
            coarse.flatten(1, 2).transpose(1, 2),
            positions.T[None],
            attention_similarity=None,
        )
        tokens = tokens[:, 0]
        features = _shuffle_pixels(self.to_middle(features), side) + middle
        features = functional.gelu(_normalize_channels_last(decoder.upscale_layer_norm, features))
        features = functional.gelu(_shuffle_pixels(self.to_fine(features), 2 * side) + fine)
        filters = [
            hypernetwork(tokens[:, _FIRST_MASK_TOKEN + index])
            for index, hypernetwork in enumerate(decoder.output_hypernetworks_mlps)
        ]
        logits = torch.stack(filters, dim=1) @ features.flatten(1, 2).transpose(1, 2)
        return (
            logits.reshape(-1, len(filters), 4 * side, 4 * side),
            decoder.iou_prediction_head(tokens[:, _IOU_TOKEN]),
            self.to_pointer(tokens[:, _FIRST_MASK_TOKEN : _FIRST_MASK_TOKEN + len(filters)]),
            decoder.pred_obj_score_head(tokens[:, _OBJECT_SCORE_TOKEN]),
        )

    def embed_coordinates(self, coordinates: Tensor) -> Tensor:
        """Map (..., 2) fractions of the window to their (..., 256) Fourier embedding."""
        # Not a matrix product, which would run in 16 bits and blur the coordinates.
        frequencies = self.prompts.shared_embedding.positional_embedding
        angles = 2 * math.pi * ((2 * coordinates[..., None] - 1) * frequencies).sum(dim=-2)
        return torch.cat([angles.sin(), angles.cos()], dim=-1)


class TrackDecoder(_Decoder):
    """Segments the object that the memory attention has marked in the coarse features."""

    def forward(self, fine: Tensor, middle: Tensor, conditioned: Tensor) -> DecoderOutputs:
        """Decode without a prompt. `conditioned` has the shape of `coarse`."""
        coarse = conditioned + self.prompts.no_mask_embed.weight
        return self.decode_masks(fine, middle, coarse, self.make_padding_points(fine, 2))


class BoxDecoder(_Decoder):
    """Segments the object inside a box."""

    def __init__(self, sam: Any) -> None:
        super().__init__(sam)
        self.no_memory = sam.no_memory_embedding

    def forward(
        self, fine: Tensor, middle: Tensor, coarse: Tensor, corners: Tensor
    ) -> DecoderOutputs:
        """Decode with a box prompt. `corners` is (B, 2, 2), in fractions of the window."""
        labels = self.prompts.point_embed.weight[_BOX_CORNER_LABELS]
        points = self.embed_coordinates(corners) + labels
        coarse = coarse + self.no_memory + self.prompts.no_mask_embed.weight
        return self.decode_masks(
            fine, middle, coarse, torch.cat([points, self.make_padding_points(fine, 1)], dim=1)
        )


class MaskedMean(nn.Module):
    """Pools the coarse features under a mask, independently of the memory."""

    def forward(self, coarse: Tensor, mask: Tensor) -> Tensor:
        """Return unit vectors of shape (B, 256), for a `mask` of shape (B, G, G)."""
        return functional.normalize((coarse * mask[..., None]).sum(dim=(1, 2)), dim=-1)


class MemoryEncoder(nn.Module):
    """Fuses coarse features with a mask into memory tokens."""

    def __init__(self, sam: Any) -> None:
        super().__init__()
        encoder = sam.memory_encoder
        self.downsampling_layers = encoder.mask_downsampler.layers
        self.from_mask = fuse_convolutions(encoder.mask_downsampler.final_conv)
        self.from_image = fuse_convolutions(encoder.feature_projection)
        self.fusion_blocks = encoder.memory_fuser.layers
        self.to_memory = fuse_convolutions(encoder.projection)
        self.scale = sam.config.sigmoid_scale_for_mem_enc
        self.shift = sam.config.sigmoid_bias_for_mem_enc

    def forward(self, coarse: Tensor, mask: Tensor) -> Tensor:
        """Return shape (B, G, G, 64), for a `mask` of probabilities of shape (B, 16G, 16G)."""
        mask = mask[:, None] * self.scale + self.shift
        for layer in self.downsampling_layers:
            mask = layer.activation(_normalize_channels_first(layer.layer_norm, layer.conv(mask)))
        fused = self.from_image(coarse) + self.from_mask(mask.permute(0, 2, 3, 1))
        for block in self.fusion_blocks:
            residual = _convolve_channels_last(block.depthwise_conv, fused)
            residual = _normalize_channels_last(block.layer_norm, residual)
            residual = block.pointwise_conv2(block.activation(block.pointwise_conv1(residual)))
            fused = fused + block.scale * residual
        memory: Tensor = self.to_memory(fused)
        return memory


def _convert_transposed_convolution(convolution: nn.ConvTranspose2d) -> nn.Linear:
    """Return a 2x2 transposed convolution as a layer that concatenates a cell's four outputs."""
    assert convolution.bias is not None
    weight = convolution.weight.permute(2, 3, 1, 0).flatten(0, 2)
    return make_linear(weight, convolution.bias.repeat(4))


def _shuffle_pixels(cells: Tensor, side: int) -> Tensor:
    """Rearrange `side * side` cells of 4C channels as (B, 2 * side, 2 * side, C)."""
    width = cells.shape[-1] // 4
    rows = cells.reshape(-1, side, side, 2, 2 * width).transpose(2, 3)
    return rows.reshape(-1, 2 * side, 2 * side, width)


def _convolve_channels_last(convolution: nn.Conv2d, features: Tensor) -> Tensor:
    """Convolve features of shape (B, H, W, C)."""
    convolved: Tensor = convolution(features.permute(0, 3, 1, 2))
    return convolved.permute(0, 2, 3, 1)


def _normalize_channels_last(norm: nn.LayerNorm, features: Tensor) -> Tensor:
    """Normalize (B, H, W, C) as a list of tokens, the only form with a fast OpenVINO kernel."""
    tokens = features.flatten(1, 2)
    tokens = functional.layer_norm(tokens, norm.normalized_shape, norm.weight, norm.bias, norm.eps)
    return tokens.reshape(features.shape)


def _normalize_channels_first(norm: nn.LayerNorm, features: Tensor) -> Tensor:
    """Normalize (B, C, H, W) explicitly: OpenVINO's kernel can crash on as few as four channels."""
    centered = features - features.mean(dim=1, keepdim=True)
    inverse_std = torch.rsqrt((centered * centered).mean(dim=1, keepdim=True) + norm.eps)
    return centered * inverse_std * norm.weight[:, None, None] + norm.bias[:, None, None]
