"""New special tokens reach the tokenizer, the tables, and every later use of the result."""

import numpy as np
import pytest
from commands import (
    ROOT,
    copy,
    edit_json,
    eval_loss,
    metrics,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    weights_file,
    write_rows,
)
from method_cases import EMBEDDING, HEAD, PEFT_ROOT
from model_cases import assert_close

KNOWN = 258  # The tokenizer's size.
TOKENS = "<a>,<|im_end|>,<b>"
CHAT = [dict(role="user", content="x<a>"), dict(role="assistant", content="<b>y<a>")]


def make_base(folder, rows=KNOWN, tied=True):
    shape = copy(ROOT / "examples/demo/tiny", folder)
    sizes = dict(vocab_size=rows, hidden_size=16, intermediate_size=8, num_hidden_layers=1)
    edit_json(shape / "config.json", tie_word_embeddings=tied, initializer_range=0.3, **sizes)
    keys = dict(train_dataset_path=write_rows(folder / "rows.jsonl", [dict(messages=CHAT)]))
    scratch = dict(continue_training=False, fine_tuning="full", max_steps=1)
    succeed("train", model_name_or_path=shape, output_dir=folder / "base", **scratch, **keys)
    return keys | dict(model_name_or_path=folder / "base", output_dir=folder / "out")


@pytest.mark.parametrize("rows", [KNOWN, KNOWN + 1, KNOWN + 6])
@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_new_rows_start_as_the_mean_and_padding_stays(tuning, rows, tmp_path):
    keys = make_base(tmp_path, rows, tied=False) | dict(fine_tuning=tuning, learning_rate=0)
    succeed("train", **keys, add_special_tokens=TOKENS)
    succeed("export", tmp_path / "out", export_path=tmp_path / "whole")
    for name in (EMBEDDING, HEAD):
        old = weights(tmp_path / "base")[name]
        wanted = np.concatenate([old[:KNOWN], [old[:KNOWN].mean(0)] * 2, old[KNOWN + 2 :]])
        new = weights(tmp_path / "whole")[name]
        np.testing.assert_allclose(new, wanted, atol=1e-7)
    added = read_json(tmp_path / "out/tokenizer.json")["added_tokens"]
    found = [(token["id"], token["content"], token["special"]) for token in added[2:]]
    assert found == [(KNOWN, "<a>", True), (KNOWN + 1, "<b>", True)]


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "method",
    [
        dict(fine_tuning="full"),
        dict(fine_tuning="freeze"),
        dict(fine_tuning="lora"),
        dict(weight_quantize_algo="nf4"),
    ],
    ids=str,
)
def test_they_are_learned_and_survive_resuming_and_export(method, tied, tmp_path):
    listed = tmp_path / "tokens.txt"
    listed.write_bytes(b"\xef\xbb\xbf<a>\r\n\r\n<b>")
    rows, out = tmp_path / "rows.jsonl", tmp_path / "out"
    keys = make_base(tmp_path, tied=tied) | method | dict(new_special_tokens_path=listed)
    keys |= dict(learning_rate=0.05, max_steps=60, save_steps=40, eval_dataset_path=rows)
    succeed("train", **keys)
    rest = dict(output_dir=tmp_path / "rest", resume_from_checkpoint=out / "checkpoint-40")
    succeed("train", **keys | rest)
    assert weights_file(tmp_path / "rest").read_bytes() == weights_file(out).read_bytes()
    succeed("export", **keys)
    assert read_json(out / "export/config.json")["vocab_size"] == KNOWN + 2
    [line] = metrics(out, "eval_loss")
    for model in (out, out / "export"):
        assert printed("generate", model, "--prompt", "x<a>")[0]["ids"][:3] == [259, 121, 258]
        for again in (
            {},
            dict(add_special_tokens=TOKENS, tokenizer_name_or_path=tmp_path / "base"),
        ):
            assert eval_loss(model, rows, **again) == pytest.approx(line["eval_loss"], abs=1e-5)


@pytest.mark.parametrize("whole", ["", "lm_head"])
def test_an_adapter_trains_only_the_new_rows_of_a_table_that_it_does_not_hold(whole, tmp_path):
    keys = make_base(tmp_path, tied=False) | dict(learning_rate=0.05, additional_target=whole)
    succeed("train", **keys, add_special_tokens=TOKENS)
    succeed("export", tmp_path / "out", export_path=tmp_path / "merged")
    for name in (EMBEDDING, HEAD):
        old, new = weights(tmp_path / "base")[name], weights(tmp_path / "merged")[name]
        is_whole = name == f"{whole}.weight"
        assert (PEFT_ROOT + name in weights(tmp_path / "out")) == is_whole
        assert np.array_equal(new[:KNOWN], old) != is_whole
        assert (np.abs(new[KNOWN:] - old.mean(0)).max(1) > 0.01).all()


def test_a_run_that_held_its_tables_whole_resumes_so(tmp_path):
    keys = make_base(tmp_path) | dict(add_special_tokens=TOKENS, max_steps=3, save_steps=2)
    out, rest = tmp_path / "out", tmp_path / "rest"
    succeed("train", **keys, additional_target="embed_tokens")
    succeed("train", **keys | dict(output_dir=rest), resume_from_checkpoint=out / "checkpoint-2")
    assert weights_file(rest).read_bytes() == weights_file(out).read_bytes()


def test_the_reference_of_a_pair_has_the_new_rows(tmp_path):
    pair = dict(prompt=CHAT[:1], chosen=CHAT[1:], rejected=[dict(role="assistant", content="<a>")])
    pairs = write_rows(tmp_path / "pairs.jsonl", [pair])
    keys = make_base(tmp_path) | dict(train_dataset_path=pairs, eval_dataset_path=pairs)
    keys |= dict(add_special_tokens=TOKENS, weight_quantize_algo="nf4", learning_rate=0.02)
    succeed("train", **keys, stage="DPO", max_steps=3, logging_steps=1)
    assert_close(metrics(tmp_path / "out")[0]["loss"], np.log(2))
    [line] = metrics(tmp_path / "out", "eval_loss")
    assert_close(eval_loss(tmp_path / "out", pairs, stage="DPO"), line["eval_loss"])


def test_refusals(tmp_path):
    keys = make_base(tmp_path)
    listed = tmp_path / "tokens.txt"
    for text, cause in ((b"\n", "has no tokens"), (b"<a>\n\xff", "token 2 is not UTF-8")):
        listed.write_bytes(text)
        assert cause in refusal("train", **keys, new_special_tokens_path=listed)
    both = dict(add_special_tokens="<a>", lora_target="lm_head")
    assert "both LoRA and the rows" in refusal("train", **keys | both)
    succeed("train", **keys)
    more = dict(lora_path=tmp_path / "out", output_dir=tmp_path / "more", add_special_tokens="<a>")
    assert "merge it first" in refusal("train", **keys | more)
