"""Derivatives of functions, compile, and control flow. Expected values are from calculus."""

import collections
import copy
import dataclasses
import inspect
import math
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proa
from proa import nn

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, proa.compile], ids=["eager", "compiled"])


def double(x):
    return proa.tensor(x, proa.float64)


def forward(f):
    return lambda x: proa.jvp(f, [x], [1.0])[1]


@both_ways
def test_the_sixth_derivative_in_any_mixture_of_modes(wrap):
    for modes in ([proa.grad] * 6, [forward] * 6, [proa.grad, forward, proa.jacobian] * 2):
        f = lambda x: proa.exp(2 * x) + proa.sin(x)  # noqa: E731
        for mode in modes:
            f = mode(f)
        assert_allclose(wrap(f)(double(0.3)), 64 * math.exp(0.6) - math.sin(0.3), rtol=1e-13)


def test_nested_derivatives_do_not_confuse_their_variables():
    assert proa.grad(lambda x: x * proa.grad(lambda y: x + y)(x))(1.0).item() == 1
    x = proa.tensor(3.0)
    assert proa.grad(lambda y: x * y)(x).item() == 3
    assert [g.item() for g in proa.grad(lambda a, b: a * b * b, (0, 1))(x, x)] == [9, 18]


def test_trees_aux_and_python_control_flow():
    Pair = collections.namedtuple("Pair", "a b")

    def f(tree, power):
        y = tree["p"].a ** power * tree["p"].b[0]
        return (y if y.item() > 0 else -y), {"twice": 2 * y, "note": "text"}

    (value, aux), gradient = proa.value_and_grad(f, has_aux=True)({"p": Pair(2.0, [-3.0])}, power=2)
    assert (value.item(), aux["twice"].item(), aux["note"]) == (12, -24, "text")
    assert (gradient["p"].a.item(), gradient["p"].b[0].item()) == (12, -4)


def test_a_pull_back_outlives_the_reading_of_its_result():
    y, pull_back = proa.vjp(proa.exp, double([0, 1]))
    y.tolist()
    for scale in (1, 2):
        assert_allclose(pull_back(double([scale, 1]))[0], [scale, math.e])


@both_ways
@pytest.mark.parametrize(("rows", "columns"), [(2, 3), (3, 2), (70, 80), (80, 70), (0, 2)])
def test_jacobians_and_hessians(wrap, rows, columns):
    rng = np.random.default_rng(0)
    w, x = rng.normal(size=(rows, columns)), rng.normal(size=columns)
    assert_allclose(
        wrap(proa.jacobian(lambda v: proa.sin(w @ v)))(x), np.cos(w @ x)[:, None] * w, atol=1e-12
    )
    found = wrap(proa.hessian(lambda v: proa.sin(w @ v).sum()))(x)
    assert_allclose(found, -w.T @ (np.sin(w @ x)[:, None] * w), atol=1e-11)


def test_a_hessian_for_two_arguments_has_four_blocks():
    blocks = proa.hessian(lambda a, b: a**2 * b**3, (0, 1))(1.0, 2.0)
    assert [[block.item() for block in row] for row in blocks] == [[16, 24], [24, 12]]


@both_ways
def test_a_custom_derivative_serves_every_mode_and_order(wrap):
    sine = proa.custom_vjp(
        lambda x, n: proa.sin(x), lambda x, y, g: (g * x[1] * proa.cos(x[0]), None)
    )
    f = lambda x: sine(x, 10)  # noqa: E731
    found = wrap(lambda x: [proa.grad(f)(x), forward(f)(x), proa.grad(proa.grad(f))(x)])(double(1))
    assert_allclose([each.item() for each in found], [10 * math.cos(1)] * 2 + [-10 * math.sin(1)])


def test_a_custom_op_may_leave_for_numpy():
    exp = proa.custom_vjp(lambda x: np.exp(x), lambda x, y, g: g * y)
    assert_allclose(proa.hessian(lambda x: exp(x).sum())(double([0, 1])), np.diag([1, math.e]))


@both_ways
def test_cond(wrap):
    def f(x):
        return proa.cond(x > 0, lambda v: {"y": proa.sqrt(v)}, lambda v: {"y": v**3}, x)["y"]

    all_orders = wrap(lambda x: proa.stack([f(x), proa.grad(f)(x), proa.hessian(f)(x)]))
    assert all_orders(proa.tensor(4.0)).tolist() == [2, 0.25, -1 / 32]
    assert all_orders(proa.tensor(-2.0)).tolist() == [-8, 12, -12]  # No NaN from the other branch.


@both_ways
def test_while_loop(wrap):
    def power(x):
        return proa.while_loop(lambda s: s[0] < 100, lambda s: (s[0] * x, s[1] + 1), (x, 1))

    f = lambda x: power(x)[0]  # noqa: E731
    all_orders = wrap(lambda x: (*power(x), proa.grad(f)(x), forward(proa.grad(f))(x)))
    for x, n in ((3.0, 5), (20.0, 2), (200.0, 1)):
        wanted = [x**n, n, n * x ** (n - 1), n * (n - 1) * x ** (n - 2)]
        assert [each.item() for each in all_orders(proa.tensor(x))] == wanted


@both_ways
def test_states_pass_through_branches_and_loops(wrap):
    total, odd = proa.State(0), proa.State(0)

    def count(i):
        total.assign(total + i)
        proa.cond(i % 2 == 1, lambda: odd.assign(odd + 1), lambda: None)
        return i + 1

    run = wrap(lambda n: proa.while_loop(lambda i: i < n, count, 0))
    run(proa.tensor(5))
    run(proa.tensor(3))
    assert (total.item(), odd.item()) == (13, 3)


def test_compile_traces_once_for_each_signature():
    traces = []

    @proa.compile
    def f(x, factor=1):
        traces.append(factor)
        return {"y": x * factor}

    results = [
        f(proa.arange(n), factor=k)["y"] for n, k in ((2, 2), (2, 2), (3, 2), (2, 2.0), (2, 2))
    ]
    assert len(traces) == 3
    assert [str(y.dtype) for y in results[2:]] == ["int64", "float32", "int64"]


def test_results_of_earlier_calls_stay_as_they_were():
    f = proa.compile(lambda x: x + 1)
    results = [f(proa.tensor([i])) for i in range(5)]
    views = [f(proa.tensor([i])).numpy() for i in range(5)]
    assert [y.item() for y in results] == [y.item() for y in views] == [1, 2, 3, 4, 5]


def test_compile_follows_a_modules_weights_mode_and_attributes():
    model = nn.Sequential(nn.Linear(2, 50), nn.Dropout(0.5))
    f, x = proa.compile(model), proa.ones((1, 2))
    assert 5 < proa.count_nonzero(f(x)).item() < 45
    model.eval()
    assert proa.count_nonzero(f(x)).item() == 50
    model[0].weight.assign(1)
    model[0].bias = nn.Parameter(proa.ones(50))
    assert f(x).tolist() == [[3] * 50]


def test_transforms_apply_to_compiled_functions():
    assert proa.grad(proa.compile(proa.grad(proa.compile(lambda x: x**3))))(2.0).item() == 12


def test_reading_in_a_trace_points_to_the_line():
    def f(x):
        if x.sum() > 0:
            return x

    line = inspect.getsourcelines(f)[1] + 1
    with pytest.raises(proa.TraceError, match=rf"test_transforms.py:{line}: .*cond"):
        proa.compile(f)(proa.ones(2))
    assert proa.compile(lambda x: (x, repr(x)))(proa.ones(2))[1] == "Tensor(traced float32[2])"


def test_a_call_that_fails_changes_no_state():
    calls, table = proa.State(0), proa.arange(3)

    @proa.compile
    def look_up(i):
        calls.assign(calls + 1)
        return table[i]

    look_up(proa.tensor(1))
    with pytest.raises(IndexError):
        look_up(proa.tensor(3))
    assert calls.item() == 1


def test_a_parameter_has_its_gradient_however_the_function_reaches_it():
    layer = nn.Linear(1, 1)
    gradients = proa.grad(lambda _: layer([[3.0]]).sum())(layer.parameters())
    assert [each.item() for each in gradients] == [3, 1]


def test_copies_and_overwritten_values_have_the_right_derivatives():
    assert proa.grad(lambda x: copy.copy(x) * copy.deepcopy([x])[0])(2.0).item() == 4
    value, gradient = proa.value_and_grad(lambda v: proa.zeros(2).at[[0, 0]].set(v).sum())(
        proa.tensor([3.0, 9.0])
    )
    assert (value.item(), gradient.tolist()) == (9, [0, 1])


def test_compile_follows_new_and_deleted_attributes_of_the_modules_that_it_uses():
    model, unrelated, traces = nn.Module(), nn.Module(), []

    @proa.compile
    def f(x):
        traces.append(x)
        return nn.Sequential(proa.abs)(x) * getattr(model, "k", 1)

    results = []
    for change in ("pass", "model.k = 3", "unrelated.k = 5", "del model.k"):
        exec(change, dict(model=model, unrelated=unrelated))
        results.append(f(proa.tensor(1)).item())
    assert (results, len(traces)) == ([1, 3, 3, 1], 3)


def test_a_compiled_part_still_belongs_to_its_model():
    model = nn.Sequential(proa.compile(nn.Linear(1, 1)), proa.compile(nn.Dropout(1))).eval()
    assert list(model.state_dict()) == ["0.weight", "0.bias"]
    assert model(proa.ones(1)).item() != 0


class Holder:
    def __init__(self):
        self.x = proa.ones(1)


@dataclasses.dataclass
class Changeable:
    factor: int = 1


@pytest.mark.parametrize(
    ("expression", "error", "words"),
    [
        ("proa.grad(lambda x: x)(proa.ones(2))", ValueError, r"float32\[2\]"),
        ("proa.grad(lambda x: x * np.sin(x))(1.0)", TypeError, "would be lost"),
        ("proa.grad(lambda x: x * math.sin(2 * x))(1.0)", TypeError, "would be lost"),
        ("proa.grad(lambda x: x * 1.0)(1)", TypeError, "int64"),
        ("proa.grad(lambda x: (x, x))(1.0)", TypeError, "has_aux"),
        ("proa.grad(lambda x: x, 1)(1.0)", TypeError, "argnums"),
        ("proa.jvp(proa.sin, [proa.ones(2)], [proa.ones(3)])", ValueError, "tangent"),
        ("proa.cond(True, lambda: proa.ones(2), lambda: proa.ones(3))", TypeError, "branch"),
        ("proa.cond(True, lambda: 1, lambda: 0.5)", TypeError, "branch"),
        ("proa.cond(True, lambda: 1, lambda: None)", TypeError, "None"),
        ("proa.while_loop(lambda i: i < 3, lambda i: 3.5, 0)", TypeError, "body"),
        ("proa.compile(lambda: proa.State(0))()", proa.TraceError, "outside"),
        ("proa.compile(lambda b: b.x)(Holder())", TypeError, "could change"),
        ("proa.grad(lambda x: x * np.from_dlpack(x))(1.0)", TypeError, "would be lost"),
        ("proa.cond(1.0, lambda: 1, lambda: 2)", TypeError, "one bool"),
        ("proa.while_loop(lambda i: i < 3, lambda i: i + 0.5, 0)", TypeError, "body"),
        ("proa.compile(lambda c: c.factor)(Changeable())", TypeError, "could change"),
        ("proa.compile(lambda x: x[x > 0])(proa.ones(2))", proa.TraceError, "mask"),
        ("proa.State([1.0]).assign(proa.ones(2))", TypeError, r"float32\[1\]"),
    ],
)
def test_errors(expression, error, words):
    with pytest.raises(error, match=words):
        eval(expression)


def test_a_long_eager_chain_neither_overflows_nor_keeps_its_history():
    x = proa.zeros(1)
    for _ in range(50_000):
        x = x + 1
    assert x.item() == 50_000


def test_threads_share_a_compiled_function():
    f, found = proa.compile(lambda x: (x @ x).sum()), {}

    def work(value):
        found[value] = {f(proa.full((64, 64), value, proa.float32)).item() for _ in range(200)}

    threads = [threading.Thread(target=work, args=(value,)) for value in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {value: {64**3 * value**2} for value in (1, 2, 3)}


ENDLESS = """
import threading, proa
state = proa.State(0)
threading.Timer(0.3, lambda: print("another thread ran", flush=True)).start()
try:
    state.assign(proa.while_loop(lambda i: i >= 0, lambda i: i % 5 + 1, 0))
except KeyboardInterrupt:
    print((state + 2).item())
"""


def test_other_threads_and_ctrl_c_get_through_an_endless_program():
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS], stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            assert run.stdout.readline() == "another thread ran\n"
            time.sleep(0.1)
            run.send_signal(signal.SIGINT)
            assert run.communicate(timeout=60)[0] == "2\n"
        finally:
            run.kill()
