"""MCITrack's Mamba layer, whose state advances once a frame, separately for each token."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..config import STATE_SIZE
from .kernels import Kernels, TorchKernels

INITIAL_STEP_SIZE_RANGE = (0.001, 0.1)
STEP_SIZE_RANK_DIVISOR = 16


class MambaLayer(nn.Module):
    """A mixer with a residual connection from its normalized input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(width, eps=1e-5)
        self.mixer = Mixer(width)

    def forward(self, context: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next `context` (B, N, C) and `state` (B, N, 2C, 16)."""
        normalized = self.norm(context)
        residual, state = self.mixer(normalized, state)
        return normalized + residual, state


class Mixer(nn.Module):
    """One step of a selective state-space model."""

    def __init__(self, width: int) -> None:
        super().__init__()
        inner_width, rank = 2 * width, width // STEP_SIZE_RANK_DIVISOR
        self.in_proj = nn.Linear(width, 2 * inner_width, bias=False)
        self.conv1d = nn.Conv1d(inner_width, inner_width, 3, padding=1, groups=inner_width)
        self.x_proj = nn.Linear(inner_width, rank + 2 * STATE_SIZE, bias=False)
        self.dt_proj = nn.Linear(rank, inner_width)
        self.out_proj = nn.Linear(inner_width, width, bias=False)
        self.A_log = nn.Parameter(torch.arange(1.0, STATE_SIZE + 1).log().repeat(inner_width, 1))
        self.D = nn.Parameter(torch.ones(inner_width))
        log_range = map(math.log, INITIAL_STEP_SIZE_RANGE)
        step_sizes = torch.empty(inner_width).uniform_(*log_range).exp()
        self.dt_proj.bias = nn.Parameter(step_sizes.expm1().log())  # the inverse of softplus
        self.kernels: Kernels = TorchKernels()
        self._split_sizes = [rank, STATE_SIZE, STATE_SIZE]

    def forward(self, tokens: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output for `tokens` (B, N, C) and the next `state` (B, N, 2C, 16)."""
        x, z = self.in_proj(tokens).chunk(2, dim=-1)
        x = self.kernels.convolve_tokens(x, self.conv1d)
        dt, b, c = self.x_proj(x).split(self._split_sizes, dim=-1)
        dt = functional.linear(dt, self.dt_proj.weight)
        output, state = self.kernels.update_state(
            state, x, dt, -self.A_log.exp(), b, c, self.D, z, self.dt_proj.bias
        )
        return self.out_proj(output), state
