"""The keys of sampling, in recipes that do not sample."""

import pytest
import task_cases
from commands import edit_json, printed, refusal, succeed, weights
from numpy.testing import assert_equal
from tiny_chat import memorize, small_model


@pytest.mark.parametrize("name", ["bert", "vit"])
def test_they_change_nothing_for_a_classifier(name, tmp_path):
    keys = dict(temperature=0.7, top_k=5, max_new_tokens=20, kto_chosen_weight=2, epsilon=0.1)
    for output, more in dict(plain={}, more=keys).items():
        recipe = task_cases.recipe(task_cases.FIXTURES / name, "full", tmp_path / output)
        succeed("train", **recipe | more)
    assert_equal(weights(tmp_path / "more"), weights(tmp_path / "plain"))


@pytest.mark.parametrize("keys", [dict(top_p=0), dict(max_new_tokens=-1)], ids=str)
def test_a_value_is_checked_only_where_it_is_used(keys, tmp_path):
    run = memorize(small_model(tmp_path), max_steps=1, **keys)
    rows = dict(eval_dataset_path=tmp_path / "rows.jsonl")
    assert "expected" in refusal("eval", run, metrics="chrf", **rows | keys)


def test_a_runs_recipe_leaves_sampling_to_the_model(tmp_path):
    run = memorize(small_model(tmp_path), max_steps=1)

    def reply(model):
        flags = ("--prompt", "a", "--max-new-tokens", 12, "--seed", 1)
        return printed("generate", model, *flags)[0]["ids"]

    greedy = reply(run)
    edit_json(run / "generation_config.json", do_sample=True, temperature=0.6, top_k=9)
    assert reply(run / "recipe.yaml") == reply(run) != greedy
