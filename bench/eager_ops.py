"""Times single ops in one framework. Each line read names a row, and its seconds are printed."""

import sys
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from statistics import median
from typing import Any, NamedTuple

import numpy as np

SECONDS_A_TURN = 0.02


class Row(NamedTuple):
    """An expression of the matrices x, y and z (complex), and of a row and a column that fit."""

    shape: tuple[int, int]
    proa: str
    torch: str = ""  # If it is spelt differently.


SPELLINGS = {
    "x + y": ("x + y",),
    "x * row + column": ("x * row + column",),
    "x - column": ("x - column",),
    "relu": ("nn.relu(x)",),
    "clip": ("ops.clip(x, -1, 1)",),
    "exp": ("ops.exp(x)",),
    "sin": ("ops.sin(x)",),
    "gelu": ("nn.gelu(x)",),
    "where": ("ops.where(x > y, x, y)",),
    "cast to bfloat16": ("x.astype(ops.bfloat16)", "x.to(ops.bfloat16)"),
    "softmax": ("nn.softmax(x, -1)",),
    "log_softmax": ("nn.log_softmax(x, -1)",),
    "sum of rows": ("x.sum(1)",),
    "sum of columns": ("x.sum(0)",),
    "max of rows": ("x.max(1)", "x.amax(1)"),
    "min of columns": ("x.min(0)", "x.amin(0)"),
    "argmax": ("x.argmax(1)",),
    "product of rows": ("x.prod(1)",),
    "flip": ("ops.flip(x, (1,))",),
    "transpose": ("x.T", "x.T.contiguous()"),
    "concat": ("ops.concat([x, y], 1)",),
    "cumsum": ("ops.cumsum(x, 1)",),
    "sort": ("ops.sort(x)",),
    "FFT": ("ops.fft.fft(z)",),
    "real FFT": ("ops.fft.rfft(x)",),
    "matmul": ("x @ y",),
}
CHOSEN = {
    (1009, 1009): list(SPELLINGS),
    (4096, 768): ["x + y", "softmax", "sum of columns", "transpose", "FFT"],
    (1, 1 << 20): ["max of rows", "sort", "FFT"],
    (8, 8): ["x + y", "x * row + column", "softmax", "sum of rows", "argmax", "matmul"],
}
ROWS = {
    f"Python: {name}, {shape[0]} x {shape[1]}": Row(shape, *SPELLINGS[name])
    for shape, names in CHOSEN.items()
    for name in names
}


@cache
def operands(shape: tuple[int, int]) -> dict[str, np.ndarray]:
    x, y = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    return {"x": x, "y": y, "z": x + 1j * y, "row": y[0], "column": x[:, :1]}


def prepared(framework: str, row: Row) -> Callable[[], Any]:
    """Returns a function that computes the row's result, and drops it."""
    ops = import_module(framework)
    if framework == "proa":
        functions, code = ops.nn, f"ops.eval({row.proa})"
    else:
        functions, code = ops.nn.functional, row.torch or row.proa
    names = {name: ops.tensor(array) for name, array in operands(row.shape).items()}
    run: Callable[[], Any] = eval(f"lambda: {code}", names | {"ops": ops, "nn": functions})
    return run


def seconds(run: Callable[[], Any]) -> float:
    """The median of a turn's calls, after one that warms up."""
    run()
    times: list[float] = []
    stop = time.perf_counter() + SECONDS_A_TURN
    while (start := time.perf_counter()) < stop or not times:
        run()
        times.append(time.perf_counter() - start)
    return median(times)


if __name__ == "__main__":
    for line in sys.stdin:
        print(seconds(prepared(sys.argv[1], ROWS[line.strip()])), flush=True)
