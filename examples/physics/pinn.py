"""Solves an equation with a physics-informed network, and plots it beside the exact solution."""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from equations import EQUATIONS, Array, Equation, Field

import proa
from proa import Tensor, nn

Function = Callable[[Tensor], Tensor]


def network(outputs: int, width: int = 24, depth: int = 3) -> nn.Sequential:
    layers: list[Function] = []
    for inputs in [2] + [width] * (depth - 1):
        layers += [nn.Linear(inputs, width), proa.tanh]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def partial_derivative(f: Function, axis: str) -> Function:
    """Each row of the result depends on one point, so one forward pass serves them all."""
    direction = proa.eye(2)["xy".index(axis)]
    return lambda points: proa.jvp(f, [points], [proa.broadcast_to(direction, points.shape)])[1]


def field_of(model: Function, points: Tensor) -> Field:
    """Each derivative is asked for from scratch. The compiler computes what they share once."""
    return lambda i, axes: functools.reduce(partial_derivative, axes, model)(points)[:, i]


def solve(equation: Equation, iterations: int) -> nn.Sequential:
    samples = [proa.tensor(array, proa.float32) for array in equation.sample(512, 128)]
    model = network(samples[1].shape[1])

    def loss() -> Tensor:
        total: Tensor = equation.loss(functools.partial(field_of, model), samples)
        return total

    adam = proa.optim.Adam(model, lr=1e-2, schedule=proa.optim.cosine_schedule(iterations))
    step = proa.compile(lambda: adam.minimize(loss))
    for _ in range(iterations):
        step()
    proa.optim.LBFGS(model).minimize(loss, iterations=iterations)
    return model


def plot(name: str, grid: Array, found: Array, exact: Array, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.2 * exact.shape[1]), layout="constrained")
    for i, row in enumerate(figure.subplots(exact.shape[1], 3, squeeze=False)):
        panels = {"network": found[:, i], "exact": exact[:, i], "error": (found - exact)[:, i]}
        for axes, (title, values) in zip(row, panels.items(), strict=True):
            figure.colorbar(axes.tricontourf(*grid.T, values, levels=30))
            axes.set_title(f"{name}[{i}]: {title}")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("equation", choices=EQUATIONS)
    parser.add_argument("--iterations", type=int, default=1500, help="of Adam, and then of L-BFGS")
    parser.add_argument("--output", type=Path, default=Path(), help="for the plot and the program")
    options = parser.parse_args()
    name, equation = options.equation, EQUATIONS[options.equation]

    model = solve(equation, options.iterations)
    grid = equation.scaled(np.mgrid[0:1:60j, 0:1:60j].reshape(2, -1).T).astype(np.float32)
    found, exact = model(grid).numpy(), equation.exact(grid)
    print(f"relative L2 error: {np.linalg.norm(found - exact) / np.linalg.norm(exact):.2e}")

    options.output.mkdir(parents=True, exist_ok=True)
    plot(name, grid, found, exact, options.output / f"{name}.png")
    proa.save_program(options.output / f"{name}.proa", model, grid)


if __name__ == "__main__":
    main()
