"""Measurements of Proa alone: each pass's gain, and memory against length and steps."""

import json
from statistics import median

from measure import GIB, Job, Result
from workloads import Workload, random_rows

PASSES = [
    "simplify",
    "fold_constants",
    "share_subexpressions",
    "dead_code",
    "merge_forward",
    "accumulate",
    "join_products",
    "recompute",
    "fuse",
    "in_place",
    "reuse_memory",
]


def measure_passes(job: Job, rounds: int) -> None:
    """Steps of one row, each setting in turn, so that drift falls on all alike."""
    keys = ["per_device_train_batch_size=1", "max_steps=4"]
    runs: dict[str, list[Result]] = {name: [] for name in ["", *PASSES]}
    for _ in range(rounds):
        for name, results in runs.items():
            results.append(job.proa(*keys, f"disable_passes={name}"))
    speed = {name: median(run.tokens_per_second for run in runs[name]) for name in runs}
    print("\n| Without | Time | Peak GiB |\n|---|---|---|")
    for name, results in runs.items():
        print(
            f"| {name or '(none)'} | {speed[''] / speed[name] - 1:+.1%} "
            f"| {results[0].peak_bytes / GIB:.2f} |",
            flush=True,
        )


def measure_scaling(job: Job) -> None:
    data = job.work / "scaling.jsonl"

    def peak(lengths: list[int], steps: int) -> str:
        rows = [random_rows(Workload("", "", 1, length), 1)[0] for length in lengths]
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        keys = [
            f"train_dataset_path={data}",
            "per_device_train_batch_size=1",
            "max_seq_len=8192",
            f"max_steps={steps}",
        ]
        return (
            f"{job.proa(*keys).peak_bytes / GIB:.3f} | {job.plan(*keys)['peak_memory'] / GIB:.3f}"
        )

    print("\n| Row | Steps | Peak GiB | Planned |\n|---|---|---|---|")
    for length in (512, 1024, 2048, 4096):
        print(f"| {length} | 2 | {peak([length], 2)} |", flush=True)
    for steps in (20, 1000):
        print(f"| 8 to 64 | {steps} | {peak(list(range(8, 65, 4)), steps)} |", flush=True)
