"""Python functions as GRPO's rewards."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from commands import ROOT

import proa

ROWS = [dict(prompt=f"Say {number}.", level=number) for number in range(4)]
PLACES = pytest.mark.parametrize(
    "place",
    [{}, dict(nproc=2), dict(callbacks=[lambda line, model: None])],
    ids=["command", "ranks", "here"],
)


def train(folder, reward_funcs, **keys):
    usual = dict(model_name_or_path=ROOT / "examples/demo/tiny", continue_training=False)
    usual |= dict(fine_tuning="full", train_dataset=ROWS, output_dir=folder, logging_steps=1)
    usual |= dict(num_generations=4, max_completion_length=6, max_steps=3, random_shuffle=False)
    usual |= dict(per_device_train_batch_size=8 // keys.get("nproc", 1), learning_rate=1e-3)
    return proa.train(reward_funcs=reward_funcs, **usual | keys)


def first_id(completion_ids, **columns):
    return np.array([ids[0] for ids in completion_ids]) / 256


@PLACES
def test_functions_get_trls_arguments(place, tmp_path):
    calls = []

    def level(prompts, completions, completion_ids, level, **others):
        calls.append((threading.current_thread(), prompts, completions, completion_ids, level))
        return level

    async def odd(level):
        await asyncio.sleep(0)
        return [10 if each % 2 else None for each in level]

    keys = dict(reward_pattern="^", max_steps=2, **place)
    history = train(tmp_path, [level, "regex", odd], **keys)
    assert [line["reward"] for line in history] == pytest.approx([0.5 + 1 + 5, 2.5 + 1 + 5])
    for thread, prompts, completions, ids, levels in calls:
        assert thread is threading.main_thread()
        assert prompts == [f"Say {number}." for number in levels]
        assert [type(text) for text in completions] == [str] * len(ids)
    assert sum(len(call[1]) for call in calls) == 16


def test_a_column_that_some_rows_lack_gives_none(tmp_path):
    rows = [*ROWS[:3], ROWS[3] | dict(bonus=4)]
    history = train(
        tmp_path, [lambda bonus: bonus, "regex"], train_dataset=rows, reward_pattern="^"
    )
    assert [line["reward"] for line in history[:2]] == [1, 3]


def test_a_conversation_gives_messages(tmp_path):
    rows = [dict(prompt=[dict(role="user", content=row["prompt"])]) for row in ROWS]
    seen = []

    def note(prompts, completions):
        seen.extend(zip(prompts, completions, strict=True))
        return [0] * len(prompts)

    train(tmp_path, note, train_dataset=rows, max_steps=1)
    assert seen[0][0] == rows[0]["prompt"]
    assert {(len(reply), reply[0]["role"]) for _, reply in seen} == {(1, "assistant")}


@PLACES
def test_an_exception_is_the_cause_and_the_run_resumes(place, tmp_path):
    is_broken = True

    def fragile(level, **arguments):
        if is_broken and 3 in level:
            raise KeyError("no such level")
        return first_id(**arguments)

    with pytest.raises(RuntimeError, match=r"train_dataset\[3\].*KeyError.*checkpoint-1") as raised:
        train(tmp_path / "run", [fragile], **place)
    assert isinstance(raised.value.__cause__, KeyError)
    is_broken = False
    resumed, whole = (train(tmp_path / name, [fragile], **place) for name in ("run", "whole"))
    for key in ("reward", "grad_norm"):
        assert [line[key] for line in resumed] == [line[key] for line in whole[1:]]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda level: [0.0 if each == 0 else np.nan for each in level], r"dataset\[1\].*finite"),
        (lambda level: [1], "1 scores for 8"),
        (lambda level: 1.0, "for each completion"),
    ],
)
def test_a_reward_that_is_no_number_stops_the_run(reward, message, tmp_path):
    with pytest.raises(RuntimeError, match=message):
        train(tmp_path, [reward])


@pytest.mark.parametrize("is_main", [True, False])
def test_a_slow_function_times_out(is_main, tmp_path):
    def run():
        train(tmp_path, [lambda: time.sleep(600)], reward_timeout=0.05)

    with pytest.raises(RuntimeError, match="reward_timeout") as raised:
        run() if is_main else ThreadPoolExecutor().submit(run).result()
    assert isinstance(raised.value.__cause__, TimeoutError)


def test_a_callback_generates_with_the_runs_weights(tmp_path):
    replies = []

    def ask(line, model):
        replies.append(model.generate(["Say 1."], max_new_tokens=5, temperature=0))

    train(tmp_path, [first_id], callbacks=[ask])
    found = proa.predict(tmp_path, ["Say 1."], max_new_tokens=5, temperature=0)
    assert replies[-1] == [found[0]["text"]]
