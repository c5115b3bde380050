"""proa auto, from data to a tested model."""

import collections
import math
import re
import signal
import subprocess

import numpy as np
import pytest
from auto_cases import (
    ENCODER,
    RESNET,
    exchange,
    make_chat_model,
    sentences,
    write_chats,
    write_pairs,
    write_prose,
    write_table,
    write_tagged,
)
from commands import (
    ROOT,
    command_line,
    copy,
    edit_json,
    eval_loss,
    parse_lines,
    printed,
    read_json,
    refusal,
    run,
    succeed,
    weights,
    write_rows,
)
from image_cases import write_digits
from mock_hub import MockHub

MARKUP = "<script>x</script>"


def auto(data, model, output, *words, minutes=2):
    words = ["--model", model, "--output", output, "--minutes", minutes, "--device", "cpu", *words]
    return printed("auto", data, *words)[0]


def rows_of(output, split):
    return parse_lines((output / f"data/{split}.jsonl").read_text())


def assert_reproduces(output, again):
    succeed("train", output / "recipe.yaml", output_dir=again)
    for name, value in weights(output).items():
        np.testing.assert_allclose(weights(again)[name], value, atol=1e-5, err_msg=name)


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    return make_chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def classified(tmp_path_factory):
    """Each row of the test split that has markup in it has the wrong label."""
    folder = tmp_path_factory.mktemp("classified")
    rows = sentences(240)
    write_table(folder / "data/train.csv", rows[:200])
    write_table(folder / "data/test.csv", [*rows[200:], [f"fine fine fine {MARKUP}", "angry"]])
    model = copy(ENCODER, folder)  # With a width of 12, it has no units to spare for dropout.
    edit_json(model / "config.json", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    return folder / "data", folder / "out", auto(folder / "data", model, folder / "out")


def test_the_score_and_the_baseline_are_those_of_the_test_split(classified):
    _, output, record = classified
    truth = [row["label"] for row in rows_of(output, "test")]
    answers = [line["label"] for line in printed("predict", output, output / "data/test.jsonl")]
    counts = collections.Counter(row["label"] for row in rows_of(output, "train"))
    commonest = min(counts, key=lambda label: (-counts[label], label))
    test = record["test"]
    assert test["score"]["accuracy"] == pytest.approx(
        np.mean(np.equal(answers, truth, dtype=object))
    )
    assert test["baseline"]["accuracy"] == pytest.approx(truth.count(commonest) / len(truth))
    assert test["rows"] == 41 and test["beats_baseline"] and test["score"]["accuracy"] > 0.9


def test_the_better_half_goes_on_and_the_best_is_kept(classified):
    _, output, record = classified
    scores = [
        [(each["f1"], -each["loss"]) for each in trial["evaluations"]] for trial in record["trials"]
    ]
    assert [sum(len(each) > turn for each in scores) for turn in range(5)] == [8, 4, 2, 1, 1]
    for turn in range(3):
        dropped = [each[turn][1] for each in scores if len(each) == turn + 1]
        assert max(dropped) <= min(each[turn][1] for each in scores if len(each) > turn + 1)
    loss = eval_loss(output, output / "data/validation.jsonl")
    assert loss == pytest.approx(-max(map(max, scores))[1], rel=1e-4)
    assert not (output / "trials").exists()


def test_the_recipe_reproduces_the_model(classified, tmp_path):
    assert_reproduces(classified[1], tmp_path / "again")


def test_the_report_stands_alone_and_shows_text_as_text(classified):
    data, output, record = classified
    worst = record["test"]["mistakes"][0]
    assert (worst["place"], worst["expected"]) == (f"{data}/test.csv:42", "angry")
    page = (output / "report.html").read_text()
    assert page.count("<svg") == 2 and "beats its baseline" in page
    assert "<script" not in page and "&#60;script&#62;" in page
    assert not re.search("(src|href)=", page)


def test_a_finished_search_is_left_alone_and_another_is_refused(classified):
    data, output, record = classified
    model = data.parent / ENCODER.name
    assert auto(data, model, output) == read_json(output / "auto.json")
    assert read_json(output / "auto.json")["seconds"] == record["seconds"]
    assert "pass --overwrite" in refusal("auto", data, "--model", model, "--output", output)
    assert "holds" in refusal("auto", output / "data", "--output", output, "--overwrite")
    assert "proa auto did not write" in refusal("auto", data, "--output", data.parent / "out/data")


def test_a_stored_search_opens_and_a_newer_one_is_refused(tmp_path):
    stored = copy(ROOT / "tests/fixtures/runs/auto-version-1", tmp_path)
    data = write_table(tmp_path / "rows.csv", sentences(30))
    words = ["auto", data, "--model", "base", "--output", stored, "--minutes", 1]
    assert printed(*words) == [read_json(stored / "auto.json")]
    edit_json(stored / "auto.json", format_version=2)
    assert "a newer Proa wrote it" in refusal(*words)


def test_images_beat_the_baseline(tmp_path):
    record = auto(write_digits(tmp_path / "digits", 40), RESNET, tmp_path / "out", minutes=0.4)
    assert record["test"]["beats_baseline"]
    assert_reproduces(tmp_path / "out", tmp_path / "again")


def test_entities_are_scored_against_each_words_commonest_tag(tmp_path):
    test = auto(write_tagged(tmp_path / "rows.conll"), ENCODER, tmp_path / "out")["test"]
    assert test["baseline"]["f1"] == test["score"]["f1"] == 1 and not test["beats_baseline"]


@pytest.mark.parametrize("write", [write_chats, write_prose])
def test_a_language_model_beats_its_base(write, chat_model, tmp_path):
    output = tmp_path / "out"
    test = auto(write(tmp_path / "data"), chat_model, output, minutes=0.2)["test"]
    keys = dict(rows=output / "data/test.jsonl", stage="PT" if write is write_prose else "SFT")
    assert test["baseline"]["loss"] == pytest.approx(eval_loss(chat_model, **keys), rel=1e-4)
    assert test["score"]["loss"] == pytest.approx(eval_loss(output, **keys), rel=1e-4)
    assert test["beats_baseline"]
    assert_reproduces(output, tmp_path / "again")


def test_a_chat_model_and_its_base_answer_the_test_rows(chat_model, tmp_path):
    rows = [dict(messages=exchange(f"<i>Ship {i}?", "<b>Ahoy")) for i in range(60)]
    data, output = write_rows(tmp_path / "chats.jsonl", rows), tmp_path / "out"
    words = ["auto", data, "--model", chat_model, "--output", output, "--minutes", 0.5]
    assert "the scorer number" in refusal(*words, "metrics=number")
    replies = auto(data, chat_model, output, minutes=0.5)["test"]["replies"]
    matches = replies["metrics"]["exact_match"]
    assert (matches["mean"], matches["base"]["mean"], replies["worst"]) == (1, 0, [])

    keys = ["metrics=regex", "reward_pattern=Hello", "--overwrite"]
    worst = auto(data, chat_model, output, *keys, minutes=0.3)["test"]["replies"]["worst"][0]
    line = int(worst["place"].removeprefix(f"{data}:"))
    assert (worst["input"], worst["expected"]) == (f"<i>Ship {line - 1}?", "<b>Ahoy")
    report = (output / "report.html").read_text()
    assert "Worst answers" in report and "<b>Ahoy" not in report and "<i>" not in report
    assert "eval_regex" not in (output / "metrics.jsonl").read_text()


def test_preferences_beat_guessing(chat_model, tmp_path):
    test = auto(write_pairs(tmp_path / "pairs.jsonl"), chat_model, tmp_path / "out", minutes=0.2)[
        "test"
    ]
    assert test["score"]["accuracy"] == 1 and test["score"]["loss"] < math.log(2)


def test_an_interrupted_search_keeps_its_best_model(chat_model, tmp_path):
    data, output = write_chats(tmp_path / "chats.jsonl", 400), tmp_path / "out"
    line = command_line("auto", data, "--model", chat_model, "--output", output)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        assert any("the best so far" in message for message in process.stderr)
        process.send_signal(signal.SIGINT)
        process.communicate()
    record = read_json(output / "auto.json")
    assert process.returncode == 0 and record["interrupted"] and record["test"]["rows"] == 40
    assert sum(len(trial["evaluations"]) for trial in record["trials"]) < 16


def test_a_base_that_cannot_be_fetched_is_passed_over(tmp_path, monkeypatch):
    hub, data = MockHub(), write_table(tmp_path / "rows.csv", sentences(30))
    words = ["auto", data, "--check", "--output", tmp_path / "out"]
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", hub.url())
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.delenv("HF_HUB_CACHE", raising=False)
    try:
        assert "name a folder with --model" in run(*words).stderr
        name = "sentence-transformers/all-MiniLM-L6-v2"
        hub.repos[name] = {file.name: file.read_bytes() for file in ENCODER.glob("*.json")}
        assert printed(*words)[0]["recipe"]["model_name_or_path"] == name
    finally:
        hub.stop()
