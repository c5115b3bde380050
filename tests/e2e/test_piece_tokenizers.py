"""SentencePiece's models and tekken.json give transformers' ids, without a tokenizer.json."""

import json
import shutil

import pytest
from commands import edit_json, metrics, parse_lines, refusal, succeed, write_rows
from model_file_cases import FOLDER, TEXTS
from tiny_chat import small_model
from tokenize_command import run_tokenize

FILES = FOLDER / "tokenizers"
CASES = parse_lines((FILES / "cases.jsonl").read_text())


def ids_of(folder):
    rows, fault = run_tokenize(folder, [dict(text=text) for text in TEXTS])
    return fault or [row["ids"] for row in rows]


@pytest.mark.parametrize(("source", "name", "model_type", "settings", "ids"), CASES)
def test_the_ids_are_transformers(source, name, model_type, settings, ids, tmp_path):
    shutil.copy(FILES / source, tmp_path / name)
    (tmp_path / "config.json").write_text(json.dumps(dict(model_type=model_type)))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert ids_of(tmp_path) == ids


@pytest.fixture
def model(tmp_path):
    folder = small_model(tmp_path)
    (folder / "tokenizer.json").unlink()
    source, name, _, settings, _ = CASES[0]
    shutil.copy(FILES / source, folder / name)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    edit_json(folder / "config.json", vocab_size=420, bos_token_id=1, eos_token_id=2)
    return folder


@pytest.mark.parametrize("more", [{}, dict(add_special_tokens="<new>")])
def test_a_saved_model_has_a_tokenizer_json(more, model, tmp_path):
    rows = write_rows(tmp_path / "a.jsonl", [dict(instruction="a", output="b")])
    keys = dict(train_dataset_path=rows, max_steps=1, continue_training=False, template="plain")
    succeed("train", model_name_or_path=model, output_dir=tmp_path / "saved", **keys | more)
    (tmp_path / "saved/tokenizer.model").unlink(missing_ok=True)
    assert ids_of(tmp_path / "saved") == CASES[0][-1]


def test_cached_tokens_follow_the_model_type(model, tmp_path):
    """Only Mistral's pipeline adds a space before a text that starts with one."""
    rows = write_rows(tmp_path / "a.jsonl", [dict(text=TEXTS[2])])
    keys = dict(train_dataset_path=rows, stage="pt", max_steps=1, continue_training=False)
    counts = []
    for model_type in ("llama", "mistral"):
        edit_json(model / "config.json", model_type=model_type)
        succeed("train", model_name_or_path=model, output_dir=tmp_path / model_type, **keys)
        counts.append(metrics(tmp_path / model_type)[0]["tokens"])
    assert counts[1] - counts[0] == len(CASES[5][-1][2]) - len(CASES[0][-1][2]) == 1


def test_another_class_or_another_kind_of_file_is_refused(model):
    edit_json(model / "tokenizer_config.json", tokenizer_class="T5Tokenizer")
    assert "T5Tokenizer" in ids_of(model)
    (model / "tokenizer.model").write_text("IQ== 0\nIg== 1\n")
    assert "not a SentencePiece model" in refusal("tokenize", model, options=dict(input=""))
