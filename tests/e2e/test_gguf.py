"""`proa export export_format=gguf`. tests/parity has llama.cpp run the files."""

import shutil

import gguf_files
import numpy as np
import pytest
from commands import (
    ROOT,
    copy,
    edit_json,
    edit_tensors,
    eval_loss,
    printed,
    refusal,
    succeed,
    weights,
    weights_file,
)
from layouts import SGD, make_model


def with_tokenizer(folder, family, **changes):
    keys = make_model(folder, family, vocab_size=320, **changes)
    gguf_files.add_tokenizer(keys["model_name_or_path"])
    return keys


def export(model, folder, **keys):
    succeed("export", model_name_or_path=model, export_format="gguf", export_path=folder, **keys)
    return gguf_files.load(folder / "model.gguf")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    sizes = dict(hidden_size=256, intermediate_size=96, num_hidden_layers=1, hidden_act="silu")
    return with_tokenizer(tmp_path_factory.mktemp("llama"), "llama", **sizes)["model_name_or_path"]


def test_a_file_has_the_sizes_the_tokenizer_and_the_template(llama, tmp_path):
    settings, tensors = export(llama, tmp_path / "out")
    assert settings["general.architecture"] == "llama"
    assert [settings[f"llama.attention.{key}"] for key in ("head_count", "head_count_kv")] == [4, 2]
    assert settings["tokenizer.chat_template"] == (llama / "chat_template.jinja").read_text()
    tokens = settings["tokenizer.ggml.tokens"]
    assert len(set(tokens)) == 320 and settings["tokenizer.ggml.token_type"][-1] == 5
    end = tokens[settings["tokenizer.ggml.eos_token_id"]]
    assert f'PARAMETER stop "{end}"' in (tmp_path / "out/Modelfile").read_text()
    stored = weights(llama)
    assert len(tensors) == len(stored)
    # llama.cpp rotates neighbours, where transformers takes a channel from each half of a head.
    keys = stored["model.layers.0.self_attn.k_proj.weight"].reshape(2, 2, 32, 256).swapaxes(1, 2)
    np.testing.assert_equal(tensors["blk.0.attn_k.weight"][1], keys.reshape(128, 256).astype("f2"))


def plain_error(values, levels, is_centred):
    """Of rounding each run of 32 to even levels over its range."""
    runs = values.reshape(-1, 32)
    low = -abs(runs).max(1, keepdims=True) if is_centred else runs.min(1, keepdims=True)
    step = ((-low if is_centred else runs.max(1, keepdims=True)) - low) / (levels - 1)
    return np.linalg.norm(np.round((runs - low) / step) * step + low - runs)


@pytest.mark.parametrize(
    ("kind", "levels", "narrow", "head"),
    [
        ("q8_0", 255, "q8_0", "q8_0"),
        ("q4_0", 16, "q4_0", "q8_0"),
        ("q4_k", 16, "q4_0", "q8_0"),
        ("q4_k_m", 16, "q8_0", "q6_k"),
        ("q5_k_m", 32, "q8_0", "q6_k"),
        ("q6_k", 64, "q8_0", "q6_k"),
    ],
)
def test_blocks_are_as_close_as_plain_rounding(kind, levels, narrow, head, llama, tmp_path):
    _, tensors = export(llama, tmp_path / "out", quant_type=kind)
    kinds = [tensors[f"{name}.weight"][0] for name in ("blk.0.ffn_down", "output", "output_norm")]
    assert kinds == [narrow, head, "f32"]
    found, values = tensors["blk.0.ffn_up.weight"]
    exact = weights(llama)["model.layers.0.mlp.up_proj.weight"]
    assert found == kind[:4]
    assert np.linalg.norm(values - exact) <= 1.01 * plain_error(
        exact, levels, found not in ("q4_k", "q5_k")
    )


MODULES = {"token_embd": "model.embed_tokens", "output": "lm_head"}
MODULES |= {
    f"blk.0.ffn_{part}": f"model.layers.0.mlp.{part}_proj" for part in ("gate", "up", "down")
}
MODULES |= {
    f"blk.0.attn_{part}": f"model.layers.0.self_attn.{part[0]}_proj"
    for part in ("q", "k", "v", "output")
}


@pytest.mark.parametrize("kind", ["q8_0", "q4_0", "q4_k", "q4_k_m", "q5_k_m", "q6_k"])
def test_the_report_is_of_the_weights_in_the_file(kind, llama, tmp_path):
    file, rows = tmp_path / "model.gguf", llama.parent / "rows.jsonl"
    keys = dict(export_format="gguf", export_path=file, quant_type=kind, eval_dataset_path=rows)
    [report] = printed("export", model_name_or_path=llama, **keys)
    tensors, decoded = gguf_files.load(file)[1], {}
    for theirs, ours in MODULES.items():
        values = tensors[f"{theirs}.weight"][1].astype("f4")
        if theirs.endswith(("_q", "_k")):
            values = values.reshape(-1, 32, 2, 256).swapaxes(1, 2).reshape(-1, 256)
        decoded[f"{ours}.weight"] = values
    model = copy(llama, tmp_path)
    edit_tensors(weights_file(model), decoded)
    assert report["bytes"] == file.stat().st_size
    assert np.log(report["perplexity"]) == pytest.approx(eval_loss(model, rows), 1e-5)
    assert eval_loss(file, rows) == pytest.approx(eval_loss(model, rows), 1e-5)
    succeed("export", file, export_path=tmp_path / "back")
    for name, values in weights(tmp_path / "back").items():
        np.testing.assert_equal(values, weights(model)[name], name)


@pytest.mark.parametrize(("kind", "narrow"), [("q4_k_m", "q5_0"), ("q5_k_m", "q5_1")])
def test_a_mix_gives_some_layers_more_bits(kind, narrow, tmp_path):
    sizes = dict(hidden_size=96, intermediate_size=256, num_hidden_layers=8)
    model = with_tokenizer(tmp_path, "llama", **sizes)["model_name_or_path"]
    _, tensors = export(model, tmp_path / "out", quant_type=kind)
    for module, usual, more in [("ffn_down", kind[:4], "q6_k"), ("attn_v", narrow, "q8_0")]:
        kinds = [tensors[f"blk.{layer}.{module}.weight"][0] for layer in range(8)]
        assert kinds == [more if layer in (0, 3, 6, 7) else usual for layer in range(8)]
    exact = weights(model)["model.layers.0.mlp.up_proj.weight"]
    error = np.linalg.norm(tensors["blk.0.ffn_up.weight"][1] - exact)
    assert error <= plain_error(exact, 32, narrow == "q5_0")


@pytest.mark.parametrize("kind", ["q8_0", "q4_0", "q4_k_m", "q5_k_m", "q6_k"])
def test_blocks_of_any_shape_and_size_stay_close(kind, llama, tmp_path):
    random = np.random.default_rng(0)
    rows = random.standard_t(3, (96, 256)) * 10.0 ** random.uniform(-2, 2, (96, 1))
    rows[:4] = [[0], [1], [-1], [1e-30]]
    rows[4:8], rows[8:12] = abs(rows[4:8]), -abs(rows[8:12])
    rows[12:16, 1:] = 0
    model = copy(llama, tmp_path)
    edit_tensors(weights_file(model), {"model.layers.0.mlp.up_proj.weight": rows.astype("f4")})
    values = export(model, tmp_path / "out", quant_type=kind)[1]["blk.0.ffn_up.weight"][1]
    assert (abs(values - rows).max(1) <= abs(rows).max(1) * 2.5 / 2 ** int(kind[1]) + 1e-20).all()


def test_an_adapter_on_experts_is_merged(tmp_path):
    keys = with_tokenizer(tmp_path, "qwen3_moe")
    succeed("train", **SGD | keys | dict(fine_tuning="lora"), output_dir=tmp_path / "adapter")
    succeed("export", lora_path=tmp_path / "adapter", export_path=tmp_path / "merged")
    _, tensors = export(tmp_path / "adapter", tmp_path / "out")
    stack = weights(tmp_path / "merged")["model.layers.1.mlp.experts.gate_up_proj"]
    for name, part in zip(("gate", "up"), np.split(stack, 2, axis=1), strict=True):
        np.testing.assert_allclose(tensors[f"blk.1.ffn_{name}_exps.weight"][1], part, 1e-3, 1e-7)


def test_an_adapter_is_written_as_factors_whose_product_is_its_update(tmp_path):
    keys = gguf_files.make_case(tmp_path, "llama")
    adapter = tmp_path / "adapter"
    succeed("train", **SGD | keys | dict(fine_tuning="lora", learning_rate=5), output_dir=adapter)
    _, base = export(keys["model_name_or_path"], tmp_path / "base")
    _, merged = export(adapter, tmp_path / "merged")
    succeed("export", lora_path=adapter, export_format="gguf_lora", export_path=tmp_path / "a.gguf")
    settings, factors = gguf_files.load(tmp_path / "a.gguf")
    assert (settings["general.type"], settings["adapter.lora.alpha"]) == ("adapter", 0)
    assert len(factors) == 2 * 7 * 4
    for name in {name.rpartition(".")[0] for name in factors}:
        update = factors[f"{name}.lora_b"][1] @ factors[f"{name}.lora_a"][1]
        assert abs(update).max() > 3e-3
        np.testing.assert_allclose(base[name][1] + update, merged[name][1], atol=1e-3)
    assert "expected a whole language model" in refusal(
        "generate", tmp_path / "a.gguf", "--prompt", "a"
    )
    alone = dict(model_name_or_path=keys["model_name_or_path"], export_path=tmp_path / "b.gguf")
    assert "set lora_path" in refusal("export", **alone, export_format="gguf_lora")


def test_an_adapter_that_llama_cpp_would_ignore_is_refused(tmp_path):
    keys = gguf_files.make_case(tmp_path, "deepseek_v3")
    succeed("train", **SGD | keys | dict(fine_tuning="lora"), output_dir=tmp_path / "adapter")
    assert "cannot apply LoRA on model.layers.0.self_attn" in refusal(
        "export", tmp_path / "adapter", export_format="gguf_lora"
    )


@pytest.mark.parametrize(
    ("case", "changes", "words"),
    [
        ("qwen3_moe", dict(norm_topk_prob=False), "norm_topk_prob is false"),
        ("qwen2_moe", dict(mlp_only_layers=[1]), "mlp_only_layers is [1]"),
        ("gemma3_text", dict(query_pre_attn_scalar=3), "query_pre_attn_scalar is 3"),
        ("deepseek_v3", dict(rope_interleave=False), "rope_interleave is false"),
        ("qwen3_next", dict(linear_value_head_dim=8), "linear_value_head_dim is 8"),
        ("qwen3", dict(attention_bias=True), "attention_bias is true"),
    ],
)
def test_a_setting_that_llama_cpp_lacks_is_named(case, changes, words, tmp_path):
    model = gguf_files.make_case(tmp_path, case, **changes)["model_name_or_path"]
    assert words in refusal("export", model, export_path=tmp_path / "model.gguf")


def test_an_embedder_has_its_pooling_and_marks_the_starts_of_words(tmp_path):
    model = ROOT / "tests/fixtures/encoders/bert-embedder"
    settings, tensors = export(model, tmp_path / "out")
    assert (settings["bert.attention.causal"], settings["bert.pooling_type"]) == (False, 1)
    tokens = settings["tokenizer.ggml.tokens"]
    assert tokens[settings["tokenizer.ggml.seperator_token_id"]] == "[SEP]"
    assert {"▁a", "a"} <= set(tokens)
    [stored] = [x for name, x in weights(model).items() if name.endswith("0.output.dense.weight")]
    np.testing.assert_equal(tensors["blk.0.ffn_down.weight"][1], stored.astype("f2"))


def test_a_path_that_ends_in_gguf_is_such_a_file(llama, tmp_path):
    succeed("export", model_name_or_path=llama, export_path=tmp_path / "x.gguf")
    assert (tmp_path / "x.gguf").read_bytes().startswith(b"GGUF")


def test_what_the_file_cannot_say_is_refused(llama, tmp_path):
    def message(model, **keys):
        path = tmp_path / "model.gguf"
        text = refusal("export", model_name_or_path=model, export_path=path, **keys)
        assert not path.exists()
        return text

    folder = dict(model_name_or_path=llama, export_path=tmp_path / "folder")
    assert "quant_type needs export_format=gguf" in refusal("export", **folder, quant_type="q4_0")
    other = ROOT / "tests/fixtures/models/deepseek_v4"
    assert '"deepseek_v4"; Proa writes GGUF for' in message(other, export_format="gguf")
    model = shutil.copytree(llama, tmp_path / "model")
    edit_tensors(weights_file(model), {"lm_head.weight": np.full((320, 256), 1e5, "f4")})
    assert "output.weight has a value" in message(model, export_format="gguf")
    edit_json(model / "tokenizer.json", normalizer={"type": "Lowercase"})
    assert "normalizer is" in message(model, export_format="gguf")
    edit_json(model / "config.json", hidden_act="gelu")
    assert 'hidden_act is "gelu"' in message(model, export_format="gguf")
