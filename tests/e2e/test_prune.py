"""proa prune, against the original model in transformers with the dropped parts switched off."""

import numpy as np
import pytest
import tensor_files
from commands import (
    GPU,
    copy,
    edit_json,
    eval_loss,
    read_json,
    refusal,
    succeed,
    weights,
    write_rows,
)
from model_cases import TOLERANCE
from pruning_cases import CASES, EXPECTED, FIXTURES, folders_of, prune, prune_case

LLAMA = FIXTURES / "models/llama"


def check(name, output, **changes):
    report, wanted = prune_case(name, output, **changes), read_json(EXPECTED)[name]
    assert report["kept"] == wanted["kept"]
    for when in ("before", "after"):
        assert report[when]["loss"] == pytest.approx(wanted[when], TOLERANCE)
    return report


@pytest.mark.parametrize("name", CASES)
def test_the_least_important_parts_go_and_nothing_else_changes(name, tmp_path):
    report = check(name, tmp_path)
    loss = eval_loss(tmp_path, folders_of(name)[0] / "rows.jsonl")
    assert loss == pytest.approx(read_json(EXPECTED)[name]["after"], TOLERANCE)
    assert report["after"]["bytes"] == sum(each.nbytes for each in weights(tmp_path).values())
    assert report["after"]["parameters"] < report["before"]["parameters"]


@pytest.mark.parametrize(
    "changes", [dict(micro_batch_tokens=16), dict(packing=True), dict(device=GPU)]
)
def test_the_choice_does_not_depend_on_how_rows_are_run(changes, tmp_path):
    check("qwen2_moe", tmp_path, **changes)


@pytest.mark.parametrize("seed", range(3))
def test_idle_layers_and_channels_are_found_wherever_they_are(seed, tmp_path):
    """A trained model gets layers that add noise, and channels that add nothing."""
    random = np.random.default_rng(seed)
    keys = dict(train_dataset_path=LLAMA / "rows.jsonl", fine_tuning="full", learning_rate=0.01)
    succeed("train", model_name_or_path=LLAMA, output_dir=tmp_path / "fit", max_steps=60, **keys)
    fit, model = weights(tmp_path / "fit"), copy(LLAMA, tmp_path)
    own = sorted(random.choice(6, 2, replace=False).tolist())
    channels = sorted(random.choice(46, 23, replace=False).tolist())
    tensors = {name: value for name, value in fit.items() if ".layers." not in name}
    for layer in range(6):
        prefix = f"model.layers.{own.index(layer) if layer in own else 0}."
        for name in filter(lambda name: name.startswith(prefix), fit):
            value = fit[name]
            if layer not in own and ("o_proj" in name or "down_proj" in name):
                value = random.normal(0, 0.003, value.shape).astype("<f4")
            if 23 in value.shape:
                turned = value.T if "down_proj" in name else value
                wide = np.full((46, *turned.shape[1:]), "down_proj" not in name, "<f4")
                wide[channels] = turned
                value = np.ascontiguousarray(wide.T if "down_proj" in name else wide)
            tensors[name.replace(prefix, f"model.layers.{layer}.")] = value
    tensor_files.save(model / "model.safetensors", tensors)
    edit_json(model / "config.json", num_hidden_layers=6, intermediate_size=46)
    report = prune(model, tmp_path / "out", keep_layers=1 / 3, keep_mlp=0.5)
    assert report["kept"] == [dict(layer=layer, channels=channels) for layer in own]
    pruned = weights(tmp_path / "out")
    assert pruned.keys() == fit.keys() and all((pruned[name] == fit[name]).all() for name in fit)


def test_the_config_gains_only_the_keys_that_it_needs(tmp_path):
    prune_case("llama", tmp_path)
    changes = dict(
        num_attention_heads=2, head_dim=6, intermediate_size=14, tie_word_embeddings=False
    )
    assert read_json(tmp_path / "config.json") == read_json(LLAMA / "config.json") | changes


def test_a_layer_that_depends_on_its_place_keeps_it(tmp_path):
    report = prune(FIXTURES / "models/gpt2_bare", tmp_path, keep_layers=0.5)
    assert report["kept"] == [dict(layer=0)]


def test_a_classifier_is_measured_on_the_evaluation_data(tmp_path):
    model = FIXTURES / "tasks/bert"
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join((model / "rows.jsonl").read_text().splitlines(True)[:3]))
    keys = dict(train_dataset_path=model / "rows.jsonl", eval_dataset_path=rows, keep_mlp=0.5)
    table = succeed("prune", model, export_path=tmp_path / "out", **keys).stdout
    cells = {line.split()[0]: line.split()[1:] for line in table.splitlines()}
    assert {"parameters", "size", "tokens/s", "accuracy"} < cells.keys()
    assert cells["loss"] == [f"{eval_loss(each, rows):.4f}" for each in (model, tmp_path / "out")]


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ("models/llama", {}, "nothing would be dropped"),
        ("models/gemma4_text", dict(keep_layers=0.75), "cannot describe 3 of its layers"),
        ("models/llama", dict(keep_layers=0.9), "nothing would be dropped"),
        ("models/llama", dict(keep_layers=0), "keep_layers"),
        ("models/llama", dict(keep_mlp=1.5), "keep_mlp"),
        ("models/llama", dict(keep_experts=0.5), "has no experts"),
        ("models/llama", dict(keep_mlp=0.5, quant_type="a8w8"), "give its result to proa export"),
        ("models/gpt2", dict(keep_heads=0.34), "a gpt2 model cannot describe fewer"),
        ("tasks/bert", dict(keep_heads=0.67), "a bert model cannot describe fewer"),
        ("models/phi3", dict(keep_heads=0.5), "only these shares of 2 heads: 1"),
        ("models/olmo2", dict(keep_heads=0.5), "depend on each other"),
        ("models/gpt_oss", dict(keep_mlp=0.5), "set keep_experts"),
        ("models/deepseek_v3", dict(keep_experts=0.5), "the router needs 6"),
        ("models/deepseek_v4", dict(keep_experts=0.67), "ties each token"),
        ("tasks/whisper", dict(keep_layers=0.5), "only models for text"),
    ],
)
def test_what_cannot_be_written_is_refused_before_any_data_is_read(model, keys, message, tmp_path):
    keys = keys | dict(train_dataset_path=tmp_path / "absent.jsonl", export_path=tmp_path / "out")
    assert message in refusal("prune", FIXTURES / model, **keys)
    assert not any(tmp_path.iterdir())


def test_heads_that_transformers_would_refuse_are_refused(tmp_path):
    config = dict(hidden_size=4096, num_attention_heads=32, num_key_value_heads=8)
    model = copy(LLAMA, tmp_path)
    edit_json(model / "config.json", **config)
    message = refusal("prune", model, keep_heads=0.75, export_path=tmp_path / "out")
    assert message.endswith("shares of 32 heads: 0.0312, 0.0625, 0.125, 0.25, 0.5, 1")


def test_a_failure_leaves_nothing_and_no_folder_is_replaced(tmp_path):
    keys = dict(keep_layers=0.5, export_path=tmp_path / "out")
    assert "set train_dataset_path" in refusal("prune", LLAMA, **keys)
    assert not any(tmp_path.iterdir())
    rows = write_rows(tmp_path / "rows.jsonl", [dict(input_ids=[1, 2], labels=[1, 2])])
    assert "export_path" in refusal(
        "prune", LLAMA, train_dataset_path=rows, **keys | dict(export_path=tmp_path)
    )
    assert list(tmp_path.iterdir()) == [rows]
