import json

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from annotator.models.geometry import box_iou
from annotator.models.mcitrack.box_decoding import decode_box
from annotator.models.mcitrack.build import load_cpu_networks
from annotator.models.mcitrack.config import (
    MINI_VARIANT,
    VARIANTS,
    UpdateSettings,
    get_update_settings,
)
from annotator.models.mcitrack.crops import SEARCH_FACTOR, Rectangle, Square
from annotator.models.mcitrack.modeling.checkpoint import build_model_from_tensors
from annotator.models.mcitrack.modeling.export import build_torch_networks
from annotator.models.mcitrack.state import BoxTrackState
from annotator.models.mcitrack.tracker import BoxTracker
from annotator.models.runtime import get_torch_device
from annotator.models.types import ModelError, ReferenceFrame
from annotator.models.weights.checkpoints import write_tensors
from tests.support.mcitrack_weights import make_seeded_array, make_seeded_weights

SETTINGS_KEYS = ("template_threshold", "state_threshold", "update_interval", "bank_capacity")


def make_frame(frame_index):
    """Return a frame of the clip on which the authors' tracker was run."""

    def make_pixels(name, shape):
        return np.floor(128 * (make_seeded_array(name, shape) + 1)).astype(np.uint8)

    image = make_pixels("background", (12, 16, 3)).repeat(8, axis=0).repeat(8, axis=1)
    image[72 - frame_index :, 96 - 2 * frame_index :][:20, :28] = make_pixels("object", (20, 28, 3))
    return image


def start_track(tracker, box):
    return tracker.start([ReferenceFrame(0, make_frame(0), box, None, is_keyframe=True)], 1)


def estimate_first_frame(networks):
    tracker = BoxTracker(networks, get_update_settings(MINI_VARIANT), None)
    return tracker.step([start_track(tracker, (40, 30, 70, 60))], make_frame(1))[0]


def make_constant_step(peak_score, size=0.25, background_score=0.5):
    """Return a step network whose maps have one peak."""
    maps = np.full((5, 6, 6), size, np.float32)
    maps[0] = background_score
    maps[0, 2, 2] = peak_score
    return lambda samples: [(maps,) for _ in samples]


@pytest.fixture(scope="module")
def mini_networks():
    model = build_model_from_tensors(make_seeded_weights(MINI_VARIANT))
    return build_torch_networks(model, get_torch_device(), half_precision=False)


@pytest.fixture(scope="module")
def torch_networks(t224_model):
    return build_torch_networks(t224_model, torch.device("cpu"), half_precision=False)


@pytest.fixture(scope="module")
def openvino_networks(t224_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "t224"
    write_tensors(path, t224_model.state_dict(), {})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ANNOTATOR_WEIGHTS", str(path.parent))
        return load_cpu_networks(path, t224_model.variant, lambda *_: None, half_precision=True)


@pytest.mark.parametrize(
    ("networks_fixture", "run_index"),
    [
        ("torch_networks", 0),
        pytest.param("openvino_networks", 0, marks=pytest.mark.slow),
        pytest.param("openvino_networks", 1, marks=pytest.mark.slow),
    ],
)
def test_tracking_matches_reference(reference_directory, request, networks_fixture, run_index):
    reference = json.loads((reference_directory / "reference" / "tracker_t224.json").read_text())
    run = reference["runs"][run_index]
    networks = request.getfixturevalue(networks_fixture)._replace(half_precision_step=None)
    tracker = BoxTracker(networks, UpdateSettings(*map(run.get, SETTINGS_KEYS)), None)
    state = start_track(tracker, Rectangle(*run["initial_box"]).corners)
    assert state.active_templates[0].pixels.sum() == run["template_crop_sum"]
    assert state.active_templates[0].box == pytest.approx(run["template_box"], abs=1e-6)
    for expected in run["frames"]:
        image, square = make_frame(expected["frame"]), Square.from_box(state.box, SEARCH_FACTOR)
        assert list(square) == expected["search_crop"]
        assert square.crop_image(image, 224).sum() == expected["search_crop_sum"]
        prediction, mamba_states = tracker.predict_boxes([state], image)[state]
        state.apply_prediction(image, prediction, mamba_states)
        assert state.box == pytest.approx(expected["box"], abs=0.01)
        assert prediction.confidence == pytest.approx(expected["score"], abs=1e-4)
        assert list(prediction.cell) == expected["peak_row_col"]
        assert (state.mamba_states is not None) == expected["state_kept"]
        bank_frames = [template.step_index for template in state.template_bank]
        active_frames = [template.step_index for template in state.active_templates]
        assert bank_frames == expected["bank_frames"]
        assert active_frames == expected["template_frames"]


@pytest.mark.slow
def test_half_precision_box_stays_close_to_full_precision_box(openvino_networks):
    update_settings = UpdateSettings(0, 0, 1, 5)  # each step has one more distinct template
    fp32_networks = openvino_networks._replace(half_precision_step=None)
    tracker = BoxTracker(openvino_networks, update_settings, None)
    fp32_tracker = BoxTracker(fp32_networks, update_settings, None)
    state = start_track(tracker, (30, 20, 100, 80))
    for image in map(make_frame, range(1, 6)):
        expected, _ = fp32_tracker.predict_boxes([state], image)[state]
        (estimate,) = tracker.step([state], image)
        assert box_iou(estimate.box, expected.box.corners) >= 0.98
    assert len(set(state.active_templates)) == 5


def test_batch_matches_single_objects_and_embeds_each_template_once(mini_networks):
    embedded_samples = []

    def embed_template(samples):
        embedded_samples.extend(samples)
        return mini_networks.embed_template(samples)

    networks = mini_networks._replace(embed_template=embed_template)
    tracker = BoxTracker(networks, UpdateSettings(1, 0, 1, 10), None)
    boxes = [(96, 72, 124, 92), (10, 10, 60, 40)]
    batched_states, single_states = ([start_track(tracker, box) for box in boxes] for _ in range(2))
    for image in map(make_frame, range(1, 4)):
        single_boxes = [tracker.step([state], image)[0].box for state in single_states]
        batched_boxes = [estimate.box for estimate in tracker.step(batched_states, image)]
        np.testing.assert_allclose(batched_boxes, single_boxes, atol=0.01)
    assert len(embedded_samples) == 4


@pytest.mark.parametrize(
    ("peak_score", "size", "expected_repeat"),
    [
        pytest.param(0.9, 0.25, False, id="stable"),
        pytest.param(0.501, 0.25, True, id="near-tie"),
        pytest.param(0.9, 0.05, True, id="small-box"),
        pytest.param(np.nan, 0.25, True, id="overflow"),
    ],
)
def test_precision_sensitive_prediction_is_repeated_in_fp32(
    mini_networks, peak_score, size, expected_repeat
):
    networks = mini_networks._replace(half_precision_step=make_constant_step(peak_score, size))
    is_repeated = estimate_first_frame(networks).box == estimate_first_frame(mini_networks).box
    assert is_repeated == expected_repeat


def test_non_finite_prediction_raises_model_error(mini_networks):
    with pytest.raises(ModelError, match="MCITrack-M96 weights give NaN"):
        estimate_first_frame(mini_networks._replace(full_precision_step=make_constant_step(np.nan)))


@pytest.mark.parametrize(("peak_score", "expected_uncertain"), [(0.21, True), (0.23, False)])
def test_identity_is_uncertain_below_score_threshold(mini_networks, peak_score, expected_uncertain):
    step = make_constant_step(peak_score, background_score=0)  # the Hann window scales it by 0.90
    estimate = estimate_first_frame(mini_networks._replace(full_precision_step=step))
    assert estimate.identity_uncertain == (estimate.confidence < 0.2) == expected_uncertain


def test_resumed_track_has_nearest_keyframe_first_and_starts_from_last_box():
    references = [
        ReferenceFrame(0, make_frame(0), (0, 0, 40, 10), None, is_keyframe=True),
        ReferenceFrame(8, make_frame(8), (0, 0, 10, 40), None, is_keyframe=True),
        ReferenceFrame(11, make_frame(11), (5, 6, 25, 26), None, is_keyframe=False),
    ]
    state = BoxTrackState(references, 12, get_update_settings(MINI_VARIANT), 48)
    is_tall = [template.box.width < template.box.height for template in state.active_templates]
    assert is_tall == [True, False, True, True, True]
    assert (state.box, state.step_index) == ((5, 6, 20, 20), 3)


def test_default_update_settings_are_those_of_lasot():
    assert get_update_settings(VARIANTS["b224"]) == (0.8, 0.88, 70, 500)
    assert get_update_settings(VARIANTS["l224"]) == (0.75, 0.7, 40, 500)
    assert get_update_settings(VARIANTS["l384"]) == (0.8, 0.92, 25, 500)


@settings(derandomize=True, deadline=None)
@given(st.integers(-300, 300), st.integers(-300, 300), st.integers(1, 200))
def test_crop_is_black_outside_frame_and_on_its_last_row_and_column(left, top, side):
    image = make_frame(0)
    padded = np.pad(image[:-1, :-1], [(300, 500), (300, 500), (0, 0)])
    expected = cv2.resize(padded[300 + top :, 300 + left :][:side, :side], (32, 32))
    np.testing.assert_array_equal(Square(left, top, side).crop_image(image, 32), expected)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(1, 60), st.integers(1, 60))
def test_decoded_box_is_non_empty_and_inside_frame(seed, width, height):
    maps = np.random.default_rng(seed).random((5, 6, 6))
    x0, y0, x1, y1 = decode_box(maps, Rectangle(0, 0, 9, 9), 200, (height, width)).box.corners
    assert 0 <= x0 < x1 <= width + 1e-9
    assert 0 <= y0 < y1 <= height + 1e-9
