"""How long a checkpoint stops training, in the background and otherwise."""

import json
import statistics
import subprocess
import time

from measure import PROA, Job

STEPS, PERIOD = 7, 2


def stalls(job: Job, is_async: bool) -> tuple[list[float], float]:
    """The time between two steps that neither accounts for, at each save; and a step's time."""
    keys = [f"max_steps={STEPS}", f"save_steps={PERIOD}", "save_total_limit=1"]
    command = [PROA, "train", "--json", *job.recipe(), *keys, f"async_save={is_async}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        assert run.stdout is not None
        steps = [(time.perf_counter(), json.loads(line)["step_seconds"]) for line in run.stdout]
    gaps = [steps[i][0] - steps[i][1] - steps[i - 1][0] for i in range(PERIOD, STEPS, PERIOD)]
    return gaps, statistics.mean(seconds for _, seconds in steps[PERIOD:])


def report_saves(job: Job, rounds: int) -> None:
    found: dict[bool, list[tuple[list[float], float]]] = {False: [], True: []}
    for _ in range(rounds):
        for is_async, runs in found.items():
            runs.append(stalls(job, is_async))
    print(f"\n| {job.name} | First save, s | Later saves, s | A step, s |\n|---|---|---|---|")
    for is_async, runs in found.items():
        first = statistics.median(gaps[0] for gaps, _ in runs)
        later = statistics.median(gap for gaps, _ in runs for gap in gaps[1:])
        step = statistics.median(seconds for _, seconds in runs)
        print(f"| async_save={is_async} | {first:.2f} | {later:.2f} | {step:.2f} |", flush=True)
