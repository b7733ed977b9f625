"""Box operations, against the paper's description and against torchvision."""

import numpy as np
import pytest
import torch
from torchvision.ops import box_iou, roi_align

from annotator.models.gcr.box_ops import (
    compute_box_iou,
    compute_centerness,
    flip_boxes,
    get_all_tiles,
    get_box_sizes,
    get_tile_at,
    make_anchors,
    pool_regions,
)
from annotator.models.geometry import Window
from annotator.models.sam.prompts import Click


def test_anchors_have_the_papers_twelve_shapes():
    click = torch.tensor([300.0, 200.0])
    shapes = {
        (round((width * height) ** 0.5), round(width / height, 2))
        for width, height in get_box_sizes(make_anchors(click)).tolist()
    }
    assert shapes == {(size, ratio) for size in (32, 64, 128, 256) for ratio in (2, 1, 0.5)}
    assert compute_centerness(make_anchors(click), click) == pytest.approx(np.ones(12), abs=1e-5)


def test_iou_and_pooling_match_torchvision():
    torch.manual_seed(0)
    boxes = (torch.rand(30, 2, 2) * 20).sort(dim=1).values.flatten(1) + 2
    assert torch.allclose(compute_box_iou(boxes[:, None], boxes), box_iou(boxes, boxes), atol=1e-5)
    feature_map = torch.randn(1, 3, 24, 24)
    expected = roi_align(feature_map, [boxes], 7, sampling_ratio=1, aligned=True)
    assert torch.allclose(pool_regions(feature_map, boxes[None] / 24, 7)[0], expected, atol=1e-4)


def test_flip_changes_only_x_columns():
    assert flip_boxes(torch.tensor([[1.0, 2, 4, 6, 9]]), 10).tolist() == [[6, 2, 9, 6, 9]]


@pytest.mark.parametrize("image_size", [(1, 1), (2, 7), (854, 480)])
def test_every_click_lies_in_a_prefetched_tile(image_size):
    image_bounds = Window(0, 0, *image_size)
    for x, y in np.random.default_rng(0).integers(0, image_size, (50, 2)).tolist():
        tile = get_tile_at(Click(x, y), image_bounds)
        assert tile in get_all_tiles(image_bounds)
        assert tile.x0 <= x < tile.x1 and tile.y0 <= y < tile.y1
