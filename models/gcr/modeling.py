"""GCR's networks: the box refiner, and the ResNet-50 feature pyramid of the stand-alone variant.

The refiner (guided convolution, prototype selection and iterative refinement) follows Wang et al.,
"ClickTrack: Towards Real-time Interactive Single Object Tracking". Attribute names of the modules
are keys in weights files.

Shapes: B clicks, N boxes per click, RoIs of S x S cells. Coordinates are in working pixels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet50
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.ops import FrozenBatchNorm2d

from ..sam.backend import ImageNormalizer, autocast_fast_dtype, resize_image
from ..types import Image
from ..vos.modeling.encoder import PIXEL_MEAN, PIXEL_STD
from ..weights.checkpoints import read_tensors
from .box_ops import (
    ANCHOR_COUNT,
    apply_box_deltas,
    clip_boxes,
    compute_working_scale,
    make_anchors,
)
from .config import NO_ABLATION, WORKING_SHORTER_SIDE, AblationConfig

REFINEMENT_COUNT = 2
FEATURE_CHANNELS = 256  # of every SAM's feature map, and of the pyramid
ROI_SIZE = 7  # S in the paper
_DROPOUT = 0.1
_FALLBACK_ANCHOR_INDEX = 7  # the 128 x 128 anchor
_RESNET_STAGES = {"layer1": "0", "layer2": "1", "layer3": "2", "layer4": "3"}
_RESNET_STAGE_CHANNELS = [256, 512, 1024, 2048]
_COARSEST_STRIDE = 32


@dataclass(frozen=True, slots=True, kw_only=True)
class RefinerConfig:
    """The refiner's dimensions. The defaults are the paper's."""

    input_channels: int  # of the pooled features
    text_dim: int
    channels: int = 256  # C in the paper
    bottleneck_channels: int = 64  # M in the paper
    hidden_dim: int = 256
    box_feature_dim: int = 0  # of `RefinerInput.compute_box_features`


class RefinerInput(Protocol):
    """A batch of clicks with the features of their images."""

    clicks: Tensor  # (B, 2)
    image_sizes: Tensor  # (B, 2) as width, height

    @property
    def prototypes(self) -> Tensor:
        """Boxes (B, P, 4) that compete with the anchors. P may be 0."""

    def pool_features(self, boxes: Tensor) -> Tensor:
        """Pool the features in `boxes` (B, N, 4) to (B, N, input_channels, S, S)."""

    def compute_box_features(self, boxes: Tensor) -> Tensor | None:
        """Describe `boxes` (B, N, 4) as (B, N, box_feature_dim), or return None."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RefinerOutput:
    """The refiner's result with the intermediate boxes that its loss needs."""

    prototypes: Tensor  # (B, N, 4): the anchors, then the input's prototypes
    adjusted_prototypes: Tensor  # (B, N, 4)
    iou_logits: Tensor  # (B, N), for the adjusted prototypes
    stage_boxes: list[Tensor]  # (B, 4) each: the selected box, then the result of each refinement


class GuidedConvolution(nn.Module):
    """A dynamic convolution over RoI features, whose two kernels are generated from the guide."""

    def __init__(self, config: RefinerConfig, output_dim: int) -> None:
        super().__init__()
        channels, hidden_dim = config.channels, config.hidden_dim
        self.adapt = None  # the input projection
        if config.input_channels != channels:
            self.adapt = nn.Linear(config.input_channels, channels)
        self.generate = nn.Linear(channels, 2 * channels * config.bottleneck_channels)
        self.after_first = nn.Sequential(nn.LayerNorm(config.bottleneck_channels), nn.ReLU())
        self.after_second = nn.Sequential(nn.LayerNorm(channels), nn.ReLU())
        self.reduce = nn.Sequential(
            nn.Linear(ROI_SIZE**2 * channels, hidden_dim), nn.LayerNorm(hidden_dim), nn.ReLU()
        )
        self.weigh = None  # the MLP over the box features
        if config.box_feature_dim:
            self.weigh = nn.Sequential(
                nn.Linear(config.box_feature_dim + channels, hidden_dim),
                nn.GELU(),
                nn.Linear(hidden_dim, hidden_dim),
            )
        output_layer = nn.Linear(hidden_dim, output_dim)
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        self.answer = nn.Sequential(  # the output head
            nn.Dropout(_DROPOUT), nn.Linear(hidden_dim, hidden_dim), nn.GELU(), output_layer
        )

    def forward(self, inputs: RefinerInput, boxes: Tensor, guides: Tensor) -> Tensor:
        """Map `boxes` (B, N, 4) and `guides` (B, channels) to (B, N, output_dim)."""
        batch_size, box_count = boxes.shape[:2]
        cells = inputs.pool_features(boxes).permute(0, 1, 3, 4, 2).flatten(1, 3)
        if self.adapt is not None:
            cells = self.adapt(cells)
        kernels = self.generate(guides).unflatten(1, (2, cells.shape[2], -1))
        down_kernel, up_kernel = kernels.unbind(1)
        cells = self.after_second(self.after_first(cells @ down_kernel) @ up_kernel.mT)
        hidden = self.reduce(cells.reshape(batch_size, box_count, -1))
        if self.weigh is not None and (features := inputs.compute_box_features(boxes)) is not None:
            box_guides = guides[:, None].expand(-1, box_count, -1)
            hidden = hidden + self.weigh(torch.cat([features, box_guides], dim=2))
        output: Tensor = self.answer(hidden)
        return output.float()


class Refiner(nn.Module):
    """Adjusts and scores prototype boxes around a click, then refines the best one."""

    def __init__(self, config: RefinerConfig) -> None:
        super().__init__()
        self.config = config
        channels = config.channels
        self.from_text = nn.Sequential(
            nn.Linear(config.text_dim, channels), nn.ReLU(), nn.Linear(channels, channels)
        )
        self.wordless = nn.Parameter(0.1 * torch.randn(channels))  # the guide without a text
        self.move_prototypes = GuidedConvolution(config, output_dim=4)
        self.score_prototypes = GuidedConvolution(config, output_dim=1)
        self.refinements = nn.ModuleList(
            GuidedConvolution(config, output_dim=4) for _ in range(REFINEMENT_COUNT)
        )

    def forward(
        self, inputs: RefinerInput, text_embeddings: Tensor, ablation: AblationConfig = NO_ABLATION
    ) -> RefinerOutput:
        """Predict a box for each click.

        `text_embeddings` (B, text_dim) are unit vectors, or zeros for clicks without a text.
        """
        text_guides = self.from_text(text_embeddings * self.config.text_dim**0.5)
        guides = torch.where(text_embeddings.any(dim=1, keepdim=True), text_guides, self.wordless)
        clicks, image_sizes = inputs.clicks[:, None], inputs.image_sizes[:, None]

        def regress_boxes(convolution: nn.Module, boxes: Tensor) -> Tensor:
            boxes = clip_boxes(boxes.detach(), image_sizes)
            return apply_box_deltas(boxes, clicks, convolution(inputs, boxes, guides))

        prototypes = torch.cat([make_anchors(inputs.clicks), inputs.prototypes], dim=1)
        adjusted_prototypes = regress_boxes(self.move_prototypes, prototypes)
        clipped_prototypes = clip_boxes(adjusted_prototypes.detach(), image_sizes)
        iou_logits = self.score_prototypes(inputs, clipped_prototypes, guides)[..., 0]
        if ablation.use_selection:
            best_indices = iou_logits.argmax(dim=1)[:, None, None]
            stage_boxes = [adjusted_prototypes.take_along_dim(best_indices, dim=1)]
        else:
            index = ANCHOR_COUNT if prototypes.shape[1] > ANCHOR_COUNT else _FALLBACK_ANCHOR_INDEX
            stage_boxes = [prototypes[:, [index]]]
        for convolution in self.refinements if ablation.use_refinement else ():
            stage_boxes.append(regress_boxes(convolution, stage_boxes[-1]))
        return RefinerOutput(
            prototypes=prototypes,
            adjusted_prototypes=adjusted_prototypes,
            iou_logits=iou_logits,
            stage_boxes=[boxes[:, 0] for boxes in stage_boxes],
        )


class FeaturePyramid(nn.Module):
    """ResNet-50 with a feature pyramid network, for the `resnet-50` configuration."""

    def __init__(self, shorter_side: int) -> None:
        super().__init__()
        self._input_scale = shorter_side / WORKING_SHORTER_SIDE
        with torch.device("cpu"):  # not "meta": its buffers are not in the weights file
            self.normalizer = ImageNormalizer(PIXEL_MEAN, PIXEL_STD)
        resnet = resnet50(norm_layer=FrozenBatchNorm2d)
        for frozen_layer in (resnet.conv1, resnet.layer1):
            frozen_layer.requires_grad_(requires_grad=False)
        self.network = BackboneWithFPN(
            resnet, _RESNET_STAGES, _RESNET_STAGE_CHANNELS, FEATURE_CHANNELS
        )

    def load_imagenet_weights(self, checkpoint_directory: Path) -> None:
        """Initialize the ResNet from an ImageNet classifier's checkpoint."""
        tensors, _ = read_tensors(checkpoint_directory / "model.safetensors")
        self.network.body.load_state_dict(
            {key: tensor for key, tensor in tensors.items() if not key.startswith("fc.")}
        )

    def forward(self, images: Sequence[Image]) -> tuple[list[Tensor], Tensor]:
        """Resize `images`, pad them to one size H x W, and encode them.

        Returns:
            Features (len(images), 256, H / stride, W / stride) at strides 4, 8, 16 and 32, and
            the width and height (2,) that they cover in working pixels.
        """
        inputs = [self._preprocess_image(image) for image in images]
        height = _round_up_to_stride(max(pixels.shape[2] for pixels in inputs))
        width = _round_up_to_stride(max(pixels.shape[3] for pixels in inputs))
        padded_inputs = [
            functional.pad(pixels, (0, width - pixels.shape[3], 0, height - pixels.shape[2]))
            for pixels in inputs
        ]
        device = inputs[0].device
        with autocast_fast_dtype(device):
            levels = self.network(torch.cat(padded_inputs))
        extent = torch.tensor([width, height], device=device) / self._input_scale
        return [levels[name] for name in _RESNET_STAGES.values()], extent

    def _preprocess_image(self, image: Image) -> Tensor:
        """Resize and normalize `image` to shape (1, 3, H, W)."""
        height, width = image.shape[:2]
        scale = self._input_scale * compute_working_scale(width, height)
        image = resize_image(image, max(1, round(width * scale)), max(1, round(height * scale)))
        pixels = torch.tensor(image, device=self.normalizer.mean.device)
        normalized_pixels: Tensor = self.normalizer(pixels[None])
        return normalized_pixels


def _round_up_to_stride(length: int) -> int:
    return math.ceil(length / _COARSEST_STRIDE) * _COARSEST_STRIDE
