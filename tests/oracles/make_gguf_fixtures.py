"""Writes a tiny Llama with random blocks of every type, and their values in the gguf package."""

import hashlib
import json
from pathlib import Path

import gguf
import numpy as np

FOLDER = Path(__file__).parents[1] / "fixtures/formats"
KINDS = [
    "BF16",
    "F16",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q8_0",
    "Q2_K",
    "Q3_K",
    "Q4_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
]
WIDTH, ROWS, LAYERS = 256, 2, 3
MODULES = {f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"}
MODULES |= {f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up")}


def random_blocks(random, kind):
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    if elements == 1:
        return gguf.quantize(random.normal(size=(ROWS, WIDTH)).astype("f4"), kind)
    while True:
        blocks = random.integers(256, size=(ROWS * WIDTH // elements, size), dtype=np.uint8)
        if kind.name == "MXFP4":
            blocks[:, 0] = blocks[:, 0] % 20 + 115
        with np.errstate(all="ignore"):
            if np.isfinite(gguf.dequantize(blocks, kind)).all():
                return blocks.reshape(ROWS, -1)


def main():
    random, hashes = np.random.default_rng(0), {}
    file = gguf.GGUFWriter(FOLDER / "blocks.gguf", "llama")
    file.add_block_count(LAYERS)
    file.add_context_length(64)
    file.add_embedding_length(WIDTH)
    file.add_feed_forward_length(ROWS)
    file.add_head_count(1)
    file.add_key_length(ROWS)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_tokenizer_model("llama")
    file.add_token_list(["<s>", "▁", "a", "▁a"])
    file.add_token_types([3, 1, 1, 1])
    file.add_token_scores([0.0, -1.0, -2.0, -3.0])
    file.add_bos_token_id(0)
    file.add_tensor("token_embd.weight", np.ones((4, WIDTH), "f4"))
    file.add_tensor("output_norm.weight", np.ones(WIDTH, "f2"))
    for layer in range(LAYERS):
        for name in ("attn_norm", "ffn_norm"):
            file.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, "f2"))
        for name in ("attn_output", "ffn_down"):
            file.add_tensor(f"blk.{layer}.{name}.weight", np.ones((WIDTH, ROWS), "f2"))
        for number, (name, module) in enumerate(MODULES.items()):
            kind = gguf.GGMLQuantizationType[KINDS[layer * len(MODULES) + number]]
            blocks = random_blocks(random, kind)
            file.add_tensor(f"blk.{layer}.{name}.weight", blocks, raw_dtype=kind)
            values = gguf.dequantize(blocks, kind) + np.float32(0)  # No zero is negative then.
            hashes[f"model.layers.{layer}.{module}.weight"] = hashlib.sha256(values).hexdigest()
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    (FOLDER / "blocks.json").write_text(json.dumps(hashes, indent=1) + "\n")


if __name__ == "__main__":
    main()
