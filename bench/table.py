"""Interleaved runs of Proa and its peers, and the table of their medians."""

import math
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median

from measure import RunFailed

Figures = dict[str, float]  # What one run measured, by unit or by a name of its own.
Timer = Callable[[], Figures]

COSTS = ("s", "ms", "µs", "GiB")  # In the other units, more is better.
FAILURES = (RunFailed, subprocess.CalledProcessError, OSError)


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    ours: float | None
    peer: str
    theirs: float | None

    @property
    def ratio(self) -> float:
        """Above 1 where Proa is ahead. An untimed row sorts last."""
        if self.ours is None or self.theirs is None:
            return math.inf
        return self.theirs / self.ours if self.unit in COSTS else self.ours / self.theirs

    def __str__(self) -> str:
        ours, theirs = (
            "not timed" if figure is None else f"{float(f'{figure:.3g}'):,g} {self.unit}"
            for figure in (self.ours, self.theirs)
        )
        ratio = f"{self.ratio:.2f}x" if math.isfinite(self.ratio) else ""
        return f"| {self.work} | {ours} | {self.peer} | {theirs} | {ratio} |"


def as_table(rows: Iterable[Row]) -> str:
    """The worst row comes first."""
    head = ["| Work | Proa | Best peer | Its figure | Ratio |", "|---" * 5 + "|"]
    return "\n".join([*head, *map(str, sorted(rows, key=lambda row: row.ratio))])


class Comparison:
    """Runs the timers in turn, for several rounds. One that fails is reported and left out.

    The names of Proa's own timers start with "Proa", and the others are its peers.
    """

    def __init__(self, timers: dict[str, Timer], rounds: int) -> None:
        self.names: list[str] = []
        self.runs: dict[str, list[Figures]] = {}
        self.add(timers, rounds)

    def add(self, timers: dict[str, Timer], rounds: int) -> None:
        self.names += timers
        self.runs |= {name: [] for name in timers}
        for _ in range(rounds):
            for name in filter(self.runs.__contains__, timers):
                try:
                    figures = timers[name]()
                except FAILURES as failure:
                    log(f"  {name} failed: {failure}")
                    del self.runs[name]
                    continue
                self.runs[name].append(figures)
                log(f"  {name}: " + ", ".join(f"{x:.4g} {key}" for key, x in figures.items()))

    def median(self, name: str, key: str) -> float | None:
        figures = [run[key] for run in self.runs.get(name, []) if key in run]
        return median(figures) if figures else None

    def require_agreement(self, key: str, tolerance: float) -> None:
        """Shows that Proa's plain run and its peers did the same work."""
        found = {name: self.median(name, key) for name in ["Proa", *self.peers()]}
        figures = [figure for figure in found.values() if figure is not None]
        if not all(math.isclose(figure, figures[0], rel_tol=tolerance) for figure in figures):
            raise RunFailed(f"the {key} differs: {found}")

    def peers(self) -> list[str]:
        return [name for name in self.names if not name.startswith("Proa")]

    def row(
        self, work: str, unit: str, key: str = "", ours: str = "Proa", peers: Iterable[str] = ()
    ) -> Row:
        """Sets `ours` beside the best of `peers`, which by default are all."""
        names, key = list(peers) or self.peers(), key or unit
        figure = self.median(ours, key)
        timed = {name: each for name in names if (each := self.median(name, key)) is not None}
        if not timed:
            return Row(work, unit, figure, " or ".join(names), None)
        best = (min if unit in COSTS else max)(timed, key=timed.__getitem__)
        missing = "".join(f"; {name} was not timed" for name in names if name not in self.runs)
        return Row(work, unit, figure, best + missing, timed[best])
