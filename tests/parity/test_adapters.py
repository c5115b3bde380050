"""PEFT loads the adapters that Proa trains, onto the original base."""

import pytest
import torch
from adapter_cases import CASES, adapter_recipe, base_of
from commands import eval_loss, succeed
from model_cases import FIXTURES, assert_close, recipe
from peft import PeftModel
from reference_models import load, rows_in, score


def check_in_peft(base, case, adapter):
    wanted = score(PeftModel.from_pretrained(base, adapter), rows_in(case))
    assert_close(eval_loss(adapter, case / "rows.jsonl"), wanted)


@pytest.mark.parametrize("name", CASES)
def test_an_adapter_that_was_trained_further(name, tmp_path):
    succeed("train", **adapter_recipe(name, tmp_path))
    base = load(base_of(name))
    if name.endswith("grown"):
        torch.manual_seed(1)
        base.resize_token_embeddings(39, mean_resizing=False)
    check_in_peft(base, base_of(name), tmp_path)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("llama", dict(lora_target="v_proj,embed_tokens,lm_head", lora_dropout=0.1)),
        ("llama_tied", dict(lora_target="lm_head", additional_target="embed_tokens")),
        ("gpt2", dict(lora_target="wte,c_attn")),
        ("gemma4_text", dict(lora_target="q_proj,embed_tokens,lm_head")),
        ("qwen3_5_text", dict(use_dora=True, lora_dropout=0.1)),
        ("qwen3_5_text", dict(pissa_init=True)),
        ("gpt2", dict(pissa_init=True, use_dora=True, rslora=True)),
        ("qwen3_moe", dict(lora_dropout=0.1)),
    ],
    ids=str,
)
def test_a_new_adapter(name, keys, tmp_path):
    case = FIXTURES / name
    succeed("train", **recipe(case, "lora_adamw", tmp_path) | dict(lora_path="") | keys)
    check_in_peft(load(case), case, tmp_path)
