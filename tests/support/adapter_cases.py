"""Adapters beyond LoRA on linear layers. PEFT wrote each, for a base among the model fixtures."""

import re

import tensor_files
from commands import ROOT, copy, edit_json, metrics, read_json, succeed, weights, weights_file
from model_cases import FIXTURES, RUNS, assert_close, assert_same_sketch

ADAPTERS = ROOT / "tests/fixtures/adapters"
TABLES = ["embed_tokens", "lm_head"]
SOME = ["q_proj", "o_proj", "down_proj"]
LATENT = ["q_b_proj", "kv_b_proj", "o_proj"]
RUN = RUNS["lora_adamw"]

# Each case's base, and its LoraConfig.
CASES = {
    "tables": ("llama", dict(target_modules=[*SOME, *TABLES, "in_another_model"])),
    "head_of_tied": ("llama_tied", dict(target_modules=["q_proj", "lm_head"])),
    "tables_apart": ("gemma3_text", dict(target_modules=TABLES)),
    "tables_tied": ("llama_tied", dict(target_modules=TABLES, ensure_weight_tying=True)),
    "tables_grown": ("llama_tied", dict(target_modules=["embed_tokens"])),
    "rows_tied": ("llama_tied", dict(target_modules=SOME, trainable_token_indices=[9, 3, 20])),
    "rows_apart": (
        "llama",
        dict(target_modules=SOME, trainable_token_indices=dict(embed_tokens=[5], lm_head=[7, 5])),
    ),
    "rows_grown": ("llama_tied", dict(target_modules=SOME, trainable_token_indices=[37, 38])),
    "dora": ("qwen2", dict(target_modules="all-linear", use_dora=True)),
    "dora_transposed": ("gpt2", dict(target_modules="all-linear", use_dora=True)),
    "dora_by_heads": ("deepseek_v3", dict(target_modules=LATENT, use_dora=True)),
    "pissa": ("llama", dict(target_modules=SOME, init_lora_weights="pissa", use_rslora=True)),
    "pissa_transposed": ("gpt2", dict(target_modules="all-linear", init_lora_weights="pissa")),
    "pissa_dora": (
        "deepseek_v3",
        dict(target_modules=LATENT, init_lora_weights="pissa", use_dora=True),
    ),
    "single_experts": ("mixtral", dict(target_modules=["q_proj", "gate", "w1", "w2", "w3"])),
}
# PEFT steps each of two parameters that share one storage, which is not a step of a tied one.
TRAINED = [name for name in CASES if name != "tables_tied"]

# These are merged into the Llama in turn.
IN_TURN = ["dora_for_llama", "tables", "rows_apart"]
CASES["dora_for_llama"] = ("llama", dict(target_modules=SOME, use_dora=True))


def base_of(name):
    return FIXTURES / CASES[name][0]


def expected(name):
    return read_json(ADAPTERS / "figures.json")[name]


def adapter_recipe(name, output):
    base = base_of(name)
    keys = dict(model_name_or_path=base, train_dataset_path=base / "rows.jsonl")
    return RUN | keys | dict(lora_path=ADAPTERS / name, output_dir=output)


def trained_part(tensors):
    return {key: value for key, value in tensors.items() if re.search("lora_|_delta", key)}


def check_training(name, output, **changes):
    """A saved PiSSA adapter has other factors than PEFT's, so only its loss is compared."""
    keys = adapter_recipe(name, output) | changes
    result = succeed("train", **keys, eval_dataset_path=keys["train_dataset_path"])
    wanted = expected(name)
    for key, values in wanted["steps"].items():
        assert_close([line[key] for line in metrics(output)], values)
    assert_close(metrics(output, "eval_loss")[-1]["eval_loss"], wanted["trained_loss"])
    if "pissa" not in name:
        stored = tensor_files.load(ADAPTERS / "weights.safetensors")
        assert_same_sketch(trained_part(weights(output)), stored[name], stored[f"{name}.change"])
    return result


def renamed(adapter, into, *replacements, **settings):
    """A copy of an adapter, with each pair of a pattern and a text applied to its names."""
    folder, tensors = copy(adapter, into), weights(adapter)
    for pattern, text in replacements:
        tensors = {re.sub(pattern, text, key): value for key, value in tensors.items()}
    assert tensors.keys() != weights(adapter).keys()
    tensor_files.save(weights_file(folder), tensors)
    edit_json(folder / "adapter_config.json", **settings)
    return folder
