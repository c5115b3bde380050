"""PEFT loads the adapters that Proa trains, onto the original base."""

import numpy as np
import onnxruntime
import pytest
import reference_tasks
import reference_vision
import task_cases
import torch
import vision_cases
from adapter_cases import ADAPTERS, CASES, adapter_recipe, base_of
from commands import ROOT, copy, edit_json, eval_loss, metrics, succeed, write_rows
from model_cases import FIXTURES, assert_close, recipe
from peft import PeftModel
from reference_models import load, rows_in, score

TASKS = ROOT / "tests/fixtures/tasks"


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


@pytest.mark.parametrize("name", ["gemma3", "qwen3_5", "smolvlm"])
@pytest.mark.parametrize("method", ["use_dora", "pissa_init"])
def test_a_new_adapter_on_a_tower(method, name, tmp_path):
    case = vision_cases.FIXTURES / name
    keys = vision_cases.recipe(case, "lora", tmp_path) | {"lora_path": "", method: True}
    succeed("train", **keys)
    with torch.no_grad():
        model = reference_vision.load(case, tmp_path)
        wanted = reference_vision.mean_loss(model, reference_vision.rows_for(case)).item()
    assert_close(eval_loss(tmp_path, keys["train_dataset_path"]), wanted)


@pytest.mark.parametrize(
    ("name", "kind", "keys"),
    [
        ("bert", "pairs", dict(lora_target="query,word_embeddings")),
        ("bert", "pairs", dict(use_dora=True)),
        ("whisper", "transcripts", dict(lora_target="q_proj,embed_tokens,proj_out")),
    ],
    ids=str,
)
def test_a_new_adapter_for_another_task(name, kind, keys, tmp_path):
    case, out = TASKS / name, tmp_path / "out"
    succeed("train", **task_cases.recipe(case, "lora", out) | dict(lora_path="") | keys)
    model = reference_tasks.load(case, kind, out).requires_grad_(False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(case)
        wanted = reference_tasks.mean_loss(model, case, rows_in(case)).item()
    assert_close(eval_loss(out, case / "rows.jsonl"), wanted)
    if name == "bert":
        succeed("export", out, export_format="onnx", export_path=tmp_path / "onnx")
        session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
        ids = torch.tensor([[2, 9, 7, 3]])
        inputs = dict(input_ids=ids, attention_mask=ids * 0 + 1, token_type_ids=ids * 0)
        [found] = session.run(None, {key: value.numpy() for key, value in inputs.items()})
        np.testing.assert_allclose(found, model(**inputs).logits, atol=1e-4)


@pytest.mark.parametrize("name", ["head_of_tied", "dora", "pissa_dora"])
def test_dropout_gives_losses_like_those_of_peft(name, tmp_path):
    adapter, rows, draws = copy(ADAPTERS / name, tmp_path), rows_in(base_of(name))[:1], 400
    edit_json(adapter / "adapter_config.json", lora_dropout=0.5)
    keys = dict(train_dataset_path=write_rows(tmp_path / "rows.jsonl", rows), lora_path=adapter)
    keys |= dict(max_steps=draws, learning_rate=0, per_device_train_batch_size=1)
    succeed("train", **adapter_recipe(name, tmp_path / "out") | keys)
    ours = np.array([line["loss"] for line in metrics(tmp_path / "out")])
    torch.manual_seed(0)
    model = load(base_of(name), adapter).train()
    theirs = np.array([score(model, rows) for _ in range(draws)])
    assert abs(ours.mean() - theirs.mean()) < 4 * theirs.std() * (2 / draws) ** 0.5
    assert ours.std() == pytest.approx(theirs.std(), rel=0.2)
