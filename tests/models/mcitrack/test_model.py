import functools
import json
import os
from collections import defaultdict

import numpy as np
import pytest
import torch

from annotator.models.mcitrack.config import (
    MINI_VARIANT,
    PUBLISHED_VARIANTS,
    TEMPLATE_COUNT,
    VARIANTS,
)
from annotator.models.mcitrack.modeling.checkpoint import build_model_from_tensors, detect_variant
from annotator.models.mcitrack.modeling.head import CenterHead, HeadMaps
from annotator.models.mcitrack.modeling.model import MCITrack, build_empty_model
from tests.support.mcitrack_weights import make_seeded_array, make_seeded_weights

REFERENCE_FRAME_COUNT = 3

assert_close = functools.partial(np.testing.assert_allclose, atol=1e-4, rtol=0)


@torch.inference_mode()
def run_reference_inputs(model, frame_count):
    """Run the inputs for which the authors' outputs are known, and concatenate the frames' maps."""

    def make_crop(name, side):
        return torch.tensor(2 * make_seeded_array(name, (3, side, side))).float()[None]

    variant, indices = model.variant, range(TEMPLATE_COUNT)
    templates = [make_crop(f"template{index}", variant.template_side) for index in indices]
    boxes = [
        (0.11 + 0.05 * index, 0.31 - 0.04 * index, 0.52 - 0.03 * index, 0.33 + 0.06 * index)
        for index in indices
    ]
    states, outputs = model.make_zero_states(1), []
    for frame_index in range(frame_count):
        search = make_crop(f"search{frame_index}", variant.search_side)
        maps, states = model(search, torch.stack(templates, 1), torch.tensor([boxes]), states)
        outputs.append(maps)
    return HeadMaps(*map(torch.cat, zip(*outputs, strict=True)))


@pytest.mark.parametrize("variant", PUBLISHED_VARIANTS, ids=lambda variant: variant.name)
def test_keys_and_shapes_match_published_checkpoints(reference_directory, variant):
    expected = json.loads((reference_directory / "keys" / f"{variant.name}.json").read_text())
    state_dict = build_empty_model(variant).state_dict()
    assert {key: list(tensor.shape) for key, tensor in state_dict.items()} == expected
    assert detect_variant(state_dict) == variant


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variant_name", "frame_count"), [("s224", 2), ("b224", 2), ("l224", 1), ("l384", 1)]
)
def test_maps_match_reference(reference_directory, variant_name, frame_count):
    if os.environ.get("MCITRACK_ALL_FRAMES"):
        frame_count = REFERENCE_FRAME_COUNT
    model = build_model_from_tensors(make_seeded_weights(VARIANTS[variant_name]))
    expected = np.load(reference_directory / "reference" / f"{variant_name}.npz")
    for name, actual in run_reference_inputs(model, frame_count)._asdict().items():
        assert_close(actual, expected[name][:frame_count], err_msg=name)


def test_t224_matches_reference_at_every_stage(reference_directory, t224_model, request):
    activations = defaultdict(list)

    def record_activation(name, module, select=lambda inputs, output: output):
        hook = module.register_forward_hook(
            lambda _, inputs, output: activations[name].append(select(inputs, output))
        )
        request.addfinalizer(hook.remove)

    blocks, neck = t224_model.backbone.blocks, t224_model.neck
    record_activation("stem", blocks[0], lambda inputs, _: inputs[0])
    record_activation("patches", blocks[3])
    record_activation("tokens", neck.interactions[0].injector, lambda inputs, _: inputs[0])
    record_activation("feature", t224_model.decoder, lambda inputs, _: inputs[0].flatten(2).mT)
    for stage, interaction in enumerate(neck.interactions):
        record_activation(f"mamba{stage}", neck.layers[stage], lambda _, output: output[0])
        record_activation(f"h{stage}", neck.layers[stage], lambda _, output: output[1])
        record_activation(f"inject{stage}", interaction.injector)
        record_activation(f"x{stage}", blocks[6 + 3 * stage])
        record_activation(f"c{stage}", [interaction.extractor, *interaction.extra_extractors][-1])
    actual = run_reference_inputs(t224_model, REFERENCE_FRAME_COUNT)._asdict()
    for name, outputs in activations.items():
        # The references are subsampled, and omit the stem's batch of templates.
        actual[name] = torch.cat([output[:, ::13, :8] for output in outputs if len(output) == 1])
    expected = np.load(reference_directory / "reference" / "t224.npz")
    assert actual.keys() == set(expected)
    for name in expected:
        assert_close(actual[name], expected[name], err_msg=name)


def test_epsilons_that_references_cannot_detect_are_published_values():
    norms = [module for module in MCITrack(MINI_VARIANT).modules() if hasattr(module, "eps")]
    epsilons = {(type(norm).__name__, norm.eps) for norm in norms}
    assert epsilons == {("LayerNorm", 1e-6), ("RMSNorm", 1e-5), ("BatchNorm2d", 1e-5)}
    torch.manual_seed(0)
    with torch.inference_mode():
        maps = CenterHead(MINI_VARIANT).eval()(1e6 * torch.randn(8, MINI_VARIANT.width, 6, 6))
    sigmoids = torch.cat([maps.score, maps.size], dim=1)
    assert [sigmoids.min(), sigmoids.max()] == pytest.approx([1e-4, 1 - 1e-4], abs=1e-7)


def test_gradient_checkpointing_does_not_change_gradients():
    def compute_gradients(*, gradient_checkpointing):
        torch.manual_seed(0)
        backbone = MCITrack(MINI_VARIANT).train().backbone
        backbone.gradient_checkpointing = gradient_checkpointing
        crops = torch.randn(4, 3, MINI_VARIANT.search_side, MINI_VARIANT.search_side)
        backbone.run_stage(backbone.embed_search(crops), 3, None).square().mean().backward()
        return [parameter.grad for parameter in backbone.parameters() if parameter.grad is not None]

    torch.testing.assert_close(
        compute_gradients(gradient_checkpointing=True),
        compute_gradients(gradient_checkpointing=False),
    )
