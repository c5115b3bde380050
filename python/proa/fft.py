"""Discrete Fourier transforms, as in NumPy."""

from collections.abc import Sequence

from numpy.typing import ArrayLike

from proa._core import DType, Tensor, ops
from proa._core.fft import fft, ifft, irfft, rfft

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "ifft",
    "ifftn",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Numbers = Sequence[int] | None


def _passes(x: ArrayLike, s: Numbers, axes: Numbers) -> list[tuple[int | None, int]]:
    if axes is None:
        axes = range(-(ops.tensor(x).ndim if s is None else len(s)), 0)
    if not axes:
        raise ValueError("there is no axis to transform")
    points = [None] * len(axes) if s is None else s
    if len(points) != len(axes):
        raise ValueError(f"s is {s}, but there are {len(axes)} axes")
    return list(zip(points, axes, strict=True))


def fftn(x: ArrayLike, s: Numbers = None, axes: Numbers = None, norm: str = "backward") -> Tensor:
    """fft along several axes; by default, all. `s` has the points of each."""
    for points, axis in _passes(x, s, axes):
        x = fft(x, points, axis, norm)
    return ops.tensor(x)


def ifftn(x: ArrayLike, s: Numbers = None, axes: Numbers = None, norm: str = "backward") -> Tensor:
    """The inverse of fftn."""
    for points, axis in _passes(x, s, axes):
        x = ifft(x, points, axis, norm)
    return ops.tensor(x)


def rfftn(x: ArrayLike, s: Numbers = None, axes: Numbers = None, norm: str = "backward") -> Tensor:
    """rfft along the last of the axes, and fft along the others."""
    *others, last = _passes(x, s, axes)
    result = rfft(x, *last, norm)
    for points, axis in others:
        result = fft(result, points, axis, norm)
    return result


def irfftn(x: ArrayLike, s: Numbers = None, axes: Numbers = None, norm: str = "backward") -> Tensor:
    """The inverse of rfftn. `s` has the points of the result."""
    *others, last = _passes(x, s, axes)
    for points, axis in others:
        x = ifft(x, points, axis, norm)
    return irfft(x, *last, norm)


def fftfreq(n: int, d: float = 1.0, dtype: DType = DType.float32) -> Tensor:
    """The frequency of each of fft's results, for n samples that are d apart."""
    return ops.roll(ops.arange(n) - n // 2, -(n // 2)).astype(dtype) / (n * d)


def rfftfreq(n: int, d: float = 1.0, dtype: DType = DType.float32) -> Tensor:
    """The frequency of each of rfft's results."""
    return ops.arange(n // 2 + 1, dtype=dtype) / (n * d)
