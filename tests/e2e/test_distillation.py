"""Stage KD, against TRL's divergences."""

import shutil

import numpy as np
import pytest
import task_cases
import vision_cases
from commands import (
    GPU,
    copy,
    edit_json,
    edit_tensors,
    eval_loss,
    metrics,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    write_rows,
)
from model_cases import FIXTURES, expected
from sampling_cases import CLASSIFIERS, KD_CASES, check_result, kd_recipe
from tiny_chat import TINY, memorize, small_model


def check_run(name, folder, **changes):
    succeed("train", **kd_recipe(name, folder) | changes)
    check_result("kd", name, folder / "run")


@pytest.mark.parametrize("name", [*KD_CASES, *CLASSIFIERS])
def test_losses_and_weights(name, tmp_path):
    check_run(name, tmp_path)


@pytest.mark.parametrize("name", ["reverse", "own_samples", "bert"])
@pytest.mark.parametrize(
    "strategy",
    [
        dict(micro_batch_tokens=1),
        dict(recompute=True),
        dict(device=GPU),
        dict(nproc=2, per_device_train_batch_size=2, sharding="stage2"),
    ],
    ids=str,
)
def test_the_strategy_changes_nothing(name, strategy, tmp_path):
    check_run(name, tmp_path, **strategy)


def test_many_labels_take_several_chunks(tmp_path):
    keys = kd_recipe("reverse", tmp_path) | dict(per_device_train_batch_size=80, max_steps=1)
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(keys["train_dataset_path"].read_text().splitlines(True)[:4] * 20))
    succeed("train", **keys | dict(train_dataset_path=rows, micro_batch_tokens=1024))
    (line,) = metrics(tmp_path / "run")
    wanted = read_json(FIXTURES.parent / "sampling/kd.json")["reverse"]
    assert line["trained_tokens"] > 4 * 128
    assert line["loss"] == pytest.approx(wanted["loss"][0], rel=1e-4)
    assert line["grad_norm"] == pytest.approx(wanted["grad_norm"][0], rel=1e-4)


def test_all_the_logits_are_never_held(tmp_path):
    keys = kd_recipe("forward", tmp_path) | dict(train_dataset_path="", fine_tuning="lora")
    vocabulary, tokens = 100_000, 16_384
    for model in ("model_name_or_path", "teacher_model_name_or_path"):
        edit_json(keys[model] / "config.json", vocab_size=vocabulary)
    (plan,) = printed(
        "plan",
        **keys | dict(max_seq_len=2048, per_device_train_batch_size=8, micro_batch_tokens=tokens),
    )
    assert plan["memory"]["activations"] < 4 * vocabulary * tokens / 2


def test_the_plan_counts_the_weights_that_a_quantized_student_does_not_share(tmp_path):
    model = memorize(small_model(tmp_path), max_steps=1)

    def planned(**keys):
        return printed("plan", model_name_or_path=model, **keys)[0]["memory"]["weights"]

    own = dict(stage="KD", teacher_model_name_or_path=model)
    assert planned(**own) == planned()
    projections = sum(value.nbytes for name, value in weights(model).items() if "_proj." in name)
    quantized = dict(weight_quantize_algo="nf4")
    assert planned(**own | quantized) == planned(**quantized) + projections


def test_a_model_agrees_with_itself_and_reports_its_labels_loss(tmp_path):
    model = FIXTURES / "llama"
    keys = dict(
        stage="KD", teacher_model_name_or_path=model, eval_dataset_path=model / "rows.jsonl"
    )
    (scored,) = printed("eval", model_name_or_path=model, **keys)
    assert scored["eval_loss"] == pytest.approx(0, abs=1e-6)
    assert scored["eval_label_loss"] == pytest.approx(expected(model)["loss"], rel=1e-4)
    assert len(printed("eval", "--rows", model_name_or_path=model, **keys)) == 10


def test_resuming_draws_the_same_steps_and_samples(tmp_path):
    keys = dict(lmbda=0.5, top_k=0, sft_loss_ratio=0.2, max_steps=8, save_steps=3)
    succeed("train", **kd_recipe("own_samples", tmp_path, "whole") | keys)
    assert {"label_loss" in line for line in metrics(tmp_path / "whole")} == {False, True}
    keys["resume_from_checkpoint"] = tmp_path / "whole/checkpoint-3"
    succeed("train", **kd_recipe("own_samples", tmp_path, "rest") | keys)
    np.testing.assert_equal(weights(tmp_path / "rest"), weights(tmp_path / "whole"))


def test_another_teacher_is_another_run(tmp_path):
    keys = kd_recipe("forward", tmp_path)
    succeed("train", **keys)
    keys["teacher_model_name_or_path"] = FIXTURES / "gpt2"
    assert "teacher" in refusal("train", **keys)


def test_a_teacher_with_another_vocabulary_is_refused(tmp_path):
    keys = kd_recipe("forward", tmp_path)
    assert "another vocabulary" in refusal("train", **keys | dict(teacher_model_name_or_path=TINY))
    tokenizer = keys["teacher_model_name_or_path"] / "tokenizer.json"
    model = read_json(tokenizer)["model"]
    edit_json(tokenizer, model=model | dict(vocab=model["vocab"] | dict(a=1, b=0)))
    assert 'has "b" for the id 0, and the student "a"' in refusal("train", **keys)
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_a_teacher_reads_token_types_that_its_student_lacks(tmp_path):
    teacher = task_cases.FIXTURES / "bert"
    losses = []
    for name in ("bert", "distilbert"):
        student = copy(task_cases.FIXTURES / name, tmp_path)
        shutil.copy(teacher / "tokenizer.json", student)
        # Without a head, both students find all classes equally likely.
        head = {key: 0 * value for key, value in weights(student).items() if "classifier" in key}
        edit_tensors(student / "model.safetensors", head)
        keys = dict(stage="KD", teacher_model_name_or_path=teacher)
        losses.append(eval_loss(student, teacher / "rows.jsonl", **keys))
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)


@pytest.mark.parametrize(
    ("student", "rows"),
    [
        (task_cases.FIXTURES / "vit", task_cases.FIXTURES / "vit/rows.jsonl"),
        (vision_cases.FIXTURES / "qwen3_vl", vision_cases.FIXTURES / "rows.jsonl"),
    ],
    ids=["classifier", "tower"],
)
def test_a_teacher_that_scales_pixels_otherwise_is_refused(student, rows, tmp_path):
    teacher = copy(student, tmp_path)
    keys = dict(stage="KD", teacher_model_name_or_path=teacher)
    assert eval_loss(student, rows, **keys) == pytest.approx(0, abs=1e-6)
    edit_json(teacher / "preprocessor_config.json", image_std=[0.1, 0.2, 0.3])
    assert "another form" in refusal(
        "eval", model_name_or_path=student, eval_dataset_path=rows, **keys
    )


@pytest.mark.parametrize("split", ["train", "eval"])
def test_a_row_beyond_the_teachers_positions_is_refused_before_any_step(split, tmp_path):
    rows = write_rows(tmp_path / "long.jsonl", [dict(input_ids=[1] * 42)])
    keys = kd_recipe("reverse", tmp_path) | {f"{split}_dataset_path": rows}
    assert "has 40 positions, but a row may take 41" in refusal("train", **keys)


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("forward", dict(teacher_model_name_or_path=""), "is not set"),
        ("forward", dict(beta=2), "reverse KL"),
        ("forward", dict(lmbda=0.5, train_on_prompt=True), "no prompt to sample from"),
        ("forward", dict(stage="SFT"), "set stage=KD"),
        ("forward", dict(nproc=2, tensor_model_parallel_size=2), "only data ranks"),
        ("bert", dict(teacher_model_name_or_path=FIXTURES / "llama"), "has no head for"),
        ("bert", dict(lmbda=0.5), "only a language model"),
    ],
)
def test_what_cannot_be_distilled_is_refused(name, changes, cause, tmp_path):
    assert cause in refusal("train", **kd_recipe(name, tmp_path) | changes)
