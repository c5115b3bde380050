"""Each op gives NumPy's values, and the derivatives that differences of those values give."""

import os
import subprocess
import sys

import numpy as np
import numpy_networks
import pytest
from op_cases import CASES, assert_close, changed, draw, tolerance_of

import proa

NUMPY = vars(np) | dict(nn=numpy_networks, erf=numpy_networks.erf, changed=changed)
DIFFERENTIABLE = [(c, d) for c in CASES for d in ("float64", "complex128") if d in c.dtypes]


def functions(case):
    return case.function("proa", dict(vars(proa))), case.function("numpy", dict(NUMPY))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values(case):
    ours, theirs = functions(case)
    for dtype in case.dtypes:
        for arrays in case.inputs(dtype):
            wanted = theirs(*arrays)
            for f in (ours, proa.compile(ours)) if case.compiles else (ours,):
                assert_close(f(*map(proa.tensor, arrays)), wanted, tolerance_of(dtype))


def inner(xs, ys):
    return sum(np.vdot(x, np.asarray(y)).real for x, y in zip(xs, ys, strict=True))


@pytest.mark.parametrize(("case", "dtype"), DIFFERENTIABLE, ids=str)
def test_derivatives(case, dtype):
    ours, theirs = functions(case)
    rng = np.random.default_rng(0)
    for arrays in case.inputs(dtype):
        if np.asarray(theirs(*arrays)).dtype.kind in "fc":
            check_derivatives(ours, theirs, arrays, rng)
        else:  # Truth values and places do not move.
            assert not np.any(proa.jvp(ours, arrays, arrays)[1].numpy())


def check_derivatives(ours, theirs, arrays, rng):
    y = np.asarray(theirs(*arrays))
    weight = draw(rng, y.shape, y.dtype)
    u, v = ([draw(rng, x.shape, x.dtype) for x in arrays] for _ in range(2))

    def moved(along_u, along_v):
        return theirs(
            *(
                np.asarray(x + along_u * p + along_v * q)
                for x, p, q in zip(arrays, u, v, strict=True)
            )
        )

    slope = (moved(1e-6, 0) - moved(-1e-6, 0)) / 2e-6
    h = 1e-4
    bend = (moved(h, h) - moved(h, -h) - moved(-h, h) + moved(-h, -h)) / (4 * h * h)

    def tangent(*xs):
        return proa.jvp(ours, xs, u)[1]

    def gradient(*xs):
        return proa.vjp(ours, *xs)[1](weight)

    assert_close(tangent(*arrays), slope, 1e-7)
    assert_close(inner(u, gradient(*arrays)), inner([weight], [slope]), 1e-7)
    assert_close(proa.jvp(tangent, arrays, v)[1], bend, 1e-5)
    for second in (proa.jvp(gradient, arrays, v)[1], proa.vjp(gradient, *arrays)[1](v)):
        assert_close(inner(u, second), inner([weight], [bend]), 1e-5)


def test_a_convolution_starts_no_threads_and_keeps_all_cores():
    """oneDNN brings OpenMP, which would do both."""
    script = """if True:
        import os, proa
        state = lambda: (os.sched_getaffinity(0), len(os.listdir("/proc/self/task")))
        before = state()
        total = proa.nn.conv(proa.ones((4, 16, 30, 30)), proa.ones((16, 16, 3, 3))).mean().item()
        assert "libdnnl" in open("/proc/self/maps").read()
        assert (round(total), state()) == (16 * 3 * 3, before)
    """
    settings = dict(OMP_PROC_BIND="true", OMP_NUM_THREADS="2", PROA_NUM_THREADS="1")
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
