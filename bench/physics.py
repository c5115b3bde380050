"""Times one training iteration of physics-informed networks, beside PyTorch and PaddlePaddle."""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

from measure import HERE, PROA, TUNED_ALLOCATOR, RunFailed
from physics_step import EQUATIONS

PROA_PYTHON = os.environ.get("PROA_PYTHON", "/usr/bin/python3")
TORCH_MODES = ["eager", "compiled-backward", "compiled-forward"]


class Stepper:
    """A process that has a step ready, and is idle until it is asked for a time."""

    def __init__(
        self, python: str, framework: str, mode: str, equation: str, name: str = ""
    ) -> None:
        self.name = name or framework
        own = (
            {"PYTHONPATH": str(Path(PROA).parent / "python")}
            if framework == "proa"
            else TUNED_ALLOCATOR
        )
        threads = {"OMP_NUM_THREADS": str(len(os.sched_getaffinity(0)))}
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [python, str(HERE / "physics_step.py"), framework, mode, equation],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            bufsize=1,
            env=os.environ | own | threads,
        )
        self.losses: list[float] = json.loads(self._answer())

    def _answer(self) -> str:
        assert self._process.stdout is not None
        if line := self._process.stdout.readline():
            return str(line)
        self._log.seek(0)
        raise RunFailed(f"{self.name}: {' '.join(self._log.read().splitlines()[-2:])}")

    def milliseconds(self) -> float:
        print(file=self._process.stdin)
        return 1000 * float(self._answer())

    def close(self) -> None:
        self._process.communicate()
        self._log.close()


def fastest_torch(equation: str, modes: list[str], openblas: str | None) -> Stepper:
    """Tries each mode, and then the fastest on OpenBLAS."""
    tried: list[tuple[float, str, Stepper]] = []

    def attempt(python: str, mode: str, name: str) -> None:
        stepper = Stepper(python, "torch", mode, equation, name)
        tried.append((stepper.milliseconds(), mode, stepper))
        print(f"  PyTorch {name}: {tried[-1][0]:.1f} ms", flush=True)
        tried.sort(key=lambda each: each[0])

    for mode in modes:
        attempt(sys.executable, mode, mode)
    if openblas:
        attempt(openblas, tried[0][1], f"{tried[0][1]}+openblas")
    for *_, slower in tried[1:]:
        slower.close()
    return tried[0][2]


def paddle_python(work: Path) -> str:
    """PaddlePaddle needs an environment of its own."""
    python = work / "paddle" / "bin" / "python"
    if not list(work.glob("paddle/lib/*/site-packages/paddle")):
        subprocess.check_call([PROA_PYTHON, "-m", "venv", work / "paddle"])
        subprocess.check_call([python, "-m", "pip", "install", "-q", "paddlepaddle"])
    return str(python)


def report_physics(work: Path, rounds: int, compiles: bool, openblas: str | None) -> None:
    rows, ratios = [], []
    for equation in EQUATIONS:
        print(f"{equation}:", flush=True)
        steppers = [
            Stepper(PROA_PYTHON, "proa", "compiled", equation),
            fastest_torch(equation, TORCH_MODES if compiles else TORCH_MODES[:1], openblas),
            Stepper(paddle_python(work), "paddle", "eager", equation),
        ]
        for peer in steppers[1:]:
            if not math.isclose(peer.losses[-1], steppers[0].losses[-1], rel_tol=1e-4):
                raise RunFailed(
                    f"{peer.name} has the losses {peer.losses}, and Proa {steppers[0].losses}"
                )
        times = [[stepper.milliseconds() for stepper in steppers] for _ in range(rounds)]
        print(
            *(f"  Proa {a:.1f}, PyTorch {b:.1f}, PaddlePaddle {c:.1f} ms" for a, b, c in times),
            sep="\n",
        )
        ours, torch, paddle = map(median, zip(*times, strict=True))
        ratios.append((torch / ours, paddle / ours))
        rows.append(
            f"| {equation} | {ours:.1f} | {torch:.1f} ({steppers[1].name}) | {torch / ours:.2f}x "
            f"| {paddle:.1f} | {paddle / ours:.2f}x |"
        )
        for stepper in steppers:
            stepper.close()
    over_torch, over_paddle = map(geometric_mean, zip(*ratios, strict=True))
    print("\n| Equation | Proa ms | PyTorch ms | Speed | PaddlePaddle ms | Speed |")
    print("|---" * 6 + "|", *rows, sep="\n")
    print(f"| Geometric mean | | | {over_torch:.2f}x | | {over_paddle:.2f}x |", flush=True)
