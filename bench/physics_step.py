"""One framework's training step for a physics-informed network, as a process that physics.py asks.

It prints its first losses, and then the seconds for an iteration each time that it reads a line.
"""

import functools
import itertools
import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "examples" / "physics"))
from equations import EQUATIONS, Array, Equation, Field

WIDTH, DEPTH, INSIDE, ON_EDGES, RATE = 64, 4, 4096, 512, 1e-3
SECONDS = 1.5

Step = Callable[[], Any]


def initial_weights(outputs: int) -> list[Array]:
    rng = np.random.default_rng(0)
    weights: list[Array] = []
    for inputs, width in itertools.pairwise([2, *[WIDTH] * DEPTH, outputs]):
        weights += [rng.normal(0, inputs**-0.5, (width, inputs)), rng.normal(0, 0.1, width)]
    return [weight.astype(np.float32) for weight in weights]


def network(linear: Any, tanh: Any, weights: list[Any], x: Any) -> Any:
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = tanh(linear(x, weight, bias))
    return linear(x, *weights[-2:])


def backward_field(values: Any, points: Any, gradient: Any) -> Field:
    """The usual way in an eager framework: each pass back gives both partial derivatives."""

    @functools.cache
    def both(i: int, axes: str) -> Any:
        return gradient(field(i, axes).sum(), points)

    def field(i: int, axes: str) -> Any:
        return both(i, axes[:-1])[:, "xy".index(axes[-1])] if axes else values[:, i]

    return field


def forward_field(model: Any, points: Any, jvp: Any, directions: Any) -> Field:
    def along(f: Any, axis: str) -> Any:
        return lambda x: jvp(f, (x,), (directions["xy".index(axis)],))[1]

    known: dict[str, Any] = {}

    def field(i: int, axes: str) -> Any:
        if axes not in known:
            known[axes] = functools.reduce(along, axes, model)(points)
        return known[axes][:, i]

    return field


def proa_step(mode: str, equation: Equation, samples: list[Array], initial: list[Array]) -> Step:
    import pinn

    import proa

    weights = [proa.nn.Parameter(weight) for weight in initial]
    model = functools.partial(network, proa.nn.linear, proa.tanh, weights)
    optimizer = proa.optim.Adam(weights, RATE)
    field_at = functools.partial(pinn.field_of, model)
    step = proa.compile(lambda data: optimizer.minimize(equation.loss, field_at, data))
    return functools.partial(step, [proa.tensor(array) for array in samples])


def torch_step(mode: str, equation: Equation, samples: list[Array], initial: list[Array]) -> Step:
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    data = [torch.from_numpy(array) for array in samples]
    weights = [torch.tensor(weight, requires_grad=mode == "eager") for weight in initial]
    optimizer = torch.optim.Adam(weights, RATE, fused=True)

    def loss_of(values: list[Any], batch: list[Any]) -> Any:
        model = functools.partial(network, torch.nn.functional.linear, torch.tanh, values)

        def field_at(points: Any) -> Field:
            if mode == "compiled-forward":
                directions = [row.expand_as(points).contiguous() for row in torch.eye(2)]
                return forward_field(model, points, torch.func.jvp, directions)
            points = points.detach().requires_grad_()
            return backward_field(
                model(points), points, lambda y, x: torch.autograd.grad(y, x, create_graph=True)[0]
            )

        return equation.loss(field_at, batch)

    def by_autograd(values: list[Any], batch: list[Any]) -> Any:
        values = [value.detach().requires_grad_() for value in values]
        loss = loss_of(values, batch)
        return torch.autograd.grad(loss, values), loss.detach()

    gradients_and_loss = torch.func.grad_and_value(loss_of) if "forward" in mode else by_autograd
    if mode != "eager":
        # Tracing first gives the compiler one graph, with derivatives of any order already taken.
        traced = make_fx(gradients_and_loss)(weights, data)
        traced.graph.eliminate_dead_code()
        traced.recompile()
        gradients_and_loss = torch.compile(traced, dynamic=False)

    def step() -> Any:
        gradients, loss = gradients_and_loss(weights, data)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient.contiguous()
        optimizer.step()
        return loss

    return step


def paddle_step(mode: str, equation: Equation, samples: list[Array], initial: list[Array]) -> Step:
    import paddle

    # Its primitive ops can leak, and should fail before the machine does.
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    resource.setrlimit(resource.RLIMIT_DATA, (half, half))
    paddle.framework.core.set_prim_eager_enabled(mode == "primitives")
    data = [paddle.to_tensor(array) for array in samples]
    start = paddle.nn.initializer.Assign
    weights = [
        paddle.create_parameter(w.T.shape, "float32", default_initializer=start(w.T.copy()))
        for w in initial
    ]
    optimizer = paddle.optimizer.Adam(RATE, parameters=weights)

    def field_at(points: Any) -> Field:
        points = points.detach()
        points.stop_gradient = False
        values = network(lambda x, w, b: x @ w + b, paddle.tanh, weights, points)
        return backward_field(values, points, lambda y, x: paddle.grad(y, x, create_graph=True)[0])

    def step() -> Any:
        loss = equation.loss(field_at, data)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


def seconds_for(step: Step) -> float:
    times: list[float] = []
    while sum(times) < SECONDS or len(times) < 3:
        start = time.perf_counter()
        step().item()
        times.append(time.perf_counter() - start)
    return median(times)


def main() -> None:
    framework, mode, name = sys.argv[1:]
    samples = [array.astype(np.float32) for array in EQUATIONS[name].sample(INSIDE, ON_EDGES)]
    make = {"proa": proa_step, "torch": torch_step, "paddle": paddle_step}[framework]
    step = make(mode, EQUATIONS[name], samples, initial_weights(samples[1].shape[1]))
    print(json.dumps([step().item() for _ in range(3)]), flush=True)
    for _ in sys.stdin:
        print(seconds_for(step), flush=True)


if __name__ == "__main__":
    main()
