"""proa.linalg against NumPy, and its derivatives against NumPy's finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proa

SQUARE, ANY = [(1, 1), (4, 4), (2, 3, 3)], [(4, 4), (5, 3), (3, 5), (2, 4, 2), (1, 3)]


def normal(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def gram(a):
    return a @ (a.mT if isinstance(a, proa.Tensor) else a.swapaxes(-1, -2)) + np.eye(a.shape[-1])


def joined(xp, parts):
    return xp.concatenate([part.reshape(-1) for part in parts])


CASES = dict(
    solve=(SQUARE, lambda xp, a: xp.linalg.solve(a, a * a + 1)),
    inv=(SQUARE, lambda xp, a: xp.linalg.inv(a)),
    det=(SQUARE, lambda xp, a: xp.linalg.det(a)),
    slogdet=(SQUARE, lambda xp, a: joined(xp, xp.linalg.slogdet(a))),
    cholesky=(SQUARE, lambda xp, a: xp.linalg.cholesky(gram(a))),
    eigvalsh=(SQUARE, lambda xp, a: xp.linalg.eigvalsh(gram(a))),
    eigh=(SQUARE, lambda xp, a: joined(xp, xp.linalg.eigh(gram(a))) ** 2),
    qr=(ANY, lambda xp, a: joined(xp, xp.linalg.qr(a))),
    svd=(ANY, lambda xp, a: joined(xp, xp.linalg.svd(a, full_matrices=False)) ** 2),
    singular_values=(ANY, lambda xp, a: xp.linalg.svd(a)[1]),
    pinv=(ANY, lambda xp, a: xp.linalg.pinv(a)),
    lstsq=([(5, 3), (3, 5)], lambda xp, a: xp.linalg.lstsq(a, a[:, 0] ** 2, rcond=None)[0]),
)
PAIRS = [(name, shape) for name, (shapes, _) in CASES.items() for shape in shapes]


@pytest.mark.parametrize(("name", "shape"), PAIRS, ids=str)
def test_values_and_derivatives_are_numpys(name, shape):
    f, a, direction = CASES[name][1], normal(shape), normal(shape, 1)
    assert_allclose(f(proa, proa.tensor(a)), f(np, a), atol=1e-10)
    weights = normal(np.shape(f(np, a)), 2)

    def along(step):
        return (f(np, a + step * direction) * weights).sum()

    def slope(x):
        return (proa.grad(lambda x: (f(proa, x) * weights).sum())(x) * direction).sum()

    first = (along(1e-6) - along(-1e-6)) / 2e-6
    second = (along(1e-4) - 2 * along(0) + along(-1e-4)) / 1e-8
    assert_allclose(proa.compile(slope)(proa.tensor(a)), first, rtol=1e-6, atol=1e-7)
    curvature = (proa.grad(slope)(proa.tensor(a)) * direction).sum()
    assert_allclose(curvature, second, rtol=1e-4, atol=1e-4)


def test_types_shapes_and_broadcasting():
    a, b = normal((2, 1, 3, 3)).astype("f4"), normal((4, 3, 2)).astype("f4")
    assert proa.linalg.solve(a, b).dtype == proa.linalg.inv([[1, 2], [3, 4]]).dtype == proa.float32
    assert_allclose(proa.linalg.solve(a, b), np.linalg.solve(a, b[None]), rtol=1e-6)
    assert_allclose(proa.linalg.solve(a, b[0, :, 0]), np.linalg.inv(a) @ b[0, :, 0], rtol=1e-4)
    for shape in ((5, 3), (3, 5)):
        for ours, theirs in zip(
            proa.linalg.svd(normal(shape)), np.linalg.svd(normal(shape)), strict=True
        ):
            assert_allclose(abs(ours), abs(theirs), atol=1e-12)
    assert proa.linalg.inv(np.zeros((0, 2, 2))).numpy().shape == (0, 2, 2)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_least_squares_without_full_rank(dtype):
    a, b = (normal((6, 2)) @ normal((2, 4), 1)).astype(dtype), normal((6, 2), 2).astype(dtype)
    found, (x, _, rank, values) = proa.linalg.lstsq(a, b), np.linalg.lstsq(a, b, rcond=1e-6)
    assert_allclose(found.solution, x, atol=1e-5)
    assert_allclose(found.residuals, ((a @ x - b) ** 2).sum(0), rtol=1e-5)
    assert_allclose(found.singular_values, values, atol=1e-5)
    assert found.rank.item() == rank == 2


def test_equal_values_do_not_spoil_derivatives_that_exist():
    one = proa.eye(3, dtype=proa.float64)
    for f, wanted in [
        (lambda a: proa.linalg.eigvalsh(a).sum(), np.eye(3)),
        (lambda a: proa.linalg.norm(a, "nuc"), np.eye(3)),
        (lambda a: proa.linalg.pinv(a).sum(), -np.ones((3, 3))),
    ]:
        assert_allclose(proa.grad(f)(one), wanted, atol=1e-12)


@pytest.mark.parametrize("keepdims", [False, True])
def test_norms(keepdims):
    x = normal((3, 4, 2))
    cases = [(None, None), *((order, 1) for order in (None, 0, 1, 2, 3, -1, np.inf, -np.inf))]
    cases += [(order, (2, 0)) for order in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)]
    for order, axis in cases:
        wanted = np.linalg.norm(x, order, axis, keepdims)
        found = proa.linalg.norm(x, order, axis, keepdims)
        assert found.shape == wanted.shape
        assert_allclose(found, wanted, rtol=1e-12)


def test_bad_matrices():
    flat = np.ones((2, 2))
    for call, message in [
        (lambda: proa.linalg.inv(flat), "singular"),
        (lambda: proa.linalg.cholesky(-flat), "not positive definite"),
        (lambda: proa.linalg.det(np.ones((2, 3))), "square"),
        (lambda: proa.linalg.solve(flat, np.ones(3)), "does not fit"),
        (lambda: proa.linalg.eigvalsh(np.ones(3)), "expected matrices"),
        (lambda: proa.linalg.norm(flat, 3), "no norm"),
        (lambda: proa.grad(lambda a: proa.linalg.svd(a).U.sum())(normal((3, 2))), "full_matrices"),
    ]:
        with pytest.raises(ValueError, match=message):
            call().numpy()
    with pytest.raises(TypeError, match="complex"):
        proa.linalg.inv(flat * 1j)
    assert [x.item() for x in proa.linalg.slogdet(flat)] == [0, -np.inf]
    values = proa.linalg.svdvals(np.stack([np.eye(2), flat * np.nan]))
    assert_allclose(values, [[1, 1], [np.nan, np.nan]])


def test_a_saved_program_holds_factorizations(tmp_path):
    a = normal((2, 3, 3))
    proa.save_program(tmp_path / "inv.proa", proa.linalg.inv, proa.tensor(a))
    assert_allclose(proa.load_program(tmp_path / "inv.proa")(a), np.linalg.inv(a))
