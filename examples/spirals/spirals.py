"""A custom model learns to tell three spirals apart. spirals.cpp is the same program in C++."""

import sys
from pathlib import Path

import proa
from proa import Tensor, nn

ARMS, WIDTH, STEPS = 3, 32, 400


def spirals(count: int) -> tuple[Tensor, Tensor]:
    arms = proa.arange(count) % ARMS
    radius = proa.random.uniform(count, 0.1, 1)
    angle = radius * 6 + arms * (2 * proa.pi / ARMS) + proa.random.normal(count, 0, 0.15)
    return proa.stack([radius * proa.cos(angle), radius * proa.sin(angle)], 1), arms


class Classifier(nn.Module):
    def __init__(self) -> None:
        self.enter = nn.Linear(2, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.leave = nn.Linear(WIDTH, ARMS)

    def forward(self, points: Tensor) -> Tensor:
        x = nn.gelu(self.enter(points))
        return self.leave.forward(x + nn.gelu(self.mix(self.norm(x))))


def fit() -> Classifier:
    model = Classifier()
    optimizer = proa.optim.AdamW(model, lr=0.02, schedule=proa.optim.cosine_schedule(STEPS))

    @proa.compile
    def step(points: Tensor, arms: Tensor) -> Tensor:
        return optimizer.minimize(lambda: nn.cross_entropy(model(points), arms))

    for _ in range(STEPS):
        step(*spirals(96))
    return model


def main() -> None:
    from matplotlib.figure import Figure

    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    model = fit()
    points, arms = spirals(900)
    guesses = model(points).argmax(1)
    print(f"accuracy: {(guesses == arms).mean():.3f}")

    folder.mkdir(parents=True, exist_ok=True)
    figure = Figure(figsize=(5, 5))
    figure.add_subplot().scatter(points[:, 0].numpy(), points[:, 1].numpy(), 8, guesses.numpy())
    figure.savefig(folder / "spirals.png")
    proa.save_program(folder / "spirals.proa", model, points)


if __name__ == "__main__":
    main()
