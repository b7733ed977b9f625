"""Loads pretrained modules and runs them: through OpenVINO on a CPU, or in torch on a GPU."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.utils import logging

from ..runtime import get_fast_dtype, get_torch_device, has_gpu
from ..runtime.conversion_cache import get_converted_directory
from ..runtime.export import convert_module
from ..runtime.openvino_backend import OpenVinoNetwork, get_cpu_precision
from ..runtime.torch_backend import TorchNetwork
from ..types import Arrays, Image, ModelError, Network, Progress
from ..vos.modeling.export import CALIBRATION_DIRECTORY
from ..weights.hub import MODEL_FILES

GRAPH_VERSION = 2  # in the conversion cache key: increment when a module or its calibration changes
_NETWORK_FILE_NAME = "network.xml"
_LOAD_LOCK = threading.Lock()  # transformers patches torch globally while it loads a model


class ImageNormalizer(nn.Module):
    """Standardizes each channel, and moves the channel axis before the spatial axes."""

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.tensor(mean), persistent=False)
        self.std = nn.Buffer(torch.tensor(std), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Map uint8 `pixels` (B, H, W, 3) to float32 (B, 3, H, W)."""
        return ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)


def load_pretrained_strict(
    model_class: type[PreTrainedModel], directory: Path, mismatch_message: str, **options: Any
) -> Any:
    """Load a transformers model, rejecting missing weights, which it would leave random.

    `mismatch_message` completes the error message "The model in DIRECTORY ...".
    """
    logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    from_pretrained: Any = model_class.from_pretrained
    try:
        with _LOAD_LOCK:
            model, loading_info = from_pretrained(
                directory, output_loading_info=True, local_files_only=True, **options
            )
    except Exception as error:  # each file parser has its own exception types
        cause = str(error).partition("\n")[0]
        raise ModelError(f"Cannot load the model in {directory}: {cause}") from error
    if loading_info["missing_keys"]:
        raise ModelError(f"The model in {directory} {mismatch_message}.")
    return model


def build_network(
    name: str,
    module: nn.Module,
    checkpoint_directory: Path,
    make_samples: Callable[[], Sequence[Arrays]],
    progress: Progress,
    *,
    unquantized_op_types: Sequence[str] | None,
    **options: Any,
) -> Network:
    """Wrap `module` for the GPU if there is one, else convert it for the CPU on first use.

    Args:
        name: The prefix of its directory in the conversion cache.
        module: The module to run, which is frozen in place.
        checkpoint_directory: The source of its weights, whose checksum is in the cache key.
        make_samples: Returns the inputs for export and calibration.
        progress: Reports the conversion.
        unquantized_op_types: The operations that stay in floating point. None means all.
        **options: Passed to `OpenVinoNetwork`.
    """
    module.requires_grad_(requires_grad=False).eval()
    if has_gpu():
        return build_gpu_network(module)
    precision = get_cpu_precision()

    def write_network(output_directory: Path) -> None:
        convert_module(
            module,
            make_samples(),
            output_directory / _NETWORK_FILE_NAME,
            None if unquantized_op_types is None else precision.weight_bits,
            unquantized_ops=unquantized_op_types or (),
        )

    sources = [checkpoint_directory / file_name for file_name in MODEL_FILES]
    cache_key = f"{GRAPH_VERSION} {precision}"
    directory = get_converted_directory(name, cache_key, sources, write_network, progress)
    return OpenVinoNetwork(directory / _NETWORK_FILE_NAME, precision.float_type, **options)


def build_gpu_network(module: nn.Module) -> Network:
    """Wrap `module` to run on the torch device in its fastest dtype."""
    device = get_torch_device()
    return TorchNetwork(module, device, get_fast_dtype(device))


def autocast_fast_dtype(device: torch.device) -> torch.autocast:
    """Return a bfloat16 autocast context, disabled unless that is the device's fastest dtype."""
    is_bf16 = get_fast_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=is_bf16)


def load_calibration_images() -> list[Image]:
    """Return the packaged images on which quantization is calibrated."""
    return [
        np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB))
        for path in sorted(CALIBRATION_DIRECTORY.glob("*.jpg"))
    ]


def resize_image(image: Image, width: int, height: int) -> Image:
    """Resize `image` without preserving its aspect ratio."""
    is_downscale = image.shape[0] > height and image.shape[1] > width
    interpolation = cv2.INTER_AREA if is_downscale else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (width, height), interpolation=interpolation))
