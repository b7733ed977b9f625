import copy

import cv2
import numpy as np
import pytest
import torch

from annotator.models.runtime import get_fast_dtype, get_torch_device
from annotator.models.runtime.openvino_backend import Precision, get_cpu_precision
from annotator.models.vos import load_cpu_networks
from annotator.models.vos.config import QUALITY_PRESETS, TrackerConfig
from annotator.models.vos.memory import KEYFRAME_SLOT
from annotator.models.vos.modeling.build import build_modules, build_torch_networks, load_sam
from annotator.models.vos.networks import FEATURE_STRIDE, TrackerNetworks
from annotator.models.vos.tracker import MaskTracker
from annotator.storage.video.source import ignore_progress
from tests.models.vos.scenes import compute_ious, track_scene
from tests.support.parity import wrap_with_parity_check

INPUT_SIZE = 448  # transformers pads no attention window at this size, so the results are equal
GRID_SIZE = INPUT_SIZE // FEATURE_STRIDE
PRESET_INPUT_SIZES = sorted(
    {
        input_size
        for config in QUALITY_PRESETS.values()
        for input_size in (
            *config.input_size_thresholds,
            *config.multi_object_input_size_thresholds,
            config.redetection_input_size,
        )
    }
)
DEFAULT_TIER_INPUT_SIZES = (224, 320)  # one attention window across, and two


@pytest.fixture(scope="module")
def sam(checkpoint):
    return load_sam(checkpoint)


@pytest.fixture(scope="module")
def fp32_networks(sam):
    return build_torch_networks(build_modules(sam), torch.device("cpu"), torch.float32)


@pytest.fixture(scope="module")
def scene(load_clip):
    return load_clip("dog").scene[:4]


def to_tokens(grid):
    return torch.from_numpy(grid).flatten(0, 1)[:, None]


def get_error_limit(network_name):
    """Return the relative error that this processor's arithmetic allows."""
    if network_name in ("refine_mask", "make_memory_mask"):
        return 1e-4
    if get_cpu_precision() == Precision("f32", None):
        return 1e-3
    return 0.3 if network_name == "encode_image" else 0.08  # int8 barely affects the masks


def test_rearranged_networks_match_transformers(sam, fp32_networks, scene):
    image, (full_mask,) = scene[0]
    pixels = cv2.resize(image, (INPUT_SIZE, INPUT_SIZE))
    mask = cv2.resize(full_mask.astype(np.float32), (INPUT_SIZE, INPUT_SIZE))
    (features,) = fp32_networks.encode_crops([pixels])
    ((memory,),) = fp32_networks.encode_memory([(features.coarse, mask)])
    cell_indices = np.arange(GRID_SIZE * GRID_SIZE)
    time_indices, bias = np.full_like(cell_indices, KEYFRAME_SLOT), np.zeros(GRID_SIZE**2, "f")
    tokens = (memory.reshape(-1, 64), cell_indices, time_indices, bias)
    ((conditioned,),) = fp32_networks.attend_memory([(features.coarse, *tokens)])
    ((logits, ious, pointers, object_score),) = fp32_networks.decode_mask(
        [(features.fine, features.middle, conditioned)]
    )

    stock = copy.deepcopy(sam)
    stock.config.memory_attention_rope_feat_sizes = [GRID_SIZE, GRID_SIZE]
    stock.memory_attention.position_ids = stock.memory_attention.precompute_positions(stock.config)
    stock.prompt_encoder.image_embedding_size = (GRID_SIZE, GRID_SIZE)
    mean, std = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    normalized = (torch.from_numpy(pixels) / 255 - mean) / std
    encoded = stock.get_image_features(normalized.permute(2, 0, 1)[None], return_dict=True)
    fine_map, middle_map, coarse_map, conditioned_map = (
        torch.from_numpy(grid).permute(2, 0, 1)[None] for grid in (*features, conditioned)
    )
    memory_maps = stock.memory_encoder(coarse_map, torch.from_numpy(mask)[None, None] * 20 - 10)
    values, positions = (memory_map.flatten(2).permute(2, 0, 1) for memory_map in memory_maps)
    positions = positions + stock.memory_temporal_positional_encoding[6]
    coarse, coarse_positions = encoded.fpn_hidden_states[2], encoded.fpn_position_encoding[2]
    attended = stock.memory_attention(coarse, values, coarse_positions, positions)
    decoded = stock._single_frame_forward(image_embeddings=[fine_map, middle_map, conditioned_map])

    best_index = 1 + ious[1:].argmax()
    pairs = [
        *zip(map(to_tokens, features), encoded.fpn_hidden_states, strict=True),
        (to_tokens(memory), values),
        (conditioned, attended),
        (logits[best_index], decoded.pred_masks),
        (pointers[best_index], decoded.object_pointer),
        (object_score, decoded.object_score_logits),
    ]
    for actual, expected in pairs:
        np.testing.assert_allclose(np.ravel(actual), np.ravel(expected), atol=2e-3)


@pytest.mark.parametrize(
    "input_size",
    [
        pytest.param(size, marks=() if size in DEFAULT_TIER_INPUT_SIZES else pytest.mark.slow)
        for size in PRESET_INPUT_SIZES
    ],
)
def test_converted_networks_match_torch(checkpoint, fp32_networks, scene, input_size):
    errors = {}
    cpu_networks = load_cpu_networks(checkpoint, ignore_progress)
    networks = wrap_with_parity_check(fp32_networks, cpu_networks, errors)
    track_scene(MaskTracker(networks, TrackerConfig.for_input_size(input_size)), scene[:2])
    assert errors.keys() == set(TrackerNetworks._fields)
    assert all(error < get_error_limit(name) for name, error in errors.items()), errors


def test_tracker_runs_batched_in_torch(sam, scene):
    """This is the GPU's code path, which runs on the GPU if there is one."""
    device = get_torch_device()
    modules = build_modules(copy.deepcopy(sam))
    networks = build_torch_networks(modules, device, get_fast_dtype(device))
    tracker = MaskTracker(networks, TrackerConfig.for_input_size(320))
    for estimates in track_scene(tracker, [(image, masks * 2) for image, masks in scene]):
        assert compute_ious(estimates, scene).min() > 0.9
