"""Times ready models in training and inference, beside PyTorch and ONNX Runtime."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from measure import HERE, PROA, TUNED_ALLOCATOR, RunFailed, measure
from task_peer import BATCH, BATCHES, MODELS, STEPS
from workloads import LEARNING_RATE

Timer = Callable[[], float]  # One run, in rows a second.


def inference_rate(command: list[str], environment: dict[str, str] | None = None) -> float:
    """From when its lines arrive, a line for each row. The first two batches are not timed."""
    with tempfile.TemporaryFile("w+") as log:
        variables = os.environ | (environment or {})
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=variables) as child:
            times = [time.perf_counter() for _ in child.stdout or ()]
        if child.returncode != 0 or len(times) != BATCH * BATCHES:
            log.seek(0)
            raise RunFailed(" ".join(log.read().splitlines()[-2:]))
    return BATCH * (BATCHES - 2) / (times[-1] - times[2 * BATCH - 1])


class TaskJob:
    """A model with random weights, and its rows, on disk."""

    def __init__(self, name: str, work: Path, openblas: str | None) -> None:
        self.name, self.folder, self.openblas = name, work / f"task-{name}", openblas
        self.model = str(self.folder / "model")
        self.losses: list[float] = []
        if not (self.folder / "batches.npz").exists():
            subprocess.check_call(self._peer("prepare"))

    def _peer(self, mode: str, setup: str = "") -> list[str]:
        python = self.openblas if self.openblas and "openblas" in setup else sys.executable
        return [python, str(HERE / "task_peer.py"), self.name, str(self.folder), mode, setup]

    def _training_rate(self, command: list[str], environment: dict[str, str]) -> float:
        result = measure(command, environment)
        self.losses.append(result.first_loss)
        if not math.isclose(result.first_loss, self.losses[0], rel_tol=1e-3):
            raise RunFailed(f"the first steps' losses differ: {self.losses}")
        return result.tokens_per_second / MODELS[self.name].tokens

    def proa(self, mode: str) -> float:
        if mode == "inference":
            options = ["--json", "--device", "cpu", "--batch-size", str(BATCH)]
            inputs = str(self.folder / MODELS[self.name].inputs)
            return inference_rate([PROA, "predict", self.model, inputs, *options])
        keys = dict(
            model_name_or_path=self.model,
            train_dataset_path=self.folder / "rows.jsonl",
            output_dir=self.folder / "output",
            per_device_train_batch_size=BATCH,
            max_steps=STEPS,
            learning_rate=LEARNING_RATE,
            lr_scheduler_type="constant",
            random_shuffle="false",
            augment="false",
            logging_steps=1,
            overwrite_output_dir="true",
            device="cpu",
        )
        recipe = [f"{key}={value}" for key, value in keys.items()]
        return self._training_rate([PROA, "train", "--json", *recipe], {})

    def peer(self, mode: str, setup: str) -> float:
        timer = inference_rate if mode == "inference" else self._training_rate
        return timer(self._peer(mode, setup), TUNED_ALLOCATOR)

    def export(self) -> bool:
        path = self.folder / "model.onnx"
        path.unlink(missing_ok=True)
        keys = [f"model_name_or_path={self.model}", "export_format=onnx", f"export_path={path}"]
        return subprocess.run([PROA, "export", *keys]).returncode == 0


def compare(job: TaskJob, mode: str, rounds: int, compiles: bool) -> str:
    print(f"{job.name}, {mode}:", flush=True)
    tried: dict[str, float] = {}

    def attempt(setup: str) -> str:
        tried[setup] = job.peer(mode, setup)
        print(f"  PyTorch {setup}: {tried[setup]:.2f} rows/s", flush=True)
        return max(tried, key=tried.__getitem__)

    best = attempt("eager")
    if job.openblas:
        best = attempt("eager+openblas")
    if compiles:
        best = attempt(best.replace("eager", "compile"))
    timers: list[Timer] = [partial(job.proa, mode), partial(job.peer, mode, best)]
    if mode == "inference" and job.export():
        timers.append(partial(job.peer, mode, "onnxruntime"))
    rates = [[timer() for timer in timers] for _ in range(rounds)]
    print(*("  " + ", ".join(f"{rate:.2f}" for rate in each) for each in rates), sep="\n")
    ours, torch, *onnx = map(median, zip(*rates, strict=True))
    beside = f"{onnx[0]:.2f} | {ours / onnx[0]:.2f}x" if onnx else "n/a | n/a"
    pytorch = f"{torch:.2f} ({best}) | {ours / torch:.2f}x"
    return f"| {job.name}, {mode} | {ours:.2f} | {pytorch} | {beside} |"


def report_tasks(work: Path, rounds: int, compiles: bool, openblas: str | None) -> None:
    jobs = [TaskJob(name, work, openblas) for name in MODELS]
    modes = ("training", "inference")
    rows = [compare(job, mode, rounds, compiles) for job in jobs for mode in modes]
    print("\n| Workload | Proa rows/s | PyTorch rows/s | Speed | ONNX Runtime rows/s | Speed |")
    print("|---" * 6 + "|", *rows, sep="\n", flush=True)
