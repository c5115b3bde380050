"""Reward models and KTO, against TRL."""

import json
import shutil

import numpy as np
import pytest
from commands import (
    GPU,
    copy,
    edit_json,
    metrics,
    parse_lines,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    write_rows,
)
from judged_cases import CASES, FIXTURES, FOLDER, TINY, check_run, recipe
from layouts import laid_out
from tiny_chat import END, memorize, small_model

PAIRS = TINY.parent / "preferences.jsonl"
SOME = ["rm-tokens", "rm-encoder-lora", "kto-lora", "kto-cut"]


def rows_in(name):
    return parse_lines((FOLDER / f"{name}.jsonl").read_text())


def shown(stage, rows, folder, **keys):
    file = write_rows(folder / "rows.jsonl", rows)
    return printed("data", TINY, stage=stage, train_dataset_path=file, **keys)


def turn(role, content):
    return dict(role=role, content=content)


def scores(model, rows, folder):
    return [
        row["score"] for row in printed("predict", model, write_rows(folder / "in.jsonl", rows))
    ]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return memorize(small_model(tmp_path_factory.mktemp("base")), max_steps=5)


@pytest.mark.parametrize("name", CASES)
def test_losses_metrics_and_weights(name, tmp_path):
    check_run(name, tmp_path)


@pytest.mark.parametrize("name", SOME)
@pytest.mark.parametrize(
    "strategy",
    [
        dict(micro_batch_tokens=1),
        dict(micro_batch_tokens=4096, recompute=True),
        dict(per_device_train_batch_size=1, gradient_accumulation_steps=4),
        laid_out("data", rows=4),
        laid_out("zero3", rows=4),
    ],
    ids=str,
)
def test_the_cut_and_the_ranks_change_nothing(name, strategy, tmp_path):
    check_run(name, tmp_path, **strategy)


@pytest.mark.parametrize(("name", "layout"), [("kto-cut", "pipeline"), ("kto-lora", "context")])
def test_kto_on_a_split_model(name, layout, tmp_path):
    check_run(name, tmp_path, **laid_out(layout, rows=4))


@pytest.mark.parametrize("name", ["rm-tokens", "kto-lora"])
def test_on_a_gpu(name, tmp_path):
    check_run(name, tmp_path, device=GPU)


@pytest.mark.parametrize("name", ["rm-chats", "kto-lora", "kto-cut"])
@pytest.mark.parametrize(("steps", "stop"), [(2, 1), (5, 3)])
def test_resuming_repeats_the_run(name, steps, stop, tmp_path):
    keys = recipe(name, tmp_path / "whole") | dict(
        max_steps=steps, save_steps=1, random_shuffle=True
    )
    keys["eval_dataset_path"] = keys["train_dataset_path"]
    succeed("train", **keys)
    rest = dict(
        output_dir=tmp_path / "rest", resume_from_checkpoint=tmp_path / f"whole/checkpoint-{stop}"
    )
    succeed("train", **keys | rest)
    np.testing.assert_equal(weights(tmp_path / "rest"), weights(tmp_path / "whole"))
    assert metrics(tmp_path / "rest", "eval_loss") == metrics(tmp_path / "whole", "eval_loss")


@pytest.mark.parametrize(("name", "change"), [("rm-tokens", "margin"), ("kto-lora", "label")])
def test_other_judgements_are_another_run(name, change, tmp_path):
    rows = rows_in(CASES[name][1])
    keys = recipe(name, tmp_path / "run") | dict(
        train_dataset_path=write_rows(tmp_path / "rows.jsonl", rows)
    )
    succeed("train", **keys)
    write_rows(tmp_path / "rows.jsonl", [row | {change: 1} for row in rows])
    assert "data" in refusal("train", **keys)


def test_kto_evaluates_as_it_would_train(tmp_path):
    """A step on all the rows has the loss of the evaluation before it, as does proa eval."""
    keys = recipe("kto-lora", tmp_path) | dict(
        lora_path="", per_device_train_batch_size=7, learning_rate=1
    )
    keys |= dict(
        eval_dataset_path=keys["train_dataset_path"], evaluation_strategy="steps", eval_steps=1
    )
    succeed("train", **keys)
    evaluations = metrics(tmp_path, "eval_loss")
    assert evaluations[-2]["eval_kl"] > 0
    for name in ("loss", "kl", "rewards/margins"):
        assert metrics(tmp_path)[-1][name] == pytest.approx(
            evaluations[-2][f"eval_{name}"], abs=2e-5
        )
    assert printed("eval", tmp_path)[0]["eval_loss"] == pytest.approx(
        evaluations[-1]["eval_loss"], 1e-4
    )


def test_kto_rows_of_each_peer_mean_the_same(tmp_path):
    question, good, bad = turn("user", "Hi"), turn("assistant", "Yes"), turn("assistant", "No")
    marked = [(good, True), (bad, False)]
    plain = [dict(messages=[question, reply]) for reply, _ in marked]
    wanted = [
        row | dict(label=label)
        for row, (_, label) in zip(shown("SFT", plain, tmp_path), marked, strict=True)
    ]
    for rows in (
        [dict(prompt=[question], completion=[reply], label=label) for reply, label in marked],
        [dict(messages=[question, reply], label=int(label)) for reply, label in marked],
        [dict(instruction="Hi", output=reply["content"], kto_tag=label) for reply, label in marked],
        [dict(prompt=[question], chosen=[good], rejected=[bad])],
    ):
        assert shown("KTO", rows, tmp_path) == wanted
    table = tmp_path / "rows.csv"
    table.write_text("Feedback\n\nQuestion;Answer;Thumb\nHi;Yes;TRUE\n\nHi;No;False\n")
    assert (
        printed("data", TINY, stage="KTO", train_dataset_path=table, columns="label:Thumb")
        == wanted
    )


def test_a_mark_is_for_the_last_reply(tmp_path):
    rows = [dict(messages=[turn("user", "a"), turn("assistant", "b")] * 2, label=False)]
    [row] = shown("KTO", rows, tmp_path)
    assert [label for label in row["labels"] if label >= 0] == [ord("b"), END]


def test_reward_pairs_need_no_prompt(tmp_path):
    table = tmp_path / "pairs.csv"
    table.write_text("ID;Chosen;Rejected;Margin\n1;ab;c;0,5\n")
    [row] = printed("data", TINY, stage="RM", train_dataset_path=table)
    assert (row["input_ids"], row["rejected_input_ids"], row["margin"]) == (
        [97, 98, END],
        [99, END],
        0.5,
    )


@pytest.mark.parametrize(
    ("stage", "row", "message"),
    [
        (
            "KTO",
            dict(prompt="a", completion="b"),
            "label is missing; expected true for a good reply",
        ),
        ("KTO", dict(prompt="a", completion="b", label=3), "label is 3"),
        ("RM", dict(prompt="a", chosen="b", rejected="c", margin="much"), "margin is"),
        ("RM", dict(ask="Which one?", chosen="b", rejected="c"), "the row has no prompt"),
        ("RM", dict(prompt=None, chosen="b", rejected="c"), "the row has no prompt"),
        ("RM", dict(chosen="b", rejected="b"), "no row is left"),
    ],
)
def test_bad_rows_are_named(stage, row, message, tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", [row])
    assert message in refusal("data", TINY, stage=stage, train_dataset_path=file)


def test_bad_settings_are_refused(base, tmp_path):
    kto, rm = recipe("kto-lora", tmp_path / "out"), recipe("rm-tokens", tmp_path / "out")
    assert "has only one" in refusal("train", **kto | dict(per_device_train_batch_size=1))
    assert "sft_loss_ratio" in refusal("train", **kto, pref_ftx=0.1)
    assert "metrics" in refusal("train", **rm, metrics="bleu")
    assert "train it first" in refusal("eval", base, stage="RM", eval_dataset_path=PAIRS)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("dataset: pairs\nstage: rm", ["stage: RM"]),
        (
            "dataset: marked\nstage: kto\npref_beta: 0.2\n"
            "kto_chosen_weight: 1.5\nkto_rejected_weight: 3",
            ["stage: KTO", "beta: 0.2", "desirable_weight: 1.5", "undesirable_weight: 3"],
        ),
        (f"dataset_name: {PAIRS}\nloss_type: kto\nbeta: 0.2", ["stage: KTO", "beta: 0.2"]),
        (f"dataset_name: {PAIRS}\nuse_peft: true\nlora_task_type: SEQ_CLS", ["stage: RM"]),
    ],
)
def test_the_recipes_of_llama_factory_and_trl(text, wanted, base, tmp_path):
    asked = [{"from": "human", "value": "a"}]
    good, bad = ({"from": "gpt", "value": value} for value in "bc")
    write_rows(tmp_path / "pairs.jsonl", [dict(conversations=asked, chosen=good, rejected=bad)])
    write_rows(
        tmp_path / "marked.jsonl",
        [dict(conversations=[*asked, good], ok=ok) for ok in (True, False)],
    )
    info = dict(pairs=dict(ranking=True), marked=dict(columns=dict(kto_tag="ok")))
    for name, entry in info.items():
        entry |= dict(file_name=f"{name}.jsonl", formatting="sharegpt")
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    (tmp_path / "recipe.yaml").write_text(f"model_name_or_path: {base}\n{text}\n")
    keys = dict(dataset_dir=tmp_path, output_dir=tmp_path / "out", max_steps=1, logging_steps=1)
    succeed("train", tmp_path / "recipe.yaml", **keys)
    lines = (tmp_path / "out/recipe.yaml").read_text().splitlines()
    assert set(wanted) <= {line.removesuffix(".0") for line in lines}
    assert metrics(tmp_path / "out")[0]["grad_norm"] > 0


def test_predict_gives_the_rewards_of_trl(tmp_path):
    model, wanted = (
        copy(FIXTURES / "tasks/qwen3-regression", tmp_path),
        read_json(FOLDER / "rewards.json"),
    )
    for name in ("tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(TINY / name, model)
    edit_json(model / "config.json", problem_type=None)  # As TRL saves it.
    chats = [
        dict(messages=row["prompt"] + row["chosen"], label=False) for row in rows_in("chat_pairs")
    ]
    texts = [dict(prompt=row["prompt"], completion=row["chosen"]) for row in rows_in("text_pairs")]
    pairs = [dict(text=row["prompt"], text_pair=row["completion"]) for row in texts]
    for folder, rows, name in [
        (model, chats, "rm-chats"),
        (model, texts, "rm-texts"),
        (FIXTURES / "tasks/roberta", texts, "rm-encoder"),
        (FIXTURES / "tasks/roberta", pairs, "rm-encoder"),
    ]:
        assert scores(folder, rows, tmp_path) == pytest.approx(wanted[name], abs=1e-4)


@pytest.mark.parametrize("method", ["lora", "full"])
@pytest.mark.parametrize("kind", ["decoder", "encoder"])
def test_a_new_reward_model_learns_and_predicts_as_it_was_trained(kind, method, base, tmp_path):
    rows = rows_in("chat_pairs")
    model = base if kind == "decoder" else FIXTURES / "tasks/bert"
    keys = dict(
        train_dataset_path=FOLDER / "chat_pairs.jsonl",
        eval_dataset_path=FOLDER / "chat_pairs.jsonl",
    )
    keys |= dict(stage="RM", fine_tuning=method, max_steps=150, learning_rate=0.01)
    succeed("train", model_name_or_path=model, output_dir=tmp_path / "out", **keys)
    [last] = metrics(tmp_path / "out", "eval_loss")
    assert last["eval_accuracy"] == 1
    assert printed("eval", tmp_path / "out")[0]["eval_margin"] == pytest.approx(
        last["eval_margin"], 1e-4
    )
    a, b = (
        np.array(
            scores(
                tmp_path / "out",
                [dict(messages=row["prompt"] + row[side]) for row in rows],
                tmp_path,
            )
        )
        for side in ("chosen", "rejected")
    )
    assert (a - b).mean() == pytest.approx(last["eval_margin"], 1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_an_encoder_keeps_one_prompt_for_both_cut_sides(seed, tmp_path):
    random = np.random.default_rng(seed)
    words = dict(prompt="calm ", chosen="late ", rejected="crew ")
    rows = [{key: word * random.integers(1, 20) for key, word in words.items()} for _ in range(20)]
    keys = dict(stage="RM", max_seq_len=24, truncation_strategy="right")
    keys["train_dataset_path"] = write_rows(tmp_path / "rows.jsonl", rows)
    found = printed("data", FIXTURES / "tasks/bert", **keys)
    assert len(found) == len(rows)
    for row in found:
        a, b = row["input_ids"], row["rejected_input_ids"]
        end = a.index(a[-1]) + 1
        assert a[:end] == b[:end] and a[-1] == b[-1] and end + 1 < min(len(a), len(b))
        assert max(len(a), len(b)) <= 24


def test_grpo_takes_its_rewards_from_a_reward_model(base, tmp_path):
    judge = FIXTURES / "tasks/roberta"
    keys = dict(stage="GRPO", reward_funcs=judge, num_generations=2, max_completion_length=6)
    keys |= dict(per_device_train_batch_size=2, max_steps=1, logging_steps=1, top_k=1)
    prompts = write_rows(tmp_path / "prompts.jsonl", [dict(messages=[turn("user", "a")])])
    succeed(
        "train",
        model_name_or_path=base,
        train_dataset_path=prompts,
        output_dir=tmp_path / "out",
        **keys,
    )
    [reply] = printed("generate", base, "--prompt", "a", "--temperature", 0, "--max-new-tokens", 6)
    [wanted] = scores(judge, [dict(text="a", text_pair=reply["text"])], tmp_path)
    assert metrics(tmp_path / "out")[0]["reward"] == pytest.approx(wanted, 1e-4)


def test_a_reward_model_is_pruned_by_its_own_loss(tmp_path):
    keys = dict(stage="RM", train_dataset_path=FOLDER / "token_pairs.jsonl")
    model = FIXTURES / "tasks/qwen3-regression"
    [report] = printed("prune", model, keep_layers=0.5, keep_mlp=0.5, export_path=tmp_path, **keys)
    for folder, when in [(model, "before"), (tmp_path, "after")]:
        [line] = printed("eval", folder, stage="RM", eval_dataset_path=keys["train_dataset_path"])
        assert report[when]["loss"] == pytest.approx(line["eval_loss"], 1e-4)
