"""The trainer from Python: rows from memory, custom losses, callbacks and stops."""

import os
import shutil
import signal
import sys
import types

import numpy as np
import pytest
import task_cases
from commands import ROOT, metrics, parse_lines
from model_cases import FIXTURES, expected
from numpy.testing import assert_allclose
from test_pretrained import padded_rows

import proa
from proa.pretrained import Model

LLAMA, BERT = FIXTURES / "llama", task_cases.FIXTURES / "bert"
ROWS = parse_lines((LLAMA / "rows.jsonl").read_text())
BATCH = [np.array(part) for part in padded_rows(LLAMA)]


def train(folder, **keys):
    """Plain gradient descent on all the rows."""
    usual = dict(model_name_or_path=LLAMA, train_dataset=ROWS, output_dir=folder, logging_steps=1)
    usual |= dict(fine_tuning="full", optim="sgd", learning_rate=0.1, max_grad_norm=0, max_steps=3)
    usual |= dict(lr_scheduler_type="constant", warmup_steps=0, weight_decay=0)
    return proa.train(**usual | dict(per_device_train_batch_size=len(ROWS)) | keys)


def losses(history):
    return [line["loss"] for line in history if "loss" in line]


def stop_at(step, reason=StopIteration):
    def callback(line, model):
        if line["step"] == step:
            raise reason

    return [callback]


@pytest.fixture
def arrow(monkeypatch):
    monkeypatch.syspath_prepend(os.environ["PROA_ARROW"])
    import pyarrow

    return pyarrow


def test_rows_of_any_kind_resume_the_same_run(tmp_path, arrow):
    class Stream:
        def __arrow_c_stream__(self, requested_schema=None):
            return arrow.Table.from_pylist(ROWS).__arrow_c_stream__(requested_schema)

    arrays = ({key: np.array(value) for key, value in row.items()} for row in ROWS)
    whole = train(tmp_path / "file", train_dataset=LLAMA / "rows.jsonl")
    assert_allclose(whole[0]["loss"], expected(LLAMA)["loss"], rtol=1e-5)
    parts = train(tmp_path / "run", callbacks=stop_at(1))
    parts += train(tmp_path / "run", train_dataset=Stream(), callbacks=stop_at(2))
    parts += train(tmp_path / "run", train_dataset=arrays)
    assert losses(parts) == losses(whole)
    with pytest.raises(ValueError, match="holds a different run"):
        train(tmp_path / "run", train_dataset=ROWS[::-1])


@pytest.mark.parametrize("keys", [{}, dict(callbacks=stop_at(0))], ids=["command", "here"])
def test_a_bad_row_is_named_by_its_index(keys, tmp_path):
    for row, kind in [(dict(input_ids="x"), ValueError), (dict(a=object()), TypeError)]:
        with pytest.raises(kind, match=r"^train_dataset\[2\]"):
            train(tmp_path, train_dataset=[*ROWS[:2], row], **keys)


def test_keys_that_name_data_still_do(tmp_path):
    history = train(tmp_path, train_dataset=str(LLAMA / "rows.jsonl"), eval_dataset=None)
    assert_allclose(history[0]["loss"], expected(LLAMA)["loss"], rtol=1e-5)
    with pytest.raises(TypeError, match="metrics takes no function"):
        train(tmp_path, metrics=[len])


def test_images_may_be_paths_or_bytes(tmp_path, monkeypatch):
    case = task_cases.FIXTURES / "vit"
    monkeypatch.chdir(case)
    rows = task_cases.rows_of("vit")
    held = [
        row | dict(image=dict(bytes=(case / row["image"]).read_bytes(), path=None)) for row in rows
    ]
    for given in (rows, held):
        found = proa.evaluate(case, eval_dataset=given)["eval_loss"]
        assert_allclose(found, expected(case)["loss"], rtol=1e-4)
    keys = dict(model_name_or_path=case, train_dataset=held)
    train(tmp_path, **keys, callbacks=stop_at(1))
    assert [line["step"] for line in train(tmp_path, **keys)] == [2, 3]


def smoothed(logits, labels):
    return proa.nn.cross_entropy(logits, labels, label_smoothing=0.3, reduction="none")


@pytest.mark.parametrize(
    "keys",
    [{}, dict(micro_batch_tokens=32, gradient_checkpointing=True), dict(packing=True)],
    ids=["whole", "split", "packed"],
)
def test_a_custom_loss_trains_as_a_plain_loop_does(keys, tmp_path):
    model, (ids, labels) = Model(LLAMA), BATCH
    optimizer = proa.optim.SGD(model, 0.1)

    def mean():
        return smoothed(model(ids)[:, :-1], labels[:, 1:]).sum() / int((labels[:, 1:] >= 0).sum())

    wanted = [optimizer.minimize(mean).item() for _ in range(3)]
    history = train(tmp_path, loss=lambda batch: smoothed(batch.logits, batch.labels), **keys)
    assert_allclose(losses(history), wanted, rtol=1e-5)
    assert_allclose(Model(tmp_path)(ids), model(ids), atol=1e-4)


def test_a_loss_follows_the_states_that_it_reads(tmp_path):
    scale = proa.State(1.0)
    history = train(
        tmp_path,
        learning_rate=0,
        loss=lambda batch: -batch.log_probs.sum() * scale,
        callbacks=[lambda line: scale.assign(scale * 2)],
    )
    assert_allclose(losses(history), expected(LLAMA)["loss"] * np.array([1, 2, 4]), rtol=1e-5)


def test_a_classifier_keeps_its_metrics_with_a_custom_loss(tmp_path):
    rows = task_cases.rows_of("bert")
    keys = dict(model_name_or_path=BERT, train_dataset=rows, eval_dataset=rows, learning_rate=0)
    keys |= dict(fine_tuning="lora", lora_path=BERT / "adapter", max_steps=1)
    last = train(tmp_path, **keys, loss=lambda batch: -2 * batch.log_probs)[-1]
    assert_allclose(last["eval_loss"], 2 * expected(BERT)["adapted_loss"], rtol=1e-5)
    assert_allclose(last["eval_accuracy"], expected(BERT)["metrics"]["accuracy"])


def test_a_loss_that_cannot_work_is_refused(tmp_path):
    for loss, kind, message in [
        (lambda batch: batch.logits, ValueError, "for each of the"),
        (lambda batch: batch.log_probs.sum().item(), proa.TraceError, "has no value"),
        (lambda batch: proa.random.uniform(()), ValueError, "random numbers"),
        (lambda batch: 1 / 0, ZeroDivisionError, "division"),
    ]:
        with pytest.raises(kind, match=message):
            train(tmp_path, loss=loss)
    with pytest.raises(ValueError, match="one rank"):
        train(tmp_path, loss=lambda batch: -batch.log_probs, nproc=2)


@pytest.mark.parametrize("method", ["full", "lora"])
def test_a_callback_sees_each_steps_weights(method, tmp_path):
    seen, kept = [], []

    def look(line, model):
        seen.append(model.loss(*BATCH))  # It is computed only after the run.
        kept.append(model)
        model.save_pretrained(tmp_path / f"step-{line['step']}")

    history = train(tmp_path / "run", fine_tuning=method, callbacks=[look])
    assert_allclose([loss.item() for loss in seen[:-1]], losses(history)[1:], rtol=1e-5)
    assert losses(history) == losses(train(tmp_path / "unwatched", fine_tuning=method))
    assert_allclose(Model(tmp_path / "step-1").loss(*BATCH), history[1]["loss"], rtol=1e-5)
    with pytest.raises(ValueError, match="only during the callback"):
        kept[0](BATCH[0])


def test_a_callback_changes_the_weights(tmp_path):
    def flatten(line, model):
        model.lm_head.weight.assign(model.lm_head.weight * 0)

    vocabulary = Model(LLAMA).lm_head.weight.shape[0]
    assert_allclose(losses(train(tmp_path, callbacks=[flatten]))[1:], np.log(vocabulary), rtol=1e-6)


def interrupt(line, model=None):
    if line["step"] == 2:
        signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    "keys",
    [
        dict(callbacks=[lambda line, model: interrupt(line)]),
        dict(callbacks=[interrupt]),
        dict(callbacks=[interrupt], nproc=2),
    ],
    ids=["here", "command", "ranks"],
)
def test_a_stop_leaves_a_model_and_a_run_that_resumes(keys, tmp_path):
    keys = keys | dict(max_steps=100_000, global_batch_size=8, per_device_train_batch_size=4)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, **keys)
    last = metrics(tmp_path)[-1]["step"]
    saved = Model(tmp_path / f"checkpoint-{last}")
    assert_allclose(Model(tmp_path)(BATCH[0]), saved(BATCH[0]), atol=1e-6)
    resumed = train(tmp_path, **keys | dict(callbacks=[lambda line: next(iter(()))]))
    assert resumed[0]["step"] == last + 1
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("keys", [{}, dict(callbacks=stop_at(0))], ids=["command", "here"])
def test_a_notebook_gets_a_bar(keys, tmp_path, monkeypatch, capfd):
    drawn = []

    def display(shown, **options):
        drawn.append(shown["text/html"])
        return types.SimpleNamespace(update=display)

    shell = types.SimpleNamespace(kernel=None)
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    train(tmp_path, **keys, logging_steps=10)
    assert 'value="1" max="3"' in drawn[0] and 'value="3" max="3"' in drawn[-1]
    assert "step 3/3" not in capfd.readouterr().err


def test_evaluate_and_export_take_a_model_in_memory(tmp_path):
    model = Model(LLAMA, lora_rank=2)
    proa.optim.SGD(model, 1.0).minimize(model.loss, *BATCH)
    wanted = model.loss(*BATCH).item()
    assert_allclose(proa.evaluate(model, eval_dataset=ROWS)["eval_loss"], wanted, rtol=1e-5)
    proa.export(model, export_path=tmp_path / "merged")
    assert not (tmp_path / "merged/adapter_config.json").exists()
    assert_allclose(Model(tmp_path / "merged").loss(*BATCH), wanted, rtol=1e-5)
    assert wanted < expected(LLAMA)["loss"] - 0.01


def test_a_runs_folder_is_evaluated_and_exported_without_its_rows(tmp_path):
    history = train(tmp_path, eval_dataset=ROWS[:3])
    found = proa.evaluate(tmp_path, eval_dataset=ROWS[:3])["eval_loss"]
    assert_allclose(found, history[-1]["eval_loss"], rtol=1e-5)
    proa.export(tmp_path)
    assert (tmp_path / "export/model.safetensors").exists()


def test_predictions_are_those_of_transformers(arrow, tmp_path):
    proa.export(BERT, lora_path=BERT / "adapter", export_path=tmp_path / "merged")
    rows = task_cases.rows_of("bert")
    pairs = [(row["text"], row["text_pair"]) for row in rows]
    for inputs in (rows, pairs, arrow.Table.from_pylist(rows)):
        results = proa.predict(tmp_path / "merged", inputs, top_k=3)
        for result, wanted in zip(results, expected(BERT)["scores"], strict=True):
            scores = {each["label"]: each["score"] for each in result["labels"]}
            assert scores == pytest.approx(wanted, abs=1e-5)
    assert proa.predict(BERT, []) == []
    with pytest.raises(ValueError, match=r"^inputs\[1\]"):
        proa.predict(BERT, ["--json", "calm " * 100])


def test_an_image_is_a_path_or_its_bytes(tmp_path, monkeypatch):
    case, file = task_cases.FIXTURES / "vit", ROOT / "tests/fixtures/vision/odd.png"
    shutil.copy(file, tmp_path)
    monkeypatch.chdir(tmp_path)
    model = Model(case)
    wanted = proa.nn.softmax(model(pixel_values=model.read_media([file]))).max().item()
    results = proa.predict(case, [file, "odd.png", file.read_bytes()])
    assert [each["labels"][0]["score"] for each in results] == pytest.approx([wanted] * 3, abs=1e-5)
