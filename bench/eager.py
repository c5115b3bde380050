"""Times single, uncompiled ops from Python, beside PyTorch."""

import os
import subprocess
import sys
from pathlib import Path
from statistics import median

from eager_ops import ROWS
from measure import HERE, PROA, TUNED_ALLOCATOR, RunFailed
from physics import PROA_PYTHON

ROUNDS = 5


def start(python: str, framework: str, environment: dict[str, str]) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [python, str(HERE / "eager_ops.py"), framework],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
    )


def seconds(process: subprocess.Popen[str], work: str) -> float:
    assert process.stdout is not None
    print(work, file=process.stdin, flush=True)
    if answer := process.stdout.readline():
        return float(answer)
    raise RunFailed(f"{work}: exit status {process.wait()}")


def rows() -> list[tuple[str, float, str, float]]:
    """Returns the work, Proa's seconds, the peer and its seconds: medians of interleaved runs."""
    threads = os.environ.get("PROA_NUM_THREADS", str(len(os.sched_getaffinity(0))))
    found = []
    with (
        start(PROA_PYTHON, "proa", {"PYTHONPATH": str(Path(PROA).parent / "python")}) as proa,
        start(sys.executable, "torch", TUNED_ALLOCATOR | {"OMP_NUM_THREADS": threads}) as torch,
    ):
        for work in ROWS:
            times = [(seconds(proa, work), seconds(torch, work)) for _ in range(ROUNDS)]
            ours, theirs = map(median, zip(*times, strict=True))
            found.append((work, ours, "PyTorch", theirs))
    return found


if __name__ == "__main__":
    print("| Work | Proa µs | PyTorch µs | Speed |", "|---" * 4 + "|", sep="\n")
    for name, proa_seconds, _, peer_seconds in rows():
        print(
            f"| {name} | {1e6 * proa_seconds:.1f} | {1e6 * peer_seconds:.1f} "
            f"| {peer_seconds / proa_seconds:.2f}x |"
        )
