"""A Fourier neural operator learns what Burgers' equation does to any smooth periodic wave."""

import argparse
from pathlib import Path

import numpy as np
from equations import Array

import proa
from proa import Tensor, nn

VISCOSITY, TIME = 0.03, 0.2


def waves(count: int, points: int, seed: int) -> tuple[Array, Array]:
    """Random waves on [0, 1), and the exact ones at TIME, by Cole and Hopf's transformation."""
    k = 2 * np.pi * np.fft.rfftfreq(points, 1 / points)
    spectrum = np.zeros((count, len(k)), complex)
    weights = np.random.default_rng(seed).normal(size=(count, 4, 2)) @ [1, 1j]
    spectrum[:, 1:5] = weights * points * 0.15 / np.arange(1, 5)
    potential = np.fft.irfft(spectrum / (1j * np.maximum(k, 1)))
    heat = np.fft.rfft(np.exp(-potential / (2 * VISCOSITY))) * np.exp(-VISCOSITY * k**2 * TIME)
    later = -2 * VISCOSITY * np.fft.irfft(1j * k * heat) / np.fft.irfft(heat)
    return np.fft.irfft(spectrum).astype(np.float32), later.astype(np.float32)


class FourierLayer(nn.Module):
    """Mixes the channels of [batch, points, channels]: at each point, and at each low frequency."""

    def __init__(self, width: int, modes: int) -> None:
        self.local = nn.Linear(width, width)
        self.weight = nn.Parameter(
            nn.initial_weight((modes, width, width), width**2, proa.complex64)
        )

    def forward(self, x: Tensor) -> Tensor:
        low = proa.fft.rfft(x, axis=1)[:, : len(self.weight)]
        mixed = proa.fft.irfft(proa.einsum("bki,kio->bko", low, self.weight), x.shape[1], axis=1)
        return nn.gelu(mixed + self.local(x))


def operator(width: int = 16, modes: int = 10) -> nn.Sequential:
    layers = [FourierLayer(width, modes) for _ in range(3)]
    lift, project = nn.Linear(1, width), nn.Linear(width, 1)
    return nn.Sequential(lambda u: u[..., None], lift, *layers, project, lambda u: u[..., 0])


def fit(steps: int) -> nn.Sequential:
    before, after = map(proa.tensor, waves(1000, 64, seed=0))
    model = operator()
    optimizer = proa.optim.Adam(model, lr=1e-2, schedule=proa.optim.cosine_schedule(steps, 20))

    @proa.compile
    def step() -> Tensor:
        rows = proa.random.integers(16, 0, len(before))
        return optimizer.minimize(lambda: nn.mse_loss(model(before[rows]), after[rows]))

    for _ in range(steps):
        step()
    return model


def plot(before: Array, after: Array, found: Array, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.2), layout="constrained")
    x = np.arange(before.shape[1]) / before.shape[1]
    for i, axes in enumerate(figure.subplots(1, 3, squeeze=False)[0]):
        axes.plot(x, before[i], color="silver", label="at first")
        axes.plot(x, after[i], label="later, exact")
        axes.plot(x, found[i], "--", label="later, learned")
    axes.legend()
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--output", type=Path, default=Path(), help="for the plot and the program")
    options = parser.parse_args()

    model = fit(options.steps)
    before, after = waves(100, 256, seed=1)  # Unseen, and on a grid four times as fine.
    found = model(before).numpy()
    print(f"relative L2 error: {np.linalg.norm(found - after) / np.linalg.norm(after):.2e}")

    options.output.mkdir(parents=True, exist_ok=True)
    plot(before, after, found, options.output / "fourier_operator.png")
    proa.save_program(options.output / "fourier_operator.proa", model, before)


if __name__ == "__main__":
    main()
