"""`proa plan`, and the memory budget."""

import json
import re

import pytest
import tensor_files
from commands import printed, refusal, succeed, weights, weights_file, write_rows
from family_configs import LLAMA
from model_cases import FIXTURES, recipe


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


def rows_of(path, *lengths):
    return write_rows(path, [dict(input_ids=[1] * n, labels=[1] * n) for n in lengths])


def test_the_plan_covers_evaluation_rows(tmp_path):
    keys = large_model(tmp_path) | dict(continue_training=False, fine_tuning="full")
    keys["train_dataset_path"] = rows_of(tmp_path / "train.jsonl", 9)
    [alone] = printed("plan", **keys)
    keys["eval_dataset_path"] = rows_of(tmp_path / "eval.jsonl", 2000)
    keys["max_memory"] = alone["peak_memory"] + 2**20
    assert "longest row's 1999 tokens" in refusal("train", output_dir=tmp_path / "out", **keys)
    assert "raise max_memory" in refusal("eval", **keys | dict(max_memory="1MiB"))


def test_a_part_is_no_larger_than_the_data(tmp_path):
    keys = large_model(tmp_path) | dict(train_dataset_path=rows_of(tmp_path / "a.jsonl", 9, 40))
    huge = ("per_device_train_batch_size", "gradient_accumulation_steps", "micro_batch_tokens")
    [plan] = printed("plan", **keys | dict.fromkeys(huge, 2 * 10**9))
    assert plan["micro_batch_tokens"] == 48


def test_data_that_cannot_be_read_is_named_and_planned_around(tmp_path):
    keys = large_model(tmp_path) | dict(train_dataset_path=tmp_path / "absent.jsonl")
    assert "absent.jsonl" in succeed("plan", **keys).stderr


@pytest.mark.parametrize("method", ["lora", "full"])
def test_unaligned_weights_are_held_once(method, tmp_path):
    keys = large_model(tmp_path) | dict(train_dataset_path=rows_of(tmp_path / "a.jsonl", 9))
    model = tmp_path / "model"
    succeed("train", output_dir=model, fine_tuning="full", continue_training=False, **keys)
    keys |= dict(model_name_or_path=model, fine_tuning=method)

    def peak_mib(name):
        log = succeed("train", output_dir=tmp_path / name, **keys).stderr
        amount, unit = re.search(r"peak memory ([\d.]+) (M|G)iB", log).groups()
        return float(amount) * (1024 if unit == "G" else 1)

    aligned = peak_mib("aligned")
    tensor_files.save(weights_file(model), weights(model), misalignment=1)
    assert peak_mib("unaligned") < aligned + weights_file(model).stat().st_size / 2**20 / 4
    results = [weights_file(tmp_path / name).read_bytes() for name in ("aligned", "unaligned")]
    assert results[0] == results[1]
