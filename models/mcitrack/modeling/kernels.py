"""The two Mamba operations that have optional CUDA kernels, and their plain torch forms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional


class Kernels(Protocol):
    """An implementation of the two operations. D is the inner width."""

    def convolve_tokens(self, x: Tensor, layer: nn.Conv1d) -> Tensor:
        """Apply the depthwise `layer` along the tokens of `x` (B, N, D), followed by SiLU."""

    def update_state(self, state: Tensor, *terms: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output (B, N, D) and the next `state` (B, N, D, 16), without modifying it.

        `terms` are named and ordered as in mamba-ssm's `selective_state_update`: the input x and
        step size dt (B, N, D), the state matrix A (D, 16), the input and output projections B and
        C (B, N, 16), the skip weight D (D,), the gate z (B, N, D) and dt_bias (D,).
        """


class TorchKernels:
    """`Kernels` in plain torch."""

    def convolve_tokens(self, x: Tensor, layer: nn.Conv1d) -> Tensor:
        """See `Kernels.convolve_tokens`."""
        return functional.silu(layer(x.transpose(1, 2)).transpose(1, 2))

    def update_state(self, state: Tensor, *terms: Tensor) -> tuple[Tensor, Tensor]:
        """See `Kernels.update_state`."""
        x, dt, a, b, c, d, z, dt_bias = terms
        dt = functional.softplus(dt + dt_bias)
        decayed_state = (dt[..., None] * a).exp() * state
        state = decayed_state + (dt * x)[..., None] * b[..., None, :]
        output = (state * c[..., None, :]).sum(dim=-1) + d * x
        return output * functional.silu(z), state


@dataclass(frozen=True, slots=True)
class CudaKernels:
    """`Kernels` from the `mamba` extra, for inference only: the state update has no gradient."""

    causal_conv1d_fn: Callable[..., Tensor]
    selective_state_update: Callable[..., Tensor]

    def convolve_tokens(self, x: Tensor, layer: nn.Conv1d) -> Tensor:
        """See `Kernels.convolve_tokens`."""
        # Shifted by one token, a causal convolution is a centered one.
        padded = functional.pad(x, (0, 0, 0, 1)).transpose(1, 2)
        delayed = self.causal_conv1d_fn(padded, layer.weight[:, 0], layer.bias, activation="silu")
        return delayed.transpose(1, 2)[:, 1:]

    def update_state(self, state: Tensor, *terms: Tensor) -> tuple[Tensor, Tensor]:
        """See `Kernels.update_state`."""
        x, dt, a, b, c, d, z, dt_bias = terms
        output_shape = x.shape
        state = state.clone(memory_format=torch.contiguous_format)  # the kernel overwrites it
        x, dt, b, c, z = (term.flatten(0, 1) for term in (x, dt, b, c, z))
        output = self.selective_state_update(
            state.flatten(0, 1), x, dt, a, b, c, D=d, z=z, dt_bias=dt_bias, dt_softplus=True
        )
        return output.reshape(output_shape), state


def load_cuda_kernels() -> CudaKernels | None:
    """Return the kernels of the `mamba` extra, or None if it is not installed."""
    try:
        from causal_conv1d import causal_conv1d_fn
        from mamba_ssm.ops.triton.selective_state_update import selective_state_update
    except ImportError:
        return None
    return CudaKernels(causal_conv1d_fn, selective_state_update)
