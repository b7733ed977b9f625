"""MCITrack's speed against its plain fp32 forward pass, and the IoU of their boxes at each step.

python -m benchmarks.mcitrack VIDEO X0,Y0,X1,Y1 [--variants t224 b224] [--frames 60]

It uses a variant's added weights if there are any, and seeded random weights otherwise.
"""

import argparse
import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from numpy.typing import ArrayLike

from annotator.models.geometry import box_iou
from annotator.models.mcitrack.box_decoding import decode_box
from annotator.models.mcitrack.build import load_cpu_networks
from annotator.models.mcitrack.config import TEMPLATE_COUNT, VARIANTS, Variant, get_update_settings
from annotator.models.mcitrack.crops import SEARCH_FACTOR, Rectangle, Square
from annotator.models.mcitrack.modeling.checkpoint import build_model_from_tensors
from annotator.models.mcitrack.modeling.export import build_torch_networks
from annotator.models.mcitrack.modeling.model import MCITrack, normalize_pixels
from annotator.models.mcitrack.state import BoxTrackState
from annotator.models.mcitrack.tracker import BoxTracker, MCITrackNetworks
from annotator.models.types import QUALITIES, Arrays, Box, Image, ReferenceFrame
from annotator.models.weights.checkpoints import read_tensors, write_tensors
from annotator.models.weights.registry import find_added_weights
from tests.support.mcitrack_weights import make_seeded_weights

# Seeded weights shrink a box to a point, which is not a representative input, so it is reset.
BOX_RESET_INTERVAL_FRAMES = 6
WARM_UP_STEP_COUNT = 2


@dataclass(frozen=True, slots=True)
class Comparison:
    """The optimized tracker against the plain forward pass."""

    fps: float
    reference_fps: float
    min_iou: float
    fallback_fraction: float  # Of the steps, those that were repeated in fp32.

    def __str__(self) -> str:
        return (
            f"{self.fps:.2f} fps, plain {self.reference_fps:.2f}, "
            f"{self.fps / self.reference_fps:.2f}x; lowest IoU {self.min_iou:.4f}; "
            f"{self.fallback_fraction:.0%} of steps redone"
        )


@torch.inference_mode()
def run_reference_step(
    model: MCITrack, states: Sequence[BoxTrackState], image: Image
) -> tuple[list[Box], float]:
    """Return each state's box on `image`, and the seconds of the forward pass without cropping."""
    device, search_size = model.backbone.pos_embed.device, model.variant.search_side

    def to_batch(samples: Sequence[ArrayLike]) -> torch.Tensor:
        return torch.from_numpy(np.array(samples)).to(device)

    search_regions = [Square.from_box(state.box, SEARCH_FACTOR) for state in states]
    search_crops = to_batch([region.crop_image(image, search_size) for region in search_regions])
    template_crops = to_batch(
        [[template.pixels for template in state.active_templates] for state in states]
    )
    template_boxes = to_batch(
        [[template.box for template in state.active_templates] for state in states]
    )
    zero_states = [batch[0] for batch in model.make_zero_states(1)]
    states_by_stage = zip(*(state.mamba_states or zero_states for state in states), strict=True)
    mamba_states = [torch.stack(list(map(torch.as_tensor, stage))) for stage in states_by_stage]
    inputs = (normalize_pixels(search_crops), normalize_pixels(template_crops))
    template_boxes = template_boxes.float()

    start_time = time.perf_counter()
    maps = torch.cat(model(*inputs, template_boxes, mamba_states)[0], dim=1).cpu().numpy()
    seconds = time.perf_counter() - start_time
    boxes = [
        decode_box(object_maps, state.box, region.side, image.shape).box.corners
        for object_maps, state, region in zip(maps, states, search_regions, strict=True)
    ]
    return boxes, seconds


def compare_with_reference(
    networks: MCITrackNetworks,
    reference_model: MCITrack,
    frames: Sequence[Image],
    boxes: Sequence[Box],
    template_count: int = TEMPLATE_COUNT,
) -> Comparison:
    """Run both implementations on the same inputs, with `template_count` distinct templates."""
    fallback_batch_sizes = []

    def run_counted_fallback(samples: Sequence[Arrays]) -> list[Arrays]:
        fallback_batch_sizes.append(len(samples))
        return networks.full_precision_step(samples)

    # Always keep the Mamba states, as confident real weights do, and never update the templates.
    settings = get_update_settings(networks.variant)._replace(
        state_threshold=0, update_interval=10**9
    )
    tracker = BoxTracker(
        networks._replace(full_precision_step=run_counted_fallback), settings, lambda *_: []
    )
    template_frames = frames[:template_count]
    states = [
        tracker.start(
            [ReferenceFrame(0, image, box, None, is_keyframe=True) for image in template_frames], 1
        )
        for box in boxes
    ]
    # Warm up the fp32 network at every batch size, since any number of objects can fall back to it.
    fp32_tracker = BoxTracker(networks._replace(half_precision_step=None), settings, lambda *_: [])
    for first_index in range(len(states)):
        fp32_tracker.predict_boxes(states[first_index:], frames[0])

    has_seeded_weights = not find_added_weights(networks.variant.weights_name)
    timings, ious = [], []
    for frame_index, image in enumerate(frames):
        if has_seeded_weights and frame_index % BOX_RESET_INTERVAL_FRAMES == 0:
            for state, box in zip(states, boxes, strict=True):
                state.box = Rectangle.from_corners(box)
        expected_boxes, reference_seconds = run_reference_step(reference_model, states, image)
        start_time = time.perf_counter()
        estimates = tracker.step(states, image)
        timings.append((time.perf_counter() - start_time, reference_seconds))
        ious += [
            box_iou(estimate.box, expected_box)
            for estimate, expected_box in zip(estimates, expected_boxes, strict=True)
            if estimate.box
        ]
    timings = timings[WARM_UP_STEP_COUNT:]
    fps, reference_fps = 1 / np.mean(timings, axis=0)
    fallback_count = (
        sum(fallback_batch_sizes[WARM_UP_STEP_COUNT:]) if networks.half_precision_step else 0
    )
    return Comparison(fps, reference_fps, min(ious), fallback_count / len(boxes) / len(timings))


def load_weights(variant: Variant) -> dict[str, torch.Tensor]:
    """Return the state dict of the variant's added weights, or a seeded one if there are none."""
    added_weights = find_added_weights(variant.weights_name)
    return (
        dict(read_tensors(added_weights.path)[0]) if added_weights else make_seeded_weights(variant)
    )


def measure_on_device(
    variant: Variant, device: torch.device, frames: Sequence[Image], boxes: Sequence[Box]
) -> None:
    """Print the comparison in torch. The reference uses no CUDA graphs or optional kernels."""
    reference_model = build_model_from_tensors(load_weights(variant)).to(device)
    for quality in ("best", "balanced"):
        networks = build_torch_networks(
            copy.deepcopy(reference_model), device, half_precision=quality != "best"
        )
        comparison = compare_with_reference(networks, reference_model, frames, boxes)
        print(f"{variant.title}, batch of {len(boxes)}, {quality}: {comparison}")


def main() -> None:
    """Run the benchmark on the CPU."""
    # `benchmarks.gpu` imports this module on machines that have no video libraries.
    from annotator.storage.video import open_reader, probe

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("box", type=lambda text: tuple(map(float, text.split(","))))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["t224", "b224"])
    parser.add_argument("--qualities", nargs="+", choices=QUALITIES, default=["balanced", "best"])
    parser.add_argument("--templates", nargs="+", type=int, choices=range(1, 6), default=[1, 5])
    parser.add_argument("--frames", type=int, default=60)
    args = parser.parse_args()
    if args.frames < TEMPLATE_COUNT:
        parser.error(f"--frames must be at least {TEMPLATE_COUNT}, got {args.frames}")
    with TemporaryDirectory() as directory:
        source = probe(args.video, Path(directory), lambda *_: None)
        frames = list(open_reader(source).frames(range(min(args.frames, source.frame_count))))
        for variant_name in args.variants:
            variant = VARIANTS[variant_name]
            weights = load_weights(variant)
            weights_path = Path(directory) / f"benchmark-{variant.name}"
            write_tensors(weights_path, weights, {})
            for quality in args.qualities:
                networks = load_cpu_networks(
                    weights_path, variant, lambda *_: None, half_precision=quality != "best"
                )
                for template_count in args.templates:
                    comparison = compare_with_reference(
                        networks,
                        build_model_from_tensors(weights),
                        frames,
                        [args.box],
                        template_count,
                    )
                    title = f"{variant.title}, {quality}, {template_count} distinct"
                    print(f"{title}: {comparison}", flush=True)


if __name__ == "__main__":
    main()
