"""Types, exchange, indexing and errors."""

import copy
import itertools
import math
import operator
import pickle

import numpy as np
import pytest

import proa

REALS = ["bfloat16", "float16", "float32", "float64"]
WHOLES = ["bool", "uint8", "int8", "int16", "int32", "int64"]
COMPLEXES = ["complex64", "complex128"]
DTYPES = REALS + WHOLES + COMPLEXES


def promoted(a, b):
    """PaddlePaddle's table."""
    pair = {a, b}
    if a == b:
        return a
    if pair & set(COMPLEXES):
        return "complex128" if pair & {"complex128", "float64"} else "complex64"
    if pair & set(WHOLES):
        return None
    return "float64" if "float64" in pair else "float32"


def with_number(dtype, number):
    if isinstance(number, complex):
        return "complex128" if dtype in ("float64", "complex128") else "complex64"
    if dtype in WHOLES and isinstance(number, float):
        return "float32"
    return "int64" if dtype == "bool" and number is not True else dtype


def ones(dtype, shape=(2,)):
    return proa.ones(shape, getattr(proa, dtype))


@pytest.mark.parametrize("wrap", [lambda f: f, proa.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("shape", [(2,), ()])
def test_the_promotion_table(wrap, shape):
    for a, b in itertools.product(DTYPES, DTYPES):
        if promoted(a, b) is None and "bool" in (a, b):  # Only a product takes a mask.
            assert str(wrap(operator.mul)(ones(a), ones(b, shape)).dtype) in {a, b} - {"bool"}
            with pytest.raises(TypeError, match=f"{a}.*{b}"):
                wrap(operator.add)(ones(a), ones(b, shape))
        elif promoted(a, b) is None:
            with pytest.raises(TypeError, match=f"{a}.*{b}"):
                wrap(operator.mul)(ones(a), ones(b, shape))
        else:
            product = wrap(operator.mul)(ones(a), ones(b, shape))
            assert (str(product.dtype), product.tolist()) == (promoted(a, b), [1, 1])
    for a, number in itertools.product(DTYPES, [True, 1, 1.0, 1 + 0j]):
        product = wrap(operator.mul)(number, ones(a, shape))
        assert (str(product.dtype), product.shape) == (with_number(a, number), shape)


def test_the_exceptions_to_the_table():
    assert (ones("int32") / 1).dtype == proa.float32
    assert (ones("int8") & True).dtype == proa.int8
    for mix in (lambda: ones("complex64") == ones("float32"), lambda: ones("int8") & ones("bool")):
        with pytest.raises(TypeError):
            mix()


def test_what_has_no_axes_stays_so():
    x = proa.arange(3.0)
    for scalar in (x.sum(), x[1], x @ x, x.argmax(), proa.grad(proa.sin)(2.0), proa.tensor(2)):
        assert (scalar.shape, scalar.numpy().shape) == ((), ())
    assert (float(x[2]), int(x[2]), bool(x[0]), f"{x[1]:.2f}") == (2.0, 2, False, "1.00")
    assert "abc"[x.argmax()] == "c"


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([1, 2], "int64"),
        ([[1, 2.5]], "float32"),
        (1j, "complex64"),
        ([], "float32"),
        ([True], "bool"),
        (np.arange(3, dtype=">f8"), "float64"),
        (np.float64(2), "float64"),
        ([np.ones(2, "int8")], "int8"),
        (np.broadcast_to(np.float16(3), (2, 2)), "float16"),
        (range(3), "int64"),
    ],
)
def test_making_a_tensor(data, dtype):
    x = proa.tensor(data)
    assert (str(x.dtype), x.tolist()) == (dtype, np.array(data).tolist())


def test_a_python_float_is_not_rounded_on_its_way_to_float64():
    assert proa.tensor([0.1], proa.float64).item() == 0.1
    assert (proa.ones(1, proa.float64) * 0.1).item() == 0.1
    zero = proa.zeros(1, proa.float64)
    assert (zero + [0.1]).item() == zero.at[:].set([0.1]).item() == 0.1
    assert (proa.zeros(1) + [0.1]).dtype == proa.float32


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested"):
        proa.tensor(endless)


def test_nothing_outside_can_change_a_tensor():
    array = np.ones(3)
    x = proa.tensor(array)
    array[0] = 5
    np.array(x)[1] = 5
    assert not x.numpy().flags.writeable
    assert np.from_dlpack(x).tolist() == x.tolist() == [1, 1, 1]


def test_an_array_on_the_left_gives_a_tensor():
    assert isinstance(np.ones(2, np.float32) * proa.ones(2), proa.Tensor)
    assert (np.float64(2) * proa.ones(2)).dtype == proa.float32


def test_a_list_of_tensors_keeps_its_derivatives():
    assert proa.grad(lambda x: proa.tensor([x, x * x]).sum())(3.0).item() == 7


def test_indexing_is_numpys():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 4, 2, 3))
    choices = [
        0,
        -1,
        5,
        None,
        ...,
        slice(None),
        slice(1, None),
        slice(None, None, -2),
        slice(-9, 2),
        slice(3, 1),
        [1, 0],
        [],
        np.array([[1], [-2]]),
        np.array(1),
        [True, False, True],
        x[..., 0, 0] > 0,
        True,
        False,
    ]
    for _ in range(3000):
        key = tuple(choices[i] for i in rng.integers(len(choices), size=rng.integers(5)))
        try:
            wanted = x[key]
        except IndexError:
            with pytest.raises((IndexError, ValueError)):
                proa.tensor(x)[key]
        else:
            np.testing.assert_array_equal(
                proa.tensor(x)[key].numpy(), wanted, str(key), strict=True
            )


def test_creation_is_numpys():
    for call in (
        "arange(2, 11, 3)",
        "arange(1, 0, -0.25)",
        "arange(0)",
        "linspace(1, 2, 5)",
        "linspace(0, 1, 1)",
        "linspace(0, 1, 4, endpoint=False)",
        "eye(2, 3)",
        "full((2,), 7)",
        "fft.fftfreq(5, 0.1)",
        "fft.rfftfreq(4)",
        "meshgrid([1, 2], [3, 4, 5])[0]",
        "nonzero([[0, 1], [2, 0]])[1]",
    ):
        np.testing.assert_allclose(
            eval(f"proa.{call}"), eval(f"np.{call}"), rtol=1e-6, err_msg=call
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_special_values(dtype):
    x = np.tile(np.array([np.nan, -np.inf, -1, -0.0, 0, 1e-20, 1, np.inf], dtype), 5)
    for name in (
        "exp",
        "tanh",
        "sinh",
        "cosh",
        "arctan",
        "log",
        "sqrt",
        "abs",
        "sign",
        "isinf",
        "signbit",
        "ceil",
        "sort",
        "argmax",
    ):
        np.testing.assert_allclose(
            getattr(proa, name)(x), getattr(np, name)(x), rtol=1e-6, err_msg=name
        )
    for name in ("maximum", "minimum", "less_equal", "not_equal", "logaddexp", "hypot"):
        found, wanted = (getattr(library, name)(x[:, None], x) for library in (proa, np))
        np.testing.assert_allclose(found, wanted, rtol=1e-6, err_msg=name)
    assert math.isnan(proa.max(x)) and math.isnan(proa.nn.relu(x)[0])


def test_erf_over_its_range():
    x = np.concatenate([np.linspace(-6, 6, 20001), [1e-30, np.inf, np.nan]]).astype(np.float32)
    np.testing.assert_allclose(proa.erf(x), [math.erf(each) for each in x], rtol=1e-6)


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("x + proa.ones(4)", ValueError, r"\[2, 3\] and \[4\]"),
        ("x.sum(2)", IndexError, "no axis 2"),
        ("x[2]", IndexError, "index 2 .* extent 2"),
        ("x[:, [3]]", IndexError, "index 3 .* extent 3"),
        ("x[0, proa.arange(5)].tolist()", IndexError, "outside"),
        ("x[0.5]", IndexError, "integers"),
        ("x.__setitem__(0, 1)", TypeError, r"at\[index\]"),
        ("-(x > 0)", TypeError, "not defined for bool"),
        ("x.item()", ValueError, "one element"),
        ("bool(x)", ValueError, "one element"),
        ("x + 'a'", TypeError, "unsupported operand"),
        ("proa.tensor(['a'])", TypeError, "more than numbers"),
        ("proa.tensor([300], proa.uint8)", ValueError, "does not fit"),
        ("proa.tensor(np.ones(2, np.uint32))", TypeError, "astype"),
        ("proa.ones(2, proa.bfloat16).numpy()", TypeError, "bfloat16"),
        ("proa.ones(-1)", ValueError, "negative"),
        ("proa.ones(1 << 50).numpy()", MemoryError, "out of memory"),
        ("proa.arange(0, 1, 0)", ValueError, "steps of 0"),
        ("proa.einsum('ij,jk', x, x)", ValueError, "einsum"),
        ("proa.fft.fft(x, norm='none')", ValueError, "ortho"),
        ("proa.use_device('abacus')", ValueError, "abacus"),
    ],
)
def test_errors(expression, error, words):
    with pytest.raises(error, match=words):
        eval(expression, globals(), {"x": proa.ones((2, 3))})


def test_copying_and_printing():
    x = proa.tensor([[1.5, 2]], proa.bfloat16)
    for other in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert repr(other) == "Tensor([[1.5, 2. ]], dtype=bfloat16)"


def test_random_numbers_have_their_laws_and_follow_the_seed():
    count = 200_000
    uniform, normal = (
        proa.random.uniform(count, 2, 4).numpy(),
        proa.random.normal(count, 1, 3).numpy(),
    )
    assert uniform.min() >= 2 and uniform.max() <= 4
    np.testing.assert_allclose(np.quantile(uniform, [0.1, 0.5]), [2.2, 3], atol=0.01)
    np.testing.assert_allclose(np.quantile(normal, [0.0228, 0.5, 0.8413]), [-5, 1, 4], atol=0.06)
    assert set(proa.random.integers(200, -1, 2).tolist()) == {-1, 0, 1}
    assert sorted(proa.random.permutation(9).tolist()) == list(range(9))
    draws = []
    for seed, wrap in ((1, lambda f: f), (1, proa.compile), (2, proa.compile)):
        proa.random.seed(seed)
        draw = wrap(lambda: proa.random.uniform(2))
        draws.append([draw().tolist() for _ in range(2)])
    assert draws[0] == draws[1] != draws[2] and draws[1][0] != draws[1][1]


def test_every_public_name_has_a_docstring():
    for module in (
        proa,
        proa.nn,
        proa.fft,
        proa.random,
        proa.optim,
        proa.distributed,
        proa.pretrained,
    ):
        for name in getattr(module, "__all__", dir(module)):
            member = getattr(module, name)
            if callable(member) and not name.startswith("_"):
                assert member.__doc__.strip().endswith("."), name
