"""llama.cpp runs the GGUF files that Proa writes."""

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
from commands import ROOT, eval_loss, printed, succeed, write_rows
from layouts import make_model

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


def perplexities(model, file, folder):
    """llama.cpp scores the second half of each chunk. Gives its figure and ours."""
    text = folder / "text.txt"
    text.write_text((ROOT / "LICENSE").read_text()[:9000].replace("  ", "") + " naïve 2026 日本語")
    ids = json.loads(llama("tokenize", file, "-f", text, "--ids", "--no-escape").stdout)
    line = json.dumps({"text": text.read_text()})
    assert ids == printed("tokenize", model, options=dict(input=line))[0]["ids"]
    log = llama("perplexity", file, "-f", text, "-c", CONTEXT, "--chunks", CHUNKS).stderr
    unscored = CONTEXT // 2 + 1
    chunks = np.reshape(ids[: CHUNKS * CONTEXT], (CHUNKS, CONTEXT)).tolist()
    rows = [dict(input_ids=row, labels=[-100] * unscored + row[unscored:]) for row in chunks]
    ours = np.exp(eval_loss(model, write_rows(folder / "chunks.jsonl", rows)))
    return float(re.search(r"PPL = ([\d.]+)", log)[1]), ours


SIZES = dict(hidden_size=64, intermediate_size=64, moe_intermediate_size=32, head_dim=16)
SIZES |= dict(vocab_size=320, hidden_act="silu")
FAMILIES = {
    "llama": {},
    "llama_tied": {},
    "llama3": {},
    "linear": {},
    "yarn": {},
    "mistral": dict(sliding_window=200),
    "qwen2": dict(use_sliding_window=False),
    "qwen3": {},
    "qwen3_moe": {},
    "granite": {},
    "olmo2": dict(attention_bias=False),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_has_our_perplexity(family, tmp_path):
    model = make_model(tmp_path, family, **SIZES | FAMILIES[family])["model_name_or_path"]
    gguf_files.add_tokenizer(model)
    theirs, ours = perplexities(model, export(model, tmp_path / "model.gguf"), tmp_path)
    assert theirs == pytest.approx(ours, rel=2e-3)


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
    quantize = shutil.which("llama-quantize", path=PATH)
    subprocess.run(
        [quantize, exact, theirs, kind.replace("_k", "_k_s")], check=True, capture_output=True
    )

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
