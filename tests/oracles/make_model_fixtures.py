"""Writes tests/fixtures/models: the cases that are named, or else all of them.

Run it with the peers' Python, which `make peers` sets up.
"""

import shutil
import sys
from pathlib import Path

import torch
from transformers import get_scheduler

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from commands import write_rows  # noqa: E402
from model_cases import CONFIGS, FIXTURES  # noqa: E402
from reference_models import write_case  # noqa: E402

PEAK, STEPS = 0.01, 11
# Proa's keys, then transformers' name, warm-up steps and options for the same schedule.
SCHEDULES = [
    ({}, "linear", 0, {}),
    (dict(warmup_steps=3), "linear", 3, {}),
    (dict(warmup_ratio=0.2), "linear", 3, {}),
    (dict(warmup_steps=20), "linear", 20, {}),
    (dict(warmup_steps=2), "cosine", 2, {}),
    (dict(num_cycles=1.5), "cosine", 0, dict(num_cycles=1.5)),
    (dict(lr_scheduler_type="cosine", min_lr=0.002), "cosine_with_min_lr", 0, dict(min_lr=0.002)),
    (dict(warmup_steps=3), "constant", 3, {}),
    (dict(warmup_steps=3), "constant_with_warmup", 3, {}),
    ({}, "polynomial", 0, {}),
    (dict(warmup_steps=2, power=2, lr_end=0.001), "polynomial", 2, dict(power=2, lr_end=0.001)),
]


def schedule_row(keys, name, warmup, options):
    optimizer = torch.optim.SGD([torch.zeros(1)], PEAK)
    schedule = get_scheduler(name, optimizer, warmup, STEPS, options)
    rates = []
    for _ in range(STEPS):
        rates.append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
    keys = dict(lr_scheduler_type=name, learning_rate=PEAK, max_steps=STEPS) | keys
    return dict(keys=keys, rates=rates)


def main():
    torch.set_num_threads(1)
    for seed, name in enumerate(CONFIGS):
        if name in (sys.argv[1:] or CONFIGS):
            shutil.rmtree(FIXTURES / name, ignore_errors=True)
            write_case(FIXTURES / name, name, seed)
    write_rows(FIXTURES / "schedules.jsonl", [schedule_row(*row) for row in SCHEDULES])


if __name__ == "__main__":
    main()
