"""Training on the CPU in bfloat16 and in 8-bit integers, against transformers in float32."""

import numpy as np
import pytest
import tensor_files
from commands import metrics, printed, read_json, refusal, succeed, weights
from model_cases import CONFIGS, FIXTURES, TOLERANCE, expected, recipe, sketch

LLAMA = FIXTURES / "llama"

# A run, its keys, and the most that its weights' change may err, as a share of that change. The
# bound for int8 is that of a cosine of 0.986.
MODES = {
    "bf16 full": ("full_sgd", dict(bf16=True), 2**-4),
    "bf16 lora": ("lora_sgd", dict(bf16=True), 2**-4),
    "int8": ("lora_sgd", dict(int8=True), 0.17),
    "int8 and bf16": ("lora_sgd", dict(int8=True, bf16=True), 0.17),
}


def check(case, mode, output, **changes):
    run, keys, most = MODES[mode]
    succeed("train", **recipe(case, run, output) | keys | changes, device="cpu")
    # Rounding changes some choices of experts and of keys, and these models have few tokens.
    chooses = "num_experts_per_tok" in read_json(case / "config.json")
    losses = [line["loss"] for line in metrics(output)]
    np.testing.assert_allclose(losses, expected(case)[run]["loss"], rtol=2**-5 if chooses else 0.01)
    wanted = tensor_files.load(case / "expected/weights.safetensors")
    errors = np.sqrt(np.mean((sketch(weights(output)) - wanted[run]) ** 2, axis=1))
    error = np.linalg.norm(errors) / np.linalg.norm(wanted[f"{run}.change"])
    assert TOLERANCE < error < (0.5 if chooses else most)  # Less would mean no rounding at all.


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CONFIGS)
def test_each_family_follows_float32(name, mode, tmp_path):
    if "int8" in mode and "quantization_config" in read_json(FIXTURES / name / "config.json"):
        keys = recipe(FIXTURES / name, "lora_sgd", tmp_path)
        assert "a second time" in refusal("train", **keys, int8=True, device="cpu")
    else:
        check(FIXTURES / name, mode, tmp_path)


@pytest.mark.parametrize(
    "layout",
    [
        dict(nproc=2, per_device_train_batch_size=2),
        dict(nproc=2, pipeline_model_parallel_size=2),
        dict(nproc=2, tensor_model_parallel_size=2),
        dict(recompute_granularity="full"),
    ],
    ids=str,
)
def test_both_work_in_any_layout(layout, tmp_path):
    check(FIXTURES / "qwen3", "int8 and bf16", tmp_path, **layout)


@pytest.mark.parametrize("mode", MODES)
def test_a_run_resumes_bit_for_bit(mode, tmp_path):
    run, keys, _ = MODES[mode]
    keys = keys | dict(device="cpu", save_steps=2, save_total_limit=5)
    succeed("train", **recipe(LLAMA, run, tmp_path / "whole") | keys)
    resumed = dict(resume_from_checkpoint=tmp_path / "whole/checkpoint-2")
    assert printed("train", **recipe(LLAMA, run, tmp_path / "rest") | keys | resumed)[0]["step"] == 3
    np.testing.assert_equal(weights(tmp_path / "rest"), weights(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("run", "keys", "cause"),
    [
        ("full_sgd", {}, "this run trains them all"),
        ("lora_sgd", dict(fp8=True), "int8 and fp8"),
        ("lora_sgd", dict(weight_quantize_algo="nf4"), "a second time"),
    ],
)
def test_int8_is_refused_where_it_would_do_nothing_or_harm(run, keys, cause, tmp_path):
    assert cause in refusal("train", **recipe(LLAMA, run, tmp_path) | keys, int8=True, device="cpu")
