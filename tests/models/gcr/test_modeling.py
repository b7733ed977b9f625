"""The refiner with random weights, against the paper's description."""

import pytest
import torch

from annotator.models.gcr.box_ops import compute_side_distances
from annotator.models.gcr.config import AblationConfig
from annotator.models.gcr.features import PaperRefinerInput
from annotator.models.gcr.modeling import Refiner, RefinerConfig

BATCH_SIZE = 20
TEXT_DIM = 5


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def refiner():
    config = RefinerConfig(
        input_channels=8, text_dim=TEXT_DIM, channels=8, bottleneck_channels=4, hidden_dim=16
    )
    refiner = Refiner(config).eval().requires_grad_(requires_grad=False)
    for parameter in refiner.parameters():
        parameter.normal_(0, 0.4)
    return refiner


@pytest.fixture
def inputs():
    image_sizes = torch.tensor([[800.0, 600.0]]).expand(BATCH_SIZE, 2)
    return PaperRefinerInput(
        clicks=torch.rand(BATCH_SIZE, 2) * image_sizes,
        image_sizes=image_sizes,
        image_indices=torch.zeros(BATCH_SIZE),
        feature_levels=[torch.randn(1, 8, 30, 40)],
        feature_extents=image_sizes,
    )


def test_best_prototype_is_refined_twice_and_contains_click(refiner, inputs):
    output = refiner(inputs, torch.randn(BATCH_SIZE, TEXT_DIM))
    best_boxes = output.adjusted_prototypes[range(BATCH_SIZE), output.iou_logits.argmax(dim=1)]
    assert torch.equal(output.stage_boxes[0], best_boxes)
    assert len(output.stage_boxes) == 3
    for boxes in output.stage_boxes:
        assert (compute_side_distances(boxes, inputs.clicks) > 0).all()


def test_full_ablation_returns_the_128_pixel_anchor(refiner, inputs):
    ablation = AblationConfig(use_selection=False, use_refinement=False)
    (boxes,) = refiner(inputs, torch.randn(BATCH_SIZE, TEXT_DIM), ablation).stage_boxes
    torch.testing.assert_close(boxes, torch.cat([inputs.clicks - 64, inputs.clicks + 64], dim=1))


def test_guide_is_the_text_or_else_the_learned_vector(refiner, inputs):
    def predict_iou_logits(embedding_value):
        return refiner(inputs, torch.full((BATCH_SIZE, TEXT_DIM), embedding_value)).iou_logits

    with_text, without_text = predict_iou_logits(1.0), predict_iou_logits(0.0)
    refiner.wordless.add_(1)
    assert torch.equal(predict_iou_logits(1.0), with_text)
    assert not torch.equal(predict_iou_logits(0.0), without_text)
    assert not torch.equal(predict_iou_logits(-1.0), with_text)
