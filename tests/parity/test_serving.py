"""A real model's replies, and its quantized exports, against transformers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from commands import ROOT, printed, write_rows
from servers import serving
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["Name three rivers.", "Repeat twice: the tide comes in, the tide goes out.", "2 + 3 = ?"]
TOKENS = 24


def messages(prompt):
    return [dict(role="user", content=prompt)]


@pytest.fixture(scope="module")
def reference():
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


@pytest.fixture(scope="module")
def replies(reference):
    tokenizer = AutoTokenizer.from_pretrained(MODEL)

    def reply(prompt):
        inputs = tokenizer.apply_chat_template(
            messages(prompt), add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        ids = reference.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)
        return tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

    return [reply(prompt) for prompt in PROMPTS]


# The model has three groups of heads, so it divides among three ranks but not two.
@pytest.mark.parametrize(
    "options",
    [[], ["--speculate", "ngram"], ["--speculate", MODEL], ["tensor_model_parallel_size=3"]],
    ids=str,
)
def test_greedy_replies_alone_and_in_a_batch(options, replies):
    def ask(prompt):
        body = dict(messages=messages(prompt), max_tokens=TOKENS, temperature=0)
        return server.ask("/v1/chat/completions", body)[1]["choices"][0]["message"]["content"]

    with serving(MODEL, *options) as server, ThreadPoolExecutor(3) as pool:
        assert list(pool.map(ask, PROMPTS)) == replies
        assert ask(PROMPTS[0]) == replies[0]


def test_gpt2_on_two_ranks():
    name, prompt = "distilbert/distilgpt2", "The history of the bicycle"
    inputs = AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
    ids = AutoModelForCausalLM.from_pretrained(name).generate(**inputs, max_new_tokens=TOKENS)[0]
    words = [
        "generate",
        name,
        "--prompt",
        prompt,
        "--max-new-tokens",
        TOKENS,
        "--speculate",
        "ngram",
    ]
    [ours] = printed(*words, tensor_model_parallel_size=2)
    assert ours["prompt_ids"] + ours["ids"] == ids.tolist()


@pytest.mark.parametrize("kind", ["weight_only_int4", "weight_only_int8", "a8w4", "a8w8"])
def test_transformers_loads_an_export_and_finds_its_figures(kind, reference, tmp_path):
    ids = AutoTokenizer.from_pretrained(MODEL)((ROOT / "LICENSE").read_text())["input_ids"][:256]
    rows = write_rows(tmp_path / "rows.jsonl", [dict(input_ids=ids, labels=ids)])
    keys = dict(model_name_or_path=MODEL, eval_dataset_path=rows, export_path=tmp_path / "out")
    [report] = printed("export", **keys, quant_type=kind)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "out", dtype=torch.float32)
    with torch.no_grad():
        p, q = (
            model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)
            for model in (reference, loaded)
        )
    perplexity = np.exp(-q[range(255), ids[1:]].mean().item())
    divergence = (p.exp() * (p - q)).sum(-1).mean().item()
    print(kind, report, perplexity, divergence)
    if kind.startswith("weight_only"):
        assert report["perplexity"] == pytest.approx(perplexity, 1e-3)
        assert report["kl_divergence"] == pytest.approx(divergence, 1e-2)
    else:  # transformers rounds a token's inputs with one scale, which loses more.
        assert report["kl_divergence"] < divergence < 1
