"""The torch backend of `vos.postprocess`, for a GPU."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torch.nn import functional

from ...types import Arrays
from ..postprocess import FILTER_SIZE


class PostprocessModule(nn.Module):
    """`refine_mask` or `make_memory_mask` as a module."""

    def __init__(self, function: Callable[..., Arrays]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *inputs: Tensor) -> Arrays:
        """Call the function, with a leading batch axis on every input and output."""
        return self._function(_TorchOps(), *inputs)


class _TorchOps:
    """`ImageOps` on planes of shape (B, H, W)."""

    def split_channels(self, pixels: Tensor) -> Sequence[Tensor]:
        return [channel.float() for channel in pixels.unbind(-1)]

    def upsample(self, plane: Tensor, factor: int, *, bicubic: bool = False) -> Tensor:
        mode = "bicubic" if bicubic else "bilinear"
        upsampled: Tensor = functional.interpolate(plane[:, None], scale_factor=factor, mode=mode)
        return upsampled[:, 0]

    def downsample(self, plane: Tensor, factor: int) -> Tensor:
        return functional.avg_pool2d(plane, factor)

    def box_blur(self, plane: Tensor) -> Tensor:
        padded = functional.pad(plane, [FILTER_SIZE // 2] * 4, mode="reflect")
        return functional.avg_pool2d(padded, FILTER_SIZE, stride=1)

    def tanh(self, plane: Tensor) -> Tensor:
        return plane.tanh()

    def transpose(self, plane: Tensor) -> Tensor:
        return plane.mT.contiguous()
