"""The whole network. Its state dict is that of the published checkpoints."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..config import STAGE_COUNT, Variant
from .backbone import Backbone, compute_foreground_fractions
from .head import CenterHead, HeadMaps
from .layers import to_feature_map
from .neck import ContextFusion

PIXEL_MEAN = (0.485, 0.456, 0.406)
PIXEL_STD = (0.229, 0.224, 0.225)

MambaStates = Sequence[Tensor]  # one for each stage, of shape (B, *variant.state_shape)


class MCITrack(nn.Module):
    """The backbone, the context fusion neck and the head of one variant."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self.variant = variant
        self.encoder = nn.ModuleDict({"body": Backbone(variant)})
        self.neck = ContextFusion(variant)
        self.decoder = CenterHead(variant)

    @property
    def backbone(self) -> Backbone:
        """The module that the checkpoints call `encoder.body`."""
        body = self.encoder["body"]
        assert isinstance(body, Backbone)
        return body

    def forward(
        self, search: Tensor, templates: Tensor, boxes: Tensor, states: MambaStates
    ) -> tuple[HeadMaps, MambaStates]:
        """Run one frame. The shapes are those of `embed_templates` and `fuse_context`."""
        features, states = self.fuse_context(search, self.embed_templates(templates, boxes), states)
        return self.decoder(features), states

    def make_zero_states(self, batch_size: int) -> MambaStates:
        """Return the states with which a track starts."""
        zeros = self.backbone.pos_embed.new_zeros(batch_size, *self.variant.state_shape)
        return [zeros] * STAGE_COUNT

    def embed_templates(self, templates: Tensor, boxes: Tensor) -> Tensor:
        """Return the concatenated tokens of K templates, of shape (B, K * G * G / 4, C).

        Args:
            templates: Normalized crops of shape (B, K, 3, 8G, 8G).
            boxes: Shape (B, K, 4): x, y, width and height as fractions of the template.
        """
        fractions = compute_foreground_fractions(boxes.flatten(0, 1), self.variant.template_side)
        tokens = self.backbone.embed_template(templates.flatten(0, 1), fractions)
        return tokens.reshape(templates.shape[0], -1, self.variant.width)

    def fuse_context(
        self,
        search: Tensor,
        template_tokens: Tensor,
        states: MambaStates,
        token_weights: Tensor | None = None,
    ) -> tuple[Tensor, MambaStates]:
        """Return the head's input, of shape (B, C, G, G), and the next states.

        Args:
            search: Normalized crops of shape (B, 3, 16G, 16G).
            template_tokens: Shape (B, T, C), from `embed_templates`.
            states: The previous frame's.
            token_weights: Shape (B, G * G + T): the number of equal tokens that each one
                represents, starting with the search crop's.
        """
        bias = None if token_weights is None else token_weights.log()[:, None, None]
        context = self.backbone.embed_search(search)
        tokens = torch.cat([context, template_tokens], dim=1)
        next_states = []
        for index, state in enumerate(states):
            interaction: Any = self.neck.interactions[index]
            context, next_state = self.neck.layers[index](context, state)
            tokens = self.backbone.run_stage(interaction.injector(tokens, context), index, bias)
            context = interaction.extract_context(context, tokens, bias)
            next_states.append(next_state)
        features = context + self.backbone.fc_norm(tokens[:, : self.variant.grid_size**2])
        return to_feature_map(features, self.variant.grid_size), next_states


def build_empty_model(variant: Variant) -> MCITrack:
    """Return a model on the meta device, which cannot run until weights are assigned to it."""
    with torch.device("meta"):
        return MCITrack(variant)


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Map RGB values from 0 to 255 of shape (..., H, W, 3) to the input (..., 3, H, W)."""
    channels = zip(pixels.float().unbind(-1), PIXEL_MEAN, PIXEL_STD, strict=True)
    return torch.stack([(channel / 255 - mean) / std for channel, mean, std in channels], dim=-3)
