"""PyTorch's and Paddle's checkpoints act as the ones that transformers would have saved."""

import re
import shutil

import numpy as np
import pytest
import tensor_files
from commands import (
    copy,
    edit_json,
    edit_tensors,
    eval_loss,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    write_rows,
)
from layouts import SGD, assert_same_run, laid_out
from model_cases import FIXTURES, assert_close
from model_file_cases import FOLDER, ROWS, SENTENCE

PADDLE = FOLDER / "paddle"
EXPECTED = read_json(PADDLE / "expected.json")


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "rows.jsonl", [dict(input_ids=ids, labels=ids) for ids in ROWS])


def exported(model, tmp_path, **keys):
    succeed("export", model_name_or_path=model, export_path=tmp_path / "exported", **keys)
    return tmp_path / "exported"


def assert_same_tensors(found, wanted):
    assert found.keys() == wanted.keys()
    for name, tensor in wanted.items():
        np.testing.assert_array_equal(found[name], tensor, name)


def test_pytorchs_shards_and_adapter(tmp_path):
    llama = FIXTURES / "llama"
    model, adapter = copy(FOLDER / "torch", tmp_path), tmp_path / "adapter"
    shutil.copy(llama / "config.json", model)
    adapter.mkdir()
    shutil.copy(llama / "adapter/adapter_config.json", adapter)
    shutil.move(model / "adapter_model.bin", adapter)
    wanted = read_json(llama / "expected/figures.json")["adapted_loss"]
    assert_close(eval_loss(model, llama / "rows.jsonl", lora_path=adapter), wanted)
    assert_same_tensors(weights(exported(model, tmp_path)), weights(llama))


def test_a_pickled_module_is_refused_by_name_unless_safetensors_lie_beside_it(tmp_path, rows):
    model = copy(FIXTURES / "llama", tmp_path)
    shutil.copy(FOLDER / "module.bin", model / "pytorch_model.bin")
    assert eval_loss(model, rows) == eval_loss(FIXTURES / "llama", rows)
    (model / "model.safetensors").unlink()
    message = refusal("eval", model_name_or_path=model, eval_dataset_path=rows)
    assert 'pytorch_model.bin: the pickle names "torch.nn.modules.linear.Linear"' in message


@pytest.mark.parametrize("name", ["llama", "llama_square", "mistral", "qwen2"])
def test_paddlenlps_decoders_have_its_loss_and_are_saved_plain(name, tmp_path, rows):
    assert_close(eval_loss(PADDLE / name, rows), EXPECTED[name])
    saved = exported(PADDLE / name, tmp_path)
    assert_close(eval_loss(saved, rows), EXPECTED[name])
    assert "model.layers.0.self_attn.q_proj.weight" in weights(saved)
    assert not re.search("paddle|fuse_", (saved / "config.json").read_text())


@pytest.mark.parametrize("name", ["llama", "ernie4_5"])
def test_paddleformers_decoders_have_its_loss(name, rows):
    folder = FOLDER / "paddleformers"
    assert_close(eval_loss(folder / name, rows), read_json(folder / "expected.json")[name])


def test_paddlenlps_experts_follow_its_own_table(tmp_path):
    wanted = tensor_files.load(PADDLE / "qwen2_moe/as_transformers.safetensors")
    assert_same_tensors(weights(exported(PADDLE / "qwen2_moe", tmp_path)), wanted)


@pytest.mark.parametrize("name", ["bert", "ernie"])
def test_paddlenlps_encoders_have_its_scores(name, tmp_path):
    saved = exported(PADDLE / name, tmp_path)
    for model in (PADDLE / name, saved):
        labels = printed("predict", model, SENTENCE, "--top-k", 3)[0]["labels"]
        scores = [each["score"] for each in sorted(labels, key=lambda each: each["label"])]
        assert_close(scores, EXPECTED[name])
    assert read_json(saved / "tokenizer_config.json")["tokenizer_class"] == "BertTokenizer"


def test_an_adapter_on_paddles_weights_finds_its_base_again(tmp_path, rows):
    keys = dict(train_dataset_path=rows, max_steps=2, learning_rate=0.01)
    succeed("train", model_name_or_path=PADDLE / "llama", output_dir=tmp_path / "lora", **keys)
    loss = eval_loss(tmp_path / "lora", rows)
    assert loss < EXPECTED["llama"]
    assert_close(eval_loss(exported(tmp_path / "lora", tmp_path), rows), loss)


def test_ranks_read_their_shares_of_rearranged_weights(tmp_path, rows):
    keys = SGD | dict(model_name_or_path=PADDLE / "llama", train_dataset_path=rows)
    for layout in ("one", "zero3"):
        succeed("train", output_dir=tmp_path / layout, **keys | laid_out(layout, 2))
    assert_same_run(tmp_path / "zero3", tmp_path / "one")


def as_paddleformers(tensors, groups, prefix):
    """ERNIEKit's layout, under "ernie.", is that of a single group."""
    result = {}
    for name, tensor in tensors.items():
        if ".q_proj." in name:
            parts = [tensors[name.replace("q_proj", f"{x}_proj")] for x in "qkv"]
            by_group = [part.reshape(groups, -1, tensor.shape[1]) for part in parts]
            name, tensor = name.replace("q_proj", "qkv_proj"), np.concatenate(by_group, 1)
            tensor = tensor.reshape(-1, tensor.shape[2])
        elif ".gate_proj." in name:
            tensor = np.concatenate([tensor, tensors[name.replace("gate_proj", "up_proj")]])
            name = name.replace("gate_proj", "up_gate_proj")
        elif re.search(r"\.(k|v|up)_proj", name):
            continue
        is_linear = name.endswith(("_proj.weight", ".gate.weight"))
        result[name.replace("model.", prefix)] = tensor.T if is_linear else tensor
    return result


@pytest.mark.parametrize(
    ("name", "prefix"),
    [
        ("qwen3", "model."),
        ("qwen3_moe", "model."),
        ("ernie4_5_moe", "model."),
        ("ernie4_5_moe", "ernie."),
    ],
)
def test_paddleformers_and_erniekits_layouts(name, prefix, tmp_path):
    model = copy(FIXTURES / name, tmp_path)
    groups = 1 if prefix == "ernie." else read_json(model / "config.json")["num_key_value_heads"]
    tensors = as_paddleformers(weights(model), groups, prefix)
    tensor_files.save(model / "model.safetensors", tensors)
    assert_same_tensors(weights(exported(model, tmp_path)), weights(FIXTURES / name))


def test_square_matrices_that_may_lie_either_way_are_refused(tmp_path, rows):
    model = copy(PADDLE / "llama_square", tmp_path)
    tensors = weights(model)
    edit_tensors(model / "model.safetensors", {"lm_head.weight": np.eye(16, dtype="f4")})
    keys = dict(model_name_or_path=model, eval_dataset_path=rows)
    assert "lm_head.weight is square" in refusal("eval", **keys)
    renamed = {name.replace("llama.", "model."): tensor for name, tensor in tensors.items()}
    tensor_files.save(model / "model.safetensors", renamed)
    assert "all the projections are square" in refusal("eval", **keys)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("alibi", True),
        ("rope_scaling_type", "ntk"),
        ("model_type", "granite"),
        ("quantization_config", dict(weight_quantize_algo="weight_only_int8")),
    ],
)
def test_paddles_other_settings_are_refused(key, value, tmp_path, rows):
    model = copy(PADDLE / "llama", tmp_path)
    edit_json(model / "config.json", **{key: value})
    message = refusal("eval", model_name_or_path=model, eval_dataset_path=rows)
    assert f"config.json: {key}" in message
