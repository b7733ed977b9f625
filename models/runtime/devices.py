"""Selection of the device and floating-point type on which networks run."""

import ctypes
import os
import platform
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

# Substrings of the values of ONEDNN_MAX_CPU_ISA that include bf16 instructions.
_BF16_ISA_NAMES = ("ALL", "AMX", "AVX10", "BF16", "DEFAULT", "FP16")


def get_torch_device() -> torch.device:
    """Return the CUDA device if there is one, else Apple's MPS, else the CPU."""
    import torch

    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def get_fast_dtype(device: torch.device) -> torch.dtype:
    """Return bf16 if `device` supports it natively, else fp32, which is faster than emulation."""
    import torch

    if device.type == "cuda":
        has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_native_bf16 = (
            device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and is_bf16_allowed()
        )
    return torch.bfloat16 if has_native_bf16 else torch.float32


def is_bf16_allowed() -> bool:
    """Return False if ONEDNN_MAX_CPU_ISA limits the CPU's kernels to instructions without bf16."""
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    return any(name in max_isa for name in _BF16_ISA_NAMES)


def has_gpu() -> bool:
    """Return whether torch can use a GPU. Without a GPU driver, this skips the slow import."""
    return _has_gpu_driver() and get_torch_device().type != "cpu"


def _has_gpu_driver() -> bool:
    if sys.platform == "darwin":
        return platform.machine() == "arm64"
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's ROCm, which torch presents as CUDA
    return True
