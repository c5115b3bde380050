"""Models that see equal the stored results of transformers and PEFT, and learn."""

import json
import shutil

import numpy as np
import pytest
from commands import (
    copy,
    edit_json,
    eval_loss,
    metrics,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    write_rows,
)
from digit_images import render_digit
from layouts import LAYOUTS
from model_cases import assert_close, expected
from servers import serving
from vision_cases import (
    CONFIGS,
    FIXTURES,
    RUNS,
    check_losses,
    check_run,
    data_url,
    exchange,
    on_ranks,
    recipe,
    say,
)

QWEN = FIXTURES / "qwen3_vl"
ROWS = FIXTURES / "rows.jsonl"


@pytest.mark.parametrize("name", CONFIGS)
def test_losses(name):
    check_losses(FIXTURES / name)


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("name", CONFIGS)
def test_training(name, run, tmp_path):
    check_run(FIXTURES / name, run, tmp_path)


@pytest.mark.parametrize(
    "keys", [dict(micro_batch_tokens=16), dict(recompute_granularity="full")], ids=str
)
def test_how_a_step_is_run_changes_nothing(keys, tmp_path):
    check_run(QWEN, "full", tmp_path, **keys)


@pytest.mark.parametrize(
    ("name", "layout", "run"),
    [("qwen3_vl", layout, "full") for layout in ("data", "tensor", "pipeline", "tensor_pipeline")]
    + [("qwen3_vl", "pipeline", "dpo"), ("ernie4_5_vl_moe", "tensor", "lora")]
    + [(name, "tensor", "full") for name in ("idefics3", "gemma3", "gemma4", "mistral3")]
    + [("gemma3", "sequence", "full"), ("gemma3", "pipeline", "dpo")]
    + [("qwen3_vl", "data", "dpo"), ("ernie4_5_vl_moe", "expert", "full")],
)
def test_parallel_layouts(name, layout, run, tmp_path):
    check_run(FIXTURES / name, run, tmp_path, **on_ranks(layout))


def test_packed_examples_see_only_their_own_images(tmp_path):
    keys = dict(packing=True, max_seq_len=512, per_device_train_batch_size=1, max_steps=1)
    succeed("train", **recipe(QWEN, "full", tmp_path) | keys)
    assert_close(metrics(tmp_path)[0]["loss"], expected(QWEN)["loss"])


@pytest.mark.parametrize("name", ["qwen3_vl_moe", "ernie4_5_vl_moe"])
def test_a_merged_export_equals_the_model_with_its_adapter(name, tmp_path):
    case = FIXTURES / name
    succeed("export", model_name_or_path=case, lora_path=case / "adapter", export_path=tmp_path)
    assert_close(eval_loss(tmp_path, ROWS), expected(case)["adapted_loss"])


def test_a_frozen_part_gets_no_adapter(tmp_path):
    keys = recipe(QWEN, "full", tmp_path) | dict(fine_tuning="lora", freeze_config="freeze_vision")
    succeed("train", **keys)
    modules = {".".join(name.split(".")[3:5]) for name in weights(tmp_path)}
    assert modules == {"language_model.layers", "visual.merger", "visual.deepstack_merger_list"}
    assert "freeze_vision_tower was true" in refusal("train", **keys | dict(freeze_config=""))
    assert "frozen" in refusal("train", **keys | dict(lora_target="qkv"))
    assert '"freeze_all"' in refusal("train", **keys | dict(freeze_config="freeze_all"))


def test_resuming_is_exact(tmp_path):
    keys = dict(fine_tuning="lora", lora_dropout=0.2, optim="adamw", max_steps=4, save_steps=2)
    succeed("train", **recipe(QWEN, "full", tmp_path / "a") | keys)
    keys["resume_from_checkpoint"] = tmp_path / "a/checkpoint-2"
    succeed("train", **recipe(QWEN, "full", tmp_path / "b") | keys)
    np.testing.assert_equal(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_the_result_keeps_a_lower_limit_on_pixels(tmp_path):
    succeed("train", **recipe(QWEN, "lora", tmp_path) | dict(image_max_pixels=8 * 16))
    rows = printed("data", model_name_or_path=QWEN, lora_path=tmp_path, train_dataset_path=ROWS)
    assert rows[0]["images"] == [dict(start=4, width=3, height=2)]


def test_the_result_keeps_a_higher_least_size(tmp_path):
    case, out = copy(QWEN, tmp_path), tmp_path / "out"
    usual = printed("data", QWEN, train_dataset_path=ROWS)
    assert printed("data", QWEN, train_dataset_path=ROWS, image_min_pixels=16) == usual
    edit_json(case / "preprocessor_config.json", min_pixels=400)
    succeed("train", **recipe(QWEN, "lora", out) | dict(image_min_pixels=400))
    wanted = printed("data", case, train_dataset_path=ROWS)
    assert printed("data", out, train_dataset_path=ROWS) == wanted != usual


def test_the_settings_may_be_a_section_of_processor_config(tmp_path):
    case = copy(QWEN, tmp_path)
    settings = read_json(case / "preprocessor_config.json")
    (case / "preprocessor_config.json").unlink()
    keys = dict(model_name_or_path=case, eval_dataset_path=ROWS)
    assert "preprocessor_config.json is missing" in refusal("eval", **keys)
    (case / "processor_config.json").write_text(json.dumps(dict(image_processor=settings)))
    check_losses(case)
    edit_json(case / "processor_config.json", image_processor=settings | dict(patch_size=14))
    assert "image_processor.patch_size is 14" in refusal("eval", **keys)


# What the makers' own files have besides: in vision_config, and among the processor's settings.
PUBLISHED = {
    "qwen2_5_vl": (dict(in_chans=3, spatial_patch_size=2, tokens_per_second=2), {}),
    "paddleocr_vl": (dict(temporal_patch_size=2), dict(temporal_patch_size=1, resample=3)),
    "gemma3": (dict(model_type="siglip_vision_model"), dict(do_convert_rgb=None, resample=2)),
    "gemma4": (
        dict(rope_parameters=dict(rope_type="default", rope_theta=100), attention_bias=False),
        dict(do_normalize=False, image_mean=[0] * 3, image_std=[1] * 3, image_seq_length=70),
    ),
    "mistral3": (
        dict(rope_parameters=dict(rope_type="default", rope_theta=1e4), head_dim=8),
        dict(patch_size=dict(height=2, width=2), crop_size=None, do_center_crop=None),
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_makers_spellings(name, tmp_path):
    case, (tower, settings) = copy(FIXTURES / name, tmp_path), PUBLISHED[name]
    edit_json(case / "config.json", vision_config=CONFIGS[name]["vision_config"] | tower)
    edit_json(case / "preprocessor_config.json", **settings)
    check_losses(case)


@pytest.mark.parametrize(
    ("name", "pixels", "saved"),
    [("idefics3", 100, dict(longest_edge=9)), ("mistral3", 150, dict(longest_edge=12))],
)
def test_a_limit_on_pixels_becomes_one_on_the_longer_side(name, pixels, saved, tmp_path):
    succeed("train", **recipe(FIXTURES / name, "full", tmp_path), image_max_pixels=pixels)
    assert read_json(tmp_path / "preprocessor_config.json")["size"] == saved
    wanted = printed("data", FIXTURES / name, train_dataset_path=ROWS, image_max_pixels=pixels)
    assert printed("data", tmp_path, train_dataset_path=ROWS) == wanted
    assert printed("data", FIXTURES / name, train_dataset_path=ROWS) != wanted


@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_a_job_on_text_leaves_an_optional_tower_alone(tuning, tmp_path):
    case, output = FIXTURES / "gemma3", tmp_path / "out"
    rows = write_rows(tmp_path / "rows.jsonl", [dict(messages=exchange("<image>", "svg"))] * 4)
    keys = dict(train_dataset_path=rows, fine_tuning=tuning, weight_decay=0.5)
    succeed("train", **recipe(case, "full", output) | keys)
    before = weights(case)
    changed = [k for k, v in weights(output).items() if not np.array_equal(v, before.get(k))]
    assert changed and all("language_model" in name for name in changed)
    assert eval_loss(output, ROWS) != eval_loss(case, ROWS)  # It still sees.


@pytest.mark.parametrize(
    ("command", "keys", "cause"),
    [
        ("train", LAYOUTS["context"], "context_parallel_size is not implemented"),
        ("train", dict(fp8=True), "fp8 is not implemented"),
        ("export", dict(export_format="gguf"), "Proa writes GGUF for"),
        ("export", dict(quant_type="weight_only_int8"), "quantizing a vision-language model"),
    ],
)
def test_what_is_not_implemented_is_refused(command, keys, cause, tmp_path):
    place = {"output_dir" if command == "train" else "export_path": tmp_path / "out"}
    assert cause in refusal(
        command, model_name_or_path=FIXTURES / "ernie4_5_vl_moe", **keys, **place
    )


def test_images_rule_out_context_parallelism_beside_an_optional_tower(tmp_path):
    keys = recipe(FIXTURES / "mistral3", "full", tmp_path) | on_ranks("context")
    assert "context_parallel_size is not implemented" in refusal("train", **keys)


def test_a_small_model_learns_to_read_digits(tmp_path):
    random, model = np.random.default_rng(0), tmp_path / "model"
    shutil.copytree(QWEN, model, ignore=shutil.ignore_patterns("*.safetensors"))
    tower = CONFIGS["qwen3_vl"]["vision_config"] | dict(hidden_size=32, intermediate_size=64)
    tower |= dict(patch_size=4, depth=2, deepstack_visual_indexes=[0], initializer_range=0.1)
    edit_json(model / "config.json", vision_config=tower, initializer_range=0.1)
    edit_json(model / "preprocessor_config.json", patch_size=4, min_pixels=1, max_pixels=1024)
    rows = []
    for index in range(3100):
        render_digit(index % 10, random, tmp_path / f"{index}.png")
        rows.append(dict(messages=exchange("<image>", str(index % 10)), images=[f"{index}.png"]))
    succeed(
        "train",
        model_name_or_path=model,
        train_dataset_path=write_rows(tmp_path / "rows.jsonl", rows[100:]),
        output_dir=tmp_path / "tuned",
        continue_training=False,
        fine_tuning="full",
        learning_rate=3e-3,
        warmup_steps=20,
        per_device_train_batch_size=16,
        num_train_epochs=4,
    )
    right = 0
    with serving(tmp_path / "tuned") as server:
        for index in range(100):
            image = dict(type="image_url", image_url=dict(url=data_url(tmp_path / f"{index}.png")))
            body = dict(messages=[say("user", [image])], max_tokens=4)
            reply = server.ask("/v1/chat/completions", body)[1]["choices"][0]["message"]
            right += reply["content"] == str(index % 10)
    assert right >= 95
