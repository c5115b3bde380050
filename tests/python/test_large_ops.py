"""Ops give NumPy's values at sizes where kernels work in vectors, bands, pieces and tasks."""

import itertools
import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import proa

REALS = ["float16", "float32", "float64"]
WHOLE = ["bool", "uint8", "int8", "int16", "int32", "int64"]
SHAPES = [(1,), (3, 7), (17, 33), (130, 2100), (70001, 3), (2, 140001), (3, 300, 259), (5, 1, 9, 4)]


def drawn(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(shape)
    if dtype.startswith("complex"):
        x = x + 1j * rng.standard_normal(shape)
    return x > 0 if dtype == "bool" else (np.floor(x * 20) if dtype in WHOLE else x).astype(dtype)


def with_special_values(x, share):
    rng = np.random.default_rng(1)
    special = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], x.shape)
    return np.where(rng.random(x.shape) < share, special, x).astype(x.dtype)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "complex128"])
@pytest.mark.parametrize("shape", [*SHAPES, (2, 600001), (67, 5, 3, 70)], ids=str)
def test_permutes_and_slices(shape, dtype):
    x = drawn(shape, dtype)
    for axes in list(itertools.permutations(range(x.ndim)))[:: 5 if x.ndim == 4 else 1]:
        turned, other = x.transpose(axes), drawn(x.transpose(axes).shape, dtype, 1)
        assert_array_equal(proa.permute_dims(x, axes), turned)
        assert_array_equal(proa.permute_dims(x, axes) + other, turned + other)
    stepped = np.s_[..., ::-1], np.s_[..., ::2], np.s_[..., 1::2], np.s_[::-3], np.s_[:: 2**62]
    for index in np.s_[..., 1:], np.s_[..., :1], np.s_[1:], *stepped:
        assert_array_equal(proa.tensor(x)[index], x[index])
        assert_array_equal(-proa.tensor(x)[index], -x[index])


@pytest.mark.parametrize("shape", SHAPES[1:6], ids=str)
def test_a_transpose_ends_in_a_row_sum(shape):
    x = drawn(shape, "int8").astype("float32")
    assert_array_equal((proa.tensor(x).T * 2).sum(1), (x.T * 2).sum(1))


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("shape", [*SHAPES, (70, 256)], ids=str)
def test_broadcasting(shape, dtype):
    x = drawn(shape, dtype)
    for is_repeated in itertools.product([False, True], repeat=x.ndim):
        y = drawn(np.where(is_repeated, 1, shape), dtype, 1)
        assert_array_equal(proa.subtract(x, y), x - y)
        assert_array_equal(proa.broadcast_to(y, shape), np.broadcast_to(y, shape))


@pytest.mark.parametrize("dtype", WHOLE + REALS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_extremes_and_their_first_places(shape, dtype):
    x = drawn(shape, dtype)
    for axis in range(x.ndim):
        y = with_special_values(x, 1 / shape[axis]) if dtype in REALS else x
        for name in "max", "min", "argmax", "argmin":
            assert_array_equal(getattr(proa, name)(y, axis), getattr(y, name)(axis), name)


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sums_and_products_of_whole_numbers_are_exact(shape, dtype):
    x = drawn(shape, "int8").astype(dtype)
    for axis in range(x.ndim):
        assert_array_equal(proa.sum(x, axis), x.sum(axis))
        assert_array_equal(proa.cumsum(x, axis), x.cumsum(axis))
        factors = np.where(x.real % 2, -1, 1) * (
            1 + (np.cumsum(x.real > 20, axis) < 9) * (x.real > 20)
        )
        factors = factors.astype(dtype)
        assert_array_equal(proa.prod(factors, axis), factors.prod(axis))
        assert_array_equal(proa.cumprod(factors, axis), factors.cumprod(axis))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_softmax(shape):
    x = drawn(shape, "float32") * 5 + 1000
    for axis in range(x.ndim):
        shifted = x.astype("float64") - x.max(axis, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
        assert_allclose(proa.nn.softmax(x, axis), np.exp(logs), rtol=1e-5)
        assert_allclose(proa.nn.log_softmax(x, axis), logs, rtol=1e-6, atol=2e-6)


def test_softmax_of_special_values():
    x = np.zeros((3, 41), "float32")
    x[0, 1:], x[1, 20], x[2] = -np.inf, np.nan, -np.inf
    assert_array_equal(proa.nn.softmax(x), [np.eye(41)[0], [np.nan] * 41, [np.nan] * 41])
    assert_array_equal(proa.nn.log_softmax(x)[0], x[0])


@pytest.mark.parametrize("length", [1, 16, 17, 300, 20000])
def test_sorting_is_stable(length):
    x = drawn((3, length), "float64")
    crowded = np.where(abs(x) < 2, 1 + np.floor(x * 9) * 2.0**-52, x * 1e300)
    extreme = np.where(x > 2, 2**63 - 1, np.where(x < -2, -(2**63), drawn(x.shape, "int64", 1)))
    special = with_special_values(x.astype("float32"), 0.3)
    for keys in x, crowded, extreme, special, drawn(x.shape, "int8"), x > 0:
        assert_array_equal(proa.argsort(keys), np.argsort(keys, kind="stable"))
        assert_array_equal(proa.sort(keys, 0), np.sort(keys, 0))
        assert_array_equal(proa.sort(keys), np.sort(keys))
        from_the_end = np.argsort(keys[:, ::-1], kind="stable")[:, ::-1]
        assert_array_equal(proa.argsort(keys, descending=True), length - 1 - from_the_end)


@pytest.mark.parametrize(("dtype", "tolerance"), [("complex64", 1e-6), ("complex128", 2e-15)])
def test_fourier_transforms_of_any_length(dtype, tolerance):
    short = [(rows, length) for length in range(1, 70) for rows in (1, 19)]
    longer = [(37, n) for n in (400, 1001, 1009, 1024, 2053, 4096, 4116, 13**3 * 2)]
    for shape in [*short, *longer, (1, 1 << 17), (1, 65537), (2, 6 * 10007)]:
        z = drawn(shape, dtype)
        for name, x in ("fft", z), ("ifft", z), ("rfft", z.real), ("irfft", z):
            wanted = getattr(np.fft, name)(x.astype(np.result_type(x, np.float64)), shape[1])
            found = getattr(proa.fft, name)(x, shape[1]).numpy()
            assert found.shape == wanted.shape
            error = np.linalg.norm(found - wanted) / np.linalg.norm(wanted)
            assert error < tolerance, (name, shape)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "name", ["expm1", "log", "log1p", "sin", "cos", "tanh", "sqrt", "floor", "round", "exp"]
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_functions_over_all_sizes_of_number(name, dtype):
    limits = np.finfo(dtype)
    sizes = np.geomspace(float(limits.smallest_subnormal), float(limits.max) / 2, 5001)
    sizes = np.concatenate([sizes, np.arange(0, 800, 0.25), np.arange(9000) * np.pi / 2, [np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    wanted = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
    found = getattr(proa, name)(x).numpy()
    flushed = 3e-38 if (name, dtype) == ("exp", "float32") else 0
    assert_allclose(found, wanted, rtol=5 * limits.eps, atol=flushed)
    assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_functions_of_two_numbers(dtype):
    limits = np.finfo(dtype)
    sizes = np.geomspace(float(limits.smallest_subnormal), float(limits.max) / 2, 150)
    sizes = np.concatenate([sizes, np.arange(0, 9, 0.1), abs(drawn(99, dtype)), [np.inf, np.nan]])
    y = np.concatenate([sizes, -sizes]).astype(dtype)
    x = y[:, None]
    for name in "arctan2", "hypot":
        wanted = getattr(np, name)(x.astype(np.longdouble), y).astype(dtype)
        found = getattr(proa, name)(x, y)
        assert_allclose(found, wanted, 4 * limits.eps, limits.smallest_subnormal, err_msg=name)
    assert_array_equal(proa.remainder(x, y), np.remainder(x, y))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_well_known_values_are_exact(dtype):
    for name, x, wanted in [
        ("cos", [0, np.pi, 2 * np.pi], [1, -1, 1]),
        ("sin", [0, np.pi / 2, -np.pi / 2], [0, 1, -1]),
        ("exp", [0], [1]),
        ("log", [1, 2], [0, np.log(2)]),
        ("log2", [2, 8, 1024], [1, 3, 10]),
        ("arctan", [0, 1, -1], [0, np.pi / 4, -np.pi / 4]),
        ("tanh", [0, 50], [0, 1]),
        ("erf", [0, 6, -6], [0, 1, -1]),
        ("sigmoid", [0, 50], [0.5, 1]),
    ]:
        assert_array_equal(getattr(proa, name)(np.array(x, dtype)), np.array(wanted, dtype), name)


def test_functions_that_become_one_loop():
    x, y = (
        with_special_values(drawn(1001, "float32", seed), 0.5)[::step]
        for seed, step in [(0, 1), (1, -1)]
    )
    a, b = proa.tensor(x), proa.tensor(y)
    assert_array_equal(abs(a).numpy().view("uint32"), abs(x).view("uint32"))
    assert_array_equal(proa.nn.relu(a), np.maximum(x, 0))
    assert_array_equal(proa.minimum(a, b), np.minimum(x, y))
    assert_array_equal(proa.clip(a, -1, 0.5), np.clip(x, -1, 0.5))
    assert_array_equal(proa.where(a == b, 7, b), np.where(x == y, 7, y))
    # These only resemble them, or need a value from within.
    assert_array_equal(
        proa.where(a > 0, a, proa.maximum(b, 0)), np.where(x > 0, x, np.maximum(y, 0))
    )
    assert_array_equal(
        proa.where(a > 0, a, proa.maximum(a, 1)), np.where(x > 0, x, np.maximum(x, 1))
    )
    is_less = a < b
    assert_array_equal(proa.where(is_less, b, 2), np.where(x < y, y, 2))
    assert_array_equal(is_less, x < y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_float16_is_converted_as_numpy_does_it():
    narrow = np.arange(1 << 16, dtype="uint16").view("float16")
    assert_array_equal(proa.astype(narrow, proa.float32), narrow.astype("float32"))
    near_ties = narrow.astype("float32").view("uint32")[:, None] + np.uint32(
        [0xFFF, 0x1000, 0x1001]
    )
    wide = near_ties.view("float32")
    assert_array_equal(proa.astype(wide, proa.float16), wide.astype("float16"))


@pytest.mark.parametrize("dtype", ["int8", "float32", "int64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_joining_and_picking(shape, dtype):
    x = drawn(shape, dtype)
    assert_array_equal(proa.tensor(x)[x > 0], x[x > 0])
    for axis, extent in enumerate(shape):
        parts = [x, np.take(x, [], axis), np.take(x, [0], axis), x]
        assert_array_equal(proa.concat(parts, axis), np.concatenate(parts, axis))
        places = np.random.default_rng(0).integers(-extent, extent, shape)
        assert_array_equal(
            proa.take_along_axis(x, places, axis), np.take_along_axis(x, places, axis)
        )
        for outside in extent, -extent - 1:
            with pytest.raises(IndexError, match="outside"):
                proa.eval(proa.take_along_axis(x, proa.full(shape, outside), axis))


@pytest.mark.parametrize("dtype", WHOLE + REALS)
def test_plain_loops_in_blocks(dtype):
    x, y = drawn(1000, dtype), drawn(1000, dtype, 1)
    names = ["add", "multiply", "maximum", "minimum", "less", "equal"]
    for name in names + (["bitwise_and", "bitwise_xor"] if dtype in WHOLE else []):
        assert_array_equal(getattr(proa, name)(x, y), getattr(np, name)(x, y), name)
    assert_array_equal(proa.where(x > y, x, y), np.where(x > y, x, y))
    small = np.minimum(x, 127).astype(dtype) if dtype == "uint8" else abs(x)
    for other in WHOLE + REALS:
        assert_array_equal(proa.astype(small, getattr(proa, other)), small.astype(other), other)


def test_bfloat16_arithmetic_rounds_float32s():
    x, y = (proa.tensor(drawn(1001, "float32", seed), proa.bfloat16) for seed in (0, 1))
    a, b = (each.astype(proa.float32).numpy() for each in (x, y))
    for name in "add", "subtract", "multiply", "divide", "maximum":
        bits = getattr(np, name)(a, b).view(np.uint32)
        wanted = (bits + 0x7FFF + (bits >> 16 & 1) & 0xFFFF0000).view(np.float32)
        assert_array_equal(getattr(proa, name)(x, y).astype(proa.float32), wanted, name)


@pytest.mark.parametrize("isa", ["scalar"] + ["sse4"] * (platform.machine() == "x86_64"))
def test_on_older_instruction_sets(isa):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        __file__,
        "-k",
        "(17 or fourier or functions or known) and not older",
    ]
    run = subprocess.run(command, env=os.environ | {"PROA_ISA": isa}, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_product_stays_in_range_if_it_does_in_order(dtype):
    factors = np.tile(np.array([16, 1 / 16], dtype), 5000)
    assert proa.prod(proa.tensor(factors)).item() == 1
    assert proa.prod(proa.tensor(np.array([0] + [1e30] * 200, dtype))).item() == 0
