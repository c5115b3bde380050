"""A GGUF file as a model to run and to tune. tests/parity does that with llama.cpp's own files."""

import hashlib
import json
import struct

import gguf_files
import numpy as np
import pytest
from commands import (
    ROOT,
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
from layouts import LAYOUTS, SGD
from servers import serving

BLOCKS = ROOT / "tests/fixtures/formats/blocks.gguf"


def export(model, file, **keys):
    succeed("export", model_name_or_path=model, export_path=file, **keys)
    return file


@pytest.mark.parametrize("case", gguf_files.CASES)
def test_a_file_is_the_model_that_it_was_made_from(case, tmp_path):
    keys = gguf_files.make_case(tmp_path, case)
    model, rows = keys["model_name_or_path"], keys["train_dataset_path"]
    file = export(model, tmp_path / "model.gguf")
    assert eval_loss(file, rows) == pytest.approx(eval_loss(model, rows), 1e-5)


def test_gpt_oss_keeps_its_yarn_and_warns_that_llama_cpp_does_not(tmp_path):
    keys = gguf_files.make_case(
        tmp_path, "gpt_oss", rope_scaling=gguf_files.YARN | dict(truncate=False)
    )
    model, rows, file = keys["model_name_or_path"], keys["train_dataset_path"], tmp_path / "a.gguf"
    assert "YaRN's ramp" in succeed("export", model, export_path=file).stderr
    assert eval_loss(file, rows) == pytest.approx(eval_loss(model, rows), 1e-5)


def test_every_type_decodes_as_in_the_gguf_package(tmp_path):
    tensors = weights(export(BLOCKS, tmp_path / "back"))
    assert "quantization_config" not in read_json(tmp_path / "back/config.json")
    for name, wanted in read_json(BLOCKS.with_suffix(".json")).items():
        assert hashlib.sha256(gguf_files.widened(tensors[name]) + 0).hexdigest() == wanted, name


def test_mxfp4_experts_keep_their_values_both_ways(tmp_path):
    model = gguf_files.make_case(tmp_path, "gpt_oss")["model_name_or_path"]
    random, changes = np.random.default_rng(0), {}
    for name, x in weights(model).items():
        if x.ndim == 3:
            shape = (len(x), x.shape[2], x.shape[1] // 32)
            changes[f"{name}_blocks"] = random.integers(256, size=(*shape, 16), dtype=np.uint8)
            changes[f"{name}_scales"] = random.integers(120, 124, size=shape, dtype=np.uint8)
            changes[name] = None
    edit_tensors(weights_file(model), changes)
    edit_json(model / "config.json", quantization_config=dict(quant_method="mxfp4"))
    exact = gguf_files.load(export(model, tmp_path / "f16.gguf"))[1]
    first = export(model, tmp_path / "first.gguf", quant_type="q8_0")
    for file in (first, export(first, tmp_path / "second.gguf", quant_type="q8_0")):
        for name, (kind, values) in gguf_files.load(file)[1].items():
            if name.endswith("_exps.weight"):
                assert kind == "mxfp4"
                np.testing.assert_equal(values, exact[name][1])


@pytest.mark.parametrize(
    "case", ["qwen3_moe", "qwen3_5_text", "deepseek_v3", "gemma4_experts", "phi3", "gpt2"]
)
def test_quantized_layers_have_the_values_that_the_report_decodes(case, tmp_path):
    sizes = dict(hidden_size=256, moe_intermediate_size=256, num_hidden_layers=2)
    keys = gguf_files.make_case(tmp_path, case, **({} if case == "gpt2" else sizes))
    rows, file = keys["train_dataset_path"], tmp_path / "model.gguf"
    own = dict(export_path=file, quant_type="q4_k_m", eval_dataset_path=rows)
    [report] = printed("export", keys["model_name_or_path"], **own)
    assert eval_loss(file, rows) == pytest.approx(np.log(report["perplexity"]), 1e-5)


@pytest.fixture(scope="module")
def quantized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantized")
    keys = gguf_files.make_case(folder, "qwen3_moe", hidden_size=256, num_hidden_layers=2)
    return keys, export(keys["model_name_or_path"], folder / "model.gguf", quant_type="q4_k_m")


def test_a_chat_has_the_template_and_the_tokens_of_the_original(quantized, tmp_path):
    keys, file = quantized
    row = json.dumps(
        dict(messages=[dict(role=r, content="the é 12") for r in ("user", "assistant")])
    )
    ours, wanted = (
        printed("tokenize", model, options=dict(input=row))
        for model in (file, keys["model_name_or_path"])
    )
    assert ours == wanted
    options = ["--prompt", "the", "--max-new-tokens", 8]
    replies = [printed("generate", m, *options)[0] for m in (file, export(file, tmp_path / "back"))]
    assert replies[0]["text"] == replies[1]["text"]
    request = dict(messages=[dict(role="user", content="the")], max_tokens=8, temperature=0)
    with serving(file) as server:
        _, answer = server.ask("/v1/chat/completions", request)
    assert answer["choices"][0]["message"]["content"] == replies[0]["text"]


@pytest.mark.parametrize("has_prefix", [True, False])
def test_sentencepiece_comes_back(has_prefix, tmp_path):
    model = gguf_files.make_case(tmp_path, "llama")["model_name_or_path"]
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        (model / name).unlink()
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["he", "▁t", "▁the", "th", "▁", "t", "h", "e"]
    gguf_files.add_pieces(model, pieces, has_prefix)
    file = export(model, tmp_path / "model.gguf")
    [ours] = printed("tokenize", file, options=dict(input=json.dumps({"text": "the th!"})))
    wanted = ["▁the"] if has_prefix else ["t", "he"]
    assert [pieces[i] for i in ours["ids"]] == [*wanted, "▁t", "h", "<0x21>"]


def test_lora_trains_on_a_file_as_on_its_values(quantized, tmp_path):
    keys, file = quantized
    for name, model in [("ours", file), ("wanted", export(file, tmp_path / "back"))]:
        own = dict(fine_tuning="lora", model_name_or_path=model, output_dir=tmp_path / name)
        succeed("train", **SGD | keys | own)
    ours, wanted = ([line["loss"] for line in metrics(tmp_path / n)] for n in ("ours", "wanted"))
    assert ours == pytest.approx(wanted, 1e-5)
    assert read_json(tmp_path / "ours/adapter_config.json")["base_model_name_or_path"] == str(file)
    rows = keys["train_dataset_path"]
    for model in (tmp_path / "ours", export(tmp_path / "ours", tmp_path / "merged")):
        assert eval_loss(model, rows) == pytest.approx(eval_loss(tmp_path / "wanted", rows), 1e-5)


def test_several_ranks_take_a_file(quantized):
    keys, file = quantized
    rows = keys["train_dataset_path"]
    assert eval_loss(file, rows, **LAYOUTS["tensor"]) == pytest.approx(eval_loss(file, rows), 1e-5)


def test_a_file_that_cannot_run_is_refused_by_its_cause(tmp_path):
    data = BLOCKS.read_bytes()
    table = b"token_embd.weight" + struct.pack("<IQQ", 2, 256, 4)
    faults = {
        "not a GGUF file": b"<html>",
        "cut short": data[:-100],
        "GGUF version 1": data[:4] + b"\1" + data[5:],
        '"mamba"; Proa supports': data.replace(b"llama", b"mamba", 1),
        "has the type IQ2_XXS": data.replace(table + b"\0", table + b"\x10"),
        "blk.1.ffn_up.weight is missing": data.replace(b"blk.1.ffn_up", b"blk.1.ffn_xx"),
        "which the file cannot hold": data.replace(
            b"d_length\4\0\0\0\2\0\0\0", b"d_length\4\0\0\0\2\0\x70\0"
        ),
        "llama.embedding_length": data.replace(b"embedding_length", b"embedding_xxxxxx"),
    }
    for number, (words, contents) in enumerate(faults.items()):
        file = tmp_path / f"{number}.GGUF"
        file.write_bytes(contents)
        assert words in refusal("generate", file, "--prompt", "a")
    assert "no such file" in refusal("generate", tmp_path / "absent.gguf", "--prompt", "a")
