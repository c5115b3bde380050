"""Runs of each tuning method on the cases of model_cases, and plain statements of their parts."""

import json

import numpy as np
import tensor_files
from commands import (
    ROOT,
    copy,
    edit_json,
    edit_tensors,
    metrics,
    read_json,
    succeed,
    weights,
    weights_file,
    write_rows,
)
from model_cases import FIXTURES, RUNS, assert_close, assert_same_sketch

EXPECTED = ROOT / "tests/fixtures/methods"
PEFT_ROOT = "base_model.model."
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"

# From the QLoRA paper's appendix.
NF4 = [-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635]
NF4 += [-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725]
NF4 += [0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941]
NF4 += [0.7229568362236023, 1.0]
LEVELS = dict(
    nf4=NF4, weight_only_int4=np.arange(-7, 8) / 7, weight_only_int8=np.arange(-127, 128) / 127
)


def dequantized(weight, algo):
    """Of float32 [..., out, in]: the nearest level, times the largest size among 64 inputs."""
    levels, blocks = np.float32(LEVELS[algo]), []
    for block in np.split(weight, range(64, weight.shape[-1], 64), axis=-1):
        largest = np.abs(block).max(-1, keepdims=True)
        shares = block * (1 / np.maximum(largest, np.float32(1e-30)))
        blocks.append(levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, shares)] * largest)
    return np.concatenate(blocks, -1)


def random_rows(case, count, length):
    ids = np.random.RandomState(0).randint(0, 37, (count, length)).tolist()
    write_rows(case / "rows.jsonl", [dict(input_ids=row, labels=row) for row in ids])


def wide_case(folder, width=160, inner=136):
    """A Llama whose matrices span several blocks, of which the last is short."""
    case, random = folder / "wide", np.random.RandomState(0)
    case.mkdir(parents=True)
    config = dict(model_type="llama", vocab_size=37, hidden_size=width, intermediate_size=inner)
    config |= dict(num_hidden_layers=1, num_attention_heads=2)
    (case / "config.json").write_text(json.dumps(config))
    layer = {f"self_attn.{name}_proj": (width, width) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (inner, width), "mlp.up_proj": (inner, width)}
    layer |= {"mlp.down_proj": (width, inner), "input_layernorm": (width,)}
    layer |= {"post_attention_layernorm": (width,)}
    shapes = {f"model.layers.0.{name}.weight": shape for name, shape in layer.items()}
    shapes |= {EMBEDDING: (37, width), HEAD: (37, width), "model.norm.weight": (width,)}
    tensors = {
        name: random.normal(len(shape) == 1, 0.1, shape).astype("<f4")
        for name, shape in shapes.items()
    }
    tensor_files.save(case / "model.safetensors", tensors)
    random_rows(case, 10, 17)
    return case


def copied(name):
    return lambda folder: copy(FIXTURES / name, folder)


def with_even_rows(name):
    """Sixteen inputs need no padding, which would have a say in FP8's scales."""

    def prepare(folder):
        case = copy(FIXTURES / name, folder)
        random_rows(case, 3, 17)
        return case

    return prepare


def with_whole_modules(name, modules, **settings):
    """The adapter gets changed copies of these modules; a tied head's is the embedding's."""

    def prepare(folder):
        case, random = copy(FIXTURES / name, folder), np.random.RandomState(0)
        base, copies = weights(case), {}
        for key in (f"{module}.weight" for module in modules):
            start = base.get(key, base[EMBEDDING])
            copies[key] = (start + random.normal(0, 0.1, start.shape)).astype("<f4")
        if settings.get("ensure_weight_tying"):
            copies[HEAD] = copies[EMBEDDING]
        edit_tensors(weights_file(case / "adapter"), {PEFT_ROOT + k: v for k, v in copies.items()})
        edit_json(case / "adapter/adapter_config.json", modules_to_save=modules, **settings)
        return case

    return prepare


TABLES = ["model.embed_tokens", "lm_head"]
MUON = RUNS["full_adamw"] | dict(optim="muon")
FP8 = dict(fp8=True, per_device_train_batch_size=1, max_steps=3)
LAYERS = dict(fine_tuning="freeze", freeze_trainable_layers=1)
METHODS = {
    "lora_plus": (copied("qwen3"), RUNS["lora_adamw"] | dict(lora_plus_scale=4)),
    "neftune": (copied("llama"), RUNS["full_sgd"] | dict(neftune_noise_alpha=3)),
    "last_layer": (copied("llama"), RUNS["full_adamw"] | LAYERS),
    "first_mlp": (
        copied("qwen3"),
        RUNS["full_sgd"]
        | LAYERS
        | dict(freeze_trainable_layers=-1, freeze_trainable_modules="mlp")
        | dict(freeze_extra_modules="lm_head"),
    ),
    "frozen_modules": (
        copied("qwen3_moe"),
        RUNS["full_sgd"] | dict(frozen_modules="embed_tokens,layers.[1-3].mlp,norm"),
    ),
    "whole_modules": (with_whole_modules("llama", ["lm_head", "model.norm"]), RUNS["lora_adamw"]),
    "tied_tables": (
        with_whole_modules("llama_tied", TABLES, ensure_weight_tying=True),
        RUNS["lora_sgd"],
    ),
    "tables_apart": (with_whole_modules("llama_tied", TABLES), RUNS["lora_sgd"]),
    "embedding_apart": (with_whole_modules("llama_tied", TABLES[:1]), RUNS["lora_sgd"]),
    "muon": (copied("qwen3"), MUON),
    "muon_deepseekv4": (
        copied("phi3"),
        MUON | dict(muon_ns_coeff_type="deepseekv4", muon_ns_steps=10, muon_ffn_split=True),
    ),
    "muon_transposed": (
        copied("gpt2"),
        MUON
        | dict(muon_ns_coeff_type="aol", muon_ns_steps=4, muon_qkv_update_mode="split_qkv")
        | dict(muon_version=2, muon_extra_scale_factor=1, muon_momentum=0.8),
    ),
    "muon_experts": (
        copied("qwen2_moe"),
        MUON | dict(muon_ns_coeff_type="simple", muon_exclude_patterns="embed,bias,mlp.gate"),
    ),
    "muon_lora": (
        copied("llama"),
        RUNS["lora_adamw"]
        | dict(optim="muon", muon_ns_coeff_type="polar_express", muon_ns_steps=9, muon_version=1),
    ),
    "fp8": (with_even_rows("llama"), RUNS["full_sgd"] | FP8),
    "fp8_lora": (with_even_rows("qwen3"), RUNS["lora_sgd"] | FP8),
    "fp8_experts": (with_even_rows("qwen3_moe"), RUNS["full_sgd"] | FP8),
    # Its reference is AdamW in float32.
    "adamw_8bit": (wide_case, RUNS["full_adamw"] | dict(optim="adamw_8bit", learning_rate=2e-3)),
}
EXACT_METHODS = [name for name in METHODS if name != "adamw_8bit"]


def method_recipe(name, folder):
    prepare, keys = METHODS[name]
    case = prepare(folder)
    keys = keys | dict(model_name_or_path=case, train_dataset_path=case / "rows.jsonl")
    if keys["fine_tuning"] == "lora":
        keys["lora_path"] = case / "adapter"
    return keys | dict(output_dir=folder / "out")


def expected(name):
    """The figures of each step, the sketch of the result, and each tensor's change."""
    tensors = tensor_files.load(EXPECTED / "weights.safetensors")
    return read_json(EXPECTED / "figures.json")[name], tensors[name], tensors[f"{name}.change"]


def check_method(name, folder, **changes):
    keys = method_recipe(name, folder) | changes
    result = succeed("train", **keys)
    figures, wanted, moved = expected(name)
    for key, values in figures.items():
        assert_close([line[key] for line in metrics(keys["output_dir"])], values)
    assert_same_sketch(weights(keys["output_dir"]), wanted, moved)
    return result
