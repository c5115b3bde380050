"""Runs Proa or a peer as a process of its own."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from workloads import (
    ALL_WORKLOADS,
    LEARNING_RATE,
    LORA_RANK,
    model_folder,
    reward_model_folder,
    write_data,
)

HERE = Path(__file__).resolve().parent
BUNDLED = HERE.parent / "bin/proa"
PROA = os.environ.get("PROA", str(BUNDLED) if BUNDLED.exists() else "build/proa")
PROA_PYTHON = os.environ.get("PROA_PYTHON", "/usr/bin/python3")  # The package was built for it.
WORK = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "proa" / "bench"
GIB = 1 << 30

# Keeps glibc from returning each freed activation to the system.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(64 * GIB)}


# OpenBLAS does not recognize every CPU that has AVX-512, and then runs at half speed.
if "avx512f" in Path("/proc/cpuinfo").read_text():
    os.environ.setdefault("OPENBLAS_CORETYPE", "SkylakeX")


class RunFailed(Exception):
    pass


@dataclass(frozen=True)
class Options:
    """The flags of bench/run.py."""

    rounds: int
    gsm8k: Path | None
    setup: str
    compiles: bool
    openblas: str
    paddle: str
    work: Path


@dataclass(frozen=True)
class Result:
    tokens_per_second: float
    step_seconds: float
    peak_bytes: int  # Resident, with mapped files and the final save.
    first_loss: float


def failure(status: int, log: str) -> RunFailed:
    return RunFailed(f"exit status {status}: {' '.join(log.strip().splitlines()[-2:])}")


def output_of(*command: str | Path, environment: dict[str, str] | None = None) -> str:
    variables = os.environ | (environment or {})
    done = subprocess.run(command, capture_output=True, text=True, env=variables)
    if done.returncode != 0:
        raise failure(done.returncode, done.stderr)
    return done.stdout


def lines_of(
    command: list[str], environment: dict[str, str] | None = None
) -> tuple[list[dict[str, float]], int]:
    """The lines of JSON that a command prints, and its peak resident bytes."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(
            command, stdout=out, stderr=log, env=os.environ | (environment or {})
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        out.seek(0)
        log.seek(0)
        if child.returncode != 0:
            raise failure(child.returncode, log.read())
        return [json.loads(line) for line in out if line.startswith('{"')], usage.ru_maxrss * 1024


def measure(command: list[str], environment: dict[str, str] | None = None) -> Result:
    steps, peak_bytes = lines_of(command, environment)
    tokens = sum(step["tokens"] for step in steps[1:])
    seconds = sum(step["step_seconds"] for step in steps[1:])
    return Result(tokens / seconds, seconds / len(steps[1:]), peak_bytes, steps[0]["loss"])


def kernel_rate(*arguments: str | int) -> float:
    """GFLOP/s or GB/s, from bench/kernels.cpp."""
    return float(subprocess.check_output([f"{PROA}_bench", *map(str, arguments)]))


class Job:
    """A workload with its model and data on disk."""

    def __init__(self, name: str, work: Path, gsm8k: Path | None = None) -> None:
        self.name = name
        self.workload = ALL_WORKLOADS[name]
        folder_of = reward_model_folder if self.workload.stage == "RM" else model_folder
        self.model = folder_of(self.workload.shape, work)
        self.data = work / f"{name}.jsonl"
        self.work = work
        self.openblas_python = ""
        write_data(self.workload, self.data, PROA, gsm8k)

    def recipe(self) -> list[str]:
        bf16 = self.workload.bf16
        return [
            f"model_name_or_path={self.model}",
            f"train_dataset_path={self.data}",
            f"output_dir={self.work / 'proa-output'}",
            f"stage={self.workload.stage}",
            f"fine_tuning={self.workload.method}",
            f"lora_rank={LORA_RANK}",
            f"per_device_train_batch_size={self.workload.rows}",
            f"learning_rate={LEARNING_RATE}",
            *([] if bf16 is None else [f"bf16={str(bf16).lower()}"]),
            f"weight_quantize_algo={'nf4' if self.workload.nf4 else 'none'}",
            "lr_scheduler_type=constant",
            "random_shuffle=false",
            "logging_steps=1",
            "overwrite_output_dir=true",
            "data_cache=off",
        ]

    def proa(self, *keys: str) -> Result:
        return measure([PROA, "train", "--json", *self.recipe(), *keys])

    def plan(self, *keys: str) -> dict[str, float]:
        command = [PROA, "plan", "--json", *self.recipe(), *keys]
        plan: dict[str, float] = json.loads(
            subprocess.check_output(command, stderr=subprocess.DEVNULL)
        )
        return plan

    def torch(self, setup: str, ranks: int = 0) -> Result:
        """With `ranks`, each has one thread, and several use DistributedDataParallel."""
        python = self.openblas_python if "openblas" in setup else sys.executable
        peer = "trl_peer.py" if self.workload.has_preferences else "torch_peer.py"
        command = [python, str(HERE / peer), *self._peer_arguments(), setup]
        environment = TUNED_ALLOCATOR if "tuned" in setup else {}
        if ranks > 0:
            threads = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
            environment = environment | dict.fromkeys(threads, "1") | {"GLOO_SOCKET_IFNAME": "lo"}
        if ranks > 1:
            launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
            command[1:1] = [*launcher, f"--nproc-per-node={ranks}"]
        return measure(command, environment)

    def paddle(self, python: str) -> Result:
        threads = str(len(os.sched_getaffinity(0)))
        command = [python, str(HERE / "paddle_peer.py"), *self._peer_arguments()]
        return measure(command, {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads})

    def _peer_arguments(self) -> list[str]:
        return [self.name, str(self.model), str(self.data), str(self.work / "peer-output")]
