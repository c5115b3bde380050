"""Times one training iteration of physics-informed networks, beside PyTorch and PaddlePaddle."""

import json
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from measure import HERE, PROA, PROA_PYTHON, TUNED_ALLOCATOR, RunFailed
from physics_step import EQUATIONS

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

    def agrees_with(self, other: "Stepper") -> bool:
        return math.isclose(self.losses[-1], other.losses[-1], rel_tol=1e-4)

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


def paddle_milliseconds(python: str, equation: str, proa: Stepper) -> float:
    """Fourth derivatives need its primitive ops, with which complex gradients are wrong.

    It is timed once, because its process does not last through several rounds of the plate.
    """
    times = []
    for mode in ("eager", "primitives"):
        try:
            stepper = Stepper(python, "paddle", mode, equation, mode)
            if stepper.agrees_with(proa):
                times.append(stepper.milliseconds())
            stepper.close()
        except RunFailed as failure:
            print(f"  PaddlePaddle {failure}", flush=True)
    return min(times, default=math.nan)


def report_physics(work: Path, rounds: int, compiles: bool, openblas: str | None) -> None:
    rows, ratios = [], []
    for equation in EQUATIONS:
        print(f"{equation}:", flush=True)
        proa = Stepper(PROA_PYTHON, "proa", "compiled", equation)
        pytorch = fastest_torch(equation, TORCH_MODES if compiles else TORCH_MODES[:1], openblas)
        if not pytorch.agrees_with(proa):
            raise RunFailed(f"PyTorch has the losses {pytorch.losses}, and Proa {proa.losses}")
        times = [(proa.milliseconds(), pytorch.milliseconds()) for _ in range(rounds)]
        print(*(f"  Proa {a:.1f}, PyTorch {b:.1f} ms" for a, b in times), sep="\n", flush=True)
        proa.close()
        pytorch.close()
        ours, torch = map(median, zip(*times, strict=True))
        paddle = paddle_milliseconds(paddle_python(work), equation, proa)
        ratios.append((torch / ours, paddle / ours))
        rows.append(
            f"| {equation} | {ours:.1f} | {torch:.1f} ({pytorch.name}) | {torch / ours:.2f}x "
            f"| {paddle:.1f} | {paddle / ours:.2f}x |"
        )
    over_torch, over_paddle = (
        math.prod(each) ** (1 / len(each)) for each in zip(*ratios, strict=True)
    )
    print("\n| Equation | Proa ms | PyTorch ms | Speed | PaddlePaddle ms | Speed |")
    print("|---" * 6 + "|", *rows, sep="\n")
    print(f"| Geometric mean | | | {over_torch:.2f}x | | {over_paddle:.2f}x |", flush=True)
