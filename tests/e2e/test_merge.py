"""`proa merge` against the formulas in NumPy."""

import shutil

import numpy as np
import pytest
import tensor_files
from commands import (
    ROOT,
    copy,
    edit_json,
    edit_tensors,
    eval_loss,
    read_json,
    refusal,
    run,
    succeed,
    weights,
)
from model_cases import FIXTURES, assert_close, expected

BASE = FIXTURES / "llama"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folders, random = [], np.random.RandomState(0)
    for _ in range(3):
        folders.append(copy(BASE, tmp_path_factory.mktemp("tuned")))
        moved = {
            n: (t + random.normal(0, 0.1, t.shape)).astype("f4") for n, t in weights(BASE).items()
        }
        tensor_files.save(folders[-1] / "model.safetensors", moved)
    return folders


def merge(models, output, **keys):
    succeed("merge", model_path_list=",".join(map(str, models)), output_path=output, **keys)
    return weights(output)


def changes(models, name):
    return np.array([weights(model)[name].astype(float) - weights(BASE)[name] for model in models])


def weighed(terms, factors):
    return np.reshape(factors, (-1,) + (1,) * (terms.ndim - 1)) * terms


def elected(terms, factors, by="sum"):
    terms = weighed(terms, factors)
    vote = (terms if by == "sum" else np.sign(terms)).sum(0)
    agrees = np.sign(terms) == np.where(vote >= 0, 1, -1)
    weight = weighed(agrees, factors).sum(0)
    return (terms * agrees).sum(0) / np.where(weight == 0, 1, weight)


@pytest.mark.parametrize("normalize", [True, False])
def test_linear(normalize, tuned, tmp_path):
    factors = np.array([2, -0.5, 1])
    keys = dict(weight_list="2,-0.5,1", normalize=normalize, base_model_path=BASE)
    for name, found in merge(tuned, tmp_path / "out", **keys).items():
        change = weighed(changes(tuned, name), factors).sum(0) / (2.5 if normalize else 1)
        np.testing.assert_allclose(found, weights(BASE)[name] + change, 1e-6, 1e-7)


def test_slerp(tuned, tmp_path):
    merged = merge(tuned[:2], tmp_path / "out", merge_method="slerp", slerp_alpha=0.3)
    for name, found in merged.items():
        a, b = (weights(model)[name].astype(float) for model in tuned[:2])
        angle = np.arccos(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))
        wanted = (np.sin(0.7 * angle) * a + np.sin(0.3 * angle) * b) / np.sin(angle)
        np.testing.assert_allclose(found, wanted, 1e-6, 1e-7)


@pytest.mark.parametrize(("by", "rescale"), [("sum", True), ("count", False)])
def test_ties(by, rescale, tuned, tmp_path):
    keys = dict(merge_method="ties", base_model_path=BASE, weight_list="1,2,4", reserve_p=0.4)
    merged = merge(tuned, tmp_path / "out", **keys, ties_elect_type=by, rescale=rescale)
    for name, found in merged.items():
        terms = changes(tuned, name)
        for term in terms:
            total = abs(term).sum()
            term[abs(term) < np.quantile(abs(term), 0.6)] = 0
            term *= total / abs(term).sum() if rescale else 1
        wanted = weights(BASE)[name] + elected(terms, [1, 2, 4], by)
        np.testing.assert_allclose(found, wanted, 1e-6, 1e-6)


@pytest.mark.parametrize("method", ["slerp", "ties"])
def test_a_tensor_that_several_threads_share(method, tmp_path):
    random, name = np.random.default_rng(0), "model.embed_tokens.weight"
    folders = [copy(FIXTURES / "llama_tied", tmp_path / each) for each in "abc"]
    tables = random.normal(size=(3, 60_001, weights(folders[0])[name].shape[1])).astype("f4")
    for folder, table in zip(folders, tables, strict=True):
        edit_tensors(folder / "model.safetensors", {name: table})
        edit_json(folder / "config.json", vocab_size=len(table))
    keys = dict(merge_method=method, base_model_path=folders[0], reserve_p=0.4)
    found = merge(folders[1:], tmp_path / "out", **keys)[name]
    terms = tables[1:].astype(float) - tables[0]
    if method == "slerp":
        angle = np.arccos(np.vdot(*terms) / np.prod(np.linalg.norm(terms, axis=(1, 2))))
        change = terms.sum(0) * np.sin(angle / 2) / np.sin(angle)
    else:
        for term in terms:
            sizes = abs(term).astype("f4")
            is_kept = sizes >= np.quantile(sizes, 0.6, method="higher")
            term *= is_kept * abs(term).sum() / abs(term[is_kept]).sum()
        change = elected(terms, [1, 1])
    np.testing.assert_allclose(found, tables[0] + change, 1e-6, 1e-6)


@pytest.mark.parametrize("method", ["linear", "ties", "della"])
def test_a_weight_that_is_not_finite_is_refused(method, tuned, tmp_path):
    broken, name = copy(tuned[0], tmp_path), "model.norm.weight"
    edit_tensors(broken / "model.safetensors", {name: weights(broken)[name] * np.nan})
    keys = dict(merge_method=method, base_model_path=BASE, output_path=tmp_path / "out")
    result = run("merge", model_path_list=f"{tuned[1]},{broken}", **keys)
    assert result.returncode != 0 and f"{name} is not finite" in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("linear", "electing", "spread"),
    [("dare_linear", "dare_ties", 0), ("della_linear", "della", 0.5)],
)
def test_dropping(linear, electing, spread, tuned, tmp_path):
    """A weight of 0 for the other model shows what was kept of each."""
    keys = dict(base_model_path=BASE, reserve_p=0.6, epsilon=0.5)
    alone = [
        merge(tuned[:2], tmp_path / factors, **keys, merge_method=linear, weight_list=factors)
        for factors in ("1,0", "0,1")
    ]
    both = merge(tuned[:2], tmp_path / "both", **keys, merge_method=electing, weight_list="1,3")
    kept, chances = [], []
    for name, base in weights(BASE).items():
        terms = changes(tuned[:2], name)
        for term, found in zip(terms, alone, strict=True):
            rank = np.argsort(np.argsort(-abs(term).ravel())).reshape(term.shape)
            chances.append(0.6 + spread * (0.5 - rank / term.size))
            kept.append(found[name] != base)
            term *= kept[-1] / chances[-1]
            np.testing.assert_allclose(found[name], base + term, 1e-6, 1e-7)
        np.testing.assert_allclose(both[name], base + elected(terms, [1, 3]), 1e-6, 1e-7)
    assert 0.4 < np.mean(kept[0] == kept[1]) < 0.65  # Each model has draws of its own.
    kept, chances = (np.concatenate([x.ravel() for x in all]) for all in (kept, chances))
    for half in (chances <= 0.6, chances >= 0.6):
        assert abs(kept[half].mean() - chances[half].mean()) < 2 / np.sqrt(half.sum())


@pytest.mark.parametrize("method", ["linear", "slerp"])
@pytest.mark.parametrize("case", ["llama_tied", "gpt2_bare", "qwen3_moe", "deepseek_v4"])
def test_a_model_merged_with_itself_is_unchanged(case, method, tmp_path):
    models = [FIXTURES / case] * (3 if method == "linear" else 2)
    np.testing.assert_equal(
        merge(models, tmp_path / "out", merge_method=method), weights(models[0])
    )


@pytest.mark.parametrize("case", ["llama", "gpt_oss", "deepseek_v3_fp8"])
def test_adapters_merge_as_the_models_that_they_make(case, tmp_path):
    case = FIXTURES / case
    adapter = copy(case / "adapter", tmp_path)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(case))
    merge([adapter, adapter], tmp_path / "out", merge_method="ties", reserve_p=1)
    assert "quantization_config" not in read_json(tmp_path / "out/config.json")
    assert_close(eval_loss(tmp_path / "out", case / "rows.jsonl"), expected(case)["adapted_loss"])


def test_models_that_do_not_go_together_are_refused(tuned, tmp_path):
    def message(*models, **keys):
        paths = ",".join(map(str, models))
        text = refusal("merge", model_path_list=paths, output_path=tmp_path / "out", **keys)
        assert not (tmp_path / "out").exists()
        return text

    assert "two models or more" in message(BASE)
    assert "2 weight(s) for 3 models" in message(*tuned, weight_list="1,2")
    assert "set base_model_path" in message(*tuned, merge_method="ties")
    assert "lm_head.weight" in message(BASE, FIXTURES / "llama_tied")
    assert "must be built alike" in message(BASE, FIXTURES / "mistral")
    first, second = (copy(BASE, tmp_path / name) for name in "ab")
    for model in (first, second):
        shutil.copy(ROOT / "examples/demo/tiny/tokenizer.json", model)
    added = read_json(second / "tokenizer.json")["added_tokens"]
    added[0]["content"] = "<other>"
    edit_json(second / "tokenizer.json", added_tokens=added)
    assert "the tokenizers must agree" in message(first, second)
