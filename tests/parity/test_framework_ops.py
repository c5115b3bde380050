"""Each op's type, value, and first and second derivatives equal PyTorch's."""

import numpy as np
import pytest
import torch
from op_cases import CASES, SMOOTH, assert_close, changed, draw, tolerance_of

import proa


def attention(*args, **keys):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return torch.nn.functional.scaled_dot_product_attention(*args, enable_gqa=True, **keys)


TORCH = vars(torch) | dict(nn=torch.nn.functional, attention=attention, changed=changed)


def plain(x):
    return x.numpy(force=True)


def pulled_back(ys, xs, seeds):
    moving = [(y, torch.tensor(s)) for y, s in zip(ys, seeds, strict=True) if y.requires_grad]
    if not moving:
        return [torch.zeros_like(x) for x in xs]
    ys, seeds = zip(*moving, strict=True)
    return torch.autograd.grad(ys, xs, seeds, create_graph=True, materialize_grads=True)


@pytest.mark.parametrize(("case", "dtype"), [(c, d) for c in CASES for d in c.dtypes], ids=str)
def test_op(case, dtype):
    ours, theirs = case.function("proa", dict(vars(proa))), case.function("torch", dict(TORCH))
    for arrays in case.inputs(dtype):
        xs = [torch.tensor(x.copy(), requires_grad=dtype in SMOOTH) for x in arrays]
        found, wanted = ours(*map(proa.tensor, arrays)), theirs(*xs)
        assert f"torch.{found.dtype}" == str(wanted.dtype)
        assert_close(found, plain(wanted), tolerance_of(dtype))
        if wanted.requires_grad:
            check_derivatives(ours, arrays, wanted, xs, 10 * tolerance_of(dtype))


def check_derivatives(ours, arrays, y, xs, tolerance):
    rng = np.random.default_rng(0)
    weight = draw(rng, y.shape, plain(y).dtype)
    directions = [draw(rng, x.shape, x.dtype) for x in arrays]
    first = pulled_back([y], xs, [weight])
    second = pulled_back(first, xs, directions)
    found, pull_back = proa.vjp(lambda *x: proa.vjp(ours, *x)[1](weight), *arrays)
    for a, b in zip([*found, *pull_back(directions)], [*first, *second], strict=True):
        assert_close(a, plain(b), tolerance)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int16", "bool", "complex64"])
def test_dlpack_goes_both_ways(dtype):
    theirs = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype)).T[::2]
    ours = proa.from_dlpack(theirs)
    assert ours.dtype == getattr(proa, dtype)
    torch.from_dlpack(ours).zero_()  # A copy.
    assert torch.equal(torch.from_dlpack(ours), theirs)
