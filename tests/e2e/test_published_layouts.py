"""Checkpoints as their makers publish them, where that is not what transformers saves."""

import re

import numpy as np
import pytest
import tensor_files
from commands import (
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
from layouts import LAYOUTS, SGD, make_model


def compressed_floats(**scheme):
    groups = dict(group_0=dict(targets=["Linear"], weights=dict(type="float", num_bits=8) | scheme))
    groups["group_0"]["input_activations"] = dict(type="float", num_bits=8, strategy="token")
    return dict(quant_method="compressed-tensors", format="float-quantized", config_groups=groups)


STATIC = dict(quant_method="fp8", activation_scheme="static")
BLOCKS = dict(quant_method="fp8", weight_block_size=[2, 4], modules_to_not_convert=["q_proj"])
# A family, its settings, the ending of a scale, its block (None for the whole matrix) and the name
# of an input's scale.
FP8 = {
    "Ministral 3": (
        "ministral3",
        STATIC | dict(weight_block_size=None),
        "_scale_inv",
        None,
        "activation_scale",
    ),
    "AutoFP8": ("mixtral", STATIC, "_scale", None, "input_scale"),
    "GLM-4.5": ("glm4_moe", compressed_floats(strategy="channel"), "_scale", (1, 99), None),
    "by tensor": ("llama", compressed_floats(strategy="tensor"), "_scale", None, "input_scale"),
    "by block": (
        "lfm2",
        compressed_floats(strategy="block", block_structure=[4, 8]),
        "_scale",
        (4, 8),
        None,
    ),
    "Qwen3.5": ("qwen3_5_moe_text", BLOCKS, "_scale_inv", (2, 4), None),
    "Qwen4": ("qwen4_moe_text", BLOCKS, "_scale_inv", (2, 4), None),
}


def by_expert(tensors):
    """Quantized checkpoints hold each expert apart."""
    apart = {}
    for name, x in tensors.items():
        module, _, parts = name.rpartition(".experts.")
        if x.ndim < 3 or not module:
            apart[name] = x
            continue
        parts = ["gate", "up"] if parts == "gate_up_proj" else ["down"]
        for expert, matrix in enumerate(x):
            for part, rows in zip(parts, np.split(matrix, len(parts)), strict=True):
                apart[f"{module}.experts.{expert}.{part}_proj.weight"] = rows
    return apart


def random_fp8(shape, random):
    """The codes of normal numbers from 1/8 to 2, and those numbers."""
    sign, exponent, fraction = (random.integers(*ends, shape) for ends in [(0, 2), (4, 8), (0, 8)])
    codes = (sign << 7 | exponent << 3 | fraction).astype("u1").view(tensor_files.E4M3)
    return codes, (1 - 2 * sign) * (1 + fraction / 8) * 2.0 ** (exponent - 7)


def as_fp8(tensors, ending, block, input_scale):
    """Gives random tensors of these shapes in FP8, and their values."""
    random, coded, plain = np.random.default_rng(0), dict(tensors), dict(tensors)
    for name, x in tensors.items():
        if ".shard_" in name:
            coded[name], values = random_fp8(x.shape, random)
            coded[re.sub(r"shard_.*", "weight_scale", name)] = np.array([0.25], "f4")
            plain[name] = (values / 4).astype("f4")
        elif re.search(r"\.([kvo]_proj|gate_proj|up_proj|down_proj|w\d)\.weight", name):
            coded[name], values = random_fp8(x.shape, random)
            grid = -(-np.array(x.shape) // block) if block else ()
            scales = np.array(2.0 ** random.integers(-4, -1, grid), "f4")
            coded[name + ending] = scales
            if block:
                scales = np.kron(scales, np.ones(block))[: x.shape[0], : x.shape[1]]
            plain[name] = (values * scales).astype("f4")
            if input_scale:
                coded[name.removesuffix("weight") + input_scale] = np.array(0.5, "f4")
    return coded, plain


@pytest.mark.parametrize("layout", FP8)
def test_fp8_weights_are_their_values(layout, tmp_path):
    family, settings, *form = FP8[layout]
    keys = make_model(tmp_path, family)
    plain, rows, coded = keys["model_name_or_path"], keys["train_dataset_path"], tmp_path / "coded"
    succeed("export", model_name_or_path=plain, export_path=coded)
    codes, values = as_fp8(by_expert(weights(plain)), *form)
    tensor_files.save(weights_file(coded), codes)
    tensor_files.save(weights_file(plain), values)
    edit_json(coded / "config.json", quantization_config=settings)
    wanted = pytest.approx(eval_loss(plain, rows), 1e-5)
    assert eval_loss(coded, rows) == wanted
    assert eval_loss(coded, rows, **LAYOUTS["tensor"]) == wanted
    assert printed("plan", model_name_or_path=coded)[0]["fits"]
    succeed("export", model_name_or_path=coded, export_path=tmp_path / "same")
    np.testing.assert_equal(weights(tmp_path / "same"), codes)
    for model in (plain, coded):
        succeed("train", **SGD | keys | dict(model_name_or_path=model), output_dir=model / "out")
    losses = [[line["loss"] for line in metrics(model / "out")] for model in (plain, coded)]
    assert losses[1] == pytest.approx(losses[0], 1e-5)
    assert weights(coded / "out").keys() == values.keys()


# Tensors that a maker's checkpoint has beside those of transformers' model.
SPARE = {
    "qwen3_5_text": ["mtp.fc.weight", "mtp.layers.0.self_attn.q_proj.weight"],
    "qwen4_exp_text": ["mtp.fc_hidden.weight", "mtp.hyper_connection_mixer.hc_norm.weight"],
    "glm4_moe_lite": ["model.layers.4.eh_proj.weight", "model.layers.4.shared_head.head.weight"],
    "glm_moe_dsa": ["model.layers.1.self_attn.indexer.wk.weight", "model.layers.4.enorm.weight"],
    "gemma4_text": [f"model.layers.3.self_attn.{name}.weight" for name in ("k_norm", "v_proj")],
    "deepseek_v4": ["mtp.0.hc_head_fn", "mtp.0.attn.wq_a.weight"],
    "mixtral": ["model.layers.0.self_attn.rotary_emb.inv_freq"],
}


@pytest.mark.parametrize("family", SPARE)
def test_spare_tensors_change_nothing_and_are_kept(family, tmp_path):
    sizes = dict(num_key_value_heads=4) if family == "glm4_moe_lite" else {}
    keys = make_model(tmp_path, family, **sizes)
    model, rows = keys["model_name_or_path"], keys["train_dataset_path"]
    wanted = eval_loss(model, rows)
    edit_tensors(weights_file(model), dict.fromkeys(SPARE[family], np.ones((2, 3), "f4")))
    assert eval_loss(model, rows) == wanted
    succeed("train", **SGD | keys, output_dir=tmp_path / "out")
    assert weights(tmp_path / "out").keys() == weights(model).keys()


@pytest.mark.parametrize("name", ["su", "yarn"])
def test_phi3_s_first_names_for_longrope(name, tmp_path):
    model, rows = make_model(tmp_path, "phi3_long").values()
    wanted, config = eval_loss(model, rows), model / "config.json"
    edit_json(config, rope_scaling=read_json(config)["rope_scaling"] | dict(type=name))
    assert eval_loss(model, rows) == wanted


def test_qwen3_5_s_gates_are_not_ignored(tmp_path):
    model, _ = make_model(tmp_path, "qwen3_5_text", output_gate_type="swish").values()
    for key, value in [("output_gate_type", "sigmoid"), ("attn_output_gate", False)]:
        edit_json(model / "config.json", **{key: value})
        assert key in refusal("plan", model_name_or_path=model)
