"""Trains a preference workload with TRL's DPOTrainer, printing a line for each step."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from datasets import Dataset
from torch_peer import build_model
from transformers import AutoTokenizer, TrainerCallback
from trl import DPOConfig, DPOTrainer
from workloads import LEARNING_RATE, TOKENIZER, WORKLOADS, read_batches


class OnTokens(DPOTrainer):  # type: ignore[misc, unused-ignore]
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset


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
            step = {"loss": logs["loss"], "tokens": self.tokens[state.global_step - 1]}
            print(json.dumps(step | {"step_seconds": self.seconds}), flush=True)


def main(name: str, folder: str, data: str, output: str, setup: str) -> None:
    workload = WORKLOADS[name]
    options = setup.split("+")
    batches = read_batches(workload, Path(data))
    at_once = 1 if "rows" in options else workload.rows
    settings = DPOConfig(
        output,
        per_device_train_batch_size=at_once,
        gradient_accumulation_steps=workload.rows // at_once,
        learning_rate=LEARNING_RATE,
        lr_scheduler_type="constant",
        optim="adamw_torch_fused",
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=False,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
    )
    tokens = [
        sum(len(ids) for row in batch for ids in [*row.values(), row["prompt_ids"]])
        for batch in batches
    ]
    trainer = OnTokens(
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
