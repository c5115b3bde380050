"""Trains a preference workload with TRL's trainer for its stage, printing a line for each step."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from datasets import Dataset
from torch_peer import build_model
from transformers import AutoTokenizer, TrainerCallback
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer, RewardConfig, RewardTrainer
from workloads import LEARNING_RATE, TOKENIZER, WORKLOADS, Row, read_batches

TRAINERS: dict[str, tuple[Any, Any]] = {
    "DPO": (DPOTrainer, DPOConfig),
    "RM": (RewardTrainer, RewardConfig),
    "KTO": (KTOTrainer, KTOConfig),
}


def on_tokens(trainer: Any) -> Any:
    """A subclass that takes its rows as they are, and in order."""
    return type(trainer.__name__, (trainer,), {"_prepare_dataset": lambda _, rows, *__: rows})


def tokens_in(row: Row) -> int:
    """A prompt counts for each of its replies."""
    prompt = len(row.get("prompt_ids", []))
    replies = row.keys() & {"chosen_ids", "rejected_ids", "completion_ids"}
    return sum(prompt + len(row[key]) for key in replies)


def with_mismatches(batch: list[Row]) -> list[Row]:
    """As KTOTrainer would prepare them."""
    return [
        row | {"KL_completion_ids": batch[index - 1]["completion_ids"]}
        for index, row in enumerate(batch)
    ]


class Stopwatch(TrainerCallback):  # type: ignore[misc, unused-ignore]
    def __init__(self, tokens: list[int]) -> None:
        self.tokens = tokens
        self.start = self.seconds = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds = time.perf_counter() - self.start

    def on_log(self, _: Any, state: Any, *__: Any, logs: Any, **___: Any) -> None:  # type: ignore[override, unused-ignore]
        if "loss" in logs:
            step = logs | {"tokens": self.tokens[state.global_step - 1]}
            print(json.dumps(step | {"step_seconds": self.seconds}), flush=True)


def main(name: str, folder: str, data: str, output: str, setup: str) -> None:
    workload = WORKLOADS[name]
    options = setup.split("+")
    batches = read_batches(workload, Path(data))
    fewest = 2 if workload.stage == "KTO" else 1
    at_once = fewest if "rows" in options else workload.rows
    kind, config = TRAINERS[workload.stage]
    settings = config(
        output,
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=workload.rows // at_once,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        optim="adamw_torch_fused",
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        gradient_checkpointing=False,
        pad_to_multiple_of=None,
        use_cpu=True,
        bf16=False,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
    )
    tokens = [sum(map(tokens_in, batch)) for batch in batches]
    if workload.stage == "KTO":
        batches = list(map(with_mismatches, batches))
    trainer = on_tokens(kind)(
        build_model(workload, folder, options),
        args=settings,
        train_dataset=Dataset.from_list([row for batch in batches for row in batch]),
        processing_class=AutoTokenizer.from_pretrained(TOKENIZER),
        callbacks=[Stopwatch(tokens)],
    )
    trainer.train()
    trainer.save_model(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
