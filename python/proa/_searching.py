"""Functions that rest on order: the top elements, searches and unique values."""

from typing import Any, Literal, NamedTuple

from numpy.typing import ArrayLike

from proa._core import Tensor, searching


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(x: ArrayLike, k: int, axis: int = -1, *, largest: bool = True) -> TopK:
    """The first k of a stable sort, with their places. NaN is the largest."""
    return TopK(*searching.topk(x, k, axis, largest))


def searchsorted(x1: ArrayLike, x2: ArrayLike, side: Literal["left", "right"] = "left") -> Tensor:
    """Where each of x2 would go in the sorted vector x1: left of its equals, or right of them.

    If x1 has more axes, each row of x2 is looked for in its own row.
    """
    return searching.searchsorted(x1, x2, side)


def unique(
    x: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    """The distinct elements in order, as in NumPy. It reads x, so it cannot be compiled."""
    values, *others = searching.unique(x)
    wanted = (return_index, return_inverse, return_counts)
    extras = [each for each, is_wanted in zip(others, wanted, strict=True) if is_wanted]
    return (values, *extras) if extras else values
