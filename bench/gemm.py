"""Proa's matrix product beside OpenBLAS, oneDNN and PyTorch's own BLAS."""

import ctypes
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from measure import kernel_rate

# Rows, depth, columns, and which operands are transposed.
PRODUCTS = [
    (2048, 576, 1536, "NT"),
    (512, 576, 1536, "NT"),
    (512, 1536, 576, "NN"),
    (1536, 512, 576, "TN"),
    (256, 576, 49152, "NT"),
    (512, 576, 16, "NT"),
    (16, 512, 576, "TN"),
]
ROW_MAJOR, AS_IS, TRANSPOSED = 101, 111, 112


def rate(call: Callable[[], object], flops: int) -> float:
    """The median over half a second, as bench/kernels.cpp takes it."""
    seconds = []
    end = time.perf_counter() + 0.5
    while (start := time.perf_counter()) < end:
        call()
        seconds.append(time.perf_counter() - start)
    time.sleep(0.3)  # Lets the library's threads stop spinning.
    return flops / median(seconds) / 1e9


def rivals(m: int, k: int, n: int, layout: str) -> dict[str, Callable[[], float]]:
    import scipy_openblas32
    import torch

    a = torch.rand(k, m).T if layout[0] == "T" else torch.rand(m, k)
    b = torch.rand(n, k).T if layout[1] == "T" else torch.rand(k, n)
    out = torch.empty(m, n)
    library = next(Path(scipy_openblas32.get_lib_dir()).glob("libscipy_openblas*"))
    sgemm = ctypes.CDLL(str(library)).scipy_cblas_sgemm
    pointers = [ctypes.c_void_p(x.data_ptr()) for x in (a, b, out)]
    flips = [TRANSPOSED if letter == "T" else AS_IS for letter in layout]
    operands = (pointers[0], max(a.stride()), pointers[1], max(b.stride()))
    arguments = (
        ROW_MAJOR,
        *flips,
        m,
        n,
        k,
        ctypes.c_float(1),
        *operands,
        ctypes.c_float(0),
        pointers[2],
        n,
    )
    a16, b16 = a.bfloat16(), b.bfloat16()  # Converted beforehand; Proa converts as it packs.
    flops = 2 * m * k * n
    return {
        "Proa": lambda: kernel_rate("gemm", m, k, n, layout),
        "OpenBLAS": lambda: rate(lambda: sgemm(*arguments), flops),
        "oneDNN": lambda: rate(
            lambda: torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], ""), flops
        ),
        "PyTorch": lambda: rate(lambda: torch.mm(a, b, out=out), flops),
        "Proa bf16": lambda: kernel_rate("gemm", m, k, n, layout, "bf16"),
        "oneDNN bf16": lambda: rate(lambda: torch.mm(a16, b16), flops),
    }


def compare_gemm(rounds: int) -> None:
    print(f"\nGFLOP/s; the fp32 FMA peak is {kernel_rate('peak'):.0f}")
    for product in PRODUCTS:
        timers = rivals(*product)
        if product == PRODUCTS[0]:
            print("| Product | " + " | ".join(timers) + " |\n" + "|---" * (len(timers) + 1) + "|")
        runs = [[timer() for timer in timers.values()] for _ in range(rounds)]
        rates = " | ".join(f"{median(column):.0f}" for column in zip(*runs, strict=True))
        print("| {} x {} x {} {} |".format(*product), rates, "|", flush=True)
