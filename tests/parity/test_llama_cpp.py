"""llama.cpp runs the GGUF files that Proa writes, and Proa runs llama.cpp's."""

import json
import os
import re
import shutil
import subprocess
import sys

import gguf
import gguf_files
import numpy as np
import pytest
import sentencepiece
import tokenizers
from commands import (
    ROOT,
    copy,
    edit_tensors,
    eval_loss,
    printed,
    read_json,
    succeed,
    weights,
    weights_file,
    write_rows,
)
from layouts import SGD, make_model

PATH = f"{sys.prefix}-llama.cpp/bin:{os.environ['PATH']}"
CONTEXT, CHUNKS = 128, 6
pytestmark = pytest.mark.skipif(
    not shutil.which("llama-perplexity", path=PATH), reason="no llama.cpp"
)


def llama(program, file, *options):
    line = [shutil.which(f"llama-{program}", path=PATH), "-m", file, *map(str, options)]
    result = subprocess.run(line, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr[-2000:]
    return result


def export(model, file, kind="f16"):
    succeed(
        "export", model_name_or_path=model, export_format="gguf", export_path=file, quant_type=kind
    )
    return file


def perplexity(file, folder, *options, chunks=CHUNKS):
    sizes = ["-c", CONTEXT, "--chunks", chunks]
    # A cache in float16 changes which experts a random model's tokens choose.
    options += ("--flash-attn", "off", "-ctk", "f32", "-ctv", "f32")
    for _ in range(10):  # On a busy machine, it may exit before its log's last lines are out.
        log = llama("perplexity", file, "-f", folder / "text.txt", *sizes, *options).stderr
        if found := re.search(r"PPL = ([\d.]+)", log):
            return float(found[1])
    pytest.fail(log[-2000:])


def perplexities(model, file, folder, *options):
    """llama.cpp scores the second half of each chunk. Gives its figure and ours."""
    text = folder / "text.txt"
    text.write_text((ROOT / "LICENSE").read_text()[:9000].replace("  ", "") + " naïve 2026 日本語")
    ids = json.loads(llama("tokenize", file, "-f", text, "--ids", "--no-escape").stdout)
    line = json.dumps({"text": text.read_text()})
    assert ids == printed("tokenize", model, options=dict(input=line))[0]["ids"]
    unscored = CONTEXT // 2 + 1
    chunks = np.reshape(ids[: CHUNKS * CONTEXT], (CHUNKS, CONTEXT)).tolist()
    rows = [dict(input_ids=row, labels=[-100] * unscored + row[unscored:]) for row in chunks]
    ours = np.exp(eval_loss(model, write_rows(folder / "chunks.jsonl", rows)))
    return perplexity(file, folder, *options), ours


@pytest.mark.parametrize("case", gguf_files.CASES)
def test_each_family_has_our_perplexity(case, tmp_path):
    model = gguf_files.make_case(tmp_path, case)["model_name_or_path"]
    theirs, ours = perplexities(model, export(model, tmp_path / "model.gguf"), tmp_path)
    print(f"{case}: {theirs / ours - 1:+.5f}")
    assert theirs == pytest.approx(ours, rel=2e-3)


@pytest.mark.parametrize("case", gguf_files.CASES)
def test_an_adapter_has_the_effect_of_merging_it(case, tmp_path):
    keys, adapter = gguf_files.make_case(tmp_path, case), tmp_path / "adapter"
    keys |= dict(fine_tuning="lora", learning_rate=1, max_steps=2)
    if "kv_lora_rank" in read_json(keys["model_name_or_path"] / "config.json"):
        keys["lora_target_modules"] = "o_proj,gate_proj,up_proj,down_proj"
    if case == "gemma4_text":
        keys["lora_target_modules"] = "q_proj,down_proj,per_layer_input_gate,per_layer_projection"
    if case == "glm4_moe":  # llama.cpp stops at factors for its other layers.
        keys["lora_target_modules"] = "q_proj,k_proj,v_proj"
    if "vision_config" in read_json(keys["model_name_or_path"] / "config.json"):
        keys["freeze_config"] = "freeze_vision freeze_aligner"
    succeed("train", **SGD | keys, output_dir=adapter)
    random = np.random.default_rng(0)
    factors = {name: x for name, x in weights(adapter).items() if "lora_B" in name}
    noise = {name: random.normal(0, 0.15, x.shape).astype("f4") for name, x in factors.items()}
    edit_tensors(weights_file(adapter), noise)
    # llama.cpp rounds the inputs of float16 weights, which can change a token's experts.
    base, file = export(keys["model_name_or_path"], tmp_path / "f16.gguf"), tmp_path / "lora.gguf"
    base = quantize(base, tmp_path / "base.gguf", "F32")
    succeed("export", lora_path=adapter, export_format="gguf_lora", export_path=file)
    theirs, ours = perplexities(adapter, base, tmp_path, "--lora", file)
    print(f"{case}: {theirs / ours - 1:+.5f}")
    assert theirs == pytest.approx(ours, rel=2e-3)
    assert perplexity(base, tmp_path) != pytest.approx(ours, rel=4e-3)


TEXTS = [
    "Hello, World! It's 12345 o'clock;  they'RE\tlate.\n\n\nif (a/b) {\r\n    camelCase();}",
    " naïve café 日本語のテキスト Привет नमस्ते 🙂🙂 3.14159",
]


def assert_same_tokens(model, file, folder, texts=TEXTS):
    for text in texts:
        (folder / "text.txt").write_bytes(text.encode())
        options = ["--ids", "--no-escape", "--no-bos"]
        theirs = llama("tokenize", file, "-f", folder / "text.txt", *options).stdout
        for each in (model, file):
            [ours] = printed("tokenize", each, options=dict(input=json.dumps({"text": text})))
            assert ours["ids"] == json.loads(theirs)


SHARED = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
ENDINGS, SPACES = "(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"|\s*[\r\n]+|\s+(?!\S)|\s+"
SIGNS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*"
CASED = [SHARED + UPPER + "*" + LOWER + "+", SHARED + UPPER + "+" + LOWER + "*"]
PATTERNS = {
    "qwen2": [ENDINGS + "|" + SHARED + r"\p{L}+|\p{N}" + SIGNS + SPACES],
    "dbrx": [ENDINGS + "|" + SHARED + r"\p{L}+|\p{N}{1,3}" + SIGNS + SPACES],
    "qwen35": [
        ENDINGS + "|" + SHARED + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES
    ],
    "tekken": ["|".join(CASED) + r"|\p{N}" + SIGNS.replace("n]*", "n/]*") + SPACES],
    "gpt-4o": [
        "".join(f"{word}{ENDINGS}?|" for word in CASED)
        + r"\p{N}{1,3}"
        + SIGNS.replace("n]*", "n/]*")
        + SPACES
    ],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[一-龥぀-ゟ゠-ヿ]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|"""
        + "[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*"
        + SPACES,
    ],
}


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("roomy")
    return make_model(folder, "llama", vocab_size=700)["model_name_or_path"]


@pytest.mark.parametrize("name", PATTERNS)
def test_each_way_of_splitting_words_gives_our_tokens(name, roomy, tmp_path):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=name == "tekken"))
    stages = tokenizers.pre_tokenizers
    # Merges that are learned across words show where a splitter cuts.
    tokenizer.pre_tokenizer = bytes_only = stages.ByteLevel(False, use_regex=False)
    alphabet = dict(initial_alphabet=bytes_only.alphabet(), special_tokens=["<s>", "</s>"])
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, max_token_length=4, **alphabet)
    tokenizer.train_from_iterator(TEXTS, trainer)
    splits = [stages.Split(tokenizers.Regex(pattern), "isolated") for pattern in PATTERNS[name]]
    tokenizer.pre_tokenizer = stages.Sequence([*splits, bytes_only])
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    model = copy(roomy, tmp_path)
    tokenizer.save(str(model / "tokenizer.json"))
    file = export(model, tmp_path / "model.gguf")
    assert gguf_files.load(file)[0]["tokenizer.ggml.pre"] == name
    # llama.cpp's copies of the patterns that go by case leave combining marks out of words.
    marks = "नमस्ते" if name in ("tekken", "gpt-4o") else ""
    assert_same_tokens(model, file, tmp_path, [text.replace(marks, "") for text in TEXTS])


@pytest.mark.parametrize(
    ("case", "has_prefix"), [("llama", True), ("gemma3_text", False), ("gemma4_experts", False)]
)
def test_sentencepiece_gives_our_tokens(case, has_prefix, tmp_path):
    lines = (ROOT / "LICENSE").read_text().splitlines()
    keys = dict(model_type="bpe", vocab_size=600, byte_fallback=True, add_dummy_prefix=has_prefix)
    keys |= dict(normalization_rule_name="identity", remove_extra_whitespaces=False)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=tmp_path / "pieces", minloglevel=2, **keys
    )
    pieces = sentencepiece.SentencePieceProcessor(str(tmp_path / "pieces.model"))
    model = gguf_files.make_case(tmp_path, case, vocab_size=600)["model_name_or_path"]
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        (model / name).unlink()
    gguf_files.add_pieces(model, pieces.id_to_piece(list(range(600))), has_prefix)
    file, texts = export(model, tmp_path / "model.gguf"), [*TEXTS, "\n".join(lines[:40])]
    assert_same_tokens(model, file, tmp_path, [*texts, "<s>the work</s> and<s> "])
    for text in texts:
        [ours] = printed("tokenize", file, options=dict(input=json.dumps({"text": text})))
        assert ours["ids"] == pieces.encode(text)


@pytest.mark.parametrize(("kind", "least"), [("f16", 0.9999), ("q4_k_m", 0.98)])
def test_an_embedder_has_our_embeddings(kind, least, tmp_path):
    model, text = (
        "sentence-transformers/all-MiniLM-L6-v2",
        "The Café's unbelievably naïve menu, 2026!",
    )
    file = export(model, tmp_path / "model.gguf", kind)
    printed_json = llama("embedding", file, "-p", text, "--embd-output-format", "array").stdout
    [ours] = printed("predict", model, text)
    assert np.dot(json.loads(printed_json)[0], ours["embedding"]) > least


def quantize(source, file, kind, *options):
    line = [shutil.which("llama-quantize", path=PATH), *options, source, file, kind]
    subprocess.run(line, check=True, capture_output=True)
    return file


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    sizes = dict(hidden_size=256, moe_intermediate_size=256, num_hidden_layers=1)
    model = gguf_files.make_case(folder, "qwen3_moe", **sizes)["model_name_or_path"]
    return export(model, folder / "f16.gguf")


@pytest.mark.parametrize(
    "kind",
    [
        "F32",
        "BF16",
        "Q4_0",
        "Q4_1",
        "Q5_0",
        "Q5_1",
        "Q8_0",
        "Q2_K",
        "Q3_K",
        "Q4_K",
        "Q5_K",
        "Q6_K",
        "IQ4_NL",
        "IQ4_XS",
        "MXFP4_MOE",
    ],
)
def test_llama_cpp_s_files_load_as_the_gguf_package_decodes_them(kind, wide, tmp_path):
    whole = quantize(wide, tmp_path / "whole.gguf", kind)
    split = [shutil.which("llama-gguf-split", path=PATH), "--split-max-tensors", "8"]
    subprocess.run([*split, whole, tmp_path / "x"], check=True, capture_output=True)
    succeed("export", tmp_path / "x-00001-of-00002.gguf", export_path=tmp_path / "back")
    ours = {name: gguf_files.widened(x) for name, x in weights(tmp_path / "back").items()}
    theirs = {
        each.name: gguf.dequantize(each.data, each.tensor_type)
        for each in gguf.GGUFReader(whole).tensors
    }
    experts = "model.layers.0.mlp.experts"
    down = ours.get(f"{experts}.down_proj")
    down = [ours[f"{experts}.{i}.down_proj.weight"] for i in range(4)] if down is None else down
    np.testing.assert_equal(np.array(down), theirs["blk.0.ffn_down_exps.weight"])
    for name, module in [
        ("token_embd", "model.embed_tokens"),
        ("blk.0.attn_q", "model.layers.0.self_attn.q_proj"),
        ("blk.0.attn_v", "model.layers.0.self_attn.v_proj"),
    ]:
        np.testing.assert_equal(ours[f"{module}.weight"], theirs[f"{name}.weight"])


def test_a_file_that_joins_delta_net_s_inputs_is_the_same_model(tmp_path):
    keys = gguf_files.make_case(tmp_path, "qwen3_5_text")
    model, rows = keys["model_name_or_path"], keys["train_dataset_path"]
    settings, tensors = gguf_files.load(export(model, tmp_path / "apart.gguf"))
    tensors = {name: values for name, (_, values) in tensors.items()}
    for layer in (0, 2):
        for both, parts in [
            ("attn_qkv_gate", ["attn_qkv", "attn_gate"]),
            ("ssm_beta_alpha", ["ssm_beta", "ssm_alpha"]),
        ]:
            halves = [tensors.pop(f"blk.{layer}.{part}.weight") for part in parts]
            tensors[f"blk.{layer}.{both}.weight"] = np.vstack(halves)
    file = gguf.GGUFWriter(tmp_path / "joined.gguf", settings.pop("general.architecture"))
    del settings["qwen35.full_attention_interval"]
    settings["qwen35.attention.recurrent_layers"] = [True, False, True, False]
    for key, value in settings.items():
        file.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        file.add_tensor(name, values)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    assert eval_loss(tmp_path / "joined.gguf", rows) == pytest.approx(eval_loss(model, rows), 1e-5)


def test_q4_k_m_is_as_good_and_as_small_as_llama_cpp_s(tmp_path):
    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    ours = export(model, tmp_path / "ours.gguf", "q4_k_m")
    theirs = quantize(export(model, tmp_path / "f16.gguf"), tmp_path / "theirs.gguf", "Q4_K_M")
    types = [{t.name: t.tensor_type for t in gguf.GGUFReader(f).tensors} for f in (ours, theirs)]
    assert types[0] == types[1]
    (tmp_path / "text.txt").write_text((ROOT / "LICENSE").read_text().replace("  ", ""))
    figures = [perplexity(file, tmp_path, chunks=16) for file in (ours, theirs)]
    print("perplexity", figures, "bytes", [file.stat().st_size for file in (ours, theirs)])
    assert ours.stat().st_size <= 1.02 * theirs.stat().st_size
    assert figures[0] <= 1.02 * figures[1]


def test_gpt2_has_our_perplexity(tmp_path):
    model = "distilbert/distilgpt2"
    theirs, ours = perplexities(model, export(model, tmp_path / "model.gguf"), tmp_path)
    assert theirs == pytest.approx(ours, rel=0.02)


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    keys = dict(max_steps=3, per_device_train_batch_size=4, learning_rate=1e-3, output_dir=folder)
    keys["train_dataset_path"] = ROOT / "examples/demo/about_proa.jsonl"
    succeed("train", model_name_or_path="HuggingFaceTB/SmolLM2-135M-Instruct", **keys)
    return folder


@pytest.mark.parametrize("kind", ["f16", "q8_0"])
def test_a_tuned_model_has_our_perplexity(kind, tuned, tmp_path):
    theirs, ours = perplexities(tuned, export(tuned, tmp_path / "model.gguf", kind), tmp_path)
    print(f"{kind}: llama.cpp {theirs:.4f}, Proa {ours:.4f}")
    assert theirs == pytest.approx(ours, rel=0.02)


def test_a_tuned_model_gives_our_reply(tuned, tmp_path):
    file, prompt = export(tuned, tmp_path / "model.gguf"), "Name three rivers."
    [ours] = printed("generate", tuned, "--prompt", prompt, "--max-new-tokens", 24)
    options = ["--jinja", "--single-turn", "--no-display-prompt", "--temp", 0, "-n", 24]
    assert ours["text"].strip() in llama("completion", file, "-p", prompt, *options).stdout


@pytest.mark.parametrize("kind", ["q4_0", "q4_k"])
def test_four_bit_blocks_are_as_close_as_llama_cpp_s(kind, tuned, tmp_path):
    exact, ours = export(tuned, tmp_path / "f16.gguf"), export(tuned, tmp_path / "ours.gguf", kind)
    theirs, name = tmp_path / "theirs.gguf", "blk.20.ffn_down.weight"
    quantize(exact, theirs, kind.replace("_k", "_k_s"))

    def values(file):
        [tensor] = [each for each in gguf.GGUFReader(file).tensors if each.name == name]
        assert file == exact or tensor.tensor_type.name.lower() == kind
        return gguf.dequantize(tensor.data, tensor.tensor_type)

    errors = [np.linalg.norm(values(file) - values(exact)) for file in (ours, theirs)]
    print(
        f"{kind}: error {errors[0] / errors[1]:.3f} of llama.cpp's;",
        perplexities(tuned, ours, tmp_path),
    )
    assert errors[0] <= 1.03 * errors[1]
    np.testing.assert_allclose(gguf_files.load(ours)[1][name][1], values(ours), 1e-6)
