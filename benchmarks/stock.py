"""The baseline: SAM 2.1 as transformers runs it, at 1024 px on the whole frame."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from transformers import Sam2VideoInferenceSession, Sam2VideoModel, Sam2VideoVideoProcessor

from annotator.models.runtime import get_fast_dtype, get_torch_device
from annotator.models.types import Image, Mask
from annotator.models.vos.modeling.build import load_sam
from annotator.models.weights import hub

WARM_UP_FRAME_COUNT = 7  # The memory bank is full after this many frames.


def load_model() -> Sam2VideoModel:
    """Load the tiny model in the faster of bf16 and fp32 for this machine."""
    model_directory = hub.fetch_model(hub.DEFAULT_SAM_MODEL, hub.SAM_MODELS, lambda *_: None)
    device = get_torch_device()
    return load_sam(model_directory).to(device, get_fast_dtype(device))


def propagate_masks(
    model: Sam2VideoModel, frames: Sequence[Image], first_masks: Sequence[Mask]
) -> Iterator[list[Mask]]:
    """Yield every object's (height, width) mask on each of `frames`, starting with the first."""
    video = Sam2VideoVideoProcessor()(videos=[np.stack(frames)], return_tensors="pt")
    height, width = frames[0].shape[:2]
    session = Sam2VideoInferenceSession(
        video.pixel_values_videos[0], height, width, model.device, model.device, model.device,
        dtype=model.dtype,
    )  # fmt: skip
    for object_id, mask in enumerate(first_masks):
        resized_mask = torch.nn.functional.interpolate(
            torch.from_numpy(mask).float()[None, None],
            (model.image_size, model.image_size),
            mode="bilinear",
            antialias=True,
        )
        session.add_mask_inputs(session.obj_id_to_idx(object_id), 0, (resized_mask >= 0.5).float())
    session.obj_with_new_inputs = list(range(len(first_masks)))
    for output in model.propagate_in_video_iterator(session, start_frame_idx=0):
        logits = torch.nn.functional.interpolate(
            output.pred_masks.float(), (height, width), mode="bilinear"
        )
        yield list((logits[:, 0] > 0).cpu().numpy())


def measure_fps(
    model: Sam2VideoModel, frames: Sequence[Image], first_masks: Sequence[Mask]
) -> float:
    """Return the frames per second on the `frames` after the first `WARM_UP_FRAME_COUNT`."""
    end_times = [time.perf_counter() for _ in propagate_masks(model, frames, first_masks)]
    timed_frame_count = len(frames) - WARM_UP_FRAME_COUNT
    return timed_frame_count / (end_times[-1] - end_times[WARM_UP_FRAME_COUNT - 1])


def measure_single_object_fps() -> float:
    """Return the frames per second for one object, which does not depend on the frames' content."""
    timed_frame_count = 4 if get_torch_device().type == "cpu" else 40
    frame = np.random.default_rng(0).integers(0, 256, (480, 854, 3), np.uint8)
    mask = np.zeros((480, 854), bool)
    mask[100:300, 200:500] = True
    return measure_fps(load_model(), [frame] * (WARM_UP_FRAME_COUNT + timed_frame_count), [mask])
