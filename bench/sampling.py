"""The table's rows for GRPO and distillation, on SmolLM2 with LoRA and on rows of GSM8K."""

import json
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import GIB, HERE, PROA, TUNED_ALLOCATOR, Options, RunFailed, lines_of
from table import Comparison, Figures, Row, Timer
from workloads import LEARNING_RATE, LORA_RANK, model_folder

# Both trainers take these under the same names. The second of two steps is timed.
STAGES: dict[str, dict[str, int | float]] = {
    "GRPO": {"per_device_train_batch_size": 32, "num_generations": 8, "max_completion_length": 128},
    "KD": {"per_device_train_batch_size": 8, "beta": 0, "lmbda": 0, "temperature": 1},
}
TITLES = {
    "GRPO": "GRPO, SmolLM2-135M on 4 x 8 completions of GSM8K",
    "KD": "Distilling SmolLM2-360M into 135M on 8 rows of GSM8K",
}
# TRL's set-ups, as the rows in a micro-batch and further options.
SETUPS = {"GRPO": ["2+tuned"], "KD": ["1+tuned"]}
SPEED = "tokens/s"


def figures_of(stage: str, command: list[str], environment: dict[str, str]) -> Figures:
    """GRPO's speed counts the tokens that were sampled, as no two runs sample the same."""
    (_, line), peak = lines_of(command, environment)
    tokens = line["tokens"]
    if stage == "GRPO":
        tokens = line["completions/mean_length"] * STAGES[stage]["per_device_train_batch_size"]
    seconds = line["step_seconds"]
    return {SPEED: tokens / seconds, "s": seconds, "GiB": peak / GIB, "loss": line["loss"]}


def sampling_rows(stage: str, options: Options) -> Iterator[Row]:
    if not options.gsm8k:
        raise RunFailed("it needs --gsm8k, as rows")
    rows = options.work / "gsm8k.jsonl"
    rows.write_text("".join(options.gsm8k.read_text().splitlines(keepends=True)[:16]))
    keys: dict[str, int | float | str | Path] = {
        **STAGES[stage],
        "model_name_or_path": model_folder("smollm2-135m", options.work),
        "train_dataset_path": rows,
        "output_dir": options.work / "proa-output",
        "learning_rate": LEARNING_RATE,
        "lora_rank": LORA_RANK,
        "max_steps": 2,
    }
    if stage == "KD":
        keys["teacher_model_name_or_path"] = model_folder("smollm2-360m", options.work)
    else:
        keys["reward_funcs"] = "chrf"  # It leaves no group without an advantage.

    own = [PROA, "train", "--json", f"stage={stage}", "random_shuffle=false", "data_cache=off"]
    own += ["logging_steps=1", "overwrite_output_dir=true"]
    own += [*(f"{key}={value}" for key, value in keys.items())]
    timers: dict[str, Timer] = {
        "Proa": partial(figures_of, stage, own, {}),
        "Proa int8": partial(figures_of, stage, [*own, "int8=true"], {}),
    }
    keys["output_dir"] = options.work / "peer-output"
    peer = [sys.executable, str(HERE / "trl_sampling_peer.py"), json.dumps(keys, default=str)]
    for setup in options.setup.split(",") if options.setup else SETUPS[stage]:
        environment = TUNED_ALLOCATOR if "tuned" in setup else {}
        timers[f"TRL {setup}"] = partial(figures_of, stage, [*peer, setup], environment)
    runs = Comparison(timers, options.rounds)
    if stage == "KD":
        # TRL also counts the line end after each stop token, which is one label in a hundred.
        runs.require_agreement("loss", 0.02)
    yield runs.row(TITLES[stage], SPEED)
    yield runs.row(f"{TITLES[stage]}, `int8=true`", SPEED, ours="Proa int8")
    yield runs.row(f"{TITLES[stage]}, peak memory", "GiB")
