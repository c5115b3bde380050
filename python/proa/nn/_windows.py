"""Layers over [batch, channels, positions...], with any number of axes of positions."""

import math
from collections.abc import Sequence

from numpy.typing import ArrayLike

from proa._core import DType, Parameter, Tensor, nn
from proa._module import Module

Sizes = int | Sequence[int]


def _extents(kernel_size: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(kernel_size, Sequence):
        raise TypeError(f"kernel_size is {kernel_size}; give one for each axis, as in (3, 3)")
    return tuple(kernel_size)


class Conv(Module):
    """A convolution. The kernel has a size for each axis: (5,) for sequences, (3, 3) for images."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: DType = DType.float32,
    ) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups} groups do not divide {in_channels} and {out_channels}")
        shape = (out_channels, in_channels // groups, *_extents(kernel_size))
        fan_in = math.prod(shape[1:])
        self.weight = Parameter(nn.initial_weight(shape, fan_in, dtype))
        self.bias = Parameter(nn.initial_weight((out_channels,), fan_in, dtype)) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def forward(self, x: ArrayLike) -> Tensor:
        window = self.stride, self.padding, self.dilation
        return nn.conv(x, self.weight, self.bias, *window, self.groups)


class ConvTranspose(Module):
    """The adjoint of a convolution, which makes a grid finer."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sequence[int],
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        bias: bool = True,
        dtype: DType = DType.float32,
    ) -> None:
        shape = (in_channels, out_channels, *_extents(kernel_size))
        fan_in = math.prod(shape[1:])
        self.weight = Parameter(nn.initial_weight(shape, fan_in, dtype))
        self.bias = Parameter(nn.initial_weight((out_channels,), fan_in, dtype)) if bias else None
        self.stride, self.padding, self.dilation = stride, padding, dilation

    def forward(self, x: ArrayLike) -> Tensor:
        return nn.conv_transpose(
            x, self.weight, self.bias, self.stride, self.padding, self.dilation
        )


class _Pool(Module):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding


class MaxPool(_Pool):
    """The largest element of each window. By default, windows do not overlap."""

    def forward(self, x: ArrayLike) -> Tensor:
        return nn.max_pool(x, self.kernel_size, self.stride, self.padding)


class AvgPool(_Pool):
    """The mean of each window, in which padding counts as zeros."""

    def forward(self, x: ArrayLike) -> Tensor:
        return nn.avg_pool(x, self.kernel_size, self.stride, self.padding)
