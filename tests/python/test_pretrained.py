"""Hugging Face models from Python: in one's own loop, and through train()."""

import dropout_cases
import numpy as np
import pytest
import tensor_files
from commands import ROOT, eval_loss, metrics, parse_lines, printed, write_rows
from model_cases import CONFIGS, FIXTURES, expected
from numpy.testing import assert_allclose

import proa
from proa.pretrained import Model, Tokenizer

LLAMA, TINY = FIXTURES / "llama", ROOT / "examples/demo/tiny"


def padded_rows(case):
    rows = parse_lines((case / "rows.jsonl").read_text())
    length = max(len(row["input_ids"]) for row in rows)
    return [
        [row[key] + [fill] * (length - len(row[key])) for row in rows]
        for key, fill in (("input_ids", 0), ("labels", -100))
    ]


@pytest.mark.parametrize("name", CONFIGS)
def test_logits_and_loss_are_those_of_transformers(name):
    model, wanted = (
        Model(FIXTURES / name),
        tensor_files.load(FIXTURES / name / "expected/logits.safetensors"),
    )
    assert_allclose(
        model(np.stack([wanted["ids"][::-1], wanted["ids"]]))[1], wanted["logits"], atol=1e-4
    )
    if name == "phi3_long":  # Padding without a mask would make every row long.
        return
    assert_allclose(
        model.loss(*padded_rows(FIXTURES / name)), expected(FIXTURES / name)["loss"], rtol=1e-5
    )


@pytest.mark.parametrize("name", ["llama_tied", "gpt2", "qwen3_moe"])
@pytest.mark.parametrize("rank", [None, 2])
def test_what_a_loop_trained_is_saved_for_other_tools(name, rank, tmp_path):
    model, batch = (
        Model(FIXTURES / name, lora_rank=rank),
        list(map(np.array, padded_rows(FIXTURES / name))),
    )
    optimizer = proa.optim.AdamW(model, 0.01)
    step = proa.compile(lambda: optimizer.minimize(model.loss, *batch))
    losses = [step().item() for _ in range(5)]
    assert losses[-1] < losses[0] - 0.05
    model.save_pretrained(tmp_path / "out")
    assert (tmp_path / "out/adapter_config.json").exists() == bool(rank)
    assert_allclose(
        eval_loss(tmp_path / "out", FIXTURES / name / "rows.jsonl"), model.loss(*batch), rtol=1e-5
    )
    assert_allclose(Model(tmp_path / "out").loss(*batch), model.loss(*batch), rtol=1e-5)


def test_ids_out_of_range_are_refused():
    for bad in (-1, 1 << 32):
        with pytest.raises(IndexError):
            Model(LLAMA)([[1, bad]]).tolist()


def test_the_tokenizer_is_the_commands():
    tokenizer, messages = Tokenizer(TINY), [{"role": "user", "content": "Olá 世界"}]
    line = '{"messages": [{"role": "user", "content": "Olá 世界"}], "add_generation_prompt": true}'
    wanted = printed("tokenize", TINY, options=dict(input=line))[0]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert (ids, tokenizer.decode(proa.tensor(ids))) == (wanted["ids"], wanted["text"])


def keys_for(folder, **more):
    rows = LLAMA / "rows.jsonl"
    return (
        dict(
            model_name_or_path=LLAMA,
            train_dataset_path=rows,
            output_dir=folder,
            logging_steps=1,
            random_shuffle=False,
            lora_target=["q_proj", "v_proj"],
            fine_tuning="lora",
        )
        | more
    )


@pytest.mark.parametrize("nproc", [1, 2])
def test_train_gives_its_metrics_to_callbacks(nproc, tmp_path):
    seen = []
    history = proa.train(**keys_for(tmp_path, max_steps=3, nproc=nproc), callbacks=[seen.append])
    assert [line["loss"] for line in history] == [line["loss"] for line in metrics(tmp_path)]
    assert seen == history and len(seen) == 3
    assert (tmp_path / "adapter_model.safetensors").exists()


def test_a_callback_stops_a_run_which_then_resumes(tmp_path):
    def stop(reason):
        def callback(line):
            raise reason

        return dict(callbacks=[callback], **keys_for(tmp_path, max_steps=100_000))

    last = proa.train(**stop(StopIteration))[-1]["step"]
    assert (tmp_path / f"checkpoint-{last}").is_dir()
    with pytest.raises(KeyboardInterrupt):
        proa.train(**stop(KeyboardInterrupt))
    steps = [line["step"] for line in metrics(tmp_path)]
    assert steps == list(range(1, len(steps) + 1)) and len(steps) > last


def test_a_bad_key_is_a_value_error(tmp_path):
    with pytest.raises(ValueError, match="learning_rate"):
        proa.train(**keys_for(tmp_path, learning_rat=1))


@pytest.mark.parametrize("nproc", [1, 2])
def test_an_error_is_raised_whole_and_is_not_printed(nproc, tmp_path, capsys):
    keys = keys_for(tmp_path, train_dataset_path=tmp_path / "error: absent.jsonl", nproc=nproc)
    with pytest.raises(ValueError, match="/error: absent.jsonl: "):
        proa.train(**keys)
    assert "absent.jsonl" not in capsys.readouterr().err


def test_training_mode_has_the_dropout_of_transformers(tmp_path):
    case, rows = dropout_cases.with_only("models/gpt2", "resid_pdrop", tmp_path)
    write_rows(case / "rows.jsonl", rows)
    model, batch = Model(case), list(map(np.array, padded_rows(case)))
    assert model.loss(*batch).item() == model.loss(*batch).item()
    proa.random.seed(0)
    loss = proa.compile(lambda: model.train().loss(*batch))
    found = np.array([loss().item() for _ in range(400)])
    wanted = dropout_cases.expected("models/gpt2", "resid_pdrop")
    error = 4.5 * (1 / 400 + 1 / wanted["draws"]) ** 0.5
    assert found.mean() == pytest.approx(wanted["mean"], abs=error * wanted["deviation"])
    assert found.std() == pytest.approx(wanted["deviation"], rel=error / 2**0.5)
