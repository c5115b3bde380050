"""The table's row for scoring greedy replies to GSM8K's questions.

Proa's time is its whole command's, which also takes the loss. The peer's leaves out starting Python
and loading the model. As a script, this is the peer: MODEL ROWS BATCH prints its figures.
"""

import json
import re
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from measure import PROA, TUNED_ALLOCATOR, Options, RunFailed, output_of
from table import Comparison, Figures, Row, Timer
from workloads import model_folder

QUESTIONS, REPLY_TOKENS = 64, 256
BATCHES = (64,)  # Batches of 16 are slower.


def last_number(text: str) -> float | None:
    """The usual rule, which shares no code with Proa's scorer."""
    numbers = re.findall(r"(?:(?<![\w)])-)?\d+(?:,\d{3})*(?:\.\d+)?", text)
    return float(numbers[-1].replace(",", "")) if numbers else None


def in_transformers(folder: str, file: str, batch: int) -> Figures:
    """Sorts the prompts by their tokens, so that a batch has little padding."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(folder, padding_side="left")
    model: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    start = time.perf_counter()
    rows = []
    for line in Path(file).read_text().splitlines():
        *turns, reply = json.loads(line)["messages"]
        ids = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        rows.append((ids, last_number(reply["content"])))
    rows.sort(key=lambda row: len(row[0]))
    right = characters = 0
    for first in range(0, len(rows), batch):
        prompts, answers = zip(*rows[first : first + batch], strict=True)
        inputs = tokenizer.pad({"input_ids": list(prompts)}, return_tensors="pt")
        output = model.generate(**inputs, do_sample=False, max_new_tokens=REPLY_TOKENS)
        texts = tokenizer.batch_decode(output[:, inputs["input_ids"].shape[1] :], True)
        right += sum(last_number(text) == each for text, each in zip(texts, answers, strict=True))
        characters += sum(map(len, texts))
    seconds = time.perf_counter() - start
    return {"s": seconds, "accuracy": right / len(rows), "characters": characters}


def evaluation_rows(options: Options, questions: int = QUESTIONS) -> Iterator[Row]:
    if not options.gsm8k:
        raise RunFailed("it needs --gsm8k, as rows")
    model, rows = model_folder("smollm2-135m", options.work), options.work / "questions.jsonl"
    rows.write_text("".join(options.gsm8k.read_text().splitlines(keepends=True)[:questions]))

    def proa() -> Figures:
        keys = [f"model_name_or_path={model}", f"eval_dataset_path={rows}", "device=cpu"]
        keys += ["metrics=number", f"max_completion_length={REPLY_TOKENS}", "data_cache=off"]
        file = options.work / "predictions.jsonl"
        file.unlink(missing_ok=True)
        start = time.perf_counter()
        found = json.loads(output_of(PROA, "eval", "--json", *keys, f"predictions_path={file}"))
        seconds = time.perf_counter() - start
        with file.open() as lines:
            characters = sum(len(json.loads(line)["predict"]) for line in lines)
        return {"s": seconds, "accuracy": found["eval_number"], "characters": characters}

    def peer(batch: int) -> Figures:
        command = [sys.executable, __file__, str(model), str(rows), str(batch)]
        figures: Figures = json.loads(output_of(*command, environment=TUNED_ALLOCATOR))
        return figures

    timers: dict[str, Timer] = {"Proa": proa}
    for batch in sorted({min(each, questions) for each in BATCHES}):
        timers[f"transformers in batches of {batch}"] = partial(peer, batch)
    runs = Comparison(timers, options.rounds)
    runs.require_agreement("accuracy", 0)
    runs.require_agreement("characters", 0.05)  # So small a model is seldom right.
    yield runs.row(f"Answering and scoring {questions} of GSM8K's questions, SmolLM2-135M", "s")


if __name__ == "__main__":
    print(json.dumps(in_transformers(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
