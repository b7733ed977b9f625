"""GPU speed and numerical parity of the SAM 2.1 tracker and of MCITrack. It downloads nothing.

python -m benchmarks.gpu [--model DIRECTORY] [--device cuda|mps|cpu] [--trackers sam2 t224 b224]

Without --model the weights are random, which takes the same time but tracks nothing.
"""

import argparse
import copy
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from transformers import Sam2VideoConfig, Sam2VideoModel

from annotator.models.geometry import compute_mask_box, get_image_bounds
from annotator.models.mcitrack.config import VARIANTS
from annotator.models.runtime import get_fast_dtype, get_torch_device
from annotator.models.types import QUALITIES, Arrays, Box, Image, Mask, ReferenceFrame
from annotator.models.vos.config import QUALITY_PRESETS
from annotator.models.vos.modeling.build import build_modules, build_torch_networks, load_sam
from annotator.models.vos.networks import TrackerNetworks
from annotator.models.vos.tracker import MaskTracker
from benchmarks import mcitrack, stock
from tests.support.parity import wrap_with_parity_check

WIDTH, HEIGHT = 1920, 1080
DISC_RADIUS = 110


class Scene(NamedTuple):
    """Synthetic frames, and for each frame the ground-truth mask of every object."""

    frames: list[Image]
    masks: list[list[Mask]]

    def compute_first_boxes(self) -> list[Box]:
        """Return the box of every object on the first frame."""
        bounds = get_image_bounds(self.frames[0])
        return [box for mask in self.masks[0] if (box := compute_mask_box(mask, bounds))]


def make_scene(object_count: int, frame_count: int) -> Scene:
    """Draw textured discs that move across a 1080p frame."""
    rng = np.random.default_rng(0)
    background = cv2.resize(rng.integers(70, 130, (27, 48, 3), np.uint8), (WIDTH, HEIGHT))
    colors = rng.integers(0, 256, (object_count, 3)).tolist()
    scene = Scene([], [])
    for frame_index in range(frame_count):
        frame, masks = background.copy(), []
        for object_index, color in enumerate(colors):
            row, column = divmod(object_index, 5)
            center = (200 + 360 * column + 2 * frame_index, 250 + 500 * row + frame_index)
            cv2.circle(frame, center, DISC_RADIUS, color, cv2.FILLED)
            cv2.circle(frame, center, 60, color[::-1], 15)
            mask = np.zeros((HEIGHT, WIDTH), np.uint8)
            masks.append(cv2.circle(mask, center, DISC_RADIUS, 1, cv2.FILLED) > 0)
        scene.frames.append(frame)
        scene.masks.append(masks)
    return scene


def compute_mean_j(predictions: Sequence[Mask | None], ground_truths: Sequence[Mask]) -> float:
    """Return the mean mask IoU of one frame's objects, in percent."""
    ious = [
        0 if predicted is None else (predicted & expected).sum() / (predicted | expected).sum()
        for predicted, expected in zip(predictions, ground_truths, strict=True)
    ]
    return 100 * float(np.mean(ious))


def track_scene(tracker: MaskTracker, scene: Scene) -> tuple[float, float]:
    """Track all objects, and return the frames per second and the J on the second half."""
    states = [
        tracker.start([ReferenceFrame(0, scene.frames[0], box, mask, is_keyframe=True)], 1)
        for box, mask in zip(scene.compute_first_boxes(), scene.masks[0], strict=True)
    ]
    step_seconds, scores = [], []
    for frame, masks in zip(scene.frames[1:], scene.masks[1:], strict=True):
        start_time = time.perf_counter()
        estimates = tracker.step(states, frame)
        step_seconds.append(time.perf_counter() - start_time)
        scores.append(compute_mean_j([estimate.mask for estimate in estimates], masks))
    middle = len(step_seconds) // 2
    return 1 / float(np.median(step_seconds[middle:])), float(np.mean(scores[middle:]))


def build_random_sam() -> Any:
    """Build SAM 2.1 tiny with seeded random weights."""
    torch.manual_seed(0)
    return Sam2VideoModel(Sam2VideoConfig()).eval()


def override_decoder_output(networks: TrackerNetworks) -> TrackerNetworks:
    """Run the mask decoder, but replace its output with a confident disc.

    Random weights would lose every object, and the benchmark would then time re-detection.
    """

    def decode_disc(samples: Sequence[Arrays]) -> list[Arrays]:
        outputs = []
        for logits, ious, pointers, object_score in networks.decode_mask(samples):
            size = logits.shape[-1]
            disc = np.full((size, size), -10, np.float32)
            cv2.circle(disc, (size // 2, size // 2), int(0.39 * size), 10, cv2.FILLED)
            disc_logits = np.broadcast_to(disc, logits.shape)
            outputs.append(
                (disc_logits, np.full_like(ious, 0.9), pointers, np.full_like(object_score, 30))
            )
        return outputs

    return networks._replace(decode_mask=decode_disc)


def measure_sam2(args: argparse.Namespace) -> None:
    """Print the networks' errors against fp32, and the tracker's speed against stock SAM 2.1."""

    def create_tracker(networks: TrackerNetworks) -> MaskTracker:
        if not args.model:
            networks = override_decoder_output(networks)
        return MaskTracker(networks, QUALITY_PRESETS[args.quality])

    device, dtype = args.device, get_fast_dtype(args.device)
    sam = load_sam(args.model) if args.model else build_random_sam()
    reference_networks = build_torch_networks(
        build_modules(copy.deepcopy(sam)), torch.device("cpu"), torch.float32
    )
    networks = build_torch_networks(build_modules(copy.deepcopy(sam)), device, dtype)
    errors: dict[str, float] = {}
    parity_tracker = create_tracker(wrap_with_parity_check(reference_networks, networks, errors))
    track_scene(parity_tracker, make_scene(object_count=2, frame_count=3))
    for name, error in errors.items():
        print(f"{name}: relative error {error:.4f} in {dtype} against fp32 on the CPU")

    sam.to(device, dtype)
    for object_count in args.objects:
        scene = make_scene(object_count, args.frames)
        stock_fps = stock.measure_fps(sam, scene.frames, scene.masks[0])
        fps, j = track_scene(create_tracker(networks), scene)
        print(
            f"{object_count} objects: {fps:.2f} fps, stock {stock_fps:.2f}, {fps / stock_fps:.1f}x"
        )
        if args.model:
            stock_masks = stock.propagate_masks(sam, scene.frames, scene.masks[0])
            stock_scores = list(map(compute_mean_j, stock_masks, scene.masks, strict=True))
            print(f"    J {j:.1f}, stock {np.mean(stock_scores[args.frames // 2 :]):.1f}")


def measure_mcitrack(variant_name: str, args: argparse.Namespace) -> None:
    """Print the speed and parity of an MCITrack variant for each object count."""
    for object_count in args.objects:
        scene = make_scene(object_count, args.frames)
        mcitrack.measure_on_device(
            VARIANTS[variant_name], args.device, scene.frames, scene.compute_first_boxes()
        )


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a SAM 2.1 directory, to measure J as well")
    parser.add_argument("--device", type=torch.device, default=get_torch_device())
    parser.add_argument("--quality", choices=QUALITIES, default="best")
    parser.add_argument("--objects", type=int, nargs="+", choices=range(1, 11), default=[1, 10])
    parser.add_argument("--frames", type=int, default=40)
    parser.add_argument(
        "--trackers", nargs="+", choices=["sam2", *VARIANTS], default=["sam2", "t224", "b224"]
    )
    args = parser.parse_args()
    if args.frames <= stock.WARM_UP_FRAME_COUNT:
        parser.error(f"--frames must be more than {stock.WARM_UP_FRAME_COUNT}, got {args.frames}")
    print(torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else args.device)
    for tracker_name in args.trackers:
        if tracker_name == "sam2":
            measure_sam2(args)
        else:
            measure_mcitrack(tracker_name, args)


if __name__ == "__main__":
    main()
