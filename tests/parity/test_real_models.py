"""Published models generate and learn as under transformers and PEFT.

With PROA_GSM8K, a folder that holds sft-train.jsonl and sft-eval.jsonl, LoRA runs on those.
"""

import os
from pathlib import Path

import pytest
import torch
from commands import ROOT, eval_loss, metrics, parse_lines, printed, succeed, write_rows
from reference_models import load, score
from transformers import AutoModelForCausalLM, AutoTokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("name", [SMOL, "distilbert/distilgpt2"])
def test_greedy_generation(name):
    prompt, count = "The capital of France is", 8
    tokenizer = AutoTokenizer.from_pretrained(name)
    if tokenizer.chat_template:
        messages = [dict(role="user", content=prompt)]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    else:
        ids = tokenizer(prompt)["input_ids"]
    output = load(name).generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)
    wanted = [token for token in output[0, len(ids) :].tolist() if token != tokenizer.eos_token_id]
    [reply] = printed("generate", name, "--prompt", prompt, "--max-new-tokens", count)
    assert (reply["prompt_ids"], reply["ids"]) == (ids, wanted)
    assert reply["text"] == tokenizer.decode(wanted)


def test_smollm3_has_transformers_chats_and_reply(tmp_path):
    name, prompt, count = "HuggingFaceTB/SmolLM3-3B", "Name three rivers.", 12
    tokenizer = AutoTokenizer.from_pretrained(name)
    turns = [dict(role="system", content="/no_think Be brief."), dict(role="user", content=prompt)]
    turns += [dict(role="assistant", content="Nile, Rhine, Amazon.")]
    rows = write_rows(tmp_path / "rows.jsonl", [dict(messages=turns)])
    [row] = printed("data", name, train_dataset_path=rows)
    whole = tokenizer.apply_chat_template(turns)["input_ids"]
    assert row["input_ids"] in (whole, whole[:-1])  # A line break follows the last end token.
    ids = tokenizer.apply_chat_template(turns[1:2], add_generation_prompt=True)["input_ids"]
    options = ["--prompt", prompt, "--max-new-tokens", count, "--temperature", 0]
    [reply] = printed("generate", name, *options)
    assert reply["prompt_ids"] == ids
    # One pass gives transformers' greedy token at each place of the reply.
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        logits = model(torch.tensor([ids + reply["ids"][:-1]]), logits_to_keep=count).logits
    print(reply["text"])
    assert reply["ids"] == logits[0].argmax(-1).tolist()


def data_and_steps(folder):
    if gsm8k := os.environ.get("PROA_GSM8K"):
        keys = dict(max_steps=20, per_device_train_batch_size=8, learning_rate=5e-4)
        return Path(gsm8k) / "sft-train.jsonl", Path(gsm8k) / "sft-eval.jsonl", keys
    rows = parse_lines((ROOT / "examples/demo/about_proa.jsonl").read_text())
    train, held_out = folder / "train.jsonl", folder / "eval.jsonl"
    keys = dict(max_steps=4, per_device_train_batch_size=2, learning_rate=1e-3)
    return write_rows(train, rows[::2]), write_rows(held_out, rows[1::16]), keys


def test_lora_lowers_the_loss_that_peft_computes(tmp_path):
    train, held_out, keys = data_and_steps(tmp_path)
    output = tmp_path / "adapter"
    keys |= dict(train_dataset_path=train, eval_dataset_path=held_out, output_dir=output)
    before = eval_loss(SMOL, held_out)
    succeed("train", model_name_or_path=SMOL, **keys)
    after = metrics(output, "eval_loss")[-1]["eval_loss"]
    rows = printed("data", model_name_or_path=SMOL, train_dataset_path=held_out)
    under_peft = score(load(SMOL, output), rows)
    print(f"evaluation loss {before:.6f}, then {after:.6f}; PEFT gives {under_peft:.6f}")
    assert after < before - 0.01
    assert after == pytest.approx(under_peft, abs=1e-3)
    assert AutoTokenizer.from_pretrained(output).chat_template
