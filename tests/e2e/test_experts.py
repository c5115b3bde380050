"""Experts and MTP heads: micro-batches, layouts, quantized weights, memory and refusals."""

import json
import re

import numpy as np
import pytest
import tensor_files
from commands import (
    copy,
    edit_json,
    edit_tensors,
    eval_loss,
    metrics,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    weights_file,
)
from family_configs import CONFIGS
from model_cases import (
    ALL_RUNS,
    FIXTURES,
    SIDE_RUNS,
    assert_close,
    check_losses,
    check_result,
    check_run,
    expected,
    recipe,
)

EXPERT = "model.layers.1.mlp.experts.2.up_proj.weight"
FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], "<f4")


@pytest.mark.parametrize("tokens", [1, 512])
@pytest.mark.parametrize(
    ("name", "run"),
    [("qwen3_next", "full_sgd"), *((name, run) for name, run in ALL_RUNS if run in SIDE_RUNS)],
)
def test_rows_alone_and_packed_give_the_same_run(name, run, tokens, tmp_path):
    check_run(FIXTURES / name, run, tmp_path, micro_batch_tokens=tokens, recompute=tokens > 1)


@pytest.mark.parametrize(
    ("name", "run"),
    [
        ("glm4_moe", "predict_2"),
        ("deepseek_v4", "indexer"),
        ("qwen3_moe", "lora_adamw"),
        ("gpt_oss_mxfp4", "full_adamw"),
    ],
)
def test_resuming(name, run, tmp_path):
    case, first, second = FIXTURES / name, tmp_path / "first", tmp_path / "second"
    succeed("train", **recipe(case, run, first), save_steps=2)
    succeed("train", **recipe(case, run, second), resume_from_checkpoint=first / "checkpoint-2")
    check_result(case, run, second)
    assert weights_file(second).read_bytes() == weights_file(first).read_bytes()


def test_each_layer_may_have_its_own_layout(tmp_path):
    case = copy(FIXTURES / "qwen3_moe", tmp_path)
    tensors, experts = weights(case), "model.layers.0.mlp.experts"
    gate, up, down = (
        np.stack([tensors.pop(f"{experts}.{i}.{part}_proj.weight") for i in range(4)])
        for part in ("gate", "up", "down")
    )
    tensors[f"{experts}.gate_up_proj"] = np.concatenate([gate, up], axis=1)
    tensors[f"{experts}.down_proj"] = down
    tensor_files.save(weights_file(case), tensors)
    check_losses(case)
    succeed(
        "export", model_name_or_path=case, lora_path=case / "adapter", export_path=tmp_path / "out"
    )
    assert weights(tmp_path / "out").keys() == tensors.keys()
    assert_close(eval_loss(tmp_path / "out", case / "rows.jsonl"), expected(case)["adapted_loss"])


def fp8_values(codes):
    exponent, fraction = (codes >> 3 & 15).astype(int), (codes & 7) / 8
    size = np.where(exponent == 0, fraction / 64, (1 + fraction) * 2.0 ** (exponent - 7))
    return np.where(codes > 127, -size, size)


def random_codes(name, shape, random):
    """DeepSeek-V4's form of a random weight, and its value. Edge blocks are cut short."""
    is_fp4 = ".experts." in name and shape[1] % 2 == 0
    block = (1, 32) if is_fp4 else (4, 5)
    exponents = random.integers(122, 124, -(-np.array(shape) // block), dtype=np.uint8)
    if is_fp4:
        codes = random.integers(0, 256, (shape[0], shape[1] // 2), dtype=np.uint8)
        values = FP4[np.stack([codes & 15, codes >> 4], axis=-1)].reshape(shape)
    else:
        codes = random.integers(0, 80, shape, dtype=np.uint8)
        codes |= random.integers(0, 2, shape, dtype=np.uint8) << 7
        values = fp8_values(codes)
    scales = np.kron(2.0 ** (exponents - 127.0), np.ones(block))[: shape[0], : shape[1]]
    stored = {name: codes.view("i1" if is_fp4 else tensor_files.E4M3)}
    stored[name.removesuffix("weight") + "scale"] = exponents.view(tensor_files.E8M0)
    return stored, (values * scales).astype("<f4")


def test_quantized_weights_equal_their_values(tmp_path):
    plain, coded = (copy(FIXTURES / "deepseek_v4", tmp_path / name) for name in ("plain", "coded"))
    random = np.random.default_rng(0)
    codes, values = {}, {}
    for name, tensor in weights(plain).items():
        if re.search(r"\.(w[123]|wq_[ab]|wo_[ab]|wkv)\.weight", name):
            stored, values[name] = random_codes(name, tensor.shape, random)
            codes |= stored
    assert {tensor.dtype.str for tensor in codes.values()} == {"|i1", "|V1"}
    edit_tensors(weights_file(plain), values)
    edit_tensors(weights_file(coded), codes)
    settings = dict(quant_method="fp8", weight_block_size=[4, 5])
    edit_json(coded / "config.json", quantization_config=settings, expert_dtype="fp4")
    for case in (plain, coded):
        succeed("train", **recipe(case, "lora_sgd", case / "out"))
    for key in ("loss", "grad_norm"):
        assert_close(*([line[key] for line in metrics(case / "out")] for case in (coded, plain)))

    succeed("export", model_name_or_path=coded, export_path=tmp_path / "same")
    np.testing.assert_equal(weights(tmp_path / "same"), weights(coded))
    succeed("export", model_name_or_path=coded / "out", export_path=tmp_path / "merged")
    merged = weights(tmp_path / "merged")
    assert merged.keys() == weights(plain).keys()
    assert "quantization_config" not in read_json(tmp_path / "merged/config.json")
    unadapted = next(name for name in values if ".wo_a." in name)
    np.testing.assert_equal(tensor_files.from_bfloat16(merged[unadapted]), values[unadapted])


def test_an_adapter_for_prediction_layers_can_be_scored_and_merged(tmp_path):
    case, output = FIXTURES / "deepseek_v3", tmp_path / "out"
    keys = dict(fine_tuning="lora", moe_router_bias_update_rate=0)
    succeed("train", **recipe(case, "predict_only", output) | keys)
    assert_close(metrics(output)[0]["loss"], expected(case)["predict_only"]["loss"][0])
    assert_close(eval_loss(output, case / "rows.jsonl"), expected(case)["loss"])
    succeed("export", model_name_or_path=output, export_path=tmp_path / "merged")
    before, after = weights(case), weights(tmp_path / "merged")
    changed = {name for name in before if not np.array_equal(before[name], after[name])}
    assert changed == {
        name
        for name in before
        if re.match(r"model\.layers\.2\..*_proj", name) and name.endswith("weight")
    }


def test_target_modules_name_only_what_peft_builds(tmp_path):
    """PEFT takes a gate_proj that it cannot find for the experts', and doubles their rank."""
    case = FIXTURES / "glm4_moe"
    keys = dict(lora_path="", num_nextn_predict_layers=1)
    succeed("train", **recipe(case, "lora_sgd", tmp_path) | keys)
    assert "base_model.model.model.layers.2.eh_proj.lora_A.weight" in weights(tmp_path)
    targets = read_json(tmp_path / "adapter_config.json")["target_modules"]
    assert {name.split(".")[2] for name in targets} == {"0", "1"}


def test_no_shared_experts_equal_silent_ones(tmp_path):
    """transformers saves empty tensors for them."""
    silent, absent = (copy(FIXTURES / "glm4_moe", tmp_path / name) for name in ("silent", "absent"))
    shared = {name: w for name, w in weights(silent).items() if ".shared_experts." in name}
    edit_tensors(weights_file(silent), {name: 0 * w for name, w in shared.items()})
    empty = {name: w[:, :0] if "down" in name else w[:0] for name, w in shared.items()}
    edit_tensors(weights_file(absent), empty)
    edit_json(absent / "config.json", n_shared_experts=0)
    assert_close(*(eval_loss(case, case / "rows.jsonl") for case in (absent, silent)))
    succeed("train", **recipe(absent, "full_sgd", tmp_path / "out"))
    assert weights(tmp_path / "out").keys() == weights(absent).keys()


def test_a_missing_prediction_layer_is_added(tmp_path):
    case, output = FIXTURES / "deepseek_v3", tmp_path / "out"
    keys = recipe(case, "predict_only", output) | dict(num_nextn_predict_layers=2)
    assert "an adapter cannot add" in refusal("train", **keys | dict(fine_tuning="lora"))
    succeed("train", **keys)
    assert read_json(output / "config.json")["num_nextn_predict_layers"] == 2
    assert "model.layers.3.eh_proj.weight" in weights(output)
    assert_close(eval_loss(output, case / "rows.jsonl"), expected(case)["loss"])
    again = dict(model_name_or_path=output, output_dir=tmp_path / "again", max_steps=1)
    assert "start at random" not in succeed("train", **keys | again).stderr


def test_experts_take_turns_when_memory_is_short(tmp_path):
    sizes = dict(hidden_size=64, moe_intermediate_size=256, num_experts=8, num_experts_per_tok=8)
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS["qwen3_moe"] | sizes))
    ids = [i * i % 37 for i in range(500)]
    (tmp_path / "rows.jsonl").write_text(json.dumps(dict(input_ids=ids, labels=ids)))
    keys = recipe(tmp_path, "full_sgd", "") | dict(continue_training=False, max_steps=2)
    [roomy] = printed("plan", **keys, recompute=True)
    budget = roomy["peak_memory"] - roomy["memory"]["activations"] // 2
    [tight] = printed("plan", **keys, max_memory=budget)
    assert (roomy["expert_chunks"], tight["fits"]) == (1, True) and tight["expert_chunks"] > 1
    whole = printed("train", **keys | dict(output_dir=tmp_path / "whole"))
    turns = printed("train", **keys | dict(output_dir=tmp_path / "turns"), max_memory=budget)
    for key in ("loss", "grad_norm", "balance_loss"):
        assert_close([line[key] for line in turns], [line[key] for line in whole])


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("mistral", {}),
        ("deepseek_v4", dict(compress_ratios=[0, 0, 0])),
        ("qwen3_next", dict(num_hidden_layers=1)),
    ],
)
def test_windows_and_states_cost_the_same_for_each_token(name, keys, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name] | keys))
    short, long = (
        printed("plan", model_name_or_path=tmp_path, max_seq_len=n, micro_batch_tokens=n)[0]
        for n in (512, 4096)
    )
    assert long["flops_per_token"] == pytest.approx(short["flops_per_token"], rel=0.02)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_plan_counts_the_parameters_of_transformers(name):
    [plan] = printed("plan", model_name_or_path=FIXTURES / name, max_seq_len=16)
    assert plan["parameters"] == expected(FIXTURES / name)["parameters"]


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("deepseek_v3", "scoring_func", "softmax"),
        ("deepseek_v3", "topk_method", "greedy"),
        ("deepseek_v3", "moe_layer_freq", 2),
        ("deepseek_v3", "n_group", 4),
        ("deepseek_v3", "topk_group", 1),
        ("deepseek_v32", "index_head_dim", 2),
        ("deepseek_v4", "compress_ratios", [0, 8, 128]),
        ("deepseek_v4", "compress_ratios", [0, 4]),
        ("deepseek_v4", "o_groups", 5),
        ("deepseek_v3_fp8", "quantization_config", dict(quant_method="fp8", fmt="e5m2")),
        ("ernie4_5_moe", "use_bias", True),
        ("gemma3_text", "final_logit_softcapping", 30),
        ("gemma3_text", "use_bidirectional_attention", True),
        ("phi3", "rope_scaling", dict(type="yarn", factor=2)),
        ("qwen3_moe", "num_experts_per_tok", 5),
        ("qwen3_next", "layer_types", ["mamba", "full_attention"]),
    ],
)
def test_a_setting_that_is_not_implemented(name, key, value, tmp_path):
    case = copy(FIXTURES / name, tmp_path)
    edit_json(case / "config.json", **{key: value})
    assert f"config.json: {key}" in refusal("train", **recipe(case, "full_sgd", tmp_path / "out"))


@pytest.mark.parametrize(
    ("name", "tensor", "value", "cause"),
    [
        ("qwen3_moe", EXPERT, None, "is missing"),
        ("qwen3_moe", EXPERT, np.zeros((12, 5), "<f4"), "has the shape"),
        ("qwen3_moe", EXPERT, np.zeros((5, 12), "<f2"), "differ in type"),
        ("qwen3_moe", EXPERT.replace(".2.", ".4."), np.zeros((5, 12), "<f4"), "has no place"),
        ("qwen3_moe", "norm.weight", np.zeros(12, "<f4"), "keep one"),
        ("deepseek_v3", "model.layers.3.enorm.weight", np.zeros(12, "<f4"), "has no place"),
        ("deepseek_v3_fp8", EXPERT + "_scale_inv", np.ones((1, 1), "<f4"), "expected scales"),
        ("deepseek_v3_fp8", "model.layers.0.mlp.up_proj.weight_scale_inv", None, "without scales"),
        (
            "deepseek_v4",
            "model.layers.0.ffn.gate.tid2eid",
            np.full((37, 2), 3),
            "from 0 to below 3",
        ),
    ],
)
def test_a_bad_tensor(name, tensor, value, cause, tmp_path):
    case = copy(FIXTURES / name, tmp_path)
    edit_tensors(weights_file(case), {tensor: value})
    message = refusal("train", **recipe(case, "full_sgd", tmp_path / "out"))
    assert tensor.removesuffix("_scale_inv") in message and cause in message


@pytest.mark.parametrize(
    ("name", "keys", "cause"),
    [
        ("glm4_moe", dict(moe_router_bias_update_rate=0.1), "cannot hold the routers' biases"),
        ("qwen3_moe", dict(use_dora=True), "DoRA is not implemented for experts"),
        ("qwen3_moe", dict(lora_target="up_proj"), '"up_proj" is not a layer'),
        ("deepseek_v32", dict(lora_target="wk"), "only layers that this run freezes"),
        ("deepseek_v4", dict(num_nextn_predict_layers=1), "multi-token prediction is implemented"),
        ("glm4_moe", dict(train_mtp_only=True), "set num_nextn_predict_layers"),
    ],
)
def test_a_recipe_that_cannot_work(name, keys, cause, tmp_path):
    keys = recipe(FIXTURES / name, "lora_sgd", tmp_path) | dict(lora_path="") | keys
    assert cause in refusal("train", **keys)


def test_a_dense_model_accepts_the_experts_keys(tmp_path):
    keys = dict(router_aux_loss_coef=1, moe_router_bias_update_rate=1, dsa_indexer_loss_coeff=1)
    check_run(FIXTURES / "llama", "lora_sgd", tmp_path, **keys)
    assert "balance_loss" not in metrics(tmp_path)[0]
