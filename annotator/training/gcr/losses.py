"""The losses of the refiner and of the mask fusion network."""

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import generalized_box_iou_loss

from annotator.models.gcr.box_ops import compute_box_iou, get_box_sizes
from annotator.models.gcr.modeling import RefinerOutput

_L1_WEIGHT = 0.5
_IOU_PREDICTION_WEIGHT = 3.0
_SELECTION_SHARPNESS = 2.0
_MIN_REFINEMENT_WEIGHT = 0.1
_MASK_SHARPNESS = 2
_MASK_BCE_WEIGHT = 0.2


def compute_refiner_loss(output: RefinerOutput, target_boxes: Tensor) -> Tensor:
    """Return the scalar loss of adjustment, selection and refinement for `target_boxes` (B, 4)."""
    # Only prototypes that start near the target are regressed to it, so the rest stay diverse.
    prototype_weights = compute_box_iou(output.prototypes, target_boxes[:, None]).square() + 1e-6
    prototype_losses = _compute_box_loss(output.adjusted_prototypes, target_boxes[:, None])
    adjustment_loss = (prototype_weights * prototype_losses).sum(1) / prototype_weights.sum(1)

    ious = compute_box_iou(output.adjusted_prototypes.detach(), target_boxes[:, None])
    iou_loss = functional.binary_cross_entropy_with_logits(output.iou_logits, ious)
    selection_probabilities = (_SELECTION_SHARPNESS * output.iou_logits).softmax(dim=1)
    selection_regret = ious.amax(dim=1) - (selection_probabilities * ious).sum(1)

    # A selected box on another object is down-weighted, or refinement would learn to average them.
    selected_boxes, *refined_boxes = output.stage_boxes
    selected_ious = compute_box_iou(selected_boxes.detach(), target_boxes)
    refinement_weights = (2 * selected_ious).clamp(_MIN_REFINEMENT_WEIGHT, 1)
    stage_losses = [_compute_box_loss(boxes, target_boxes) for boxes in refined_boxes]
    refinement_loss = refinement_weights * torch.stack(stage_losses).mean(dim=0)

    box_loss = (adjustment_loss + selection_regret + refinement_loss).mean()
    return box_loss + _IOU_PREDICTION_WEIGHT * iou_loss


def compute_fusion_loss(logits: Tensor, target_masks: Tensor, outside_areas: Tensor) -> Tensor:
    """Return the scalar soft IoU and cross-entropy loss. Shapes are as in `compute_mask_iou`."""
    probabilities = (_MASK_SHARPNESS * logits).sigmoid()
    iou_loss = 1 - compute_mask_iou(probabilities, target_masks, outside_areas, smoothing=1).mean()
    bce_loss = functional.binary_cross_entropy_with_logits(logits, target_masks)
    return iou_loss + _MASK_BCE_WEIGHT * bce_loss


def compute_mask_iou(
    masks: Tensor, target_masks: Tensor, outside_areas: Tensor, smoothing: float = 0
) -> Tensor:
    """Return the IoU (B,) of soft `masks` and `target_masks`, both (B, S, S).

    `outside_areas` (B,) is each target's area beyond the S x S window, in cells.
    """
    intersections = (masks * target_masks).sum(dim=(1, 2))
    unions = (masks + target_masks).sum(dim=(1, 2)) - intersections + outside_areas
    return intersections / (unions + smoothing)


def _compute_box_loss(boxes: Tensor, target_boxes: Tensor) -> Tensor:
    """Return the GIoU and relative L1 loss (...) of `boxes` (..., 4). Targets broadcast."""
    target_boxes = target_boxes.expand_as(boxes)
    offsets = ((boxes - target_boxes) / get_box_sizes(target_boxes).tile(2)).abs().clamp(max=1)
    giou_loss: Tensor = generalized_box_iou_loss(boxes, target_boxes)
    return giou_loss + _L1_WEIGHT * offsets.mean(dim=-1)
