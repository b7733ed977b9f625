"""Fuses SAM's masks for the click, the predicted box and its zoom-in crop into one mask.

Attribute names of `MaskFusion` are keys in weights files.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..geometry import Window
from ..sam.prompts import Click
from ..sam.segmenter import MASK_COUNT, ImageEmbedding, MaskOutputs, Segmenter
from ..types import Box, Image
from .box_ops import pool_regions

FUSED_MASK_COUNT = 3 * MASK_COUNT  # for the click, the box, and the box in the zoom-in crop
# The context vector holds three points (two box corners and the click) as fractions of the fusion
# window, each mask's predicted IoU, and whether there is a zoom-in crop.
CONTEXT_POINT_COLUMNS = slice(0, 6)
CONTEXT_DIM = CONTEXT_POINT_COLUMNS.stop + FUSED_MASK_COUNT + 1

# Before training, the softmax favors the single-mask outputs of the two box prompts.
_INITIAL_MASK_LOGITS = (0, 0, 0, 0, 3, 0, 0, 0, 3, 0, 0, 0)
_FUSION_CHANNELS = 24
_CONTEXT_HIDDEN_DIM = 64
_POSITION_CHANNELS = 3
_AREAS_PER_MASK = 3
_WEIGHT_MAP_SIZE = 24  # coarse, so that every edge in the result comes from one of SAM's masks
_MAX_MASK_LOGIT = 8.0
_MAX_LOGIT_BIAS = 4.0
_BOX_EDGE_SHARPNESS = 8
_CLICK_FALLOFF = 30
_FUSION_MARGIN_FRACTION = 0.15  # of the box's side
_FUSION_MARGIN_DIVISOR = 200  # the image's longer side over this is added to the margin
_ZOOM_IN_MARGIN_FRACTION = 0.6  # of the geometric mean of the box's sides
_ZOOM_IN_MARGIN_DIVISOR = 32  # the image's longer side over this is the minimum margin


@dataclass(frozen=True, slots=True, kw_only=True)
class FusionInput:
    """SAM's masks, resampled to S x S cells over one window around the box."""

    logits: Tensor  # (FUSED_MASK_COUNT, S, S)
    context: Tensor  # (CONTEXT_DIM,)
    window: Window


class MaskFusion(nn.Module):
    """Predicts a per-pixel weighted mean of the masks' logits, plus a bounded bias."""

    def __init__(self) -> None:
        super().__init__()
        channels = _FUSION_CHANNELS
        self.look = nn.Sequential(  # the convolutional encoder
            nn.Conv2d(FUSED_MASK_COUNT + _POSITION_CHANNELS, channels, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(channels, channels, 3, stride=2, padding=1),
            nn.GELU(),
        )
        global_dim = 2 * channels + CONTEXT_DIM + _AREAS_PER_MASK * FUSED_MASK_COUNT
        self.judge = nn.Sequential(  # the MLP over global features
            nn.Linear(global_dim, _CONTEXT_HIDDEN_DIM),
            nn.GELU(),
            nn.Linear(_CONTEXT_HIDDEN_DIM, channels),
        )
        output_layer = nn.Conv2d(channels, 1 + FUSED_MASK_COUNT, 1)
        output_layer.bias = nn.Parameter(torch.tensor([0.0, *_INITIAL_MASK_LOGITS]))
        self.decide = nn.Sequential(  # the output head: the bias, then a logit for each mask
            nn.Conv2d(channels, channels, 3, padding=1), nn.GELU(), output_layer
        )

    def forward(self, logits: Tensor, context: Tensor) -> Tensor:
        """Fuse `logits` (B, FUSED_MASK_COUNT, S, S), given `context` (B, CONTEXT_DIM).

        Returns:
            Logits of shape (B, S, S).
        """
        logits = logits.clamp(-_MAX_MASK_LOGIT, _MAX_MASK_LOGIT)
        coarse_logits = functional.interpolate(logits, _WEIGHT_MAP_SIZE, mode="area")
        box_depths, click_proximity = _make_position_maps(context)
        features = self.look(torch.cat([coarse_logits / 4, box_depths, click_proximity], dim=1))
        foreground = coarse_logits.sigmoid()
        is_in_box = (box_depths.amin(dim=1, keepdim=True) > 0).float()
        area_maps = [
            foreground * is_in_box,
            foreground * (1 - is_in_box),
            4 * foreground * (1 - foreground),  # the uncertain area
        ]
        global_features = [features.mean(dim=(2, 3)), features.amax(dim=(2, 3)), context]
        global_features += [3 * area_map.mean(dim=(2, 3)) for area_map in area_maps]
        global_offsets = self.judge(torch.cat(global_features, dim=1))[..., None, None]
        outputs = self.decide(features + global_offsets)
        maps = torch.cat([outputs[:, 1:].softmax(dim=1), outputs[:, :1].tanh()], dim=1)
        maps = functional.interpolate(maps, logits.shape[2:], mode="bilinear")
        mask_weights, bias = maps[:, :-1], maps[:, -1]
        return (mask_weights * logits).sum(dim=1) + _MAX_LOGIT_BIAS * bias


def build_fusion_input(
    segmenter: Segmenter,
    image: Image,
    embedding: ImageEmbedding,
    *,
    click: Click,
    click_masks: MaskOutputs,
    box: Box,
    size: int,
) -> FusionInput:
    """Prompt SAM with `click` and `box`, and stack those masks after `click_masks`.

    Without a zoom-in crop, the whole image's masks for the box are stacked twice.
    """
    image_bounds = click_masks.window
    zoom_in = segmenter.encode_zoom_in(image, _compute_zoom_in_window(box, image_bounds))
    box_masks = segmenter.decode_masks(embedding, [click], box).sort_by_area()
    zoom_in_masks = (
        segmenter.decode_masks(zoom_in, [click], box).sort_by_area() if zoom_in else box_masks
    )
    outputs = [click_masks.sort_by_area(), box_masks, zoom_in_masks]
    window = _compute_fusion_window(box, image_bounds)
    context = [
        _normalize_points(box, window),
        _normalize_points(click.center, window),
        *(masks.predicted_ious for masks in outputs),
        torch.tensor([float(zoom_in is not None)]),
    ]
    return FusionInput(
        logits=torch.cat([_resample_logits(masks, window, size) for masks in outputs]),
        context=torch.cat(context),
        window=window,
    )


def _compute_fusion_window(box: Box, image_bounds: Window) -> Window:
    x0, y0, x1, y1 = box
    min_margin = max(image_bounds.width, image_bounds.height) / _FUSION_MARGIN_DIVISOR
    x_margin = _FUSION_MARGIN_FRACTION * (x1 - x0) + min_margin
    y_margin = _FUSION_MARGIN_FRACTION * (y1 - y0) + min_margin
    return _expand_to_window(box, x_margin, y_margin, image_bounds)


def _compute_zoom_in_window(box: Box, image_bounds: Window) -> Window:
    x0, y0, x1, y1 = box
    min_margin = max(image_bounds.width, image_bounds.height) / _ZOOM_IN_MARGIN_DIVISOR
    margin = max(_ZOOM_IN_MARGIN_FRACTION * ((x1 - x0) * (y1 - y0)) ** 0.5, min_margin)
    return _expand_to_window(box, margin, margin, image_bounds)


def _expand_to_window(box: Box, x_margin: float, y_margin: float, image_bounds: Window) -> Window:
    x0, y0, x1, y1 = box
    return Window(
        x0=max(0, int(x0 - x_margin)),
        y0=max(0, int(y0 - y_margin)),
        x1=min(image_bounds.width, int(x1 + x_margin) + 1),
        y1=min(image_bounds.height, int(y1 + y_margin) + 1),
    )


def _resample_logits(masks: MaskOutputs, window: Window, size: int) -> Tensor:
    """Resample the part of the masks in `window` to shape (MASK_COUNT, size, size)."""
    region = _normalize_points(window, masks.window)[None, None]
    return pool_regions(masks.logits[None], region, size, padding_mode="border")[0, 0]


def _normalize_points(coordinates: tuple[float, ...], window: Window) -> Tensor:
    """Convert x, y, x, y, ... in image pixels to fractions of `window`, shape (2N,)."""
    points = torch.tensor(coordinates).view(-1, 2) - torch.tensor([window.x0, window.y0])
    return (points / torch.tensor([window.width, window.height])).flatten().float()


def _make_position_maps(context: Tensor) -> tuple[Tensor, Tensor]:
    """Encode the box and click of `context` (B, CONTEXT_DIM) on the W x W weight map.

    Returns:
        Each cell's signed depth inside the box along x and y (B, 2, W, W), and its proximity to
        the click (B, 1, W, W).
    """
    steps = (torch.arange(_WEIGHT_MAP_SIZE, device=context.device) + 0.5) / _WEIGHT_MAP_SIZE
    cells = torch.stack(torch.meshgrid(steps, steps, indexing="xy"))
    top_left, bottom_right, click = context[:, CONTEXT_POINT_COLUMNS, None, None].chunk(3, dim=1)
    depths = torch.tanh(_BOX_EDGE_SHARPNESS * torch.minimum(cells - top_left, bottom_right - cells))
    return depths, torch.exp(-_CLICK_FALLOFF * (cells - click).square().sum(1, keepdim=True))
