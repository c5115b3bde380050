"""Training in bfloat16 and in 8-bit integers, against transformers in float32."""

import numpy as np
import pytest
import tensor_files
from commands import eval_loss, metrics, printed, read_json, refusal, succeed, weights
from emulator import Emulator
from layouts import SGD, laid_out, make_model
from model_cases import CONFIGS, FIXTURES, TOLERANCE, expected, recipe, sketch

LLAMA = FIXTURES / "llama"

MODES = {
    "bf16 full": ("full_sgd", dict(bf16=True)),
    "bf16 lora": ("lora_sgd", dict(bf16=True)),
    "int8": ("lora_sgd", dict(int8=True)),
    "int8 and bf16": ("lora_sgd", dict(int8=True, bf16=True)),
}

# The most that the weights' change may err, as a share of it: a cosine of 0.986. Five steps magnify
# rounding in these small models, so only the first step is held to bfloat16's own tolerance.
DRIFT = 0.17


def check(case, mode, output, **changes):
    run, keys = MODES[mode]
    succeed("train", **recipe(case, run, output) | keys | dict(device="cpu") | changes)
    # Rounding changes some choices of experts and of keys, and these models have few tokens.
    chooses = "num_experts_per_tok" in read_json(case / "config.json")
    losses = [line["loss"] for line in metrics(output)]
    np.testing.assert_allclose(losses, expected(case)[run]["loss"], rtol=2**-5 if chooses else 0.01)
    wanted = tensor_files.load(case / "expected/weights.safetensors")
    errors = np.sqrt(np.mean((sketch(weights(output)) - wanted[run]) ** 2, axis=1))
    error = np.linalg.norm(errors) / np.linalg.norm(wanted[f"{run}.change"])
    assert TOLERANCE < error < (0.5 if chooses else DRIFT)  # Less would mean no rounding at all.


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CONFIGS)
def test_each_family_follows_float32(name, mode, tmp_path):
    if "int8" in mode and "quantization_config" in read_json(FIXTURES / name / "config.json"):
        keys = recipe(FIXTURES / name, "lora_sgd", tmp_path)
        assert "a second time" in refusal("train", **keys, int8=True, device="cpu")
    else:
        check(FIXTURES / name, mode, tmp_path)


def test_evaluation_rounds_what_training_does(tmp_path):
    rows = LLAMA / "rows.jsonl"
    keys = dict(eval_dataset_path=rows, do_eval=True, int8=True, device="cpu")
    succeed("train", **recipe(LLAMA, "lora_sgd", tmp_path) | keys)
    loss = eval_loss(LLAMA, rows, lora_path=tmp_path, int8=True, device="cpu")
    assert loss == pytest.approx(metrics(tmp_path, "eval_loss")[-1]["eval_loss"], rel=1e-6)


def test_both_work_with_recomputation(tmp_path):
    check(LLAMA, "int8 and bf16", tmp_path, recompute_granularity="full")


@pytest.mark.parametrize(("name", "bf16"), [("llama", False), ("gpt2", True), ("qwen3_moe", True)])
def test_a_card_multiplies_integers(name, bf16, tmp_path):
    keys = dict(device="cuda", bf16=bf16, options=Emulator(tmp_path).options)
    check(FIXTURES / name, "int8", tmp_path / "out", **keys)


@pytest.mark.parametrize("layout", ["data", "zero3", "sequence", "pipeline", "context", "expert"])
def test_ranks_follow_one_rank_in_float32(layout, tmp_path):
    keys = SGD | make_model(tmp_path, "qwen3_moe") | dict(fine_tuning="lora", lora_rank=4)
    succeed("train", **keys | laid_out("one"), output_dir=tmp_path / "exact")
    succeed("train", **keys | laid_out(layout), output_dir=tmp_path / "out", int8=True, bf16=True)
    losses = [[line["loss"] for line in metrics(tmp_path / run)] for run in ("out", "exact")]
    np.testing.assert_allclose(*losses, rtol=0.01)
    found, wanted = weights(tmp_path / "out"), weights(tmp_path / "exact")
    moved = [name for name in wanted if "lora_B" in name]  # These start at zero.
    errors = [np.linalg.norm(found[name] - wanted[name]) for name in moved]
    assert np.linalg.norm(errors) < 0.5 * np.linalg.norm([np.linalg.norm(wanted[n]) for n in moved])


@pytest.mark.parametrize("mode", MODES)
def test_a_run_resumes_bit_for_bit(mode, tmp_path):
    run, keys = MODES[mode]
    keys = keys | dict(device="cpu", save_steps=2, save_total_limit=5)
    succeed("train", **recipe(LLAMA, run, tmp_path / "whole") | keys)
    resumed = dict(resume_from_checkpoint=tmp_path / "whole/checkpoint-2")
    assert (
        printed("train", **recipe(LLAMA, run, tmp_path / "rest") | keys | resumed)[0]["step"] == 3
    )
    np.testing.assert_equal(weights(tmp_path / "rest"), weights(tmp_path / "whole"))


@pytest.mark.parametrize(
    ("run", "keys", "cause"),
    [
        ("full_sgd", {}, "this run has none"),
        ("lora_sgd", dict(fp8=True), "int8 and fp8"),
        ("lora_sgd", dict(weight_quantize_algo="nf4"), "a second time"),
    ],
)
def test_int8_is_refused_where_it_would_do_nothing_or_harm(run, keys, cause, tmp_path):
    assert cause in refusal("train", **recipe(LLAMA, run, tmp_path) | keys, int8=True, device="cpu")
