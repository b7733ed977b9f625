"""Construction of the tracker from added weights. On a CPU, only their conversion needs torch."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..runtime.conversion_cache import get_converted_directory
from ..runtime.devices import get_torch_device, has_gpu
from ..runtime.openvino_backend import OpenVinoNetwork, get_cpu_precision
from ..types import Progress, ReferenceFrame
from ..weights.registry import AddedWeights
from .config import STAGE_COUNT, VARIANTS, Variant, get_update_settings
from .deduplication import make_deduplicating_network
from .tracker import BoxSegmenter, BoxTracker, MCITrackNetworks

if TYPE_CHECKING:
    from .modeling.model import MCITrack

GRAPH_VERSION = 3  # the cache key: increment it when a network changes

# These layers add small residuals to tokens that stay in fp32. The stem, the Mamba layers and the
# head propagate their whole error, and are a small part of the work.
BF16_LAYERS = r"blocks_\d+_(attn|mlp_w)|_injector"

_TEMPLATE_INPUTS = (1, 2)  # the deduplicated tokens and their weights


def load_tracker(
    weights: AddedWeights,
    benchmark: str,
    quality: str | None,
    segment_boxes: BoxSegmenter,
    progress: Progress,
) -> BoxTracker:
    """Load and warm up the tracker for this machine.

    Args:
        weights: Added weights of the kind "mcitrack".
        benchmark: A key of `BENCHMARK_SETTINGS`.
        quality: "best", the default on a GPU, runs in fp32 throughout.
        segment_boxes: Makes the masks of the tracks that have masks.
        progress: Called before the first conversion for a CPU.
    """
    variant = VARIANTS[weights.metadata["variant"]]
    if has_gpu():
        from .modeling.export import build_torch_networks

        networks = build_torch_networks(
            _load_model(weights.path),
            get_torch_device(),
            half_precision=quality not in (None, "best"),
        )
    else:
        networks = load_cpu_networks(
            weights.path, variant, progress, half_precision=quality != "best"
        )
    tracker = BoxTracker(networks, get_update_settings(variant, benchmark), segment_boxes)
    # Compile now rather than on the first frame. A prediction in so narrow a frame is
    # precision-sensitive, so both networks run.
    image = np.zeros((1000, 10, 3), np.uint8)
    reference = ReferenceFrame(0, image, (0, 0, 10, 10_000), None, is_keyframe=True)
    tracker.step([tracker.start([reference], 1)], image)
    return tracker


def load_cpu_networks(
    path: Path, variant: Variant, progress: Progress, *, half_precision: bool
) -> MCITrackNetworks:
    """Load the networks in OpenVINO, converting them on first use.

    `half_precision` has an effect only on a processor with bf16 instructions.
    """

    def write_converted_networks(output_directory: Path) -> None:
        from .modeling.export import convert_networks

        convert_networks(_load_model(path), output_directory)

    directory = get_converted_directory(
        path.stem, str(GRAPH_VERSION), [path], write_converted_networks, progress
    )
    load_step = functools.partial(OpenVinoNetwork, directory / "step.xml", bf16_layers=BF16_LAYERS)
    f32_step = load_step("f32", dynamic_inputs=_TEMPLATE_INPUTS)
    # A static shape takes 10% less time in bf16, but holds another copy of the weights.
    bf16_step = make_deduplicating_network(
        load_step("bf16", dynamic_inputs=_TEMPLATE_INPUTS), load_step("bf16")
    )
    has_bf16 = get_cpu_precision().float_type == "bf16"
    return MCITrackNetworks(
        variant,
        embed_template=OpenVinoNetwork(directory / "embed.xml", "f32"),
        full_precision_step=make_deduplicating_network(f32_step, f32_step),
        half_precision_step=bf16_step if half_precision and has_bf16 else None,
        zero_states=(np.zeros(variant.state_shape, np.float32),) * STAGE_COUNT,
    )


def _load_model(path: Path) -> MCITrack:
    from ..weights.checkpoints import read_tensors
    from .modeling.checkpoint import build_model_from_tensors

    return build_model_from_tensors(read_tensors(path)[0])
