"""Tensor operations on boxes, RoI pooling, and the tiling of an image.

Boxes are (..., 4) as x0, y0, x1, y1. Clicks and sizes are (..., 2), x first. Leading axes
broadcast.
"""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_convert

from ..geometry import Window
from ..sam.prompts import Click
from .config import WORKING_LONGER_SIDE, WORKING_SHORTER_SIDE

BOX_COLUMNS = slice(0, 4)  # of a tensor whose rows start with a box
_ANCHOR_SIZES = (32, 64, 128, 256)
_ANCHOR_ASPECT_RATIOS = (2, 1, 0.5)
ANCHOR_COUNT = len(_ANCHOR_SIZES) * len(_ANCHOR_ASPECT_RATIOS)
_MIN_BOX_SIZE = 1e-3
_MIN_SIDE_DISTANCE = 0.5  # from the click to each side of a refined box
_TILE_SIDE_FRACTION = 0.58  # over a half, so that the four tiles overlap


def compute_working_scale(width: int, height: int) -> float:
    """Return the factor from image pixels to working pixels, for either orientation."""
    return min(WORKING_LONGER_SIDE / max(width, height), WORKING_SHORTER_SIDE / min(width, height))


def make_anchors(clicks: Tensor) -> Tensor:
    """Return anchor boxes (..., ANCHOR_COUNT, 4) centered on `clicks` (..., 2)."""
    sizes = [
        (size * ratio**0.5, size / ratio**0.5)
        for size in _ANCHOR_SIZES
        for ratio in _ANCHOR_ASPECT_RATIOS
    ]
    centers, half_sizes = clicks[..., None, :], clicks.new_tensor(sizes) / 2
    return torch.cat([centers - half_sizes, centers + half_sizes], dim=-1)


def get_box_sizes(boxes: Tensor) -> Tensor:
    """Return the strictly positive widths and heights (..., 2) of `boxes` (..., 4)."""
    return (boxes[..., 2:] - boxes[..., :2]).clamp(min=_MIN_BOX_SIZE)


def compute_side_distances(boxes: Tensor, clicks: Tensor) -> Tensor:
    """Return the distances (..., 4) from `clicks` to the left, top, right and bottom sides.

    A distance is negative if the click lies beyond that side.
    """
    return torch.cat([clicks - boxes[..., :2], boxes[..., 2:] - clicks], dim=-1)


def apply_box_deltas(boxes: Tensor, clicks: Tensor, deltas: Tensor) -> Tensor:
    """Move each side outward by `deltas` (..., 4), in box sizes, keeping the click inside."""
    distances = compute_side_distances(boxes, clicks) + deltas * get_box_sizes(boxes).tile(2)
    distances = distances.clamp(min=_MIN_SIDE_DISTANCE)
    return torch.cat([clicks - distances[..., :2], clicks + distances[..., 2:]], dim=-1)


def expand_boxes(boxes: Tensor, margin_fraction: float) -> Tensor:
    """Move each side of `boxes` (..., 4) outward by `margin_fraction` of the box's size."""
    margins = margin_fraction * get_box_sizes(boxes)
    return boxes + torch.cat([-margins, margins], dim=-1)


def clip_boxes(boxes: Tensor, image_sizes: Tensor) -> Tensor:
    """Clip `boxes` (..., 4) to `image_sizes` (..., 2)."""
    return torch.minimum(boxes.clamp(min=0), image_sizes.tile(2))


def flip_boxes(rows: Tensor, image_width: float | Tensor) -> Tensor:
    """Return a copy of `rows` (..., D), which start with a box, with it flipped horizontally."""
    flipped_rows = rows.clone()
    flipped_rows[..., [0, 2]] = image_width - rows[..., [2, 0]]
    return flipped_rows


def compute_centerness(boxes: Tensor, clicks: Tensor) -> Tensor:
    """Return FCOS centerness (...): 1 for a click at the center, 0 on a side or outside."""
    left_top, right_bottom = compute_side_distances(boxes, clicks).clamp(min=0).chunk(2, dim=-1)
    shorter, longer = torch.minimum(left_top, right_bottom), torch.maximum(left_top, right_bottom)
    return (shorter / longer.clamp(min=1e-6)).prod(dim=-1).sqrt()


def compute_box_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU (...) of boxes (..., 4). Unlike torchvision's, it broadcasts."""
    top_left = torch.maximum(first[..., :2], second[..., :2])
    bottom_right = torch.minimum(first[..., 2:], second[..., 2:])
    intersection = _compute_area((bottom_right - top_left).clamp(min=0))
    area_sum = _compute_area(get_box_sizes(first)) + _compute_area(get_box_sizes(second))
    return intersection / (area_sum - intersection)


def denormalize_boxes(boxes: Tensor, window: Window) -> Tensor:
    """Convert (N, 4) cx, cy, w, h as fractions of `window` to (N, 4) corners in image pixels."""
    corners: Tensor = box_convert(boxes, "cxcywh", "xyxy").clamp(0, 1)
    size, origin = [window.width, window.height], [window.x0, window.y0]
    return corners * torch.tensor(size * 2) + torch.tensor(origin * 2)


def pool_regions(
    feature_maps: Tensor, boxes: Tensor, output_size: int, padding_mode: str = "zeros"
) -> Tensor:
    """Apply RoIAlign with one sample per cell, several times as fast as torchvision's on a CPU.

    Args:
        feature_maps: Shape (B, C, H, W).
        boxes: Shape (B, N, 4), as fractions of the maps.
        output_size: S, the number of cells along each side.
        padding_mode: As in `grid_sample`.

    Returns:
        Shape (B, N, C, S, S).
    """
    steps = (torch.arange(output_size, device=boxes.device) + 0.5) / output_size
    top_left, bottom_right = (2 * boxes - 1)[..., None].chunk(2, dim=2)
    xs, ys = (top_left + (bottom_right - top_left) * steps).unbind(dim=2)
    shape = (*boxes.shape[:2], output_size, output_size)
    grid = torch.stack([xs[:, :, None].expand(shape), ys[..., None].expand(shape)], dim=-1)
    cells = functional.grid_sample(
        feature_maps, grid.flatten(1, 2), padding_mode=padding_mode, align_corners=False
    )
    return torch.unflatten(cells, 2, (-1, output_size)).transpose(1, 2)


def get_tile_at(click: Click, image_bounds: Window) -> Window:
    """Return the tile for the click's quadrant. Tiles are fixed so that they can be prefetched."""
    width = max(1, int(_TILE_SIDE_FRACTION * image_bounds.width))
    height = max(1, int(_TILE_SIDE_FRACTION * image_bounds.height))
    x, y = click.center
    x0 = image_bounds.width - width if x > image_bounds.width / 2 else 0
    y0 = image_bounds.height - height if y > image_bounds.height / 2 else 0
    return Window(x0, y0, x0 + width, y0 + height)


def get_all_tiles(image_bounds: Window) -> list[Window]:
    """Return the four tiles in row-major order."""
    return [
        get_tile_at(Click(x, y), image_bounds)
        for y in (0, image_bounds.height)
        for x in (0, image_bounds.width)
    ]


def _compute_area(sizes: Tensor) -> Tensor:
    """Multiply widths by heights: (..., 2) to (...)."""
    return sizes[..., 0] * sizes[..., 1]
