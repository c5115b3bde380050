"""Trains by GRPO or by distillation with TRL, from Proa's keys, printing a line for each step."""

import json
import sys
from pathlib import Path
from typing import Any

import sacrebleu
import torch
from datasets import Dataset
from torch_peer import build_model
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.experimental.gkd import GKDConfig, GKDTrainer
from trl_peer import Stopwatch
from workloads import WORKLOADS


def chrf(completions: list[Any], reference: list[str], **_: Any) -> list[float]:
    pairs = zip(completions, reference, strict=True)
    return [sacrebleu.sentence_chrf(own[0]["content"], [truth]).score / 100 for own, truth in pairs]


def main(text: str, setup: str) -> None:
    keys = json.loads(text)
    at_once, *options = setup.split("+")
    folder, teacher = keys["model_name_or_path"], keys.get("teacher_model_name_or_path")
    lines = Path(keys["train_dataset_path"]).read_text().splitlines()
    chats = [json.loads(line)["messages"] for line in lines]
    tokenizer: Any = AutoTokenizer.from_pretrained(folder)
    model = build_model(WORKLOADS["gsm8k"], folder, options)
    settings: dict[str, Any] = {
        key: keys[key] for key in ("output_dir", "learning_rate", "max_steps")
    } | {
        "per_device_train_batch_size": int(at_once),
        "gradient_accumulation_steps": keys["per_device_train_batch_size"] // int(at_once),
        "optim": "adamw_torch_fused",
        "gradient_checkpointing": False,
        "pad_to_multiple_of": None,
        "use_cpu": True,
        "bf16": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    lengths = [len(tokenizer.apply_chat_template(chat)["input_ids"]) for chat in chats]
    size = keys["per_device_train_batch_size"]
    tokens = [sum(lengths[step * size :][:size]) for step in range(keys["max_steps"])]
    parts = {"processing_class": tokenizer, "callbacks": [Stopwatch(tokens)]}
    trainer: Any
    if teacher:
        settings |= {key: keys[key] for key in ("beta", "lmbda", "temperature")}
        trainer = GKDTrainer(
            model,
            build_model(WORKLOADS["gsm8k-full"], teacher, options).requires_grad_(False),
            GKDConfig(train_sampling_strategy="sequential", **settings),
            train_dataset=Dataset.from_list([{"messages": chat} for chat in chats]),
            **parts,
        )
    else:
        settings |= {key: keys[key] for key in ("num_generations", "max_completion_length")}
        settings["use_transformers_continuous_batching"] = "paged" in options
        rows = [{"prompt": chat[:-1], "reference": chat[-1]["content"]} for chat in chats]
        config = GRPOConfig(shuffle_dataset=False, **settings)
        trainer = GRPOTrainer(model, chrf, config, Dataset.from_list(rows), **parts)
    torch.manual_seed(0)
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main(*sys.argv[1:])
