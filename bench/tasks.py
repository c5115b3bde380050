"""The table's rows for encoders and vision models, beside PyTorch and ONNX Runtime."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial

from measure import HERE, PROA, TUNED_ALLOCATOR, Options, RunFailed, measure, output_of
from table import Comparison, Figures, Row, Timer
from task_peer import BATCH, BATCHES, MODELS, STEPS
from workloads import LEARNING_RATE, LORA_RANK

SPEED = "rows/s"


def inference_rate(command: list[str], environment: dict[str, str] | None = None) -> Figures:
    """From when its lines arrive, a line for each row. The first batch is not timed."""
    with tempfile.TemporaryFile("w+") as log:
        variables = os.environ | (environment or {})
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, env=variables) as child:
            times = [time.perf_counter() for _ in child.stdout or ()]
        if child.returncode != 0 or len(times) != BATCH * BATCHES:
            log.seek(0)
            raise RunFailed(" ".join(log.read().splitlines()[-2:]))
    return {SPEED: BATCH * (BATCHES - 1) / (times[-1] - times[BATCH - 1])}


def training_rate(command: list[str], environment: dict[str, str] | None = None) -> Figures:
    result = measure(command, environment)
    return {SPEED: BATCH / result.step_seconds, "first loss": result.first_loss}


class TaskJob:
    """A model with random weights, and its rows, on disk."""

    def __init__(self, name: str, options: Options) -> None:
        self.name, self.folder, self.options = name, options.work / f"task-{name}", options
        self.model = str(self.folder / "model")
        if not (self.folder / "batches.npz").exists():
            output_of(*self._peer("prepare"))

    def _peer(self, mode: str, setup: str = "") -> list[str]:
        python = self.options.openblas if "openblas" in setup else sys.executable
        return [python, str(HERE / "task_peer.py"), self.name, str(self.folder), mode, setup]

    def predict(self) -> Figures:
        options = ["--json", "--device", "cpu", "--batch-size", str(BATCH)]
        inputs = str(self.folder / MODELS[self.name].inputs)
        return inference_rate([PROA, "predict", self.model, inputs, *options])

    def train(self, **more: str) -> Figures:
        keys = dict(
            model_name_or_path=self.model,
            train_dataset_path=self.folder / "rows.jsonl",
            output_dir=self.folder / "output",
            fine_tuning="full",
            bf16="false",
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
        if MODELS[self.name].lora_targets:
            keys |= dict(fine_tuning="lora", lora_rank=LORA_RANK)
            keys |= dict(freeze_config="freeze_vision freeze_aligner")
        keys |= more
        return training_rate([PROA, "train", "--json", *(f"{k}={v}" for k, v in keys.items())])

    def torch_timers(self, mode: str) -> dict[str, Timer]:
        rate = inference_rate if mode == "inference" else training_rate
        setups = {"PyTorch": ""}
        if self.options.openblas:
            setups["PyTorch on OpenBLAS"] = "openblas"
        if self.options.compiles and MODELS[self.name].lora_targets:
            setups |= {f"{name}, compiled": setup + "+compiled" for name, setup in setups.items()}
        return {
            name: partial(rate, self._peer(mode, setup), TUNED_ALLOCATOR)
            for name, setup in setups.items()
        }

    def onnx(self) -> Figures:
        path = self.folder / "model.onnx"
        if not path.exists():
            output_of(PROA, "export", f"model_name_or_path={self.model}", f"export_path={path}")
        return inference_rate(self._peer("inference", "onnxruntime"), TUNED_ALLOCATOR)


def task_rows(name: str, options: Options) -> Iterator[Row]:
    job, title = TaskJob(name, options), MODELS[name].title
    runs = Comparison({"Proa": job.train, **job.torch_timers("training")}, options.rounds)
    runs.require_agreement("first loss", 1e-3)
    yield runs.row(f"Training {title}, in float32", SPEED)
    if MODELS[name].lora_targets:
        runs.add({"Proa int8": partial(job.train, int8="true")}, options.rounds)
        yield runs.row(f"Training {title}, `int8=true`", SPEED, ours="Proa int8")
    if MODELS[name].inputs:
        timers = {"Proa": job.predict, **job.torch_timers("inference"), "ONNX Runtime": job.onnx}
        yield Comparison(timers, options.rounds).row(f"Running {title}, in float32", SPEED)
