"""topk, searchsorted, unique, categorical draws and masks, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import proa


def with_ties(seed, shape):
    rng = np.random.default_rng(seed)
    if seed % 2:
        return rng.integers(-4, 5, shape)
    return rng.choice([-np.inf, -1.5, -0.0, 0.0, 2, 3, np.inf, np.nan], shape).astype("f4")


@pytest.mark.parametrize("seed", range(12))
def test_searches_and_unique_values_are_numpys(seed):
    x, wanted = with_ties(seed, (seed // 2 * 3, 2)), with_ties(seed + 2, (3, 4))
    for side in ("left", "right"):
        ordered = np.sort(x, None)
        assert_array_equal(
            proa.searchsorted(ordered, wanted, side), ordered.searchsorted(wanted, side)
        )
    values, first, inverse, counts = np.unique(x, True, True, True)
    for ours, theirs in zip(
        proa.unique(x, True, True, True),
        (values, first, inverse.reshape(x.shape), counts),
        strict=True,
    ):
        assert_array_equal(ours, theirs)


def test_searches_by_row_and_across_types():
    rows = proa.compile(proa.searchsorted)(proa.tensor([[1, 3], [5, 7]]), proa.tensor([[2], [9]]))
    assert rows.tolist() == [[1], [2]]
    assert proa.searchsorted([1, 2, 3], 2.5).item() == 2
    assert proa.searchsorted(np.array([0.1, 0.2]), [0.1, 0.2], "right").tolist() == [1, 2]
    assert proa.unique([True, False, True]).tolist() == [False, True]
    with pytest.raises(ValueError, match="cannot search"):
        proa.searchsorted([[1, 2], [3, 4]], [1, 2, 3])


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("largest", [True, False])
def test_topk_takes_the_first_of_equals(axis, largest):
    x = with_ties(1, (7, 40)).astype("f4")
    places = np.argsort(-x if largest else x, axis, kind="stable").take(range(3), axis)
    values, indices = proa.topk(x, 3, axis, largest=largest)
    assert_array_equal(indices, places)
    assert_array_equal(values, np.take_along_axis(x, places, axis))
    chosen = np.zeros_like(x)
    np.put_along_axis(chosen, places, 1, axis)
    total = proa.grad(lambda x: proa.topk(x, 3, axis, largest=largest).values.sum())
    assert_array_equal(total(proa.tensor(x)), chosen)
    with pytest.raises(ValueError, match="cannot take 41"):
        proa.topk(x, 41, axis)


def test_categorical_draws_follow_the_softmax():
    chances, count = np.array([[0, 0.2, 0, 0.8, 0], [0.5, 0.25, 0.125, 0.0625, 0.0625]]), 20_000
    logits = proa.log(proa.tensor(chances)).astype(proa.float32) + 1000
    proa.random.seed(3)
    draws = proa.random.categorical(logits, count).numpy()
    shares = np.stack([np.bincount(row, minlength=5) for row in draws]) / count
    assert (abs(shares - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / count)).all()
    draw = proa.compile(proa.random.categorical)
    assert draw(logits).shape == (2,)
    assert len({draw(logits)[1].item() for _ in range(30)}) > 2
    for bad in (np.nan, -np.inf):
        with pytest.raises(IndexError):
            proa.random.categorical([bad, bad]).item()


def test_a_masked_mean():
    x = np.random.default_rng(0).normal(size=(3, 4)).astype("f4")

    def mean(x):
        return (x * (x > 0)).sum() / (x > 0).sum()

    value, gradient = proa.value_and_grad(mean)(proa.tensor(x))
    assert value.dtype == proa.float32
    assert_allclose(value, x[x > 0].mean(), rtol=1e-6)
    assert_allclose(gradient, (x > 0) / (x > 0).sum(), rtol=1e-6)
    assert (proa.full((), 60_000, proa.float16) / proa.tensor(120_000)).item() == 0.5
