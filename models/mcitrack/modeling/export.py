"""The model in the two parts that a backend runs: once for each template, and for each frame."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ...runtime.export import convert_module
from ...runtime.torch_backend import TorchNetwork
from ..config import SEARCH_TO_TEMPLATE_AREA, STAGE_COUNT, TEMPLATE_COUNT
from ..deduplication import deduplicate_templates
from ..tracker import MCITrackNetworks
from .kernels import load_cuda_kernels
from .mamba import Mixer
from .model import MambaStates, MCITrack, normalize_pixels


class TemplateStem(nn.Module):
    """Embeds one template."""

    def __init__(self, model: MCITrack) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """Map `pixels` (B, 8G, 8G, 3) and `boxes` (B, 4) to tokens (B, G * G / 4, C)."""
        return self.model.embed_templates(normalize_pixels(pixels)[:, None], boxes[:, None])


class FrameStep(nn.Module):
    """Runs one frame with all five templates, so that every sample of a GPU batch has one shape."""

    def __init__(self, model: MCITrack) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Map `pixels` (B, 16G, 16G, 3), five templates and the states to (B, 5, G, G), *states."""
        template_tokens = torch.cat(inputs[:TEMPLATE_COUNT], dim=1)
        return self._run_step(pixels, template_tokens, inputs[TEMPLATE_COUNT:], None)

    def _run_step(
        self,
        pixels: Tensor,
        template_tokens: Tensor,
        states: MambaStates,
        token_weights: Tensor | None,
    ) -> tuple[Tensor, ...]:
        features, next_states = self.model.fuse_context(
            normalize_pixels(pixels), template_tokens, states, token_weights
        )
        return torch.cat(self.model.decoder(features), dim=1), *next_states


class DeduplicatedFrameStep(FrameStep):
    """Runs one frame with only the distinct templates, for a CPU."""

    def forward(self, pixels: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Map a batch of `deduplicate_templates`' outputs to maps (B, 5, G, G), *states."""
        template_tokens, token_weights, *states = inputs
        return self._run_step(pixels, template_tokens, states, token_weights)


def build_torch_networks(
    model: MCITrack, device: torch.device, *, half_precision: bool
) -> MCITrackNetworks:
    """Move `model` to `device`, and wrap it for the tracker."""
    if device.type == "cuda" and (kernels := load_cuda_kernels()):
        for module in model.modules():
            if isinstance(module, Mixer):
                module.kernels = kernels

    def build_step(dtype: torch.dtype) -> TorchNetwork:
        return TorchNetwork(FrameStep(model), device, dtype, keep_on_device=True, host_outputs=[0])

    return MCITrackNetworks(
        model.variant,
        embed_template=TorchNetwork(
            TemplateStem(model), device, torch.float32, keep_on_device=True
        ),
        full_precision_step=build_step(torch.float32),
        # Autocast applies to every layer, which in bf16 moves boxes too far. An overflow in fp16
        # makes the prediction precision-sensitive, so it is repeated in fp32.
        half_precision_step=build_step(torch.float16) if half_precision else None,
        zero_states=(torch.zeros(model.variant.state_shape, device=device),) * STAGE_COUNT,
    )


def convert_networks(model: MCITrack, output_directory: Path) -> None:
    """Write both parts in OpenVINO's format, with a dynamic number of distinct templates."""
    variant = model.requires_grad_(requires_grad=False).variant
    template, search = (
        np.zeros((side, side, 3), np.uint8) for side in (variant.template_side, variant.search_side)
    )
    tokens = np.zeros((variant.grid_size**2 // SEARCH_TO_TEMPLATE_AREA, variant.width), np.float32)
    states = [np.zeros(variant.state_shape, np.float32)] * STAGE_COUNT
    equal_templates = [tokens] * TEMPLATE_COUNT
    distinct_templates = [tokens.copy() for _ in range(TEMPLATE_COUNT)]
    step_samples = [
        deduplicate_templates((search, *templates, *states))
        for templates in (equal_templates, distinct_templates)
    ]
    stem_samples = [(template, np.ones(4, np.float32))]
    convert_module(TemplateStem(model), stem_samples, output_directory / "embed.xml", None)
    convert_module(DeduplicatedFrameStep(model), step_samples, output_directory / "step.xml", None)
