"""Five boundary-value problems with exact solutions. They are written for any framework."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# d(0, "xx") is the second derivative along x of the solution's first component, at each point.
Field = Callable[[int, str], Any]

VISCOSITY = 0.05
WAVENUMBER = 6.0
REYNOLDS = 20.0


def laplacian(d: Field, component: int) -> Any:
    return d(component, "xx") + d(component, "yy")


def bump(x: Array, y: Array) -> list[Array]:
    return [np.sin(np.pi * x) * np.sin(np.pi * y)]


def poisson(d: Field, exact: Any) -> list[Any]:
    return [laplacian(d, 0) / (2 * np.pi**2) + exact[:, 0]]


def front(x: Array, t: Array) -> list[Array]:
    return [(1 - np.tanh((x - t / 2) / (4 * VISCOSITY))) / 2]


def burgers(d: Field, exact: Any) -> list[Any]:
    """y is time."""
    return [d(0, "y") + d(0, "") * d(0, "x") - VISCOSITY * d(0, "xx")]


def plane_wave(x: Array, y: Array) -> list[Array]:
    wave = np.exp(1j * WAVENUMBER * (0.6 * x + 0.8 * y))
    return [wave.real, wave.imag]


def helmholtz(d: Field, exact: Any) -> list[Any]:
    u = d(0, "") + 1j * d(1, "")
    return [abs((laplacian(d, 0) + 1j * laplacian(d, 1)) / WAVENUMBER**2 + u)]


def wake(x: Array, y: Array) -> list[Array]:
    rate = REYNOLDS / 2 - np.sqrt(REYNOLDS**2 / 4 + 4 * np.pi**2)
    decay, turn = np.exp(rate * x), 2 * np.pi * y
    return [1 - decay * np.cos(turn), rate / (2 * np.pi) * decay * np.sin(turn), (1 - decay**2) / 2]


def navier_stokes(d: Field, exact: Any) -> list[Any]:
    """The components are the two of the velocity, and the pressure."""
    momentum = [
        d(0, "") * d(i, "x") + d(1, "") * d(i, "y") + d(2, axis) - laplacian(d, i) / REYNOLDS
        for i, axis in enumerate("xy")
    ]
    return [*momentum, d(0, "x") + d(1, "y")]


def plate(d: Field, exact: Any) -> list[Any]:
    return [(d(0, "xxxx") + 2 * d(0, "xxyy") + d(0, "yyyy")) / (4 * np.pi**4) - exact[:, 0]]


def no_bending(d: Field) -> list[Any]:
    return [laplacian(d, 0) / (2 * np.pi**2)]


@dataclass(frozen=True)
class Equation:
    solution: Callable[[Array, Array], list[Array]]
    # What should be zero inside. A source term is a multiple of the exact solution, which it gets.
    residuals: Callable[[Field, Any], list[Any]]
    x: tuple[float, float] = (0, 1)
    y: tuple[float, float] = (0, 1)
    edges: int = 4  # Where the solution is given: left, right, bottom, top.
    edge_residuals: Callable[[Field], list[Any]] = lambda d: []

    def exact(self, points: Array) -> Array:
        return np.stack(self.solution(points[:, 0], points[:, 1]), axis=1)

    def scaled(self, unit_points: Array) -> Array:
        low, high = np.array([self.x, self.y]).T
        return np.asarray(low + unit_points * (high - low))

    def sample(self, inside: int, on_edges: int) -> list[Array]:
        """Points inside, the exact solution there, and the same on the edges."""
        rng = np.random.default_rng(0)
        rim, side = rng.random((on_edges, 2)), np.arange(on_edges) % self.edges
        rim[np.arange(on_edges), side // 2] = side % 2
        inner, outer = self.scaled(rng.random((inside, 2))), self.scaled(rim)
        return [inner, self.exact(inner), outer, self.exact(outer)]

    def loss(self, field_at: Callable[[Any], Field], samples: list[Any]) -> Any:
        inner, inner_exact, outer, outer_exact = samples
        edge = field_at(outer)
        misses = [edge(i, "") - outer_exact[:, i] for i in range(outer_exact.shape[1])]
        terms = [*self.residuals(field_at(inner), inner_exact), *misses, *self.edge_residuals(edge)]
        return sum((term * term).mean() for term in terms)


EQUATIONS = {
    "poisson": Equation(bump, poisson),
    "burgers": Equation(front, burgers, x=(-1, 1), edges=3),
    "helmholtz": Equation(plane_wave, helmholtz),
    "kovasznay": Equation(wake, navier_stokes, x=(-0.5, 1), y=(-0.5, 0.5)),
    "plate": Equation(bump, plate, edge_residuals=no_bending),
}
