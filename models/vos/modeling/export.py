"""Conversion of the tracker's networks for a CPU, calibrated on the images in `calibration/`."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from ...runtime.export import convert_module
from ...types import Arrays, Box, Image, Network, Progress, ReferenceFrame
from ..config import TrackerConfig
from ..networks import TrackerNetworks
from ..tracker import MaskTracker
from .build import build_modules, build_torch_networks, load_sam

CALIBRATION_DIRECTORY = Path(__file__).parents[1] / "calibration"
# Each image's object and input size. The sizes differ, so that every spatial axis is dynamic.
CALIBRATION_OBJECTS: dict[str, tuple[Box, int]] = {
    "astronaut": ((150, 15, 300, 190), 320),
    "bunny": ((130, 60, 430, 440), 384),
    "burrow": ((200, 200, 380, 360), 320),
    "cameraman": ((0, 60, 335, 510), 384),
    "cat": ((130, 85, 215, 150), 320),
    "coffee": ((170, 15, 412, 305), 384),
    "coins": ((315, 155, 380, 218), 320),
    "rocket": ((300, 125, 345, 410), 256),
}
QUANTIZED_MODULES = ("encode", "attend")  # the others are cheap, and lose more accuracy

_CALIBRATION_PROGRESS = 0.3  # the completed fraction after tracking the calibration images
_CONVERSION_PROGRESS = 0.3  # the fraction at the end that is divided among the modules


def convert_networks(
    checkpoint: Path, output_directory: Path, weight_bits: int | None, progress: Progress
) -> None:
    """Write one OpenVINO model for each of `build_modules`' modules."""
    message = "Converting the tracker for this processor (first use only)"
    progress(message, 0.0)
    modules = build_modules(load_sam(checkpoint))
    networks = build_torch_networks(modules, torch.device("cpu"), torch.float32)
    recorders = [_InputRecorder(network) for network in networks]
    for index, (name, (box, input_size)) in enumerate(CALIBRATION_OBJECTS.items()):
        tracker = MaskTracker(TrackerNetworks(*recorders), TrackerConfig.for_input_size(input_size))
        _track_calibration_image(tracker, CALIBRATION_DIRECTORY / f"{name}.jpg", box)
        progress(message, _CALIBRATION_PROGRESS * (index + 1) / len(CALIBRATION_OBJECTS))
    for index, (name, module) in enumerate(modules.items()):
        bits = weight_bits if name in QUANTIZED_MODULES else None
        convert_module(module, recorders[index].samples, output_directory / f"{name}.xml", bits)
        progress(message, 1 - _CONVERSION_PROGRESS * (1 - (index + 1) / len(modules)))


def _track_calibration_image(tracker: MaskTracker, path: Path, box: Box) -> None:
    """Track an object from an image into a rotated copy, and from there into the mirror image."""
    image: Image = np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB))
    height, width = image.shape[:2]
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), angle=8, scale=1.05)
    rotated: Image = np.asarray(
        cv2.warpAffine(image, rotation, (width, height), borderMode=cv2.BORDER_REFLECT)
    )
    state = tracker.start([ReferenceFrame(0, image, box, None, is_keyframe=True)], 1)
    (estimate,) = tracker.step([state], rotated)
    if estimate.box is not None:
        reference = ReferenceFrame(1, rotated, estimate.box, estimate.mask, is_keyframe=True)
        tracker.step([tracker.start([reference], 2)], np.ascontiguousarray(image[:, ::-1]))


class _InputRecorder:
    """A network that keeps every sample that it runs."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self.samples: list[Arrays] = []

    def __call__(self, samples: Sequence[Arrays]) -> list[Arrays]:
        self.samples.extend(samples)
        return self._network(samples)
