"""bitsandbytes', GPTQ's and AWQ's checkpoints act as the weights that their dequantizers give."""

import numpy as np
import pytest
import tensor_files
from commands import (
    GPU,
    copy,
    edit_json,
    edit_tensors,
    eval_loss,
    read_json,
    refusal,
    succeed,
    weights,
    write_rows,
)
from layouts import SGD, assert_same_run, laid_out
from model_cases import assert_close
from model_file_cases import FOLDER, ROWS

PACKED = FOLDER / "packed"
LOSSES = read_json(PACKED / "expected.json")
DOWN = "model.layers.0.mlp.down_proj"


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.jsonl", [dict(input_ids=ids, labels=ids) for ids in ROWS])


def tuned(model, rows, output, **keys):
    keys = SGD | dict(fine_tuning="lora", router_aux_loss_coef=0) | laid_out("one", 2) | keys
    succeed("train", model_name_or_path=model, train_dataset_path=rows, output_dir=output, **keys)
    return output


def merged(adapter):
    output = adapter.with_name(adapter.name + "-merged")
    succeed("export", model_name_or_path=adapter, export_path=output)
    assert "quantization_config" not in read_json(output / "config.json")
    return output


@pytest.mark.parametrize("name", LOSSES)
def test_it_evaluates_trains_and_merges_as_its_dequantized_weights(name, tmp_path, rows):
    model = PACKED / name
    assert_close(eval_loss(model, rows), LOSSES[name])
    plain = merged(tuned(model, rows, tmp_path / "unchanged", learning_rate=0))
    values = weights(plain)
    for key, wanted in tensor_files.load(model / "dequantized.safetensors").items():
        np.testing.assert_allclose(values[key][: len(wanted)], wanted, 1e-6, 1e-8, err_msg=key)
    adapter = tuned(model, rows, tmp_path / "adapter")
    assert_same_run(adapter, tuned(plain, rows, tmp_path / "wanted"))
    assert_close(eval_loss(merged(adapter), rows), eval_loss(adapter, rows))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("gptq_8_bits", laid_out("tensor", 2)),
        ("gptq_act_order", laid_out("zero3", 2)),
        ("gptq_v2", laid_out("expert", 2)),
        ("gptq_act_order", dict(device=GPU)),
    ],
)
def test_zero_points_and_act_order_in_other_layouts(name, keys, tmp_path, rows):
    wanted = tuned(PACKED / name, rows, tmp_path / "wanted")
    assert_same_run(tuned(PACKED / name, rows, tmp_path / "found", **keys), wanted)


@pytest.mark.parametrize("name", ["nf4", "gptq_act_order", "awq"])
def test_an_unchanged_copy_stays_quantized(name, tmp_path, rows):
    succeed("export", model_name_or_path=PACKED / name, export_path=tmp_path / "copy")
    assert weights(tmp_path / "copy").keys() == weights(PACKED / name).keys()
    assert_close(eval_loss(tmp_path / "copy", rows), LOSSES[name])


def test_autogptqs_zero_biases_are_passed_over(tmp_path, rows):
    model = copy(PACKED / "gptq", tmp_path)
    edit_tensors(model / "model.safetensors", {f"{DOWN}.bias": np.zeros(64, "f2")})
    assert_close(eval_loss(model, rows), LOSSES["gptq"])
    edit_tensors(model / "model.safetensors", {f"{DOWN}.bias": np.ones(64, "f2")})
    assert "has no place" in refusal("eval", model_name_or_path=model, eval_dataset_path=rows)


@pytest.mark.parametrize(
    ("name", "tensor", "value"),
    [
        ("gptq", "qzeros", None),
        ("gptq", "scales", np.ones((1, 63), "f2")),
        ("gptq", "g_idx", np.full(32, -1, "i4")),
        ("awq", "qweight", np.ones((32, 7), "i4")),
        ("nf4", "weight.absmax", np.ones(3, "u1")),
        ("nf4", "weight", np.ones((3, 1), "u1")),
        ("nf4", "weight.quant_state.bitsandbytes__nf4", np.frombuffer(b"[1]", "u1")),
    ],
)
def test_a_damaged_layer_is_named(name, tensor, value, tmp_path, rows):
    model = copy(PACKED / name, tmp_path)
    edit_tensors(model / "model.safetensors", {f"{DOWN}.{tensor}": value})
    assert DOWN in refusal("eval", model_name_or_path=model, eval_dataset_path=rows)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gptq", "bits", 3),
        ("gptq", "checkpoint_format", "marlin"),
        ("awq", "version", "gemv"),
        ("nf4", "load_in_4bit", False),
    ],
)
def test_other_packings_are_refused(name, key, value, tmp_path, rows):
    config = copy(PACKED / name, tmp_path) / "config.json"
    edit_json(config, quantization_config=read_json(config)["quantization_config"] | {key: value})
    message = refusal("eval", model_name_or_path=config.parent, eval_dataset_path=rows)
    assert f"quantization_config.{key}" in message
