"""Several ranks give the reply of one."""

import pytest
from commands import GPU, ROOT, edit_json, printed, refusal
from layouts import EXPERT, SPARSE, TENSOR, make_model

CASES = [(family, {TENSOR: 2}) for family in ["llama_tied", "gpt2", "gemma3_text", "phi3"]]
CASES += [(family, {TENSOR: 2, EXPERT: 2}) for family in SPARSE] + [("qwen3_moe", {EXPERT: 2})]


def speaking(family, folder):
    model = make_model(folder, family)["model_name_or_path"]
    (model / "tokenizer.json").symlink_to(ROOT / "examples/demo/tiny/tokenizer.json")
    if not family.startswith("qwen4"):  # Its n-gram embeddings need the token.
        edit_json(model / "config.json", eos_token_id=None)
    return ["generate", model, "--prompt", ' !"#$%&' * 3, "--max-new-tokens", 12, "--device", "cpu"]


@pytest.mark.parametrize(("family", "layout"), CASES, ids=str)
def test_a_layout_gives_the_reply_of_one_rank(family, layout, tmp_path):
    words = speaking(family, tmp_path)
    assert printed(*words, "--speculate", "ngram", **layout) == printed(*words)


def test_ranks_round_their_own_pieces_on_a_gpu(tmp_path):
    words = [*speaking("llama_tied", tmp_path)[:-1], GPU, "--bf16"]
    assert printed(*words, **{TENSOR: 2}) == printed(*words)


def test_a_layout_that_cannot_serve_is_refused(tmp_path):
    words = speaking("llama", tmp_path)
    assert "does not divide" in refusal(*words, **{TENSOR: 3})
    assert "a server for each" in refusal(*words, nproc=2)
    assert "not understood" in refusal(*words, pipeline_model_parallel_size=2)
    assert "no multi-token prediction" in refusal(*words, "--speculate", "mtp")
