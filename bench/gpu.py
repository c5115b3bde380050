"""Times Proa on a GPU beside PyTorch, both in bfloat16. docs/performance.md has the method."""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path
from statistics import median

from measure import HERE, PROA, WORK, Job, Result, RunFailed, measure
from run import fastest_of, useful_flops_per_token
from workloads import GPU_WORKLOADS

SETUPS = "autocast,masters,autocast+compiled,masters+compiled"
UNTIMED_STEPS = 3  # Compilation, allocation and the clock's ramp.

# NVIDIA's figures in TFLOP/s for dense bfloat16 with float32 sums, by the card's exact name.
PEAKS = {
    "NVIDIA A10": 125,
    "NVIDIA A100 80GB PCIe": 312,
    "NVIDIA A100-PCIE-40GB": 312,
    "NVIDIA A100-SXM4-40GB": 312,
    "NVIDIA A100-SXM4-80GB": 312,
    "NVIDIA A40": 150,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H200": 989,
    "NVIDIA L4": 121,
    "NVIDIA L40S": 362,
}


def card_of(device: str) -> str:
    name = device if ":" in device else f"{device}:0"
    for line in subprocess.check_output([PROA, "devices", "--json"], text=True).splitlines():
        if (found := json.loads(line))["device"] == name:
            return str(found["description"]).split(",")[0]
    raise RunFailed(f"there is no device {name}; see proa devices")


def require_torch_on(device: str) -> None:
    """In a child, so that this process holds nothing on the card."""
    probe = f"import torch; torch.ones(1, device={device!r}).sum().item()"
    result = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True)
    if result.returncode != 0:
        cause = result.stderr.strip().rpartition("\n")[2]
        raise RunFailed(f"the PyTorch of {sys.executable} cannot use {device}: {cause}")


def time_proa(job: Job, options: argparse.Namespace) -> Result:
    keys = [*job.recipe(), f"device={options.device}", "fp16_opt_level=O2"]
    return measure([PROA, "train", "--json", *keys], untimed=UNTIMED_STEPS)


def time_torch(job: Job, setup: str, options: argparse.Namespace) -> Result:
    arguments = [job.name, str(job.model), str(job.data), options.torch_device, setup]
    return measure([sys.executable, str(HERE / "gpu_peer.py"), *arguments], untimed=UNTIMED_STEPS)


def fastest_setup(job: Job, options: argparse.Namespace) -> str:
    setups: list[str] = options.setups.split(",")
    if len(setups) == 1:
        return setups[0]
    results = {}
    for setup in setups:
        try:
            results[setup] = time_torch(job, setup, options)
            print(f"  PyTorch {setup}: {results[setup].tokens_per_second:.0f} tokens/s", flush=True)
        except RunFailed as failure:
            print(f"  PyTorch {setup}: {failure}", flush=True)
    if not results:
        raise RunFailed(f"PyTorch cannot run {job.name} in any set-up")
    return fastest_of(results)


def compare(job: Job, options: argparse.Namespace) -> str:
    """Returns the workload's row of the summary."""
    print(f"{job.name}: {job.workload}", flush=True)
    best = fastest_setup(job, options)
    rounds = [
        (time_proa(job, options), time_torch(job, best, options)) for _ in range(options.rounds)
    ]
    for ours_once, theirs_once in rounds:
        speeds = f"{ours_once.tokens_per_second:.0f} and {theirs_once.tokens_per_second:.0f}"
        print(f"  Proa and PyTorch: {speeds} tokens/s", flush=True)
    losses = [run.first_loss for run in rounds[0]]
    if not math.isclose(losses[0], losses[1], rel_tol=1e-2):
        raise RunFailed(f"the first losses differ: {losses}")
    ours, theirs = (median(runs[side].tokens_per_second for runs in rounds) for side in (0, 1))
    flops = useful_flops_per_token(job)
    shares = [
        f"{speed * flops / 1e12 / options.peak:.0%}" if options.peak else "unknown"
        for speed in (ours, theirs)
    ]
    return (
        f"| {job.name} | {ours:.0f} | {theirs:.0f} ({best}) | {ours / theirs:.2f}x "
        f"| {shares[0]} | {shares[1]} |"
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(GPU_WORKLOADS)}")
    parser.add_argument("--device", default="cuda", help="Proa's")
    parser.add_argument("--torch-device", help="by default the same if that is CUDA, else cpu")
    parser.add_argument("--peak", type=float, help="the card's dense bfloat16 TFLOP/s")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--setups", default=SETUPS, help="PyTorch's, of which the fastest is timed")
    parser.add_argument("--work", type=Path, default=WORK, help="for models and outputs")
    options = parser.parse_args()
    options.names = options.names or ["gpu-lora", "gpu-full", "gpu-long"]
    if unknown := set(options.names) - set(GPU_WORKLOADS):
        parser.error(f"unknown: {', '.join(unknown)}")
    if not options.torch_device:
        options.torch_device = options.device if options.device.startswith("cuda") else "cpu"
    return options


def main() -> None:
    options = parse_options()
    card = card_of(options.device)
    require_torch_on(options.torch_device)
    options.peak = options.peak or PEAKS.get(card)
    peak = f"a peak of {options.peak:g} TFLOP/s" if options.peak else "an unknown peak; give --peak"
    print(f"Proa on {card}, with {peak}. PyTorch on {options.torch_device}.", flush=True)
    options.work.mkdir(parents=True, exist_ok=True)
    rows = [compare(Job(name, options.work), options) for name in options.names]
    print(
        "\n| Workload | Proa tokens/s | PyTorch tokens/s | Speed | Proa's share of peak "
        "| PyTorch's |"
    )
    print("|---" * 6 + "|", *rows, sep="\n")


if __name__ == "__main__":
    try:
        main()
    except RunFailed as failure:
        sys.exit(f"error: {failure}")
