"""The refiner's input in each configuration.

Shapes: B clicks, N boxes per click, RoIs of S x S cells. Coordinates are in working pixels. The
order and scaling of the hand-designed features are fixed by the trained weights.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor
from torchvision.ops import roi_align

from ..sam.backend import load_calibration_images
from ..sam.prompts import Click
from ..sam.segmenter import MASK_COUNT, MaskOutputs, Segmenter
from .box_ops import (
    BOX_COLUMNS,
    compute_box_iou,
    compute_centerness,
    compute_side_distances,
    compute_working_scale,
    expand_boxes,
    get_box_sizes,
    pool_regions,
)
from .modeling import ROI_SIZE, RefinerConfig
from .proposals import (
    BASELINE_SCORE_COLUMN,
    CENTERNESS_COLUMN,
    PROPOSAL_COUNT,
    PROPOSAL_DIM,
    PROTOTYPES_PER_SOURCE,
    SCORE_COLUMN,
    TRUNCATED_COLUMN,
    DetectionsBySource,
    ProposalSource,
    select_proposals,
)

PROJECTED_CHANNELS = 16  # of SAM's features after PCA, which makes them cheap to cache

_GEOMETRY_FEATURE_DIM = 9
_FEATURES_PER_SOURCE = 15
_FEATURES_PER_MASK = 8
_BOX_FEATURE_DIM = (
    _GEOMETRY_FEATURE_DIM
    + len(ProposalSource) * _FEATURES_PER_SOURCE
    + MASK_COUNT * _FEATURES_PER_MASK
)
_MAX_FEATURE_MAGNITUDE = 6
_MASK_SCALAR_COLUMNS = slice(4, 7)  # predicted IoU, stability, fraction of its box that it fills
_MASK_LOGIT_RANGE = 4
_ROI_MARGIN_FRACTION = 0.2  # puts the outer cells just outside the box, so its sides are visible
_MAX_SOURCES_PER_CLICK = 4
_REFERENCE_BOX_SIZE = 128
_IMAGE_BORDER_MARGIN = 4
_STABILITY_DELTA = 1.0
_MASK_BOX_QUANTILES = (0.003, 0.997)
_EMPTY_MASK_BOX_RADIUS = 4
_SCORE_FLOOR = 1e-4
_LOG_SCORE_RANGE = 9.2  # -ln(_SCORE_FLOOR)
_CANONICAL_BOX_CELLS = 14  # across a box, on the pyramid level that it is pooled from


@dataclass(slots=True, kw_only=True)
class ShippedRefinerInput:
    """A `RefinerInput` of SAM's features, SAM's masks for the click, and detector proposals."""

    clicks: Tensor  # (B, 2)
    image_sizes: Tensor  # (B, 2)
    features: Tensor  # (B, PROJECTED_CHANNELS, h, w)
    masks: Tensor  # (B, MASK_COUNT, H, W): logits scaled and clipped to [-1, 1]
    mask_stats: Tensor  # (B, MASK_COUNT, 7), from `_compute_mask_stats`
    proposals: Tensor  # (B, len(ProposalSource), PROPOSAL_COUNT, PROPOSAL_DIM)

    @classmethod
    def from_click(
        cls, click: Click, features: Tensor, masks: MaskOutputs, detections: DetectionsBySource
    ) -> Self:
        """Build a batch of one from `features` (PROJECTED_CHANNELS, h, w) and image pixels."""
        image_bounds, masks = masks.window, masks.sort_by_area()
        scale = compute_working_scale(image_bounds.width, image_bounds.height)
        image_size = torch.tensor([image_bounds.width, image_bounds.height]) * scale
        point = torch.tensor(click.center) * scale
        proposals = torch.zeros(len(ProposalSource), PROPOSAL_COUNT, PROPOSAL_DIM)
        for source, source_detections in detections.items():
            proposals[source] = select_proposals(source_detections, click, image_bounds)
        proposals[..., BOX_COLUMNS] *= scale
        return cls(
            clicks=point[None],
            image_sizes=image_size[None],
            features=features.float()[None],
            masks=(masks.logits / _MASK_LOGIT_RANGE).clamp(-1, 1)[None],
            mask_stats=_compute_mask_stats(masks, point, image_size)[None],
            proposals=proposals[None],
        )

    @classmethod
    def concatenate_batches(cls, batches: Sequence[Self]) -> Self:
        """Concatenate every tensor along the batch axis."""
        names = [field.name for field in fields(cls)]
        return cls(
            **{name: torch.cat([getattr(batch, name) for batch in batches]) for name in names}
        )

    def to(self, device: torch.device) -> Self:
        """Return a copy with every tensor on `device`."""
        names = [field.name for field in fields(self)]
        return type(self)(**{name: getattr(self, name).to(device) for name in names})

    @property
    def prototypes(self) -> Tensor:
        """SAM's four boxes and the best proposals of each queried source, shape (B, 16, 4).

        SAM's first box pads the list where there are fewer proposals.
        """
        proposals = self.proposals[:, :, :PROTOTYPES_PER_SOURCE].flatten(1, 2)
        mask_boxes = self.mask_stats[..., BOX_COLUMNS]
        is_empty = proposals[..., CENTERNESS_COLUMN, None] == 0
        max_count = _MAX_SOURCES_PER_CLICK * PROTOTYPES_PER_SOURCE
        order = is_empty.byte().argsort(dim=1, stable=True)[:, :max_count]
        boxes = torch.where(is_empty, mask_boxes[:, :1], proposals[..., BOX_COLUMNS])
        return torch.cat([mask_boxes, boxes.take_along_dim(order, dim=1)], dim=1)

    def pool_features(self, boxes: Tensor) -> Tensor:
        """Pool around `boxes` (B, N, 4) to (B, N, PROJECTED_CHANNELS + MASK_COUNT, S, S)."""
        regions = expand_boxes(boxes, _ROI_MARGIN_FRACTION) / self.image_sizes.tile(2)[:, None]
        pooled = [pool_regions(maps, regions, ROI_SIZE) for maps in (self.features, self.masks)]
        return torch.cat(pooled, dim=2)

    def compute_box_features(self, boxes: Tensor) -> Tensor:
        """Relate `boxes` (B, N, 4) to the click, proposals and masks: (B, N, box_feature_dim)."""
        features = [
            self._compute_geometry_features(boxes),
            self._compute_proposal_features(boxes),
            self._compute_mask_features(boxes),
        ]
        return torch.cat(features, dim=2).clamp(-_MAX_FEATURE_MAGNITUDE, _MAX_FEATURE_MAGNITUDE)

    def _compute_geometry_features(self, boxes: Tensor) -> Tensor:
        """Return (B, N, 9): log size, click position, centerness, and sides on the border."""
        clicks, box_sizes = self.clicks[:, None], get_box_sizes(boxes)
        image_boxes = torch.cat([torch.zeros_like(self.image_sizes), self.image_sizes], dim=1)
        features = [
            (box_sizes / _REFERENCE_BOX_SIZE).log(),
            4 * compute_side_distances(boxes, clicks)[..., :2] / box_sizes - 2,
            compute_centerness(boxes, clicks)[..., None],
            (boxes - image_boxes[:, None]).abs() < _IMAGE_BORDER_MARGIN,
        ]
        return torch.cat(features, dim=2)

    def _compute_proposal_features(self, boxes: Tensor) -> Tensor:
        """Return (B, N, len(ProposalSource) * 15): each source's IoU-weighted support."""
        boxes, proposals = boxes[:, :, None, None], self.proposals[:, None]
        proposal_boxes, scores = proposals[..., BOX_COLUMNS], proposals[..., SCORE_COLUMN]
        ious = compute_box_iou(boxes, proposal_boxes)
        weights = scores * proposals[..., CENTERNESS_COLUMN]
        loose_weights = weights * ious.square()
        loose_support = loose_weights.sum(dim=-1)
        tight_support = (weights * ious.square().square().square()).sum(dim=-1)
        total_weight = weights.sum(dim=-1)
        attention = loose_weights * ious.square()
        attention = attention / (attention.sum(dim=-1, keepdim=True) + _SCORE_FLOOR**2)
        mean_score = (attention * scores).sum(dim=-1)
        scalars = [
            loose_support,
            tight_support,
            loose_support / (total_weight + _SCORE_FLOOR**2),
            tight_support / (total_weight + _SCORE_FLOOR**2),
            _log_scale(loose_support),
            _log_scale(total_weight).expand_as(mean_score),
            mean_score,
            _log_scale(mean_score),
            _log_scale((attention * proposals[..., BASELINE_SCORE_COLUMN]).sum(dim=-1)),
            (attention * ious).sum(dim=-1),
            (attention * proposals[..., TRUNCATED_COLUMN]).sum(dim=-1),
        ]
        mean_offsets = (attention[..., None] * _encode_offsets(boxes, proposal_boxes)).sum(dim=-2)
        return torch.cat([2 * torch.stack(scalars, dim=-1), mean_offsets], dim=-1).flatten(2)

    def _compute_mask_features(self, boxes: Tensor) -> Tensor:
        """Return (B, N, MASK_COUNT * 8): each mask's box IoU, statistics and box offsets."""
        boxes, mask_stats = boxes[:, :, None], self.mask_stats[:, None]
        mask_boxes = mask_stats[..., BOX_COLUMNS]
        ious = compute_box_iou(boxes, mask_boxes)[..., None]
        scalars = mask_stats[..., _MASK_SCALAR_COLUMNS].expand(-1, boxes.shape[1], -1, -1)
        features = [2 * ious, 2 * scalars - 1, _encode_offsets(boxes, mask_boxes)]
        return torch.cat(features, dim=-1).flatten(2)


@dataclass(slots=True, kw_only=True)
class PaperRefinerInput:
    """A `RefinerInput` of image features alone, for the paper's configurations."""

    clicks: Tensor  # (B, 2)
    image_sizes: Tensor  # (B, 2)
    image_indices: Tensor  # (B,): each click's image in `feature_levels`
    feature_levels: Sequence[Tensor]  # (image_count, C, h, w), halving h and w at each level
    feature_extents: Tensor  # (B, 2): the width and height that the features cover, with padding

    @property
    def prototypes(self) -> Tensor:
        """An empty tensor (B, 0, 4): the paper uses only the anchors."""
        return self.clicks.new_zeros(len(self.clicks), 0, 4)

    def pool_features(self, boxes: Tensor) -> Tensor:
        """Pool each of `boxes` (B, N, 4) from the level that suits its size: (B, N, C, S, S)."""
        _, channels, height, width = self.feature_levels[0].shape
        cells_per_pixel = boxes.new_tensor([width, height]) / self.feature_extents
        cell_boxes = (boxes * cells_per_pixel.tile(2)[:, None]).flatten(0, 1)
        image_indices = self.image_indices.repeat_interleave(boxes.shape[1])
        regions = torch.cat([image_indices[:, None], cell_boxes], dim=1)
        box_scales = get_box_sizes(cell_boxes).prod(dim=1).sqrt()
        level_indices = (box_scales / _CANONICAL_BOX_CELLS).log2().floor()
        level_indices = level_indices.clamp(0, len(self.feature_levels) - 1)
        pooled = boxes.new_zeros(len(cell_boxes), channels, ROI_SIZE, ROI_SIZE)
        for level_index, level in enumerate(self.feature_levels):
            is_on_level = level_indices == level_index
            pooled[is_on_level] = roi_align(
                level.float(),
                regions[is_on_level],
                ROI_SIZE,
                spatial_scale=0.5**level_index,
                sampling_ratio=2,
                aligned=True,
            )
        return torch.unflatten(pooled, 0, boxes.shape[:2])

    def compute_box_features(self, boxes: Tensor) -> None:
        """Return None: the paper uses no hand-designed features."""


def make_shipped_config(text_dim: int) -> RefinerConfig:
    """Return the dimensions of the refiner that takes a `ShippedRefinerInput`."""
    return RefinerConfig(
        input_channels=PROJECTED_CHANNELS + MASK_COUNT,
        text_dim=text_dim,
        channels=16,
        bottleneck_channels=8,
        hidden_dim=96,
        box_feature_dim=_BOX_FEATURE_DIM,
    )


def fit_feature_projection(segmenter: Segmenter) -> Tensor:
    """Fit PCA whitening to the encoder's features on the calibration images.

    Returns:
        Shape (PROJECTED_CHANNELS, C + 1): the weights, then a column of biases.
    """
    feature_maps = [
        segmenter.get_feature_map(segmenter.encode_image(image))
        for image in load_calibration_images()
    ]
    cells = torch.cat([feature_map.flatten(1) for feature_map in feature_maps], dim=1).double()
    variances, components = torch.linalg.eigh(cells.cov())
    weights = (components[:, -PROJECTED_CHANNELS:] / variances[-PROJECTED_CHANNELS:].sqrt()).T
    return torch.cat([weights, -weights @ cells.mean(dim=1, keepdim=True)], dim=1).float()


def project_features(feature_map: Tensor, projection: Tensor) -> Tensor:
    """Apply `projection` (D, C + 1) to `feature_map` (C, h, w), giving (D, h, w)."""
    weights, biases = projection[:, :-1], projection[:, -1:, None]
    return torch.einsum("dc,chw->dhw", weights, feature_map) + biases


def _compute_mask_stats(masks: MaskOutputs, click: Tensor, image_size: Tensor) -> Tensor:
    """Summarize each mask, given `click` (2,) and `image_size` (2,).

    A box spans quantiles of the mask's area, which excludes small stray components.

    Returns:
        Shape (MASK_COUNT, 7): `BOX_COLUMNS`, then `_MASK_SCALAR_COLUMNS`.
    """
    logits = masks.logits
    foreground = (logits > 0).float()
    areas = foreground.sum(dim=(1, 2))
    low_quantile, high_quantile = _MASK_BOX_QUANTILES
    axis_ranges = []
    profiles = foreground.sum(dim=1), foreground.sum(dim=2)  # area per column, and per row
    for profile, image_length in zip(profiles, image_size, strict=True):
        cumulative = profile.cumsum(dim=1) / areas.clamp(min=1)[:, None]
        start = (cumulative <= low_quantile).sum(dim=1)
        stop = (cumulative < high_quantile).sum(dim=1) + 1
        axis_ranges.append(torch.stack([start, stop], dim=1) * image_length / profile.shape[1])
    fallback_box = torch.cat([click - _EMPTY_MASK_BOX_RADIUS, click + _EMPTY_MASK_BOX_RADIUS])
    boxes = torch.where(
        areas[:, None] > 0, torch.stack(axis_ranges, dim=2).flatten(1), fallback_box
    )
    inner_areas = (logits > _STABILITY_DELTA).sum(dim=(1, 2))
    outer_areas = (logits > -_STABILITY_DELTA).sum(dim=(1, 2))
    fill_ratios = areas / logits[0].numel() * image_size.prod() / get_box_sizes(boxes).prod(dim=1)
    scalars = [masks.predicted_ious, inner_areas / outer_areas.clamp(min=1), fill_ratios]
    return torch.cat([boxes, torch.stack(scalars, dim=1)], dim=1)


def _encode_offsets(boxes: Tensor, target_boxes: Tensor) -> Tensor:
    """Return relative corner offsets (..., 4), amplified near zero and bounded far from it."""
    return 2 * torch.tanh(3 * (target_boxes - boxes) / get_box_sizes(boxes).tile(2))


def _log_scale(scores: Tensor) -> Tensor:
    """Map `scores` (...) to [0, 1] logarithmically: OWL-ViT's span several orders of magnitude."""
    return torch.log1p(scores / _SCORE_FLOOR) / _LOG_SCORE_RANGE
