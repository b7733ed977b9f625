"""MCITrack's loss: focal, L1 and GIoU terms over consecutive search crops.

Boxes are x, y, width, height as fractions of their crop. The head's maps have G x G cells.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert, generalized_box_iou_loss

from annotator.models.mcitrack.modeling.head import HeadMaps
from annotator.models.mcitrack.modeling.model import MCITrack, normalize_pixels

_L1_WEIGHT = 5
_GIOU_WEIGHT = 2
_FOCAL_ALPHA = 2
_FOCAL_BETA = 4


class SampleLoss(nn.Module):
    """The whole forward pass as one module, which `DistributedDataParallel` can wrap."""

    def __init__(self, network: MCITrack) -> None:
        super().__init__()
        self.network = network

    def forward(
        self, templates: Tensor, template_boxes: Tensor, searches: Tensor, search_boxes: Tensor
    ) -> Tensor:
        """Return the scalar sum of the searches' losses, carrying the Mamba states between them.

        Args:
            templates: Shape (B, TEMPLATE_COUNT, T, T, 3), uint8.
            template_boxes: Shape (B, TEMPLATE_COUNT, 4).
            searches: Shape (B, SEARCH_COUNT, S, S, 3), uint8.
            search_boxes: Shape (B, SEARCH_COUNT, 4).
        """
        network = self.network
        template_tokens = network.embed_templates(normalize_pixels(templates), template_boxes)
        states, losses = network.make_zero_states(len(searches)), []
        for search, boxes in zip(searches.unbind(1), search_boxes.unbind(1), strict=True):
            features, states = network.fuse_context(
                normalize_pixels(search), template_tokens, states
            )
            losses.append(compute_search_loss(network.decoder(features), boxes))
        return torch.stack(losses).sum()


def compute_search_loss(maps: HeadMaps, boxes: Tensor) -> Tensor:
    """Return the scalar loss of the head's `maps` for the target `boxes` (B, 4)."""
    predicted_corners = _decode_peak_boxes(maps)
    target_corners = box_convert(boxes, "xywh", "xyxy").clamp(0, 1)
    giou_loss: Tensor = generalized_box_iou_loss(
        predicted_corners, target_corners, reduction="mean"
    )
    focal_loss = _compute_focal_loss(maps.score[:, 0], make_heatmaps(boxes, maps.score.shape[-1]))
    l1_loss = functional.l1_loss(predicted_corners, target_corners)
    return focal_loss + _L1_WEIGHT * l1_loss + _GIOU_WEIGHT * giou_loss


def make_heatmaps(boxes: Tensor, grid_size: int) -> Tensor:
    """Return truncated Gaussian targets (B, G, G) at the centers of `boxes` (B, 4)."""
    x, y, width, height = grid_size * box_convert(boxes, "xywh", "cxcywh").T[..., None, None]
    side_sum = width + height
    # CornerNet's Gaussian radius, in closed form for a minimum IoU of 0.7.
    radius = (0.49 * side_sum**2 + 0.84 * width * height).sqrt() - 0.7 * side_sum
    radius = radius.floor().clamp(min=0)
    sigma = (2 * radius + 1) / 6
    cells = torch.arange(grid_size, device=boxes.device)
    dx, dy = cells - x.round(), cells[:, None] - y.round()
    heatmaps = torch.exp(-(dx**2 + dy**2) / (2 * sigma**2))
    return torch.where(torch.maximum(dx.abs(), dy.abs()) <= radius, heatmaps, 0)


def _compute_focal_loss(scores: Tensor, heatmaps: Tensor) -> Tensor:
    """Return the scalar penalty-reduced focal loss of `scores` for `heatmaps`, both (B, G, G)."""
    is_peak = heatmaps == 1
    positive_terms = (1 - scores) ** _FOCAL_ALPHA * scores.log()
    negative_terms = (1 - heatmaps) ** _FOCAL_BETA * scores**_FOCAL_ALPHA * (1 - scores).log()
    return -torch.where(is_peak, positive_terms, negative_terms).sum() / is_peak.sum().clamp(min=1)


def _decode_peak_boxes(maps: HeadMaps) -> Tensor:
    """Return the corners (B, 4) of the box at each score map's maximum."""
    grid_size = maps.score.shape[-1]
    peaks = maps.score.flatten(1).argmax(dim=1)
    sizes, offsets = (
        values.flatten(2).take_along_dim(peaks[:, None, None], dim=2)[..., 0]
        for values in (maps.size, maps.offset)
    )
    centers = (torch.stack([peaks % grid_size, peaks // grid_size], dim=1) + offsets) / grid_size
    return torch.cat([centers - sizes / 2, centers + sizes / 2], dim=1)
