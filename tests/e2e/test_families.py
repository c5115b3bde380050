"""Each family's loss and training steps equal the stored results of transformers and PEFT."""

import numpy as np
import pytest
import tensor_files
from commands import copy, edit_json, eval_loss, printed, read_json, succeed
from model_cases import (
    ALL_RUNS,
    CONFIGS,
    FIXTURES,
    ROW_LENGTHS,
    assert_close,
    check_losses,
    check_run,
    expected,
)


@pytest.mark.parametrize("name", CONFIGS)
def test_losses(name):
    check_losses(FIXTURES / name)


@pytest.mark.parametrize(("name", "run"), ALL_RUNS)
def test_training(name, run, tmp_path):
    check_run(FIXTURES / name, run, tmp_path)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_merged_export_equals_the_model_with_its_adapter(name, tmp_path):
    case = FIXTURES / name
    succeed("export", model_name_or_path=case, lora_path=case / "adapter", export_path=tmp_path)
    assert_close(eval_loss(tmp_path, case / "rows.jsonl"), expected(case)["adapted_loss"])


@pytest.mark.parametrize("name", ["llama3", "linear"])
def test_the_newer_spelling_of_rope_settings(name, tmp_path):
    case, config = copy(FIXTURES / name, tmp_path), CONFIGS[name]
    rope = config["rope_scaling"] | dict(rope_theta=config["rope_theta"])
    edit_json(case / "config.json", rope_parameters=rope, rope_scaling=None, rope_theta=None)
    check_losses(case)


def test_an_export_also_has_the_older_spelling(tmp_path):
    case = FIXTURES / "yarn"
    succeed("export", model_name_or_path=case, export_path=tmp_path)
    assert read_json(tmp_path / "config.json")["rope_theta"] == 700
    edit_json(tmp_path / "config.json", rope_parameters=None)
    assert_close(eval_loss(tmp_path, case / "rows.jsonl"), expected(case)["loss"])


def test_layer_types_choose_the_sliding_layers(tmp_path):
    case = copy(FIXTURES / "qwen2", tmp_path)
    types = ["full_attention", "sliding_attention"]
    edit_json(case / "config.json", layer_types=types, max_window_layers=0)
    check_losses(case)


def test_mistral_takes_layer_types(tmp_path):
    case = copy(FIXTURES / "mistral", tmp_path)
    edit_json(case / "config.json", layer_types=["sliding_attention"] * 2)
    check_losses(case)
    edit_json(case / "config.json", layer_types=["full_attention"] * 2)
    unlimited = eval_loss(case, case / "rows.jsonl")
    edit_json(case / "config.json", layer_types=None, sliding_window=None)
    assert (
        unlimited == eval_loss(case, case / "rows.jsonl") != pytest.approx(expected(case)["loss"])
    )


def test_an_export_also_has_the_older_spelling_for_each_kind_of_layer(tmp_path):
    case, output = copy(FIXTURES / "gemma3_text", tmp_path), tmp_path / "out"
    rope = dict(
        full_attention=CONFIGS["gemma3_text"]["rope_scaling"], sliding_attention=dict(rope_theta=50)
    )
    edit_json(
        case / "config.json", rope_parameters=rope, rope_scaling=None, rope_local_base_freq=None
    )
    check_losses(case)
    succeed("export", model_name_or_path=case, export_path=output)
    edit_json(output / "config.json", rope_parameters=None)
    assert_close(eval_loss(output, case / "rows.jsonl"), expected(case)["loss"])


def test_longrope_takes_rows_past_its_original_context():
    case = FIXTURES / "phi3_long"
    rows = printed("data", model_name_or_path=case, train_dataset_path=case / "rows.jsonl")
    assert [len(row["input_ids"]) for row in rows] == ROW_LENGTHS


def test_gemma4_reads_sizes_by_layer_as_transformers_saves_them(tmp_path):
    case = copy(FIXTURES / "gemma4_experts", tmp_path)
    own = dict(head_dim=8, num_key_value_heads=1)
    edit_json(case / "config.json", per_layer_config={"01": own}, global_head_dim=2)
    check_losses(case)


def test_glm5_reads_each_spelling_of_its_shared_indexers(tmp_path):
    case = copy(FIXTURES / "glm_moe_dsa", tmp_path)
    edit_json(
        case / "config.json", index_topk_pattern=None, indexer_types=["full", "shared", "full"]
    )
    check_losses(case)
    edit_json(case / "config.json", indexer_types=None, index_topk_freq=2, index_skip_topk_offset=1)
    check_losses(case)


def store_as_published(case, change):
    file = case / "model.safetensors"
    tensor_files.save(
        file, change({name: value.copy() for name, value in tensor_files.load(file).items()})
    )


def test_qwen3_5_may_have_stacked_experts_and_a_prediction_head(tmp_path):
    def stacked(tensors):
        for layer in range(2):
            experts = f"model.layers.{layer}.mlp.experts"
            gate, up, down = (
                np.stack([tensors.pop(f"{experts}.{i}.{part}_proj.weight") for i in range(4)])
                for part in ("gate", "up", "down")
            )
            tensors[f"{experts}.gate_up_proj"] = np.concatenate([gate, up], 1)
            tensors[f"{experts}.down_proj"] = down
        return tensors | {"mtp.fc.weight": np.ones((12, 24), "f4")}

    case = copy(FIXTURES / "qwen3_5_moe_text", tmp_path)
    store_as_published(
        case,
        lambda tensors: stacked({k.replace(".language_model", ""): v for k, v in tensors.items()}),
    )
    check_losses(case)


def test_gemma4_may_store_the_keys_that_its_last_layers_do_not_use(tmp_path):
    case = copy(FIXTURES / "gemma4_text", tmp_path)
    unused = [f"model.layers.2.self_attn.{name}.weight" for name in ("k_proj", "v_proj", "k_norm")]
    store_as_published(case, lambda tensors: tensors | dict.fromkeys(unused, np.ones(4, "f4")))
    check_losses(case)
