"""Documents, token files and packing. The tiny model's ids are bytes."""

import struct

import numpy as np
import pytest
from commands import ROOT, metrics, printed, refusal, succeed, weights_file, write_rows
from model_cases import FIXTURES, assert_close, check_run, expected, recipe

TINY, LLAMA = ROOT / "examples/demo/tiny", FIXTURES / "llama"
PT = dict(model_name_or_path=TINY, stage="PT")
EOS, IGNORED = 257, -100
TEXTS = ["abc", "defghijk", "l", "mn"]
DOCUMENTS = [[*text.encode(), EOS] for text in TEXTS]


def ids_of(**keys):
    return [row["input_ids"] for row in printed("data", **PT | keys)]


@pytest.fixture
def corpus(tmp_path):
    return write_rows(tmp_path / "corpus.jsonl", [{"text": text} for text in TEXTS])


def token_files(sequences, boundaries, dtype="<u2", code=8):
    """The .idx and the .bin file."""
    lengths = np.array([len(sequence) for sequence in sequences])
    offsets = (lengths.cumsum() - lengths) * np.dtype(dtype).itemsize
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, len(sequences), len(boundaries))
    tables = [lengths.astype("<i4"), offsets.astype("<i8"), np.array(boundaries, "<i8")]
    ids = np.concatenate(sequences).astype(dtype)
    return header + b"".join(table.tobytes() for table in tables), ids.tobytes()


def write_pair(prefix, index, ids):
    prefix.with_suffix(".idx").write_bytes(index)
    prefix.with_suffix(".bin").write_bytes(ids)
    return prefix


def test_every_form_of_row_is_the_same_document(tmp_path):
    rows = [{"text": "abc"}, {"text": ["abc"]}, {"input_ids": DOCUMENTS[0]}, {"text": " "}]
    rows += [{"messages": [{"role": "assistant", "content": "abc"}]}, {"text": "abc<|im_end|>"}]
    assert ids_of(train_dataset_path=write_rows(tmp_path / "a.jsonl", rows)) == DOCUMENTS[:1] * 5


@pytest.mark.parametrize("row", [{"text": ["a", "b"]}, {"messages": [{"content": "a"}] * 2}])
def test_no_part_of_a_row_is_lost(row, tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [row])
    assert "a.jsonl:1: " in refusal("data", **PT, train_dataset_path=path)


@pytest.mark.parametrize("text", ["[a]\nb\n\nc", "\ufeff[a]\r\nb\r\n\r\nc\r\n"])
@pytest.mark.parametrize(
    ("unit", "documents"),
    [("auto", ["[a]\nb\n\nc"]), ("paragraphs", ["[a]\nb", "c"]), ("lines", ["[a]", "b", "c"])],
)
def test_plain_text(text, unit, documents, tmp_path):
    (tmp_path / "a.txt").write_bytes(text.encode())
    found = ids_of(train_dataset_path=tmp_path / "a.txt", train_dataset_type=unit)
    assert found == [[*document.encode(), EOS] for document in documents]


def test_packed_documents_restart_positions_and_share_no_label(corpus):
    rows = printed("data", **PT, train_dataset_path=corpus, max_seq_len=5, packing=True)
    ids = [[*b"abc", EOS, *b"de"], [*b"fghijk"], [*b"l", EOS, *b"mn", EOS]]  # Less a lone EOS.
    assert [row["input_ids"] for row in rows] == ids
    positions = [[0, 1, 2, 3, 0, 1], [0, 1, 2, 3, 4, 5], [0, 1, 0, 1, 2]]
    assert [row["position_ids"] for row in rows] == positions
    for row in rows:
        assert row["labels"] == np.where(row["position_ids"], row["input_ids"], IGNORED).tolist()


def test_rows_that_are_packed_already_are_refused(corpus, tmp_path):
    rows = printed("data", **PT, train_dataset_path=corpus, packing=True)
    path = write_rows(tmp_path / "packed.jsonl", rows)
    assert "position_ids restart at [4]" in refusal("data", **PT, train_dataset_path=path)


def test_a_long_document_is_cut_and_not_dropped(corpus):
    pieces = [DOCUMENTS[0], [*b"defghi"], [*b"jk", EOS], *DOCUMENTS[2:]]
    assert ids_of(train_dataset_path=corpus, max_seq_len=5) == pieces


@pytest.mark.parametrize("stage", ["SFT", "PT"])
def test_a_packed_row_trains_as_its_examples_do_in_transformers(stage, tmp_path):
    # Unpacked, the ten rows' loss is known; the gradient must be theirs too.
    keys = recipe(LLAMA, "full_sgd", tmp_path / "packed") | dict(max_steps=2)
    succeed("train", **keys | dict(stage=stage, packing=True, per_device_train_batch_size=1))
    succeed("train", **keys | dict(output_dir=tmp_path / "plain", per_device_train_batch_size=10))
    packed, plain = metrics(tmp_path / "packed"), metrics(tmp_path / "plain")
    assert_close(packed[0]["loss"], expected(LLAMA)["loss"])
    for key in ("loss", "grad_norm", "trained_tokens"):
        assert_close([line[key] for line in packed], [line[key] for line in plain])


def test_pretraining_takes_the_steps_of_transformers(tmp_path):
    check_run(LLAMA, "full_adamw", tmp_path, stage="PT")


def test_a_packed_epoch_takes_each_example_once(tmp_path):
    # 117 tokens fill four rows of 31, so the second step is short.
    keys = dict(packing=True, max_seq_len=31, per_device_train_batch_size=3, max_steps=-1)
    succeed("train", **recipe(LLAMA, "full_sgd", tmp_path) | keys | dict(learning_rate=0))
    lines = metrics(tmp_path)
    assert len(lines) == 2 and lines[1]["tokens"] <= 31
    assert sum(line["tokens"] for line in lines) == 117
    losses, counts = zip(*((line["loss"], line["trained_tokens"]) for line in lines), strict=True)
    assert_close(np.average(losses, weights=counts), expected(LLAMA)["loss"])


@pytest.mark.parametrize("stage", ["SFT", "PT"])
def test_a_packed_run_resumes_bit_for_bit(stage, tmp_path):
    keys = recipe(LLAMA, "lora_adamw", tmp_path / "whole") | dict(lora_path="", lora_dropout=0.2)
    keys |= dict(stage=stage, packing=True, max_seq_len=31, per_device_train_batch_size=2)
    keys |= dict(random_shuffle=True, save_steps=1)
    succeed("train", **keys)
    for step in (1, 2, 3):  # An epoch has two.
        output, start = tmp_path / str(step), tmp_path / f"whole/checkpoint-{step}"
        succeed("train", **keys | dict(output_dir=output, resume_from_checkpoint=start))
        assert weights_file(output).read_bytes() == weights_file(tmp_path / "whole").read_bytes()
        assert metrics(output) == metrics(tmp_path / "whole")
    assert "data's checksum" in refusal("train", **keys | dict(packing=False))


def test_token_files_are_written_in_megatrons_layout(corpus, tmp_path):
    keys = PT | dict(train_dataset_path=corpus, output_prefix=tmp_path / "out/a", max_seq_len=2)
    succeed("data", **keys)
    written = tuple((tmp_path / f"out/a.{ending}").read_bytes() for ending in ("idx", "bin"))
    assert written == token_files(DOCUMENTS, range(5))
    assert "exists" in refusal("data", **keys)


@pytest.mark.parametrize(("dtype", "code"), [("<u2", 8), ("<i4", 4), ("<i8", 5)])
def test_token_files_are_read(dtype, code, tmp_path):
    prefix = write_pair(tmp_path / "a", *token_files([[1, 2], [3], [4, 5]], [0, 2, 3], dtype, code))
    prefix.with_suffix(".lsm").write_bytes(bytes([1, 0, 1, 1, 1]))
    [row] = printed("data", **PT, input_dir=f"1.0 {prefix}", split="1,0")
    assert row["input_ids"] == [1, 2, 3, 4, 5]
    assert row["labels"] == [IGNORED, IGNORED, 3, IGNORED, 5]


def test_split_holds_out_each_prefixs_end_and_weights_mix_the_rest(tmp_path):
    a, b = (
        write_pair(tmp_path / name, *token_files([np.arange(8) + first], [0, 1]))
        for name, first in (("a", 0), ("b", 10))
    )
    keys = dict(input_dir=f"1 {a} 1 {b}", split="3,1", max_seq_len=3, random_shuffle=False)
    assert ids_of(**keys) == [[0, 1, 2, 3], [10, 11, 12, 13]]
    ends = [{"input_ids": [4, 5, 6, 7]}, {"input_ids": [14, 15, 16, 17]}]
    model = PT | dict(continue_training=False)
    wanted = printed("eval", **model, eval_dataset_path=write_rows(tmp_path / "e.jsonl", ends))
    assert printed("eval", **model, **keys) == wanted


def test_damaged_token_files_are_refused(tmp_path):
    index, ids = token_files(DOCUMENTS, range(5))
    faults = [(index[:size], ids) for size in (0, 20, 34, len(index) - 1)]
    faults += [(index, ids[:-2]), (index, ids + ids), (index, b"\xff" * len(ids))]
    faults += [token_files(DOCUMENTS, [0, 3, 2, 4]), token_files(DOCUMENTS, range(5), "<f4", 7)]
    for fault in faults:
        prefix = write_pair(tmp_path / "a", *fault)
        assert str(prefix) in refusal("data", **PT, input_dir=prefix, split="1,0")
