from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from proa._core import DType, Parameter, Tensor, nn, ops, random
from proa._module import Module


class Sequential(Module):
    """Applies modules or functions in turn."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        self.layers = layers

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, index: int) -> Any:
        return self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def _members(self) -> Mapping[Any, object]:
        others = {name: value for name, value in vars(self).items() if name != "layers"}
        return {**dict(enumerate(self.layers)), **others}


class Linear(Module):
    """x @ weight.T + bias, over the last axis."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, dtype: DType = DType.float32
    ) -> None:
        self.weight = Parameter(nn.initial_weight((out_features, in_features), in_features, dtype))
        self.bias = (
            Parameter(nn.initial_weight((out_features,), in_features, dtype)) if bias else None
        )

    def forward(self, x: ArrayLike) -> Tensor:
        return nn.linear(x, self.weight, self.bias)


class Embedding(Module):
    """A vector for each id."""

    def __init__(
        self, num_embeddings: int, embedding_dim: int, dtype: DType = DType.float32
    ) -> None:
        self.weight = Parameter(random.normal((num_embeddings, embedding_dim), dtype=dtype))

    def forward(self, ids: ArrayLike) -> Tensor:
        return nn.embedding(ids, self.weight)


class Dropout(Module):
    """In training, zeroes a share p of the elements and scales up the rest."""

    def __init__(self, p: float = 0.5) -> None:
        self.p = p

    def forward(self, x: ArrayLike) -> Tensor:
        return nn.dropout(x, self.p if self.training else 0)


class MultiHeadAttention(Module):
    """Attention over [batch, tokens, width]. With fewer `num_kv_heads`, heads share their keys."""

    def __init__(
        self,
        width: int,
        num_heads: int,
        num_kv_heads: int | None = None,
        bias: bool = True,
        dtype: DType = DType.float32,
    ) -> None:
        num_kv_heads = num_kv_heads or num_heads
        if num_heads < 1 or width % num_heads or num_heads % num_kv_heads:
            raise ValueError(
                f"{num_heads} heads must divide the width {width}, and {num_kv_heads} them"
            )
        self.head_size = width // num_heads
        self.q_proj = Linear(width, width, bias, dtype)
        self.k_proj = Linear(width, num_kv_heads * self.head_size, bias, dtype)
        self.v_proj = Linear(width, num_kv_heads * self.head_size, bias, dtype)
        self.o_proj = Linear(width, width, bias, dtype)

    def forward(
        self,
        x: ArrayLike,
        context: ArrayLike | None = None,
        *,
        mask: ArrayLike | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        """Keys and values come from `context`, or else from x. The mask is as in `attention`."""
        x = ops.tensor(x)
        context = x if context is None else context
        q, k, v = map(self._by_head, (self.q_proj(x), self.k_proj(context), self.v_proj(context)))
        mixed = nn.attention(q, k, v, mask, is_causal=is_causal)
        return self.o_proj.forward(mixed.transpose(0, 2, 1, 3).reshape(x.shape))

    def _by_head(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise ValueError(f"attention: got {x.ndim} axes; expected [batch, tokens, width]")
        batch, tokens, width = x.shape
        return x.reshape(batch, tokens, width // self.head_size, self.head_size).transpose(
            0, 2, 1, 3
        )
