"""The jobs that Proa and its peers are timed on, and the files that they need."""

import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

LORA_RANK = 16
LEARNING_RATE = 1e-5
IGNORE = -100
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
HAS_BF16 = "bf16" in Path("/proc/cpuinfo").read_text()

# The other shapes get random weights.
CHECKPOINTS = {"smollm2-135m": TOKENIZER, "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct"}

SHAPES: dict[str, dict[str, str | int | bool]] = {
    "smollm2-135m": {
        "model_type": "llama",
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "max_position_embeddings": 8192,
        "tie_word_embeddings": True,
    },
    "qwen3-0.6b": {
        "model_type": "qwen3",
        "vocab_size": 151936,
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "tie_word_embeddings": True,
    },
    "qwen3-moe": {
        "model_type": "qwen3_moe",
        "vocab_size": 8192,
        "hidden_size": 512,
        "intermediate_size": 2048,
        "moe_intermediate_size": 256,
        "num_experts": 64,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "num_hidden_layers": 6,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "tie_word_embeddings": True,
    },
    # A sixth of Qwen3.5-0.8B's layers, three of Gated DeltaNet and one of attention, and a sixth of
    # its vocabulary, so that the head keeps its share.
    "qwen3.5-sixth": {
        "model_type": "qwen3_5_text",
        "vocab_size": 41472,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 4,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 16,
        "tie_word_embeddings": True,
    },
    "deepseek-v3": {
        "model_type": "deepseek_v3",
        "vocab_size": 8192,
        "hidden_size": 512,
        "intermediate_size": 1344,
        "moe_intermediate_size": 160,
        "n_routed_experts": 64,
        "num_experts_per_tok": 8,
        "first_k_dense_replace": 1,
        "num_hidden_layers": 6,
        "num_attention_heads": 8,
        "num_key_value_heads": 8,
        "q_lora_rank": 192,
        "kv_lora_rank": 128,
        "qk_nope_head_dim": 64,
        "qk_rope_head_dim": 32,
        "v_head_dim": 64,
        "tie_word_embeddings": True,
    },
}

SHAPES["smollm2-360m"] = SHAPES["smollm2-135m"] | {
    "hidden_size": 960,
    "intermediate_size": 2560,
    "num_hidden_layers": 32,
    "num_attention_heads": 15,
    "num_key_value_heads": 5,
}

# The same proportions, for measurements that need many turns.
SHAPES["smollm2-fifth"] = SHAPES["smollm2-135m"] | {"num_hidden_layers": 6, "vocab_size": 9856}
SHAPES["qwen3-1.7b"] = SHAPES["qwen3-0.6b"] | {"hidden_size": 2048, "intermediate_size": 6144}

# Four layers of Qwen3-30B-A3B, with a twelfth of its vocabulary so that the head keeps its share.
SHAPES["qwen3-30b-twelfth"] = SHAPES["qwen3-moe"] | {
    "vocab_size": 12672,
    "hidden_size": 2048,
    "moe_intermediate_size": 768,
    "num_experts": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
}

# Their heads have a real size, so that they take the kernels that real models do.
SHAPES["tiny"] = SHAPES["qwen3-0.6b"] | {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
SHAPES["tiny-moe"] = SHAPES["tiny"] | {
    "model_type": "qwen3_moe",
    "moe_intermediate_size": 64,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "norm_topk_prob": True,
}


@dataclass(frozen=True)
class Workload:
    shape: str
    method: str
    rows: int
    length: int | None  # None: rows of GSM8K, whose prompts have no labels.
    steps: int = 3  # The first is not timed.
    bf16: bool | None = None  # None: what each trainer is fastest in on this CPU.
    stage: str = "SFT"  # Or "decoding": `rows` sequences at once, of `length` new tokens.
    nf4: bool = False
    title: str = ""  # Those with one are in the table by default.
    stand_in: str = ""  # A smaller workload, on which PyTorch's set-ups are tried.

    @property
    def has_bf16_weights(self) -> bool:
        """Whether PyTorch keeps them so."""
        return self.bf16 is None and HAS_BF16

    @property
    def has_preferences(self) -> bool:
        return self.stage in ("DPO", "RM", "KTO")

    @property
    def has_experts(self) -> bool:
        return "num_experts_per_tok" in SHAPES[self.shape]


ON_135M, ON_360M = "SmolLM2-135M on 2 x 512", "SmolLM2-360M on 4 rows of GSM8K"

WORKLOADS = {
    "lora": Workload("smollm2-135m", "lora", 2, 512, 2, title=f"LoRA, {ON_135M}", stand_in="fifth"),
    "full": Workload(
        "smollm2-135m", "full", 2, 512, 2, title=f"Full tuning, {ON_135M}", stand_in="fifth"
    ),
    "gsm8k": Workload(
        "smollm2-360m", "lora", 4, None, 2, title=f"LoRA, {ON_360M}", stand_in="fifth-gsm8k"
    ),
    "gsm8k-full": Workload(
        "smollm2-360m", "full", 4, None, 2, title=f"Full tuning, {ON_360M}", stand_in="fifth-gsm8k"
    ),
    "deltanet": Workload(
        "qwen3.5-sixth", "lora", 2, 512, 3, title="LoRA, a sixth of Qwen3.5-0.8B on 2 x 512"
    ),
    "long": Workload("smollm2-135m", "lora", 1, 4096, steps=2),
    "qwen3": Workload("qwen3-0.6b", "lora", 2, 512, steps=2),
    "dpo": Workload("smollm2-135m", "lora", 4, None, steps=4, stage="DPO"),
    "rm": Workload("smollm2-135m", "lora", 4, None, steps=4, stage="RM", stand_in="fifth-rm"),
    "kto": Workload("smollm2-135m", "lora", 4, None, steps=4, stage="KTO", stand_in="fifth-kto"),
    "moe": Workload("qwen3-moe", "full", 4, 512, steps=4),
    "deepseek": Workload("deepseek-v3", "lora", 4, 512, steps=4),
    "fifth": Workload("smollm2-fifth", "lora", 2, 512),
    "fifth-gsm8k": Workload("smollm2-fifth", "lora", 4, None),
    "fifth-rm": Workload("smollm2-fifth", "lora", 4, None, stage="RM"),
    "fifth-kto": Workload("smollm2-fifth", "lora", 4, None, stage="KTO"),
    "fifth-lora": Workload("smollm2-fifth", "lora", 4, 512, steps=4),
    "fifth-full": Workload("smollm2-fifth", "full", 4, 512, steps=4),
    "short-full": Workload("smollm2-135m", "full", 4, 128),
}

GPU_WORKLOADS = {
    "gpu-full": Workload("qwen3-0.6b", "full", 8, 1024, steps=23, bf16=True),
    "gpu-lora": Workload("qwen3-1.7b", "lora", 8, 1024, steps=23, bf16=True),
    "gpu-long": Workload("qwen3-0.6b", "lora", 2, 4096, steps=23, bf16=True),
    "gpu-chat": Workload("qwen3-1.7b", "lora", 40, None, steps=43, bf16=True),
    "gpu-qlora": Workload("qwen3-1.7b", "lora", 8, 1024, steps=23, bf16=True, nf4=True),
    "gpu-experts": Workload("qwen3-30b-twelfth", "lora", 8, 1024, steps=23, bf16=True),
    "gpu-dpo": Workload("qwen3-1.7b", "lora", 24, None, steps=43, bf16=True, stage="DPO"),
    "gpu-decoding": Workload("qwen3-0.6b", "", 1, 256, steps=8, stage="decoding"),
    "gpu-decoding-1.7b": Workload("qwen3-1.7b", "", 1, 256, steps=8, stage="decoding"),
    "gpu-decoding-batch": Workload("qwen3-1.7b", "", 32, 256, steps=8, stage="decoding"),
}


def tiny(workload: Workload) -> Workload:
    return replace(
        workload,
        shape="tiny-moe" if workload.has_experts else "tiny",
        rows=min(workload.rows, 2),
        length=workload.length and workload.length // 32,
        steps=4,
    )


TINY_WORKLOADS = {f"tiny-{name}": tiny(workload) for name, workload in GPU_WORKLOADS.items()}
ALL_WORKLOADS = WORKLOADS | GPU_WORKLOADS | TINY_WORKLOADS

Row = dict[str, list[int]]


@cache
def hub_folder(name: str) -> Path:
    """A child downloads it, so that this process stays small."""
    script = (
        "import sys, huggingface_hub as hub; print(hub.snapshot_download(sys.argv[1], "
        "allow_patterns=['model.safetensors', '*.json', '*.txt'], ignore_patterns='onnx/*'))"
    )
    quiet = os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    folder = subprocess.check_output([sys.executable, "-c", script, name], text=True, env=quiet)
    return Path(folder.strip())


def model_folder(shape: str, work: Path) -> Path:
    """The shape's checkpoint, or else random fp32 weights, which a child makes."""
    if shape in CHECKPOINTS:
        return hub_folder(CHECKPOINTS[shape])
    folder = work / shape
    if not (folder / "model.safetensors").exists():
        subprocess.run([sys.executable, __file__, shape, str(folder)], check=True)
    return folder


def reward_model_folder(shape: str, work: Path) -> Path:
    """The shape with a head for rewards, so that every trainer starts from the same one."""
    folder = work / f"{shape}-reward"
    script = (
        "import sys, transformers as t; t.set_seed(0); t.AutoModelForSequenceClassification"
        ".from_pretrained(sys.argv[1], num_labels=1).save_pretrained(sys.argv[2])"
    )
    if not (folder / "model.safetensors").exists():
        command = [sys.executable, "-c", script, str(model_folder(shape, work)), str(folder)]
        subprocess.run(command, check=True, stderr=subprocess.DEVNULL)
    return folder


def random_rows(workload: Workload, count: int) -> list[Row]:
    """Random tokens. Uneven rows have about the prompt and reply lengths of GSM8K."""
    draw = random.Random(0)
    vocabulary = min(49152, int(SHAPES[workload.shape]["vocab_size"]))
    rows = []
    for _ in range(count):
        prompt = 0 if workload.length else round(draw.lognormvariate(4.48, 0.24))
        reply = workload.length or round(draw.lognormvariate(4.73, 0.45))
        ids = [draw.randrange(vocabulary) for _ in range(prompt + reply)]
        rows.append({"input_ids": ids, "labels": [IGNORE] * prompt + ids[prompt:]})
        if workload.has_preferences:
            other = [
                draw.randrange(vocabulary) for _ in range(round(draw.lognormvariate(4.73, 0.45)))
            ]
            rows[-1]["rejected_labels"] = other
    return rows


def as_pair(row: Row) -> Row:
    chosen, rejected = (
        [id for id in row[key] if id != IGNORE] for key in ("labels", "rejected_labels")
    )
    prompt = row["input_ids"][: row["labels"].index(chosen[0])]
    return {"prompt_ids": prompt, "chosen_ids": chosen, "rejected_ids": rejected}


def for_stage(stage: str, pair: Row, index: int) -> dict[str, Any]:
    """A reward model reads whole sides, and KTO takes a good and a bad reply in turn."""
    prompt, chosen, rejected = pair["prompt_ids"], pair["chosen_ids"], pair["rejected_ids"]
    if stage == "RM":
        return {"chosen_ids": prompt + chosen, "rejected_ids": prompt + rejected}
    if stage == "KTO":
        is_good = index % 2 == 0
        return {
            "prompt_ids": prompt,
            "completion_ids": chosen if is_good else rejected,
            "label": is_good,
        }
    return pair


def write_data(workload: Workload, file: Path, proa: str, gsm8k: Path | None) -> None:
    """Tokenized rows, so that every trainer gets the same batches."""
    count = workload.rows * workload.steps
    if workload.length is None and gsm8k:
        command = [proa, "data", f"model_name_or_path={TOKENIZER}", f"train_dataset_path={gsm8k}"]
        stage = "DPO" if workload.has_preferences else workload.stage
        text = subprocess.check_output([*command, f"stage={stage}", "--json"], text=True)
        rows = [json.loads(line) for line in text.splitlines()[:count]]
    else:
        rows = random_rows(workload, count)
    if workload.has_preferences:
        rows = [for_stage(workload.stage, as_pair(row), index) for index, row in enumerate(rows)]
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_batches(workload: Workload, file: Path) -> list[list[Row]]:
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    return [rows[at : at + workload.rows] for at in range(0, len(rows), workload.rows)]


def write_model(shape: str, folder: str, dtype: str = "float32", device: str = "cpu") -> None:
    """The folder appears whole or not at all. A GPU draws the weights much sooner than the host."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    settings = dict(SHAPES[shape])
    config = AutoConfig.for_model(str(settings.pop("model_type")), **settings)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))  # type: ignore[no-untyped-call, unused-ignore]
    model.save_pretrained(f"{folder}.partial")
    shutil.rmtree(folder, ignore_errors=True)
    Path(f"{folder}.partial").rename(folder)


if __name__ == "__main__":
    write_model(*sys.argv[1:])
