"""transformers loads each pruned model, and finds it equal to the original without those parts."""

import numpy as np
import pytest
import reference_models
import reference_tasks
from commands import write_rows
from family_configs import CONFIGS
from pruning_cases import CASES, FIXTURES, folders_of, prune, prune_case
from reference_pruning import Gated, kind_of, load

# Deeper models, whose kinds of layers follow a pattern that pruning breaks.
DEEP = dict(
    qwen2=dict(max_window_layers=3),
    gemma3_text={},
    gpt_oss={},
    mistral={},
    phi3=dict(rope_scaling=None),
    granite={},
    olmo2={},
    ernie4_5={},
    ernie4_5_moe=dict(moe_layer_start_index=2, moe_layer_end_index=4),
    qwen2_moe={},
    qwen3_next={},
    deepseek_v3=dict(n_routed_experts=9, first_k_dense_replace=2, num_nextn_predict_layers=0),
    deepseek_v32=dict(first_k_dense_replace=2, num_nextn_predict_layers=0, num_mtp_layers=0),
    deepseek_v4=dict(compress_ratios=[0, 4, 128, 4, 128, 4, 0], num_hash_layers=2),
)


def check(report, output, folder, adapter=None):
    kind = kind_of(folder)
    gated = Gated(load(folder, adapter, kind), folder)
    gated.keep_all_of(report["kept"])
    pruned = load(output, None, kind)
    if kind:
        loss = reference_tasks.mean_loss(pruned, output, gated.rows)
    else:
        loss = reference_models.mean_loss(pruned, gated.rows)
    assert loss.item() == pytest.approx(gated.loss().item(), 1e-5)
    assert report["after"]["loss"] == pytest.approx(loss.item(), 1e-4)


@pytest.mark.parametrize("name", CASES)
def test_each_case(name, tmp_path):
    check(prune_case(name, tmp_path), tmp_path, *folders_of(name))


@pytest.mark.parametrize("name", DEEP)
def test_deeper_models(name, tmp_path, monkeypatch):
    monkeypatch.setitem(CONFIGS, name, CONFIGS[name] | DEEP[name] | dict(num_hidden_layers=6))
    reference_models.write_model(tmp_path, name, np.random.default_rng(0))
    write_rows(tmp_path / "rows.jsonl", reference_models.rows_in(FIXTURES / "models" / name))
    keys = dict(keep_layers=0.5)
    keys |= {} if name in ("olmo2", "deepseek_v4") else dict(keep_heads=0.5)
    keys |= dict(keep_experts=0.67) if name == "deepseek_v3" else {}
    check(prune(tmp_path, tmp_path / "out", **keys), tmp_path / "out", tmp_path)
