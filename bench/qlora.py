"""The peak resident memory of QLoRA on a model of Qwen3-4B's shape, at 512 tokens.

Usage: bench/qlora.py [KEY=VALUE ...]. It writes 7.5 GiB of random weights to a temporary folder.
"""

import json
import math
import random
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import GIB, PROA, measure
from workloads import LORA_RANK

TOKENS = 512
TARGET = 4.5 * GIB
VOCABULARY, WIDTH, INNER, LAYERS, HEADS, GROUPS, HEAD_SIZE = 151936, 2560, 9728, 36, 32, 8, 128
CONFIG = {
    "model_type": "qwen3",
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": GROUPS,
    "head_dim": HEAD_SIZE,
    "tie_word_embeddings": True,
    "dtype": "bfloat16",
}
LAYER = {
    "input_layernorm": [WIDTH],
    "self_attn.q_proj": [HEADS * HEAD_SIZE, WIDTH],
    "self_attn.k_proj": [GROUPS * HEAD_SIZE, WIDTH],
    "self_attn.v_proj": [GROUPS * HEAD_SIZE, WIDTH],
    "self_attn.o_proj": [WIDTH, HEADS * HEAD_SIZE],
    "self_attn.q_norm": [HEAD_SIZE],
    "self_attn.k_norm": [HEAD_SIZE],
    "post_attention_layernorm": [WIDTH],
    "mlp.gate_proj": [INNER, WIDTH],
    "mlp.up_proj": [INNER, WIDTH],
    "mlp.down_proj": [WIDTH, INNER],
}


def write_model(folder: Path) -> None:
    """A piece at a time, because a child's peak memory starts from its parent's."""
    shapes = {"embed_tokens": [VOCABULARY, WIDTH], "norm": [WIDTH]}
    shapes |= {f"layers.{i}.{name}": LAYER[name] for i in range(LAYERS) for name in LAYER}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        entry = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
        header[f"model.{name}.weight"] = entry
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    generator, piece = np.random.default_rng(0), 1 << 22
    pool = generator.normal(0, 0.02, 2 * piece).astype("<f4").view("<u2")[1::2].copy()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for shape in shapes.values():
            for left in range(math.prod(shape), 0, -piece):
                values = pool[generator.integers(piece) :][: min(left, piece)]
                file.write(values.tobytes() if len(shape) > 1 else b"\x80\x3f" * left)
    (folder / "config.json").write_text(json.dumps(CONFIG))


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_model(folder)
        ids = random.Random(0).choices(range(VOCABULARY), k=TOKENS)
        (folder / "rows.jsonl").write_text(json.dumps({"input_ids": ids, "labels": ids}) + "\n")
        recipe = [
            f"model_name_or_path={folder}",
            f"train_dataset_path={folder / 'rows.jsonl'}",
            f"output_dir={folder / 'output'}",
            f"lora_rank={LORA_RANK}",
            "weight_quantize_algo=nf4",
            "recompute=true",
            "device=cpu",
            "per_device_train_batch_size=1",
            "max_steps=2",
            "save_steps=1",
            "logging_steps=1",
            *sys.argv[1:],
        ]
        planned = json.loads(subprocess.check_output([PROA, "plan", "--json", *recipe]))
        peak = measure([PROA, "train", "--json", *recipe]).peak_bytes
    print(f"peak {peak / GIB:.2f} GiB, planned {planned['peak_memory'] / GIB:.2f} GiB")
    return 0 if peak < TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
