"""Loading and saving models and adapters, and refusing broken ones."""

import numpy as np
import pytest
import tensor_files
from commands import (
    copy,
    edit_json,
    edit_tensors,
    eval_loss,
    metrics,
    read_json,
    refusal,
    succeed,
    weights,
    weights_file,
)
from model_cases import FIXTURES, assert_close, check_losses, check_run, expected, recipe

UP = "model.layers.1.mlp.up_proj.weight"
LORA_UP = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"


@pytest.fixture
def case(tmp_path):
    return copy(FIXTURES / "llama", tmp_path)


def refused(case):
    output = case.parent / "out"
    message = refusal("train", **recipe(case, "lora_sgd", output))
    assert not output.exists()
    return message


def zeros(*shape, dtype="<f4"):
    return np.zeros(shape, dtype)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("model_type", "mamba"),
        ("hidden_size", None),
        ("hidden_size", "18"),
        ("hidden_size", -1),
        ("vocab_size", 1e30),
        ("num_hidden_layers", 10**6),
        ("num_attention_heads", 0),
        ("num_key_value_heads", 2),
        ("head_dim", 5),
        ("hidden_act", "mish"),
        ("rms_norm_eps", 0),
        ("attention_dropout", "some"),
        ("partial_rotary_factor", 0.5),
        ("rope_scaling", dict(type="dynamic", factor=2)),
        ("rope_parameters", dict(rope_type="longrope")),
        ("rope_scaling", dict(rope_type="llama3", factor=2)),
        ("rope_scaling", dict(factor=2)),
        ("quantization_config", dict(quant_method="hqq")),
    ],
)
def test_a_bad_config(key, value, case):
    edit_json(case / "config.json", **{key: value})
    assert f"config.json: {key}" in refused(case)


def test_yarn_needs_a_base_above_1(case):
    edit_json(
        case / "config.json",
        rope_scaling=None,
        rope_parameters=dict(rope_type="yarn", factor=2, rope_theta=1),
    )
    assert "YaRN needs a base above 1" in refused(case)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "IA3"),
        ("lora_bias", True),
        ("rank_pattern", dict(q_proj=0)),
        ("alpha_pattern", dict(q_proj="2")),
        ("trainable_token_indices", [3]),
        ("bias", "all"),
        ("init_lora_weights", "pissa_niter_4"),
        ("lora_dropout", 1),
        ("target_modules", ["c_attn"]),
        ("target_parameters", ["gate_up_proj"]),
        ("rank_pattern", {"(": 2}),
    ],
)
def test_a_bad_adapter_config(key, value, case):
    edit_json(case / "adapter/adapter_config.json", **{key: value})
    assert f"adapter_config.json: {key}" in refused(case)


@pytest.mark.parametrize(
    ("folder", "name", "value", "cause"),
    [
        (".", UP, None, "is missing"),
        (".", UP, zeros(18, 23), "has the shape"),
        (".", UP, zeros(23, 18, dtype="<i4"), "expected float32"),
        (".", UP.replace("1", "2"), zeros(23, 18), "has no place"),
        ("adapter", LORA_UP, None, "is missing"),
        ("adapter", LORA_UP, zeros(23, 4), "has the shape"),
        ("adapter", LORA_UP.replace("1", "2"), zeros(23, 3), "adapts no layer"),
    ],
)
def test_a_bad_tensor(folder, name, value, cause, case):
    edit_tensors(weights_file(case / folder), {name: value})
    message = refused(case)
    assert name in message and cause in message


@pytest.mark.parametrize(
    "name",
    [
        "config.json",
        "model.safetensors",
        "adapter/adapter_config.json",
        "adapter/adapter_model.safetensors",
    ],
)
def test_a_truncated_or_missing_file(name, case):
    path = case / name
    path.write_bytes(path.read_bytes()[:-9])
    assert path.name in refused(case)
    path.unlink()
    assert path.name in refused(case)


def test_a_target_that_matches_nothing(case, tmp_path):
    keys = dict(lora_path="", lora_target="q_proj,c_attn")
    assert '"c_attn"' in refusal("train", **recipe(case, "lora_sgd", tmp_path / "out") | keys)


def test_a_new_adapter_changes_nothing_at_first(case, tmp_path):
    keys = dict(lora_path="", lora_target="v_proj", lora_rank=2)
    succeed("train", **recipe(case, "lora_sgd", tmp_path / "out") | keys)
    assert_close(metrics(tmp_path / "out")[0]["loss"], expected(case)["full_sgd"]["loss"][0])
    assert sorted(t.shape for t in weights(tmp_path / "out").values()) == sorted(
        2 * [(2, 18), (6, 2)]
    )


def test_saving_keeps_every_name_type_and_byte(case, tmp_path):
    tensors = weights(case)
    tensors[UP] = tensor_files.to_bfloat16(tensors[UP])
    tensors["lm_head.weight"] = tensors["lm_head.weight"].astype("<f2")
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.arange(3, dtype="<f4")
    tensor_files.save(weights_file(case), tensors)
    succeed("export", model_name_or_path=case, export_path=tmp_path / "exported")
    succeed("train", **recipe(case, "full_adamw", tmp_path / "trained") | dict(learning_rate=0))

    def described(tensors):
        return {name: (t.dtype, t.shape, t.tobytes()) for name, t in tensors.items()}

    for folder in ("exported", "trained"):
        assert described(weights(tmp_path / folder)) == described(tensors)


def test_a_tied_model_whose_matrices_differ_keeps_both(case, tmp_path):
    edit_json(case / "config.json", tie_word_embeddings=True)
    output = tmp_path / "out"
    succeed("export", model_name_or_path=case, lora_path=case / "adapter", export_path=output)
    assert read_json(output / "config.json")["tie_word_embeddings"] is False
    assert_close(eval_loss(output, case / "rows.jsonl"), expected(case)["adapted_loss"])


@pytest.mark.parametrize("keeps_embedding", [True, False])
def test_a_tied_matrix_may_be_stored_as_the_head(keeps_embedding, tmp_path):
    case, name = copy(FIXTURES / "llama_tied", tmp_path), "model.embed_tokens.weight"
    table = weights(case)[name]
    changes = {"lm_head.weight": table, name: table if keeps_embedding else None}
    edit_tensors(weights_file(case), changes)
    check_losses(case)
    succeed("train", **recipe(case, "full_sgd", tmp_path / "out"))
    assert weights(tmp_path / "out").keys() == weights(case).keys()
    check_run(FIXTURES / "llama_tied", "full_sgd", tmp_path / "usual")
    wanted = weights(tmp_path / "usual")[name]
    np.testing.assert_array_equal(weights(tmp_path / "out")["lm_head.weight"], wanted)


def test_a_training_recipe_exports_its_result(case, tmp_path):
    output, rows = tmp_path / "out", case / "rows.jsonl"
    keys = recipe(case, "lora_adamw", output) | dict(lora_path="")
    assert "no finished run" in refusal("export", **keys)
    succeed("train", **keys)
    succeed("export", **keys)
    assert_close(eval_loss(output / "export", rows), eval_loss(output, rows))
    assert "not an empty folder" in refusal("export", **keys)
    assert "cannot create" in refusal("export", **keys, export_path=rows / "merged")


def test_a_training_recipe_exports_the_checkpoint_that_is_named(case, tmp_path):
    output = tmp_path / "out"
    keys = recipe(case, "full_sgd", output) | dict(save_steps=2)
    succeed("train", **keys)
    succeed("export", **keys | dict(model_name_or_path=output / "checkpoint-2"))
    np.testing.assert_equal(weights(output / "export"), weights(output / "checkpoint-2"))


def test_a_recipe_that_starts_from_random_weights_scores_its_result(case, tmp_path):
    output, rows = tmp_path / "out", case / "rows.jsonl"
    keys = dict(continue_training=False, eval_dataset_path=rows)
    succeed("train", **recipe(case, "full_adamw", output) | keys)
    loss = eval_loss(output, rows, continue_training=False, output_dir=f"{output}/")
    assert_close(loss, metrics(output, "eval_loss")[0]["eval_loss"])
    assert "random weights" in succeed("eval", model_name_or_path=case, **keys).stderr


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_weights_that_are_not_finite_are_not_exported(case, bad):
    spoiled = weights(case)[UP].copy()
    spoiled[-1, -1] = bad
    edit_tensors(weights_file(case), {UP: spoiled})
    out = case.parent / "out"
    assert f"{UP} is not finite" in refusal("export", model_name_or_path=case, export_path=out)
    assert not out.exists()


def test_a_saved_model_points_to_no_python_files(case):
    edit_json(case / "config.json", auto_map=dict(AutoConfig="mine.Config"))
    (case / "tokenizer_config.json").write_text('{"auto_map": {}, "tokenizer_class": "Mine"}')
    out = case.parent / "out"
    succeed("export", model_name_or_path=case, export_path=out)
    assert "auto_map" not in read_json(out / "config.json")
    assert read_json(out / "tokenizer_config.json") == {
        "tokenizer_class": "PreTrainedTokenizerFast"
    }
