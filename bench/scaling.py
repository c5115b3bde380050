"""Proa's peak memory against the length of a row and the number of steps."""

import json

from measure import GIB, Job
from workloads import Workload, random_rows


def measure_scaling(job: Job) -> None:
    data = job.work / "scaling.jsonl"

    def peak(lengths: list[int], steps: int) -> str:
        rows = [
            random_rows(Workload(job.workload.shape, "", 1, length), 1)[0] for length in lengths
        ]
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
