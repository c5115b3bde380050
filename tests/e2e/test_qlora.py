"""A base that is quantized as it loads acts as one that holds NumPy's dequantized values."""

import re

import numpy as np
import pytest
import tensor_files
from commands import (
    GPU,
    ROOT,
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
from method_cases import LEVELS, dequantized, wide_case
from model_cases import FIXTURES, assert_close, recipe

LINEAR = r"([_.]proj(_with_mqa|_qkv|_[abz])?|c_attn|c_fc|_expert_gate|\.w[123]"
LINEAR += r"|_mix_weight_(up|down)|_inject_weight)(\.weight)?$"
STORED = dict(
    float32=lambda x: x, float16=lambda x: x.astype("<f2"), bfloat16=tensor_files.to_bfloat16
)


def as_float(tensor):
    return tensor_files.from_bfloat16(tensor) if tensor.dtype == "<u2" else tensor.astype("<f4")


def dequantized_copy(case, algo, folder):
    plain, changes = copy(case, folder), {}
    for name, tensor in weights(case).items():
        if not re.search(LINEAR, name):
            continue
        is_in_by_out = case.name == "gpt2" or (case.name == "gpt_oss" and tensor.ndim == 3)
        weight = as_float(tensor).swapaxes(-1, -2 if is_in_by_out else -1)
        if algo.endswith("int8") or weight.shape[-1] % 2 == 0:
            changes[name] = dequantized(weight, algo).swapaxes(-1, -2 if is_in_by_out else -1)
    assert changes
    edit_tensors(weights_file(plain), changes)
    return plain


def check_against_plain(case, algo, folder, **keys):
    plain = dequantized_copy(case, algo, folder / "plain")
    outputs = folder / "coded_out", folder / "plain_out"
    keys |= dict(lora_path=case / "adapter" if (case / "adapter").exists() else "")
    succeed("train", **recipe(case, "lora_sgd", outputs[0]) | keys, weight_quantize_algo=algo)
    succeed("train", **recipe(plain, "lora_sgd", outputs[1]) | keys | dict(device="cpu"))
    for key in ("loss", "grad_norm"):
        assert_close(*([line[key] for line in metrics(output)] for output in outputs))
    return outputs


@pytest.mark.parametrize("dtype", STORED)
@pytest.mark.parametrize("algo", LEVELS)
def test_each_coding_and_stored_type(algo, dtype, tmp_path):
    case = wide_case(tmp_path)
    tensors = weights(case)
    tensors["model.layers.0.mlp.up_proj.weight"][3, :70] = 0
    tensors = {name: STORED[dtype](tensor) for name, tensor in tensors.items()}
    tensor_files.save(weights_file(case), tensors, misalignment=1)
    coded, plain = check_against_plain(case, algo, tmp_path)
    assert_close(*(eval_loss(output, case / "rows.jsonl") for output in (coded, plain)))


@pytest.mark.parametrize("algo", LEVELS)
def test_on_a_gpu(algo, tmp_path):
    case = wide_case(tmp_path)
    edit_tensors(weights_file(case), {k: STORED["bfloat16"](v) for k, v in weights(case).items()})
    check_against_plain(case, algo, tmp_path, device=GPU, micro_batch_tokens=512)


@pytest.mark.parametrize("algo", ["nf4", "weight_only_int8"])
@pytest.mark.parametrize(
    "name",
    ["gpt2", "qwen2", "qwen2_moe", "gpt_oss", "glm4_moe", "gemma4_experts", "lfm2", "qwen4_text"],
)
def test_each_layout_trains_and_merges(name, algo, tmp_path):
    if (name, algo) == ("gpt2", "nf4"):
        pytest.skip("its layers have odd numbers of inputs")
    case = copy(FIXTURES / name, tmp_path)
    outputs = check_against_plain(case, algo, tmp_path)
    for output in outputs:
        succeed("export", model_name_or_path=output, export_path=output / "merged")
    coded, plain = (weights(output / "merged") for output in outputs)
    assert coded.keys() == plain.keys()
    for key in (key for key in plain if not re.search(r"layers\.[2-9]", key)):
        np.testing.assert_allclose(coded[key], plain[key], atol=1e-5, err_msg=key)


def test_generation_uses_the_adapters_base(tmp_path):
    case = copy(FIXTURES / "deepseek_v3", tmp_path)
    (case / "tokenizer.json").symlink_to(ROOT / "examples/demo/tiny/tokenizer.json")
    edit_json(case / "config.json", eos_token_id=None)
    outputs = check_against_plain(case, "weight_only_int4", tmp_path)
    options = ["--prompt", ' !"#', "--max-new-tokens", 20]
    coded, plain = (printed("generate", output, *options) for output in outputs)
    assert coded == plain


def test_an_adapter_records_its_base(tmp_path):
    case, output = wide_case(tmp_path), tmp_path / "out"
    keys = recipe(case, "lora_sgd", output) | dict(lora_path="", weight_quantize_algo="nf4")
    succeed("train", **keys)
    record = read_json(ROOT / "tests/fixtures/methods/proa_base_1.json")
    assert read_json(output / "adapter_config.json")["proa_base"] == record
    scored = dict(model_name_or_path=output, eval_dataset_path=case / "rows.jsonl")
    assert "on a base in nf4" in refusal("eval", **scored, weight_quantize_algo="weight_only_int8")
    for key, value in dict(version=3, block_size=32, weight_quantize_algo="fp4").items():
        edit_json(output / "adapter_config.json", proa_base=record | {key: value})
        assert f"adapter_config.json: proa_base.{key}" in refusal("eval", **scored)


@pytest.mark.parametrize(("algo", "bits"), [("nf4", 4.25), ("weight_only_int8", 8.25)])
def test_the_plan_counts_codes_and_scales(algo, bits, tmp_path):
    case = wide_case(tmp_path, width=128, inner=192)
    edit_json(case / "config.json", dtype="bfloat16")
    sizes = [tensor.size for name, tensor in weights(case).items() if "_proj" in name]
    plain, coded = (
        printed("plan", model_name_or_path=case, weight_quantize_algo=each)[0]["memory"]["weights"]
        for each in ("none", algo)
    )
    assert plain - coded == sum(sizes) * (16 - bits) / 8
