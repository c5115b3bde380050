from numpy.typing import ArrayLike

from proa._core import DType, Parameter, State, Tensor, nn, ops
from proa._module import Module


class RMSNorm(Module):
    """Gives each row, along the last axis, a mean square of 1, then scales it."""

    def __init__(self, width: int, eps: float = 1e-6, dtype: DType = DType.float32) -> None:
        self.weight = Parameter(ops.ones(width, dtype))
        self.eps = eps

    def forward(self, x: ArrayLike) -> Tensor:
        return nn.rms_norm(x, self.weight, self.eps)


class _Affine(Module):
    def __init__(self, width: int, eps: float = 1e-5, dtype: DType = DType.float32) -> None:
        self.weight = Parameter(ops.ones(width, dtype))
        self.bias = Parameter(ops.zeros(width, dtype))
        self.eps = eps


class LayerNorm(_Affine):
    """Gives each row, along the last axis, a mean of 0 and a variance of 1, then scales it."""

    def forward(self, x: ArrayLike) -> Tensor:
        return nn.layer_norm(x, self.weight, self.bias, self.eps)


class GroupNorm(_Affine):
    """Normalizes each group of channels of [batch, channels, ...]."""

    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, dtype: DType = DType.float32
    ) -> None:
        super().__init__(num_channels, eps, dtype)
        self.num_groups = num_groups

    def forward(self, x: ArrayLike) -> Tensor:
        return nn.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class BatchNorm(_Affine):
    """Normalizes each channel of [batch, channels, ...]; after training, by running statistics."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        dtype: DType = DType.float32,
    ) -> None:
        super().__init__(num_features, eps, dtype)
        self.running_mean = State(ops.zeros(num_features, dtype))
        self.running_var = State(ops.ones(num_features, dtype))
        self.momentum = momentum

    def forward(self, x: ArrayLike) -> Tensor:
        statistics = self.running_mean, self.running_var
        return nn.batch_norm(
            x, *statistics, self.weight, self.bias, self.training, self.momentum, self.eps
        )
