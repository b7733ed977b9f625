"""The convolutional head: a score, a size and an offset for each cell of the search crop."""

from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn

from ..config import Variant

BRANCH_CHANNELS = {"ctr": 1, "size": 2, "offset": 2}
LAYER_COUNT = 5
SIGMOID_EPSILON = 1e-4
# A score of 0.1. With a higher one, the empty cells dominate the loss early in training.
INITIAL_SCORE_LOGIT = -2.19


class HeadMaps(NamedTuple):
    """The head's outputs."""

    score: Tensor  # (B, 1, G, G)
    size: Tensor  # (B, 2, G, G): width and height, as fractions of the crop
    offset: Tensor  # (B, 2, G, G): x and y of the center, in cells from the cell's corner


class CenterHead(nn.ModuleDict):
    """Three independent branches of convolutions."""

    def __init__(self, variant: Variant) -> None:
        super().__init__()
        widths = [variant.width, *(variant.head_width >> index for index in range(LAYER_COUNT - 1))]
        for branch, output_channels in BRANCH_CHANNELS.items():
            for index, (in_width, out_width) in enumerate(pairwise(widths), start=1):
                self[f"conv{index}_{branch}"] = nn.Sequential(
                    nn.Conv2d(in_width, out_width, 3, padding=1),
                    nn.BatchNorm2d(out_width),
                    nn.ReLU(),
                )
            self[f"conv{LAYER_COUNT}_{branch}"] = nn.Conv2d(widths[-1], output_channels, 1)
        nn.init.constant_(self.get_parameter(f"conv{LAYER_COUNT}_ctr.bias"), INITIAL_SCORE_LOGIT)

    def forward(self, features: Tensor) -> HeadMaps:
        """Predict the maps from `features` of shape (B, C, G, G)."""
        score, size, offset = (self._run_branch(branch, features) for branch in BRANCH_CHANNELS)
        return HeadMaps(_apply_clamped_sigmoid(score), _apply_clamped_sigmoid(size), offset)

    def _run_branch(self, branch: str, features: Tensor) -> Tensor:
        for index in range(1, LAYER_COUNT + 1):
            features = self[f"conv{index}_{branch}"](features)
        return features


def _apply_clamped_sigmoid(logits: Tensor) -> Tensor:
    return logits.sigmoid().clamp(SIGMOID_EPSILON, 1 - SIGMOID_EPSILON)
