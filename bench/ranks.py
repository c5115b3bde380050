"""One rank against two, each with one thread, for Proa and for PyTorch's DDP."""

import statistics
from collections.abc import Callable

from measure import PROA, Job, measure


def proa_rate(job: Job, ranks: int) -> float:
    keys = [f"nproc={ranks}", f"per_device_train_batch_size={job.workload.rows // ranks}"]
    command = [PROA, "train", "--json", *job.recipe(), *keys, f"max_steps={job.workload.steps}"]
    return measure(command, {"PROA_NUM_THREADS": "1"}).tokens_per_second


def report_ranks(job: Job, setup: str, rounds: int) -> None:
    """The global batch is the same for one rank and for two."""
    trainers: dict[str, Callable[[int], float]] = {
        "Proa": lambda ranks: proa_rate(job, ranks),
        f"PyTorch DDP, {setup}": lambda ranks: job.torch(setup, ranks).tokens_per_second,
    }
    rates: dict[str, list[tuple[float, float]]] = {name: [] for name in trainers}
    for _ in range(rounds):
        for name, rate in trainers.items():
            rates[name].append((rate(1), rate(2)))
    print(f"\n| {job.name} | One rank, tokens/s | Two ranks | Of twice one |\n|---|---|---|---|")
    for name, pairs in rates.items():
        one, two = (statistics.median(each) for each in zip(*pairs, strict=True))
        share = statistics.median(second / first / 2 for first, second in pairs)
        print(f"| {name} | {one:.0f} | {two:.0f} | {share:.0%} |", flush=True)
