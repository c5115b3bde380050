"""The models of bench/tasks.py, in PyTorch and ONNX Runtime: NAME FOLDER MODE SETUP.

The peers are given tensors, while Proa starts from the raw rows. Libraries are imported where they
are used, because tasks.py imports this file and its memory would count in its children's.
"""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import HERE, PROA, output_of
from workloads import LEARNING_RATE, LORA_RANK, SHAPES

BATCH = 8
STEPS = 2
BATCHES = 4
BERT_TOKENS = 128

Arrays = dict[str, Any]


def write_rows(folder: Path, rows: list[dict[str, Any]]) -> None:
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_images(folder: Path, side: int) -> list[Path]:
    import numpy as np
    from PIL import Image

    (folder / "images").mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    files = [folder / f"images/{index:03}.jpg" for index in range(BATCH * BATCHES)]
    for file in files:
        blotches = Image.fromarray(random.integers(0, 256, (32, 32, 3), np.uint8))
        blotches.resize((side, side)).save(file)
    return files


def write_conversations(folder: Path, files: list[Path]) -> Arrays:
    """A row for each image. Gives their ids and labels."""
    import numpy as np

    turns = {"user": "<image>what is it?", "assistant": "some blotches. " * 4}
    messages = [dict(role=role, content=content) for role, content in turns.items()]
    write_rows(folder, [dict(messages=messages, images=[str(file)]) for file in files])
    keys = [f"model_name_or_path={folder / 'model'}", f"train_dataset_path={folder / 'rows.jsonl'}"]
    rows = [json.loads(line) for line in output_of(PROA, "data", "--json", *keys).splitlines()]
    return {key: np.array([row[key] for row in rows]) for key in ("input_ids", "labels")}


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
    write_rows(folder, rows)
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
    files = write_images(folder, 256)
    labels = np.arange(len(files)) % 2
    rows = [{"image": f"images/{file.name}", "label": i % 2} for i, file in enumerate(files)]
    write_rows(folder, rows)
    pixels = processor([Image.open(file) for file in files], return_tensors="np")["pixel_values"]
    return dict(pixel_values=pixels, labels=labels)


def prepare_vision_language(folder: Path) -> Arrays:
    """A small Qwen3-VL. Each row has an image of 320 x 320, which is 400 patches and 100 tokens."""
    import transformers
    from PIL import Image

    letters = HERE.parent / "tests/fixtures/vision"  # A tokenizer and a template for images.
    image = json.loads((letters / "qwen3_vl/config.json").read_text())["image_token_id"]
    text = SHAPES["smollm2-fifth"] | dict(model_type="qwen3_vl_text", vocab_size=64, head_dim=64)
    rope = dict(rope_type="default", rope_theta=1e6, mrope_section=[12, 10, 10])
    tower = dict(depth=4, hidden_size=512, intermediate_size=2048, num_heads=8)
    config = transformers.Qwen3VLConfig(
        text_config=text | dict(rope_parameters=rope),
        vision_config=tower | dict(out_hidden_size=576, deepstack_visual_indexes=[1]),
        image_token_id=image,
    )
    model = folder / "model"
    transformers.Qwen3VLForConditionalGeneration(config).save_pretrained(model)
    processor = transformers.Qwen2VLImageProcessorPil(patch_size=16)
    processor.save_pretrained(model)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copyfile(letters / name, model / name)
    files = write_images(folder, 320)
    tokens = write_conversations(folder, files)
    seen = processor([Image.open(file) for file in files], return_tensors="np")
    return dict(seen, **tokens, mm_token_type_ids=(tokens["input_ids"] == image).astype(int))


def prepare_smolvlm(folder: Path) -> Arrays:
    """SmolVLM-256M's shape. Each row has one tile, which is 1,024 patches and 64 tokens."""
    import transformers
    from PIL import Image

    letters = HERE.parent / "tests/fixtures/vision/idefics3"
    config = transformers.Idefics3Config(
        text_config=SHAPES["smollm2-135m"] | dict(vocab_size=49280),
        vision_config=dict(hidden_size=768, num_attention_heads=12, image_size=512, patch_size=16),
        image_token_id=json.loads((letters / "config.json").read_text())["image_token_id"],
        scale_factor=4,
    )
    model = folder / "model"
    transformers.Idefics3ForConditionalGeneration(config).save_pretrained(model)
    side = dict(longest_edge=512)
    processor = transformers.Idefics3ImageProcessorPil(size=side, max_image_size=side)
    processor.save_pretrained(model)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copyfile(letters / name, model / name)
    files = write_images(folder, 640)
    seen = processor([[Image.open(file)] for file in files], return_tensors="np")
    return write_conversations(folder, files) | dict(pixel_values=seen["pixel_values"])


@dataclass(frozen=True)
class TaskModel:
    title: str
    # Writes model/ and rows.jsonl, and gives the same rows as the model's inputs and labels.
    prepare: Callable[[Path], Arrays]
    auto_class: str
    inputs: str = ""  # The file or folder that proa predict reads. Without one, it is only trained.
    # If set, only these modules are trained, with LoRA. They are the language model's.
    lora_targets: str = ""


MODELS = {
    "bert": TaskModel(
        "BERT-base on 128 tokens", prepare_bert, "AutoModelForSequenceClassification", "rows.jsonl"
    ),
    "resnet": TaskModel("ResNet-50", prepare_resnet, "AutoModelForImageClassification", "images"),
    "vision-language": TaskModel(
        "a small Qwen3-VL", prepare_vision_language, "AutoModelForImageTextToText"
    ),
    "smolvlm": TaskModel(
        "SmolVLM-256M with LoRA",
        prepare_smolvlm,
        "AutoModelForImageTextToText",
        lora_targets=r".*text_model.*_proj",
    ),
}


def train(model: Any, batches: list[Arrays]) -> None:
    import torch

    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, LEARNING_RATE, weight_decay=0, fused=True)
    for batch in batches[:STEPS]:
        start = time.perf_counter()
        loss = model(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        seconds = time.perf_counter() - start
        print(json.dumps(dict(loss=loss.item(), tokens=BATCH, step_seconds=seconds)), flush=True)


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
    import peft
    import torch
    import transformers

    def as_tensor(array: Any) -> Any:
        tensor = torch.from_numpy(array)
        return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor

    batches = [{key: as_tensor(value) for key, value in batch.items()} for batch in batches]
    model = getattr(transformers, MODELS[name].auto_class).from_pretrained(folder / "model")
    model.train(mode == "training")
    if name == "resnet":
        model = model.to(memory_format=torch.channels_last)
    if targets := MODELS[name].lora_targets:
        model = peft.get_peft_model(model, peft.LoraConfig(r=LORA_RANK, target_modules=targets))
    for module in model.modules():
        if "compiled" in setup and type(module).__name__.endswith(("EncoderLayer", "DecoderLayer")):
            module.compile()
    if mode == "training":
        return train(model, batches)
    with torch.no_grad():
        infer(lambda batch: model(**batch).logits, batches)


def main(name: str, folder: Path, mode: str, setup: str) -> None:
    import numpy as np

    if mode == "prepare":
        return np.savez(folder / "batches.npz", **MODELS[name].prepare(folder))
    parts = {
        key: np.split(value, BATCHES) for key, value in np.load(folder / "batches.npz").items()
    }
    batches = [{key: parts[key][index] for key in parts} for index in range(BATCHES)]
    if setup == "onnxruntime":
        return run_onnx(folder, batches)
    run_torch(name, folder, mode, setup, batches)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], sys.argv[4])
