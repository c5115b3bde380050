"""The same code on a GPU back end: OpenCL, or the one that PROA_TEST_GPU names."""

import math
import os

import pytest
from numpy.testing import assert_allclose

import proa
from proa import nn


@pytest.fixture
def on_the_device():
    yield lambda: proa.use_device(os.environ.get("PROA_TEST_GPU", "opencl"))
    proa.use_device("cpu")


def test_a_compiled_step_goes_on_where_the_cpu_left_off(on_the_device):
    runs = []
    for move in (lambda: None, on_the_device):
        proa.random.seed(0)
        model, x = (
            nn.Sequential(nn.Linear(3, 8), nn.gelu, nn.Dropout(0.2), nn.Linear(8, 3)),
            proa.random.normal((5, 3)),
        )
        optimizer = proa.optim.AdamW(model, 0.01)
        step = proa.compile(
            lambda m=model, o=optimizer, x=x: o.minimize(lambda: nn.mse_loss(m(x), x))
        )
        losses = [step()]
        move()
        runs.append([loss.item() for loss in losses + [step() for _ in range(3)]])
    assert_allclose(*runs, rtol=1e-5)


def test_float64_complex_numbers_and_control_flow(on_the_device):
    on_the_device()
    x = proa.tensor([1.0, 2.0], proa.float64)
    assert_allclose(proa.exp(x) @ x, math.e + 2 * math.e**2, rtol=1e-15)
    assert proa.fft.fft(x * 1j).tolist() == [3j, -1j]
    doubled = proa.while_loop(
        lambda v: v.sum() < 10,
        lambda v: proa.cond(v[0] > 1, lambda: v + 1, lambda: v * 2),
        x.astype(proa.float32),
    )
    assert doubled.tolist() == [4, 6]
