"""Inference backends: OpenVINO on a CPU, and torch on a GPU."""

from .devices import get_fast_dtype, get_torch_device, has_gpu

__all__ = ["get_fast_dtype", "get_torch_device", "has_gpu"]
