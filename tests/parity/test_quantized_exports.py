"""transformers loads each quantized export, at widths that fill no whole blocks too."""

import numpy as np
import pytest
import torch
import transformers
from commands import eval_loss, read_json, succeed, write_rows
from layouts import make_model
from transformers import AutoModelForCausalLM
from wide_task_models import TASK_MODELS, widened

# For each kind, the most that rounding changes a matrix of normal weights by.
KINDS = dict(weight_only_int4=0.12, weight_only_int8=0.01, a8w4=0.12, a8w8=0.01, a8w8_fp8=0.04)
IDS = np.random.default_rng(0).integers(40, size=24).tolist()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("widths", [(128, 256), (192, 320), (160, 200)], ids=str)
@pytest.mark.parametrize("family", ["llama", "qwen2_moe", "qwen3_moe", "deepseek_v3", "gpt_oss"])
def test_it_has_the_weights_and_the_loss(family, widths, kind, tmp_path):
    inner = dict.fromkeys(["intermediate_size", "moe_intermediate_size"], widths[1])
    made = make_model(tmp_path, family, hidden_size=widths[0], **inner)["model_name_or_path"]
    original = AutoModelForCausalLM.from_pretrained(made)
    model, out = tmp_path / "saved", tmp_path / "export"
    original.save_pretrained(model)
    rows = write_rows(tmp_path / "ids.jsonl", [dict(input_ids=IDS, labels=IDS)])
    succeed(
        "export", model_name_or_path=model, quant_type=kind, eval_dataset_path=rows, export_path=out
    )
    loaded, info = AutoModelForCausalLM.from_pretrained(
        out, dtype=torch.float32, output_loading_info=True
    )
    assert not info["missing_keys"] and not info["unexpected_keys"]
    ids = torch.tensor([IDS])
    with torch.no_grad():
        loss = torch.nn.functional.cross_entropy(loaded(ids).logits[0, :-1].float(), ids[0, 1:])
        found = loaded.state_dict()
        for name, wanted in original.state_dict().items():
            assert (found[name] - wanted).norm() <= KINDS[kind] * wanted.norm(), name
    if kind not in ("a8w4", "a8w8"):  # Each rounds activations in its own way.
        assert loss.item() == pytest.approx(eval_loss(out, rows), rel=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", TASK_MODELS)
def test_a_model_for_a_task_loads_whole(name, kind, tmp_path):
    model, out = widened(name, tmp_path), tmp_path / "export"
    succeed("export", model_name_or_path=model, quant_type=kind, export_path=out)
    network = getattr(transformers, read_json(model / "config.json")["architectures"][0])
    _, before = network.from_pretrained(model, output_loading_info=True)
    _, after = network.from_pretrained(out, dtype=torch.float32, output_loading_info=True)
    assert after == before
