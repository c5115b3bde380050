"""PEFT and transformers load what the methods write, and our oracles agree with libraries."""

import numpy as np
import pytest
import torch
from commands import ROOT, copy, edit_json, eval_loss, succeed, write_rows
from method_cases import dequantized, wide_case
from model_cases import FIXTURES, assert_close, recipe
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from reference_methods import Muon
from reference_models import PLAIN, load, randomize, rows_in, score
from transformers import AutoTokenizer


def test_peft_loads_a_qlora_adapter_onto_the_dequantized_base(tmp_path):
    case, out = wide_case(tmp_path), tmp_path / "out"
    keys = dict(lora_path="", weight_quantize_algo="nf4")
    succeed("train", **recipe(case, "lora_adamw", out) | keys)
    base = load(case)
    for name, parameter in base.named_parameters():
        if "_proj" in name:
            parameter.data = torch.tensor(dequantized(parameter.detach().numpy(), "nf4"))
    wanted = score(PeftModel.from_pretrained(base, out), rows_in(case))
    assert_close(eval_loss(out, case / "rows.jsonl"), wanted)
    succeed("export", model_name_or_path=out, export_path=tmp_path / "merged")
    assert_close(score(load(tmp_path / "merged"), rows_in(case)), wanted)


def test_nf4_is_that_of_bitsandbytes():
    functional = pytest.importorskip("bitsandbytes.functional")
    weight = torch.randn(48, 256, generator=torch.Generator().manual_seed(0))
    codes, state = functional.quantize_4bit(weight, blocksize=64, quant_type="nf4")
    wanted = functional.dequantize_4bit(codes, state).numpy()
    np.testing.assert_allclose(dequantized(weight.numpy(), "nf4"), wanted, rtol=1e-6)


def test_muon_is_that_of_pytorch():
    """PyTorch iterates in bfloat16, so its steps are only within a few percent."""
    keys = dict(learning_rate=0.02, weight_decay=0.1, adam_beta2=0.9, adam_epsilon=1e-8)
    model = load(FIXTURES / "llama")
    ours = model.model.layers[0].mlp.up_proj.weight.requires_grad_()
    for parameter in model.parameters():
        parameter.requires_grad = parameter is ours
    start, theirs = ours.detach().clone(), torch.nn.Parameter(ours.detach().clone())
    optimizers = [Muon(model, keys | dict(muon_ns_coeff_type="simple"))]
    optimizers.append(torch.optim.Muon([theirs], 0.02, 0.1, adjust_lr_fn="match_rms_adamw"))
    for seed in range(5):
        theirs.grad = torch.randn(ours.shape, generator=torch.Generator().manual_seed(seed))
        ours.grad = theirs.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


@pytest.mark.parametrize(
    ("name", "targets"),
    [("llama_tied", "lm_head"), ("qwen3", "norm,layers.0.mlp,embed_tokens"), ("gpt2", "wte,ln_f")],
)
def test_peft_loads_whole_modules(name, targets, tmp_path):
    case = FIXTURES / name
    keys = dict(lora_path="", additional_target=targets)
    succeed("train", **recipe(case, "lora_adamw", tmp_path) | keys)
    wanted = score(load(case, tmp_path), rows_in(case))
    assert_close(eval_loss(tmp_path, case / "rows.jsonl"), wanted)


@pytest.mark.parametrize("modules", [None, ["embed_tokens", "lm_head"]])
def test_an_adapter_of_peft_with_grown_tables(modules, tmp_path):
    case = FIXTURES / "llama_tied"
    base = load(case)
    base.resize_token_embeddings(40)
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", modules_to_save=modules))
    randomize(model, np.random.default_rng(0))
    model.save_pretrained(tmp_path, save_embedding_layers=True)
    rows = [dict(input_ids=[1, 39, 38, 5], labels=[1, 39, 38, 5])]
    path = write_rows(tmp_path / "rows.jsonl", rows)
    assert_close(eval_loss(case, path, lora_path=tmp_path), score(model.eval(), rows))


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("tuning", ["lora", "full"])
def test_peers_load_new_tokens(tuning, tied, tmp_path):
    shape, base, out = copy(ROOT / "examples/demo/tiny", tmp_path), tmp_path / "a", tmp_path / "b"
    edit_json(shape / "config.json", tie_word_embeddings=tied)
    rows = [dict(input_ids=[1, 258, 259, 5], labels=[1, 258, 259, 5])]
    scratch = dict(continue_training=False, fine_tuning="full", max_steps=1)
    scratch |= dict(train_dataset_path=ROOT / "examples/demo/about_proa.jsonl")
    succeed("train", model_name_or_path=shape, output_dir=base, **scratch)
    keys = dict(train_dataset_path=write_rows(tmp_path / "rows.jsonl", rows), fine_tuning=tuning)
    keys |= dict(add_special_tokens="<a>,<b>", learning_rate=0.01, max_steps=3)
    succeed("train", model_name_or_path=base, output_dir=out, **keys)
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.encode("x<a><b>") == [120, 258, 259]
    assert tokenizer.decode([120, 258], skip_special_tokens=True) == "x"
    peer = AutoPeftModelForCausalLM.from_pretrained(out, **PLAIN) if tuning == "lora" else load(out)
    assert_close(eval_loss(out, tmp_path / "rows.jsonl"), score(peer, rows))
