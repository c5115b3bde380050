"""LoRA+, NEFTune, freezing, whole modules, Muon, 8-bit AdamW and FP8, against stored references."""

import json

import numpy as np
import pytest
import tensor_files
from commands import (
    GPU,
    eval_loss,
    metrics,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    weights_file,
)
from method_cases import EXACT_METHODS, check_method, expected, method_recipe
from model_cases import FIXTURES, assert_close, recipe, sketch

LLAMA = FIXTURES / "llama"


@pytest.mark.parametrize("name", EXACT_METHODS)
def test_a_method_follows_its_reference(name, tmp_path):
    check_method(name, tmp_path)


@pytest.mark.parametrize("name", ["neftune", "muon", "fp8_experts"])
def test_the_same_on_a_gpu(name, tmp_path):
    log = check_method(name, tmp_path, device=GPU, micro_batch_tokens=512).stderr
    assert f"on {GPU}" in log and "no kernel" not in log


@pytest.mark.parametrize("name", ["neftune", "fp8", "tied_tables"])
def test_the_cut_and_recomputation_change_nothing(name, tmp_path):
    check_method(name, tmp_path, micro_batch_tokens=1, recompute=True)


def test_scoring_rounds_to_fp8_too(tmp_path):
    keys = method_recipe("fp8", tmp_path)
    model, rows = keys["model_name_or_path"], keys["train_dataset_path"]
    assert eval_loss(model, rows, fp8=True) != pytest.approx(eval_loss(model, rows), rel=1e-4)


@pytest.mark.parametrize("device", ["cpu", GPU])
def test_byte_moments_stay_near_adamw(device, tmp_path):
    keys = method_recipe("adamw_8bit", tmp_path)
    succeed("train", **keys, device=device, save_steps=5, micro_batch_tokens=512)
    _, wanted, changes = expected("adamw_8bit")
    errors = np.sqrt(np.mean((sketch(weights(tmp_path / "out")) - wanted) ** 2, axis=1))
    # Neighbouring codes differ by 2 / code, which is about 4% for a typical mean.
    assert (errors < 0.04 * changes).all(), errors / changes
    state = tensor_files.load(tmp_path / "out/checkpoint-5/optimizer.safetensors")
    size = sum(tensor.nbytes for tensor in state.values())
    [plan] = printed("plan", **keys)
    assert size == plan["memory"]["optimizer"] < 2.1 * plan["parameters"]


@pytest.mark.parametrize(("optim", "fewest", "most"), [("adamw_8bit", 0, 1), ("muon", 2, 6)])
def test_an_update_holds_few_matrices_at_a_time(optim, fewest, most, tmp_path):
    config = read_json(LLAMA / "config.json") | dict(hidden_size=768, intermediate_size=768)
    (tmp_path / "config.json").write_text(json.dumps(config | dict(num_hidden_layers=4)))
    keys = dict(fine_tuning="full", optim=optim, max_seq_len=2, per_device_train_batch_size=1)
    [plan] = printed("plan", model_name_or_path=tmp_path, **keys)
    assert fewest <= plan["memory"]["activations"] / (4 * 768**2) <= most


@pytest.mark.parametrize("name", ["neftune", "last_layer", "tied_tables", "muon", "adamw_8bit"])
def test_a_resumed_run_is_bit_identical(name, tmp_path):
    keys = method_recipe(name, tmp_path) | dict(save_steps=2)
    succeed("train", **keys)
    whole, rest = keys["output_dir"], tmp_path / "rest"
    succeed("train", **keys | dict(output_dir=rest, resume_from_checkpoint=whole / "checkpoint-2"))
    assert weights_file(rest).read_bytes() == weights_file(whole).read_bytes()
    assert metrics(rest) == metrics(whole)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("weight_quantize_algo", "nf4"),
        ("lora_plus_scale", 2),
        ("neftune_noise_alpha", 1),
        ("frozen_modules", "lora_A"),
        ("fp8", True),
    ],
)
def test_a_method_is_part_of_a_run(key, value, tmp_path):
    without, within = (recipe(LLAMA, "lora_sgd", tmp_path / name) for name in "ab")
    succeed("train", **without)
    assert f"{key} was unset and is now" in refusal("train", **without, **{key: value})
    succeed("train", **within, **{key: value})
    assert "and is now unset" in refusal("train", **within)


def test_the_keys_of_an_unused_method_are_pointed_out(tmp_path):
    keys = recipe(LLAMA, "full_sgd", tmp_path) | dict(lora_plus_scale=2, muon_ns_steps=6)
    log = succeed("train", **keys).stderr
    assert "as fine_tuning is not lora: lora_plus_scale\n" in log
    assert "as optim is not muon: muon_ns_steps\n" in log
    assert "is finished" in succeed("train", **keys | dict(muon_ns_steps=7)).stderr


def test_muon_settings_are_part_of_a_run(tmp_path):
    keys = method_recipe("muon", tmp_path)
    succeed("train", **keys)
    assert "muon_ns_steps was 5 and is now 6" in refusal("train", **keys, muon_ns_steps=6)


def test_evaluation_has_no_noise(tmp_path):
    rows = LLAMA / "rows.jsonl"
    check_method("neftune", tmp_path, eval_dataset_path=rows)
    [line] = metrics(tmp_path / "out", "eval_loss")
    assert_close(line["eval_loss"], eval_loss(tmp_path / "out", rows))


def test_rslora_plus_is_three_settings(tmp_path):
    keys = recipe(LLAMA, "lora_adamw", tmp_path / "short") | dict(lora_path="")
    succeed("train", **keys, rslora_plus=True)
    spelled = dict(rslora=True, lora_alpha=4, lora_plus_scale=4, output_dir=tmp_path / "long")
    succeed("train", **keys | spelled)
    np.testing.assert_equal(weights(tmp_path / "short"), weights(tmp_path / "long"))
    assert "rslora_plus sets lora_alpha" in refusal("train", **keys, rslora_plus=True, lora_alpha=8)


def test_what_is_frozen_has_no_state(tmp_path):
    keys = method_recipe("last_layer", tmp_path)
    succeed("train", **keys, save_steps=5)
    trained = {name: each for name, each in weights(LLAMA).items() if ".layers.1." in name}
    state = tensor_files.load(tmp_path / "out/checkpoint-5/optimizer.safetensors")
    assert {name.split("/")[0] for name in state} == trained.keys()
    size = sum(each.nbytes for each in trained.values())
    memory = printed("plan", **keys)[0]["memory"]
    assert (memory["gradients"], memory["optimizer"]) == (size, 2 * size)


@pytest.mark.parametrize(
    "name", ["whole_modules", "tied_tables", "tables_apart", "embedding_apart"]
)
def test_whole_modules_are_merged(name, tmp_path):
    keys = method_recipe(name, tmp_path)
    model, rows = keys["model_name_or_path"], keys["train_dataset_path"]
    merged = tmp_path / "merged"
    succeed("export", model_name_or_path=model, lora_path=keys["lora_path"], export_path=merged)
    assert_close(eval_loss(merged, rows), eval_loss(model, rows, lora_path=keys["lora_path"]))
    is_tied = read_json(merged / "config.json")["tie_word_embeddings"]
    assert is_tied == (name == "tied_tables") == ("lm_head.weight" not in weights(merged))


def test_a_whole_module_has_no_factors(tmp_path):
    keys = dict(lora_path="", additional_target="layers.0.mlp,o_proj")
    keys |= dict(eval_dataset_path=LLAMA / "rows.jsonl")
    succeed("train", **recipe(LLAMA, "lora_adamw", tmp_path) | keys)
    whole = ["model.layers.0.self_attn.o_proj", "model.layers.0.mlp"]
    whole += ["model.layers.1.self_attn.o_proj"]
    assert read_json(tmp_path / "adapter_config.json")["modules_to_save"] == whole
    for name in weights(tmp_path):
        assert ("lora_" in name) != any(module in name for module in whole)
    [line] = metrics(tmp_path, "eval_loss")
    assert_close(eval_loss(tmp_path, LLAMA / "rows.jsonl"), line["eval_loss"])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (dict(frozen_modules="layers.7"), 'frozen_modules: "layers.7" selects nothing'),
        (dict(fine_tuning="full", frozen_modules="*"), "freezes every weight"),
        (dict(fine_tuning="freeze", freeze_trainable_modules="ffn"), '"ffn" selects nothing'),
        (dict(fine_tuning="freeze", freeze_extra_modules="wte"), '"wte" selects nothing'),
        (dict(additional_target="score"), 'no module\'s name ends in "score"'),
        (dict(weight_quantize_algo="llm.int8"), "not implemented; choose none, nf4"),
        (dict(weight_quantize_algo="nf4", fine_tuning="full"), "for an adapter's frozen base"),
        (dict(weight_quantize_algo="nf4", fp8=True), "a second time"),
    ],
)
def test_refusals(keys, cause, tmp_path):
    usual = recipe(LLAMA, "lora_sgd", tmp_path) | dict(lora_path="")
    assert cause in refusal("train", **usual | keys)
