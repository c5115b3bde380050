"""Linear algebra on real matrices, as in NumPy. The matrices are the last two axes."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from numpy.typing import ArrayLike

from proa._core import Tensor, linalg, ops
from proa._core.linalg import cholesky, det, inv, pinv, solve

__all__ = [
    "cholesky",
    "det",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
]


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def slogdet(a: ArrayLike) -> SlogdetResult:
    """The determinant's sign, and the logarithm of its size."""
    return SlogdetResult(*linalg.slogdet(a))


def eigh(a: ArrayLike) -> EighResult:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns.

    It reads the lower triangle.
    """
    return EighResult(*linalg.eigh(a))


def eigvalsh(a: ArrayLike) -> Tensor:
    """The eigenvalues of eigh."""
    return eigh(a).eigenvalues


def qr(a: ArrayLike) -> QRResult:
    """a = Q @ R, where Q has as many orthonormal columns as a's shorter side."""
    return QRResult(*linalg.qr(a))


def svd(a: ArrayLike, full_matrices: bool = True) -> SVDResult:
    """a = U @ diag(S) @ Vh, where S falls. Without full_matrices, there is a vector for each."""
    return SVDResult(*linalg.svd(a, full_matrices))


def svdvals(a: ArrayLike) -> Tensor:
    """The singular values of svd."""
    return svd(a, full_matrices=False).S


def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> LstsqResult:
    """The shortest x that brings a @ x nearest to b. Unlike NumPy, it always has residuals."""
    return LstsqResult(*linalg.lstsq(a, b, rcond))


def norm(
    x: ArrayLike,
    ord: float | str | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """A vector's norm along one axis, or a matrix's along two. By default, the Euclidean one."""
    x = ops.tensor(x) * 1.0
    axes = [*range(x.ndim)] if axis is None else [axis] if isinstance(axis, int) else [*axis]
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return ops.vector_norm(x, axes, keepdims=keepdims)
    kept_shape = ops.sum(x, axes, keepdims=True).shape
    if len(axes) == 1 and not isinstance(ord, str):
        result = _vector_norm(ops.moveaxis(abs(x), axes[0], -1), ord)
    elif len(axes) == 2 and ord in ("nuc", 1, -1, 2, -2, inf, -inf):
        axes = [each % x.ndim for each in axes]
        others = [each for each in range(x.ndim) if each not in axes]
        result = _matrix_norm(ops.permute_dims(x, others + axes), ord)
    else:
        raise ValueError(f"norm: there is no norm of order {ord!r} along {len(axes)} axes")
    return result.reshape(kept_shape) if keepdims else result


def _vector_norm(sizes: Tensor, order: float) -> Tensor:
    if order in (inf, -inf):
        return sizes.max(-1) if order > 0 else sizes.min(-1)
    if order == 0:
        return sizes.count_nonzero(-1).astype(sizes.dtype)
    return (sizes**order).sum(-1) ** (1 / order)


def _matrix_norm(x: Tensor, order: float | str) -> Tensor:
    if isinstance(order, str):
        return svdvals(x).sum(-1)
    sizes = svdvals(x) if abs(order) == 2 else abs(x).sum(-2 if abs(order) == 1 else -1)
    return sizes.max(-1) if order > 0 else sizes.min(-1)
