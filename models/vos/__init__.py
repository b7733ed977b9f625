"""The mask tracker: SAM 2.1's networks, run on a window around each object.

`tracker` has the step loop and `config` every threshold. The torch code is in `modeling`.
"""

from pathlib import Path

from ..runtime.conversion_cache import get_converted_directory
from ..runtime.devices import get_fast_dtype, get_torch_device, has_gpu
from ..runtime.openvino_backend import OpenVinoNetwork, get_cpu_precision
from ..types import ModelError, Progress
from ..weights.hub import MODEL_FILES
from .config import QUALITY_PRESETS
from .networks import TrackerNetworks
from .postprocess import make_memory_mask, make_opencv_network, refine_mask
from .tracker import MaskTracker

__all__ = ["load_cpu_networks", "load_networks", "load_tracker"]

GRAPH_VERSION = 5  # part of the cache key: increment it when a network or its calibration changes


def load_tracker(checkpoint: Path, quality: str | None, progress: Progress) -> MaskTracker:
    """Load and warm up the tracker for this machine.

    Args:
        checkpoint: Directory of a SAM 2.1 model in transformers' layout.
        quality: A key of `QUALITY_PRESETS`. None selects "best" on a GPU, else "balanced".
        progress: Called during the first conversion for a CPU.

    Raises:
        ModelError: If `quality` is unknown or the checkpoint cannot be loaded.
    """
    if quality is not None and quality not in QUALITY_PRESETS:
        raise ModelError(f"The quality {quality!r} is not one of {', '.join(QUALITY_PRESETS)}.")
    config = QUALITY_PRESETS[quality or ("best" if has_gpu() else "balanced")]
    tracker = MaskTracker(load_networks(checkpoint, progress), config)
    tracker.warm_up()
    return tracker


def load_networks(checkpoint: Path, progress: Progress) -> TrackerNetworks:
    """Load the networks in torch if there is a GPU, else in OpenVINO."""
    return _load_gpu_networks(checkpoint) if has_gpu() else load_cpu_networks(checkpoint, progress)


def load_cpu_networks(checkpoint: Path, progress: Progress) -> TrackerNetworks:
    """Load the networks in OpenVINO. Only the first use, which converts them, imports torch."""
    precision = get_cpu_precision()

    def write_converted_networks(output_directory: Path) -> None:
        from .modeling.export import convert_networks

        convert_networks(checkpoint, output_directory, precision.weight_bits, progress)

    sources = [checkpoint / name for name in MODEL_FILES]
    cache_key = f"{GRAPH_VERSION} {precision}"
    directory = get_converted_directory(
        "sam2", cache_key, sources, write_converted_networks, progress
    )
    float_type = precision.float_type
    return TrackerNetworks(
        encode_image=OpenVinoNetwork(directory / "encode.xml", float_type),
        attend_memory=OpenVinoNetwork(
            directory / "attend.xml", float_type, dynamic_inputs=range(1, 5)
        ),
        # OpenVINO 2026.5's fused kernels give wrong results for the decoders at most input sizes.
        decode_mask=OpenVinoNetwork(directory / "decode.xml", float_type, fuse=False),
        # f32 keeps the box's corners exact.
        decode_box=OpenVinoNetwork(directory / "decode_box.xml", "f32", fuse=False),
        pool_features=OpenVinoNetwork(directory / "describe.xml", "f32"),
        # In bf16, the memory encoder's error can reach 10%.
        encode_memory=OpenVinoNetwork(directory / "memorise.xml", "f32"),
        refine_mask=make_opencv_network(refine_mask),
        make_memory_mask=make_opencv_network(make_memory_mask),
    )


def _load_gpu_networks(checkpoint: Path) -> TrackerNetworks:
    from .modeling.build import build_modules, build_torch_networks, load_sam

    device = get_torch_device()
    return build_torch_networks(build_modules(load_sam(checkpoint)), device, get_fast_dtype(device))
