"""Quantized exports, read back by NumPy statements of their layouts."""

import numpy as np
import pytest
import tensor_files
from commands import ROOT, copy, edit_json, eval_loss, printed, read_json, refusal, succeed, weights
from layouts import make_model
from wide_task_models import TASK_MODELS, widened

SIZES = dict(hidden_size=64, intermediate_size=160, moe_intermediate_size=32, head_dim=16)
SIZES |= dict(num_hidden_layers=2, initializer_range=0.1)
OWN_SIZES = dict(phi3=dict(rope_scaling=None), lfm2=dict(block_ff_dim=240))
OWN_SIZES |= dict(
    gemma4_text=dict(
        num_hidden_layers=4, head_dim=8, global_head_dim=8, hidden_size_per_layer_input=32
    )
)
OWN_SIZES |= dict(qwen3_5_text=dict(linear_key_head_dim=16, linear_value_head_dim=16))
NAME = "model.layers.1.mlp.up_proj.weight"


def model_of(family, folder):
    """Some inputs of each layer are much larger than the rest, as in trained models."""
    keys = make_model(folder, family, **SIZES | OWN_SIZES.get(family, {}))
    tensors = weights(keys["model_name_or_path"])
    for name, value in tensors.items():
        if name.endswith("layernorm.weight") and value.size == 64:
            value[::16] += 5
    tensor_files.save(keys["model_name_or_path"] / "model.safetensors", tensors)
    return keys | dict(eval_dataset_path=keys["train_dataset_path"])


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return model_of("llama", tmp_path_factory.mktemp("llama"))


def fp8_values():
    code = np.arange(256)
    exponent, fraction = code >> 3 & 15, (code & 7) / 8
    size = np.where(exponent == 0, fraction / 64, (1 + fraction) * 2.0 ** (exponent - 7))
    return np.where(code > 127, -size, size)


def decoded(folder):
    tensors, config = weights(folder), read_json(folder / "config.json")["quantization_config"]
    for name in [name[:-10] for name in tensors if name.endswith("_scale_inv")]:
        codes = fp8_values()[tensors[name].view("u1")]
        scales = np.kron(tensors.pop(f"{name}_scale_inv"), np.ones(config["weight_block_size"]))
        tensors[name] = (codes * scales[: len(codes), : codes.shape[1]]).astype("f4")
    for name in [name[:-6] for name in tensors if name.endswith("_scale")]:
        if name not in tensors:
            bits = config["config_groups"]["group_0"]["weights"]["num_bits"]
            fields = tensors.pop(f"{name}_packed")[..., None] >> np.arange(0, 32, bits)
            codes = (fields & (1 << bits) - 1) - (1 << bits - 1)
            tensors[name] = codes.reshape(tensors.pop(f"{name}_shape"))
        scales = tensor_files.from_bfloat16(tensors.pop(f"{name}_scale"))
        tensors[name] = tensors[name].astype("f4") * scales.repeat(
            tensors[name].shape[1] // scales.shape[1], 1
        )
    return tensors


def decoded_model(folder, into):
    plain = copy(folder, into / "plain")
    tensor_files.save(plain / "model.safetensors", decoded(folder))
    edit_json(plain / "config.json", quantization_config=None)
    return plain


def export(keys, folder, kind, **more):
    edit_json(keys["model_name_or_path"] / "config.json", dtype="bfloat16")
    return printed("export", **keys, export_path=folder, quant_type=kind, **more)[0]


# The error of even rounding is a step over the root of 12, and the largest of 32 or 64 normal
# numbers is about 2.5 deviations. E4M3 has steps of 1/16 to 1/8 of a number.
@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("weight_only_int8", 0.007),
        ("weight_only_int4", 0.1),
        ("a8w8", 0.007),
        ("a8w4", 0.1),
        ("a8w8_fp8", 0.03),
    ],
)
def test_an_export_holds_the_weights_and_reports_its_loss(kind, error, keys, tmp_path):
    folder, rows = tmp_path / "out", keys["eval_dataset_path"]
    report = export(keys, folder, kind)
    before, after = weights(keys["model_name_or_path"]), decoded(folder)
    assert before.keys() == after.keys()
    assert 0 < np.linalg.norm(after[NAME] - before[NAME]) < error * np.linalg.norm(before[NAME])
    assert report["bytes"] == (folder / "model.safetensors").stat().st_size
    original = eval_loss(keys["model_name_or_path"], rows)
    assert np.log(report["original_perplexity"]) == pytest.approx(original, 1e-4)
    wanted = eval_loss(decoded_model(folder, tmp_path), rows)
    tolerance = 5e-3 if kind in ("a8w8", "a8w4") else 1e-4  # Those round their inputs too.
    assert np.log(report["perplexity"]) == pytest.approx(wanted, tolerance)
    assert eval_loss(folder, rows) == pytest.approx(wanted, tolerance)
    assert report["kl_divergence"] > 0


@pytest.mark.parametrize(
    "family", ["llama", "gemma3_text", "phi3", "qwen3_moe", "gemma4_text", "lfm2", "qwen3_5_text"]
)
def test_calibration_lowers_the_divergence(family, tmp_path):
    keys = model_of(family, tmp_path)
    plain, gptq, awq = (
        export(keys, tmp_path / str(n), "weight_only_int4", **more)["kl_divergence"]
        for n, more in enumerate([{}, dict(do_gptq=True), dict(do_awq=True)])
    )
    assert gptq < 0.8 * plain and awq < plain
    # With 8 bits, only a factor that was folded in wrongly could move the model.
    assert export(keys, tmp_path / "8", "weight_only_int8", do_awq=True)["kl_divergence"] < 2e-3


def test_a_quantized_model_takes_an_adapter_and_is_quantized_again(keys, tmp_path):
    export(keys, tmp_path / "base", "a8w4")
    rows = keys["train_dataset_path"]
    tuned = dict(model_name_or_path=tmp_path / "base", output_dir=tmp_path / "adapter")
    succeed("train", **tuned, train_dataset_path=rows, max_steps=20, learning_rate=0.01)
    report = printed("export", **tuned, eval_dataset_path=rows, quant_type="weight_only_int8")[0]
    loss = eval_loss(tmp_path / "adapter", rows)
    assert loss < eval_loss(tmp_path / "base", rows) - 0.3
    assert np.log(report["perplexity"]) == pytest.approx(loss, 0.02)


@pytest.mark.parametrize("kind", ["weight_only_int4", "a8w8", "a8w8_fp8"])
@pytest.mark.parametrize("name", TASK_MODELS)
def test_a_model_for_a_task_predicts_as_its_decoded_weights_do(name, kind, tmp_path):
    model, folder = widened(name, tmp_path), tmp_path / "out"
    edit_json(model / "config.json", dtype="bfloat16")
    succeed("export", model_name_or_path=model, export_path=folder, quant_type=kind)
    coded = [key for key in weights(folder) if "_scale" in key]
    assert len(coded) >= 12 and not any("classifier" in key for key in coded)
    plain = decoded_model(folder, tmp_path)
    tolerance = 2e-2 if kind == "a8w8" else 1e-4  # That rounds its inputs too.
    if name == "encoders/bert-embedder":
        found, wanted = (printed("predict", each, "a good film")[0] for each in (folder, plain))
        assert found["embedding"] == pytest.approx(wanted["embedding"], abs=tolerance)
    else:
        rows = ROOT / "tests/fixtures" / name / "rows.jsonl"
        assert eval_loss(folder, rows) == pytest.approx(eval_loss(plain, rows), tolerance)


def test_refusals(keys, tmp_path):
    def refused(**more):
        return refusal("export", **keys | more, export_path=tmp_path / "out")

    assert "export_format=gguf" in refused(quant_type="q4_0")
    assert "export_format=safetensors" in refused(quant_type="a8w8", export_format="gguf")
    assert "calibration needs" in refused(do_gptq=True)
    assert "no train data" in refused(quant_type="a8w4", do_awq=True, train_dataset_path="")
    assert '"gpt2"; none of its layers' in refused(
        **make_model(tmp_path, "gpt2"), quant_type="a8w8"
    )
    encoder = widened("tasks/bert", tmp_path)
    assert "calibration" in refused(model_name_or_path=encoder, quant_type="a8w4", do_gptq=True)
    assert not list(tmp_path.glob("out*"))
