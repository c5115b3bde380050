"""Layouts of ranks, and small models whose sizes they divide."""

import contextlib
import json
import time
from pathlib import Path

import numpy as np
from commands import metrics, succeed, weights, write_rows
from family_configs import CONFIGS

TENSOR, PIPELINE = "tensor_model_parallel_size", "pipeline_model_parallel_size"
CONTEXT, EXPERT = "context_parallel_size", "expert_model_parallel_size"
SEQUENCE = {TENSOR: 2, "sequence_parallel": True}
LAYOUTS = {
    "one": dict(nproc=1),
    "data": dict(nproc=2),
    "zero1": dict(nproc=2, sharding="stage1"),
    "zero2": dict(nproc=2, sharding="stage2"),
    "zero3": dict(nproc=2, sharding="stage3"),
    "tensor": dict(nproc=2, **{TENSOR: 2}),
    "sequence": dict(nproc=2, **SEQUENCE),
    "pipeline": dict(nproc=2, **{PIPELINE: 2}),
    "pipeline4": dict(nproc=4, **{PIPELINE: 4}),
    "interleaved": dict(nproc=2, virtual_pipeline_model_parallel_size=2, **{PIPELINE: 2}),
    "context": dict(nproc=2, **{CONTEXT: 2}),
    "context3": dict(nproc=3, **{CONTEXT: 3}),
    "expert": dict(nproc=2, **{EXPERT: 2}),
    "expert_data": dict(nproc=4, sharding="stage3", **{EXPERT: 2}),
    "tensor_pipeline": dict(nproc=4, **SEQUENCE, **{PIPELINE: 2}),
    "data_tensor_pipeline": dict(nproc=8, sharding="stage2", **SEQUENCE, **{PIPELINE: 2}),
    "expert_context_tensor": dict(
        nproc=8, sharding="stage1", **SEQUENCE, **{CONTEXT: 2, EXPERT: 2}
    ),
}

VOCABULARY, WIDTH, LAYERS = 40, 16, 4
EVEN = dict(vocab_size=VOCABULARY, hidden_size=WIDTH, intermediate_size=24, initializer_range=0.2)
EVEN |= dict(num_hidden_layers=LAYERS, num_attention_heads=4, num_key_value_heads=2)
EVEN |= dict(moe_intermediate_size=6, shared_expert_intermediate_size=10)
CHANGES = {
    "gpt2": dict(n_embd=WIDTH, n_head=4, n_layer=LAYERS, n_inner=24, vocab_size=41),
    "gemma3_text": dict(num_key_value_heads=1),
    "phi3": dict(hidden_size=32),
    "deepseek_v3": dict(num_key_value_heads=4),
    "deepseek_v32": dict(num_key_value_heads=4),
    "glm_moe_dsa": dict(num_key_value_heads=4, index_topk_pattern="FSSF"),
    "gemma4_experts": dict(num_global_key_value_heads=2),
    "phi3_long": dict(hidden_size=24, original_max_position_embeddings=18),
    "gemma4_text": dict(vocab_size_per_layer_input=VOCABULARY),
    "lfm2": dict(block_ff_dim=24, block_multiple_of=4),
    "olmo3": dict(layer_types=None),
    "ministral": dict(layer_types=None),
    "deepseek_v4": dict(num_key_value_heads=1, n_routed_experts=4, compress_ratios=[0, 4, 128, 4]),
}
DENSE = ["llama", "llama_tied", "qwen2", "qwen3", "gpt2", "mistral", "olmo2", "granite", "phi3"]
DENSE += ["gemma3_text", "ernie4_5", "phi3_long", "qwen3_5_text", "qwen4_text", "gemma2"]
DENSE += ["gemma4_text", "smollm3", "ministral3", "olmo3", "lfm2"]
SPARSE = ["ernie4_5_moe", "qwen2_moe", "qwen3_moe", "qwen3_next", "glm4_moe", "gpt_oss"]
SPARSE += ["deepseek_v3", "deepseek_v32", "deepseek_v4", "qwen3_5_moe_text", "qwen4_moe_text"]
SPARSE += ["gemma4_experts", "glm_moe_dsa", "mixtral"]

ROW_LENGTHS = [31, 2, 7, 18, 9, 3, 22, 6, 17, 12, 29, 14, 5, 25, 11, 30, 8, 19]
SGD = dict(optim="sgd", learning_rate=0.1, max_grad_norm=1, max_steps=3, logging_steps=1)
SGD |= dict(fine_tuning="full", micro_batch_tokens=32, router_aux_loss_coef=0.1, device="cpu")
SGD |= dict(save_strategy="no", ddp_timeout=120)


def make_model(folder, family, **changes):
    """Random weights, saved by a run that changes nothing, with rows and pairs beside them."""
    (folder / "config").mkdir(parents=True)
    config = CONFIGS[family] | (dict(initializer_range=0.2) if family == "gpt2" else EVEN)
    config |= CHANGES.get(family, {}) | changes
    (folder / "config/config.json").write_text(json.dumps(config))
    random = np.random.RandomState(0)
    rows = [random.randint(VOCABULARY, size=length).tolist() for length in ROW_LENGTHS]
    data = [
        dict(input_ids=ids, labels=[-100] * (len(ids) // 3) + ids[len(ids) // 3 :]) for ids in rows
    ]
    keys = dict(train_dataset_path=write_rows(folder / "rows.jsonl", data), max_steps=1)
    keys |= dict(model_name_or_path=folder / "config", continue_training=False, learning_rate=0)
    succeed("train", **SGD | keys, output_dir=folder / "model")
    return dict(model_name_or_path=folder / "model", train_dataset_path=folder / "rows.jsonl")


def laid_out(layout, rows=12):
    """The keys of a layout whose global batch has this many rows."""
    keys = LAYOUTS[layout] if isinstance(layout, str) else layout
    ranks = keys["nproc"] // np.prod([keys.get(key, 1) for key in (TENSOR, PIPELINE, CONTEXT)])
    return keys | dict(per_device_train_batch_size=rows // ranks)


def assert_same_metrics(actual, wanted, tolerance=1e-4):
    for having in ("loss", "eval_loss"):
        lines = zip(metrics(actual, having), metrics(wanted, having), strict=True)
        for line, wanted_line in lines:
            for key, value in wanted_line.items():
                if value is not None and "/" not in key.removeprefix("rewards/"):
                    np.testing.assert_allclose(line[key], value, tolerance, 1e-6, err_msg=key)


def assert_same_run(actual, wanted, start=None, tolerance=1e-4):
    """Weights are compared against how far training moved them from `start`, or else from 0."""
    assert_same_metrics(actual, wanted, tolerance)
    found, expected, before = weights(actual), weights(wanted), weights(start) if start else {}
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        moved = np.linalg.norm(value - before.get(name, 0))
        last_bits = 2 * np.linalg.norm(value) * np.finfo("f4").eps + 1e-8
        assert np.linalg.norm(found[name] - value) <= tolerance * moved + last_bits, name


def processes_of(folder):
    """Those whose command names the folder: the parent, mpirun and the ranks."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if str(folder).encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def assert_all_end(find_processes):
    due = time.monotonic() + 30
    while find_processes() and time.monotonic() < due:
        time.sleep(0.1)
    assert find_processes() == []


def newest_step(folder):
    return max(int(path.name.split("-")[1]) for path in folder.glob("checkpoint-*[0-9]"))
