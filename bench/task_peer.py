"""The models of bench/tasks.py, in PyTorch and ONNX Runtime: NAME FOLDER MODE SETUP.

The peers are given tensors, while Proa starts from the raw rows. Libraries are imported where they
are used, because tasks.py imports this file and its memory would count in its children's.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import LEARNING_RATE

BATCH = 8
STEPS = 4
BATCHES = 8
BERT_TOKENS = 128

Arrays = dict[str, Any]


def prepare_bert(folder: Path) -> Arrays:
    """BERT-base with two labels. All rows are equally long, so that nobody pads."""
    import numpy as np
    import transformers

    config = transformers.BertConfig(hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    transformers.BertForSequenceClassification(config).save_pretrained(folder / "model")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(f"w{i}" for i in range(4, config.vocab_size))]
    (folder / "model/vocab.txt").write_text("\n".join(words))
    ids = np.random.default_rng(0).integers(4, len(words), (BATCH * BATCHES, BERT_TOKENS))
    ids[:, 0], ids[:, -1] = 2, 3
    labels = np.arange(len(ids)) % 2
    rows = [
        {"text": " ".join(words[i] for i in row[1:-1]), "label": int(label)}
        for row, label in zip(ids, labels, strict=True)
    ]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return dict(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0, labels=labels)


def prepare_resnet(folder: Path) -> Arrays:
    """ResNet-50 with two labels, on JPEG files of 256 x 256, of which it sees 224 x 224."""
    import numpy as np
    import transformers
    from PIL import Image

    config = transformers.ResNetConfig()
    transformers.ResNetForImageClassification(config).save_pretrained(folder / "model")
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 224})
    processor.save_pretrained(folder / "model")
    (folder / "images").mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    files = [folder / f"images/{index:03}.jpg" for index in range(BATCH * BATCHES)]
    for file in files:
        blotches = Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8))
        blotches.resize((256, 256)).save(file)
    labels = np.arange(len(files)) % 2
    rows = [{"image": f"images/{file.name}", "label": i % 2} for i, file in enumerate(files)]
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    pixels = processor([Image.open(file) for file in files], return_tensors="np")["pixel_values"]
    return dict(pixel_values=pixels, labels=labels)


@dataclass(frozen=True)
class TaskModel:
    # Writes model/ and rows.jsonl, and gives the same rows as the model's inputs and labels.
    prepare: Callable[[Path], Arrays]
    auto_class: str
    inputs: str  # The file or folder that proa predict reads.
    tokens: int  # What a row counts for in Proa's metrics.


MODELS = {
    "bert": TaskModel(
        prepare_bert, "AutoModelForSequenceClassification", "rows.jsonl", BERT_TOKENS
    ),
    "resnet-50": TaskModel(prepare_resnet, "AutoModelForImageClassification", "images", 1),
}


def train(name: str, model: Any, batches: list[Arrays]) -> None:
    import torch

    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    for batch in batches[:STEPS]:
        start = time.perf_counter()
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        line = dict(loss=loss.item(), tokens=BATCH * MODELS[name].tokens)
        print(json.dumps(line | dict(step_seconds=time.perf_counter() - start)), flush=True)


def infer(logits_of: Callable[[Arrays], Any], batches: list[Arrays]) -> None:
    for batch in batches:
        del batch["labels"]
        print(*logits_of(batch).argmax(-1).tolist(), sep="\n", flush=True)


def run_onnx(folder: Path, batches: list[Arrays]) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    infer(lambda batch: session.run(None, batch)[0], batches)


def run_torch(name: str, folder: Path, mode: str, setup: str, batches: list[Arrays]) -> None:
    import torch
    import transformers

    def as_tensor(array: Any) -> Any:
        tensor = torch.from_numpy(array)
        return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    batches = [{key: as_tensor(value) for key, value in batch.items()} for batch in batches]
    model = getattr(transformers, MODELS[name].auto_class).from_pretrained(folder / "model")
    model = model.to(memory_format=torch.channels_last).train(mode == "training")
    if "compile" in setup:
        model = torch.compile(model, options={"freezing": mode == "inference"})
    if mode == "training":
        return train(name, model, batches)
    with torch.no_grad():
        infer(lambda batch: model(**batch).logits, batches)


def main(name: str, folder: Path, mode: str, setup: str) -> None:
    import numpy as np

    if mode == "prepare":
        return np.savez(folder / "batches.npz", **MODELS[name].prepare(folder))
    arrays = dict(np.load(folder / "batches.npz"))
    batches = [
        {key: value[first : first + BATCH] for key, value in arrays.items()}
        for first in range(0, BATCH * BATCHES, BATCH)
    ]
    if setup == "onnxruntime":
        return run_onnx(folder, batches)
    run_torch(name, folder, mode, setup, batches)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], sys.argv[4])
