"""proa predict, serve and models with text encoders, against what transformers gave."""

import base64
import os
import shutil

import numpy as np
import pytest
import tensor_files
from commands import (
    GPU,
    copy,
    edit_json,
    edit_tensors,
    printed,
    read_json,
    refusal,
    succeed,
    write_rows,
)
from servers import serving
from text_task_cases import CLASSIFIERS, EMBEDDERS, FIXTURES, LONG_TEXT, TEXTS
from wide_task_models import widened

CLASSIFIER = FIXTURES / "distilbert-classifier"
EMBEDDER = FIXTURES / "bert-embedder"
TAGGER = FIXTURES / "bert-tagger"


def expected(model, key):
    return read_json(model / "expected.json")[key]


def predict(model, *words, **keys):
    return printed("predict", model, "--device", "cpu", *words, **keys)


def assert_labels(lines, wanted):
    for line, labels in zip(lines, wanted, strict=True):
        assert line["labels"] == [pytest.approx(each, abs=1e-5) for each in labels]
        assert {"label": line["label"], "score": line["score"]} == line["labels"][0]


@pytest.mark.parametrize("case", CLASSIFIERS)
@pytest.mark.parametrize("batch", [1, 3])
def test_labels(case, batch):
    lines = predict(FIXTURES / case, *TEXTS, "--batch-size", batch)
    assert [line["input"] for line in lines] == TEXTS
    assert_labels(lines, expected(FIXTURES / case, "labels"))


def test_labels_on_a_gpu():
    lines = printed("predict", CLASSIFIER, *TEXTS, "--device", GPU)
    assert_labels(lines, expected(CLASSIFIER, "labels"))


@pytest.mark.parametrize("case", EMBEDDERS)
def test_embeddings(case):
    found = [line["embedding"] for line in predict(FIXTURES / case, *TEXTS)]
    np.testing.assert_allclose(found, expected(FIXTURES / case, "embeddings"), atol=1e-5)


@pytest.mark.parametrize("case", EMBEDDERS)
@pytest.mark.parametrize("command", ["export", "merge"])
def test_an_embedder_that_is_written_again_keeps_its_pooling(case, command, tmp_path):
    model, out = FIXTURES / case, tmp_path / "out"
    if command == "export":
        succeed(command, model_name_or_path=model, export_path=out)
    else:
        succeed(command, model_path_list=f"{model},{model}", output_path=out)
    found = [line["embedding"] for line in predict(out, *TEXTS)]
    np.testing.assert_allclose(found, expected(model, "embeddings"), atol=1e-5)


def test_embeddings_in_bfloat16():
    found = [line["embedding"] for line in predict(EMBEDDER, *TEXTS, "--bf16")]
    np.testing.assert_allclose(found, expected(EMBEDDER, "embeddings"), atol=2**-5)
    with serving(EMBEDDER, "--bf16") as server:
        served = server.ask("/v1/embeddings", {"input": TEXTS})[1]["data"]
    np.testing.assert_allclose([each["embedding"] for each in served], found, atol=1e-5)


def test_embeddings_in_integers(tmp_path):
    model = widened("encoders/bert-embedder", tmp_path)
    exact, rounded = (
        np.array([line["embedding"] for line in predict(model, *TEXTS, *flags)])
        for flags in ([], ["--int8"])
    )
    assert 0 < np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)
    succeed("export", model_name_or_path=model, quant_type="a8w8", export_path=tmp_path / "out")
    assert "quantized already" in refusal(
        "predict", tmp_path / "out", "no", "--int8", "--device=cpu"
    )


def test_entities():
    for text, line, wanted in zip(
        TEXTS, predict(TAGGER, *TEXTS), expected(TAGGER, "entities"), strict=True
    ):
        assert line["entities"] == [
            dict(
                label=each["entity_group"],
                score=pytest.approx(each["score"], abs=1e-5),
                text=text[each["start"] : each["end"]],
                start=each["start"],
                end=each["end"],
            )
            for each in wanted
        ]


def test_a_long_text_is_tagged_to_its_end(tmp_path):
    model = copy(TAGGER, tmp_path)
    always_a_place = np.array([0, 100, 0, 0, 0], "f4")
    edit_tensors(model / "model.safetensors", {"classifier.bias": always_a_place})
    text = " ".join(["Ada sailed to Oban"] * 40)
    assert [each["text"] for each in predict(model, text)[0]["entities"]] == text.split()


@pytest.mark.parametrize("case", CLASSIFIERS)
def test_a_long_text_is_cut_only_on_request(case):
    assert "the model reads up to 48" in refusal("predict", FIXTURES / case, LONG_TEXT)
    (line,) = predict(FIXTURES / case, LONG_TEXT, "--truncate")
    assert line["truncated"]
    assert line["labels"][0] == pytest.approx(expected(FIXTURES / case, "cut"), abs=1e-5)


def test_files_folders_and_standard_input(tmp_path):
    (tmp_path / "a.txt").write_bytes(f"\ufeff{TEXTS[0]}\r\n".encode())
    write_rows(tmp_path / "b.jsonl", [{"text": TEXTS[1]}])
    (tmp_path / "c").mkdir()
    (tmp_path / "c/d.csv").write_text(f'id,Text\n1,"{TEXTS[2]}"\n2,{TEXTS[3]}\n')
    (tmp_path / ".hidden.txt").write_text("no")
    lines = predict(CLASSIFIER, tmp_path)
    places = ["a.txt", "b.jsonl:1", "c/d.csv:2", "c/d.csv:3"]
    assert [line["input"] for line in lines] == [f"{tmp_path}/{place}" for place in places]
    assert_labels(lines, expected(CLASSIFIER, "labels"))
    piped = predict(CLASSIFIER, options=dict(input="\n".join(TEXTS)))
    assert_labels(piped, expected(CLASSIFIER, "labels"))


def test_two_dashes_end_the_options():
    texts = ["[a, b]", "train", "--json", "-h"]
    shown = succeed(
        "predict", CLASSIFIER, "--top-k", 1, texts[0], texts[1], "--", *texts[2:]
    ).stdout
    assert shown.splitlines()[::2] == [f'"{text}":' for text in texts]


def test_early_names_of_norms(tmp_path):
    model = copy(TAGGER, tmp_path)
    renamed = {
        name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): value
        for name, value in tensor_files.load(model / "model.safetensors").items()
    }
    tensor_files.save(model / "model.safetensors", renamed)
    assert predict(model, *TEXTS) == predict(TAGGER, *TEXTS)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"num_hidden_layers": 3}, "layer.2.attention.self.query.weight is missing"),
        ("config.json", {"num_hidden_layers": 1}, "has no place in the model"),
        ("config.json", {"num_attention_heads": 5}, "it must divide 12"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "pooling_mode_max_tokens"),
    ],
)
def test_what_is_not_implemented_or_does_not_fit_is_refused(file, change, message, tmp_path):
    model = copy(EMBEDDER, tmp_path)
    edit_json(model / file, **change)
    assert message in refusal("predict", model, "no")


def test_serving_embeddings():
    wanted = expected(EMBEDDER, "embeddings")
    with serving(EMBEDDER, "--name", "tiny") as server:
        status, answer = server.ask("/v1/embeddings", {"model": "tiny", "input": TEXTS})
        assert (status, [each["index"] for each in answer["data"]]) == (200, [0, 1, 2, 3])
        assert answer["usage"]["prompt_tokens"] == sum(
            expected(EMBEDDER, "inputs")["attention_mask"]
        )
        np.testing.assert_allclose(
            [each["embedding"] for each in answer["data"]], wanted, atol=1e-5
        )
        _, packed = server.ask("/v1/embeddings", {"input": TEXTS[1], "encoding_format": "base64"})
        numbers = np.frombuffer(base64.b64decode(packed["data"][0]["embedding"]), "<f4")
        np.testing.assert_allclose(numbers, wanted[1], atol=1e-5)
        for body in [{}, {"input": [1]}, {"input": LONG_TEXT}, {"input": "no", "dimensions": 2}]:
            assert server.ask("/v1/embeddings", body)[0] == 400
        assert server.ask("/v1/embeddings", {"input": "no", "model": "other"})[0] == 404
        assert server.ask("/v1/completions", {"prompt": "no"})[0] == 404


def test_serving_predictions():
    key = {"Authorization": "Bearer secret"}
    with serving(CLASSIFIER, "--api-key", "secret") as server:
        assert server.ask("/v1/predict", {"input": TEXTS})[0] == 401
        answer = server.ask("/v1/predict", {"input": TEXTS}, key)[1]
        assert_labels(answer["data"], expected(CLASSIFIER, "labels"))
        assert server.ask("/v1/embeddings", {"input": "no"}, key)[0] == 400


def test_models_lists_families_and_the_cache(tmp_path):
    for name, model in [("whole", TAGGER), ("partial", CLASSIFIER)]:
        repository = tmp_path / f"models--someone--{name}"
        shutil.copytree(model, repository / "snapshots" / ("a" * 40))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)
    (repository / "snapshots" / ("a" * 40) / "model.safetensors").unlink()
    lines = printed("models", options=dict(env=os.environ | {"HF_HUB_CACHE": str(tmp_path)}))
    assert {"family": "ernie", "task": "embedding"} in lines
    assert {"family": "qwen3", "task": "text-generation"} in lines
    cached = [(line["cached"], line["task"]) for line in lines if "cached" in line]
    assert cached == [("someone/whole", "token-classification")]


@pytest.mark.parametrize("name", ["reviws.txt", "my reviews.csv", "./reviews"])
def test_a_mistyped_file_name_is_not_a_text(name):
    assert f"{name}: there is no such file" in refusal("predict", CLASSIFIER, name)
