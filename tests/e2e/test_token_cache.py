"""The cache of tokens, and files that memory could not hold. The tiny model's ids are bytes."""

import gzip
import json
import os
import resource
import signal
import subprocess

import numpy as np
import pytest
from commands import ROOT, command_line, copy, edit_json, parse_lines, printed, succeed, write_rows

TINY = ROOT / "examples/demo/tiny"
EOS = 257


@pytest.fixture
def keys(tmp_path):
    rows = write_rows(
        tmp_path / "a.jsonl", [dict(src=["Q", "R"], tgt=["A", "B"]), dict(src="Q", tgt="")]
    )
    return dict(
        model_name_or_path=copy(TINY, tmp_path),
        train_dataset_path=rows,
        data_cache=tmp_path / "cache",
    )


def entries(keys):
    return {file.name: file.stat().st_ino for file in keys["data_cache"].iterdir()}


def test_a_copy_of_the_data_hits_and_is_reported_under_its_own_name(keys, tmp_path):
    first = succeed("data", **keys)
    before = entries(keys)
    moved = keys["train_dataset_path"].rename(tmp_path / "b.jsonl")
    second = succeed("data", **keys | dict(train_dataset_path=moved, output_dir="other", seed=1))
    assert len(before) == 1 and entries(keys) == before
    assert second.stdout == first.stdout.replace("a.jsonl", "b.jsonl")
    assert second.stderr == first.stderr.replace("a.jsonl", "b.jsonl") != first.stderr


def change_data(keys):
    path = keys["train_dataset_path"]
    before = path.stat()
    path.write_text(path.read_text().replace("A", "Z"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def change_tokenizer(keys):
    edit_json(keys["model_name_or_path"] / "tokenizer.json", normalizer={"type": "Lowercase"})


def change_template(keys):
    turns = "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
    (keys["model_name_or_path"] / "chat_template.jinja").write_text(turns)


@pytest.mark.parametrize(
    "change",
    [change_data, change_tokenizer, change_template]
    + [
        dict(max_seq_len=30),
        dict(mask_history=True),
        dict(train_on_prompt=True),
        dict(max_samples=1),
    ],
)
def test_whatever_changes_the_tokens_misses(change, keys):
    before = printed("data", **keys)
    keys |= change if isinstance(change, dict) else change(keys) or {}
    assert printed("data", **keys) == printed("data", **keys | dict(data_cache="off")) != before


def test_a_damaged_entry_is_made_again(keys):
    wanted = printed("data", **keys)
    [entry] = keys["data_cache"].iterdir()
    sound = entry.read_bytes()
    for damaged in (b"", sound[:-9], sound[:8] + b"\1" + sound[9:]):
        entry.write_bytes(damaged)
        result = succeed("data", "--json", **keys)
        assert parse_lines(result.stdout) == wanted and "made again" in result.stderr
        assert entry.read_bytes() == sound


def test_an_unwritable_cache_is_only_a_warning(keys):
    result = succeed("data", "--json", **keys | dict(data_cache=keys["train_dataset_path"] / "x"))
    assert parse_lines(result.stdout) == printed("data", **keys) and "not kept" in result.stderr


def test_a_disk_that_fills_loses_no_token(keys, tmp_path):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))

    texts = [f"{number} " * 500 for number in range(400)]
    rows = write_rows(tmp_path / "long.jsonl", [dict(text=text) for text in texts])
    keys |= dict(stage="PT", train_dataset_path=rows)
    result = succeed("data", "--json", **keys, options=dict(preexec_fn=limit_files))
    assert [row["input_ids"] for row in parse_lines(result.stdout)] == [
        [*text.encode(), EOS] for text in texts
    ]
    assert "not kept" in result.stderr and not entries(keys)


def test_processes_may_race_for_an_entry(keys):
    line = command_line("data", "--json", **keys)
    racers = [
        subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) for _ in range(6)
    ]
    outputs = [parse_lines(racer.communicate()[0]) for racer in racers]
    assert outputs == [printed("data", **keys | dict(data_cache="off"))] * 6
    assert len(entries(keys)) == 1


def test_a_pipe_is_read_once(keys):
    piped = dict(
        train_dataset_path="/dev/stdin", options=dict(input=keys["train_dataset_path"].read_text())
    )
    assert printed("data", **keys | piped) == printed("data", **keys)


def test_the_default_is_under_the_users_cache_folder(keys, tmp_path, monkeypatch):
    monkeypatch.delenv("PROA_DATA_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    succeed("data", **keys | dict(data_cache=""))
    assert len(list((tmp_path / "proa/data").iterdir())) == 1


@pytest.mark.parametrize("name", ["a.txt", "a.json.gz", "a.csv"])
def test_a_file_of_many_batches_keeps_its_order(name, keys, tmp_path):
    texts = [f"{number} é\n" * 40 + "." for number in range(8000)]
    content = "\n".join(texts)
    if name == "a.txt":
        texts = [content]
    elif name == "a.csv":
        content = "text\n" + "".join(f'"{text}"\n' for text in texts)
    else:
        content = json.dumps([dict(text=text) for text in texts])
    (tmp_path / name).write_bytes(
        gzip.compress(content.encode(), 1) if "gz" in name else content.encode()
    )
    keys |= dict(stage="PT", train_dataset_path=tmp_path / name, output_prefix=tmp_path / "out")
    succeed("data", **keys, options=dict(env=os.environ | {"PROA_NUM_THREADS": "2"}))
    wanted = np.concatenate([[*text.encode(), EOS] for text in texts])
    assert np.array_equal(np.fromfile(tmp_path / "out.bin", "<u2"), wanted)
