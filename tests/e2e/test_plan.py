"""`proa plan`, and the memory budget."""

import json

from commands import printed, refusal, succeed, weights
from model_cases import FIXTURES, LLAMA, recipe


def large_model(folder):
    sizes = dict(hidden_size=576, intermediate_size=1536, num_attention_heads=9)
    (folder / "config.json").write_text(json.dumps(LLAMA | sizes | dict(num_hidden_layers=6)))
    return dict(model_name_or_path=folder, max_seq_len=2048, per_device_train_batch_size=1)


def test_counts_come_from_the_config_alone(tmp_path):
    case = FIXTURES / "gpt2"
    (tmp_path / "config.json").write_bytes((case / "config.json").read_bytes())
    total, adapter = (sum(t.size for t in weights(f).values()) for f in (case, case / "adapter"))
    [full] = printed("plan", model_name_or_path=tmp_path, fine_tuning="full")
    assert full["parameters"] == full["trainable_parameters"] == total
    assert [full["memory"][kind] / total for kind in ("weights", "optimizer")] == [4, 8]
    assert sum(full["memory"].values()) == full["peak_memory"]
    [lora] = printed("plan", model_name_or_path=tmp_path, lora_rank=3)
    assert (lora["parameters"], lora["trainable_parameters"]) == (total, adapter)


def test_a_tighter_budget_recomputes(tmp_path):
    keys = large_model(tmp_path) | dict(max_memory="8GiB")
    [roomy] = printed("plan", **keys)
    budget = roomy["peak_memory"] - roomy["memory"]["activations"] // 3
    [tight] = printed("plan", **keys | dict(max_memory=budget))
    assert tight["fits"] and tight["peak_memory"] <= budget
    assert tight["recomputed_layers"] > roomy["recomputed_layers"]


def test_a_job_that_cannot_fit_is_refused_up_front(tmp_path):
    keys = recipe(FIXTURES / "llama", "full_adamw", tmp_path) | dict(max_memory="100KB")
    message = refusal("train", **keys)
    assert "needs at least" in message and "a higher max_memory" in message
    assert list(tmp_path.iterdir()) == []
    assert "needs at least" in succeed("plan", **keys).stderr
