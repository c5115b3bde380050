"""The precision that a run takes when its recipe names none, or an empty one."""

import json

import numpy as np
import pytest
from commands import ROOT, copy, edit_json, metrics, printed, read_json, succeed
from emulator import Emulator
from model_cases import (
    FIXTURES,
    check_generation,
    check_losses,
    check_result,
    check_run,
    expected,
    recipe,
)

LLAMA = FIXTURES / "llama"
KEYS = {"float32": {"bf16": False}, "bfloat16": {"bf16": True}, "float16": {"fp16": True}}


def precision_in(output):
    lines = (output / "recipe.yaml").read_text().splitlines()
    flags = tuple(line.split()[1] for line in lines if line.startswith(("bf16:", "fp16:")))
    return {("false",) * 2: "float32", ("true", "false"): "bfloat16", ("false", "true"): "float16"}[
        flags
    ]


def test_a_card_that_is_faster_in_bfloat16_trains_in_it(tmp_path):
    keys = recipe(LLAMA, "full_sgd", tmp_path / "out") | dict(max_steps=1, device="cuda", bf16="")
    assert "in bfloat16" in succeed("train", **keys, options=Emulator(tmp_path).options).stderr
    assert precision_in(tmp_path / "out") == "bfloat16"
    wanted = expected(LLAMA)["full_sgd"]["grad_norm"][0]
    assert 2**-8 / 100 < abs(metrics(tmp_path / "out")[0]["grad_norm"] / wanted - 1) < 2**-5


def test_a_released_run_goes_on_in_float32_on_such_a_card(tmp_path):
    output = copy(ROOT / "tests/fixtures/runs/version-1", tmp_path)
    keys = recipe(LLAMA, "full_adamw", output) | dict(device="cuda", bf16="")
    assert printed("train", **keys, options=Emulator(tmp_path).options)[0]["step"] == 4
    check_result(LLAMA, "full_adamw", output)


@pytest.mark.parametrize(("is_faster", "precision"), [("0", "float32"), ("1", "bfloat16")])
def test_a_cpu_trains_in_what_is_faster(is_faster, precision, tmp_path, monkeypatch):
    monkeypatch.setenv("PROA_CPU_BF16", is_faster)
    succeed("train", **recipe(LLAMA, "full_sgd", tmp_path), device="cpu")
    assert precision_in(tmp_path) == precision


def test_a_cpu_does_all_else_in_float32(tmp_path, monkeypatch):
    monkeypatch.setenv("PROA_CPU_BF16", "1")
    check_losses(LLAMA)
    check_generation(LLAMA, tmp_path)
    check_run(LLAMA, "full_sgd", tmp_path / "asked", bf16=False)
    released = copy(ROOT / "tests/fixtures/runs/version-1", tmp_path)
    check_run(LLAMA, "full_adamw", released)


@pytest.mark.parametrize("precision", KEYS)
def test_a_resumed_run_keeps_its_precision(precision, tmp_path):
    keys = recipe(LLAMA, "full_sgd", tmp_path / "run") | dict(device="cpu", save_steps=2)
    succeed("train", **keys | KEYS[precision] | dict(max_steps=2))
    moved = copy(tmp_path / "run/checkpoint-2", tmp_path)
    succeed("train", **keys | dict(output_dir=tmp_path / "other"), resume_from_checkpoint=moved)
    assert precision_in(tmp_path / "other") == precision

    # The released version has it only in the run's recipe.
    state = read_json(tmp_path / "run/checkpoint-2/state.json")
    assert state.pop("precision") == precision
    del state["checksum"]
    (tmp_path / "run/checkpoint-2/state.json").write_text(
        json.dumps(state | dict(format_version=2))
    )
    assert printed("train", **keys)[0]["step"] == 3
    assert precision_in(tmp_path / "run") == precision

    succeed("train", **keys | dict(max_steps=7), bf16=False)
    assert precision_in(tmp_path / "run") == "float32"


def test_a_run_that_starts_afresh_forgets_it(tmp_path):
    keys = recipe(LLAMA, "full_sgd", tmp_path) | dict(device="cpu", save_steps=2)
    succeed("train", **keys, bf16=True)
    succeed("train", **keys, overwrite_output_dir=True)
    assert precision_in(tmp_path) == "float32"


@pytest.mark.parametrize(
    ("dtype", "is_tied"), [("bfloat16", True), ("bfloat16", False), ("float32", False)]
)
def test_a_card_holds_frozen_matrices_once_in_16_bits(dtype, is_tied, tmp_path):
    """The embedding's rows are not rounded, so one that is stored in float32 stays so."""
    vocabulary, width, inner = 4096, 512, 1024
    (tmp_path / "config.json").write_text('{"model_type": "llama", "num_hidden_layers": 1}')
    sizes = dict(vocab_size=vocabulary, hidden_size=width, intermediate_size=inner)
    edit_json(
        tmp_path / "config.json",
        **sizes,
        num_attention_heads=8,
        dtype=dtype,
        tie_word_embeddings=is_tied,
    )
    keys = dict(model_name_or_path=tmp_path, lora_rank=1, max_seq_len=16, device="cuda", bf16="")
    (plan,) = printed("plan", **keys)
    products = 4 * width * width + 3 * width * inner + (0 if is_tied else vocabulary * width)
    wanted = 2 * products + (4 if dtype == "float32" else 2) * vocabulary * width
    np.testing.assert_allclose(plan["memory"]["weights"], wanted, rtol=0.01)
