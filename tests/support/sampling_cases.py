"""GRPO and distillation on the models of model_cases and task_cases, and what TRL makes of them."""

import json
import shutil
import string

import task_cases
import tensor_files
from commands import edit_json, metrics, read_json, weights, write_rows
from model_cases import FIXTURES, RUNS, assert_same_sketch
from numpy.testing import assert_allclose

FOLDER = FIXTURES.parent / "sampling"
LETTERS = string.ascii_lowercase + string.digits
STOP_IDS = [36, 3, 10, 17, 24, 31]  # Several, so that random weights stop at many lengths.

# The first prompt is longer than a page of the cache, and one is a single token.
PROMPTS = ["thequickbrownfoxjumps", "a", "over12", "lazydogs", "x9", "pack5jugs"]
ROWS = [dict(prompt=prompt, completion=(prompt * 4)[::-1][:9]) for prompt in PROMPTS]

# Sampling from few tokens makes it most unlikely that another CPU's rounding changes a draw.
GRPO = RUNS["full_sgd"] | dict(stage="GRPO", max_steps=3, per_device_train_batch_size=8)
GRPO |= dict(num_generations=4, max_completion_length=7, top_k=4, log_completions=True)
GRPO |= dict(reward_funcs="regex,chrf", reward_pattern="[a-f]", reward_weights="1,0.5")
GRPO_LORA = GRPO | dict(fine_tuning="lora")
FAMILIES = [
    "qwen2",
    "gpt2",
    "gpt_oss",
    "deepseek_v3",
    "qwen3_next",
    "gemma4_text",
    "qwen4_text",
    "qwen3_5_text",
]
GRPO_CASES = {
    "dapo": ("llama", GRPO_LORA),
    "grpo": ("llama", GRPO_LORA | dict(loss_type="grpo", beta=0.3, temperature=0.7)),
    "dr_grpo": ("llama", GRPO | dict(loss_type="dr_grpo", scale_rewards="none")),
    "batch": (
        "llama",
        GRPO | dict(scale_rewards="batch", beta=0.5, use_bias_correction_kl=False),
    ),
    "masked": ("llama", GRPO | dict(mask_truncated_completions=True, max_completion_length=4)),
    "clipped": (
        "llama",
        GRPO | dict(num_iterations=3, max_steps=5, epsilon=0.05, epsilon_high=0.1, beta=0.1),
    ),
    "sparse": ("llama", GRPO | dict(reward_funcs="regex", reward_pattern="a", reward_weights=1)),
    **{family: (family, GRPO) for family in FAMILIES},
}

KD = RUNS["full_sgd"] | dict(stage="KD", max_steps=3)
KD_CASES = {
    "forward": ("llama", "qwen2", KD | dict(temperature=2)),
    "reverse": ("llama_tied", "gpt2", KD | dict(beta=1, sft_loss_ratio=0.4)),
    "mixed": ("qwen2", "qwen3_moe", KD | dict(beta=0.3, temperature=0.8, fine_tuning="lora")),
    "capped": ("gemma2", "gemma4_text", KD | dict(beta=0.5)),
    "own_samples": ("llama", "qwen2", KD | dict(beta=1, lmbda=1, top_k=1, max_completion_length=6)),
}
# Each is the teacher with its adapter, and the student without.
CLASSIFIERS = ["bert", "ernie", "roberta", "xlm-roberta", "qwen3-regression"]


def with_letters(family, folder):
    """A copy of a family's model, with a tokenizer that has a token for each letter and digit."""
    model = folder / family
    if model.exists():
        return model
    shutil.copytree(FIXTURES / family, model)
    vocabulary = {letter: index for index, letter in enumerate([*LETTERS, "</s>"])}
    flags = dict(single_word=False, lstrip=False, rstrip=False, normalized=False, special=True)
    tokenizer = dict(version="1.0", added_tokens=[dict(id=36, content="</s>") | flags])
    tokenizer |= dict(
        model=dict(type="BPE", vocab=vocabulary, merges=[]), decoder=dict(type="Fuse")
    )
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "tokenizer_config.json").write_text('{"eos_token": "</s>"}')
    (model / "generation_config.json").write_text(json.dumps(dict(eos_token_id=STOP_IDS)))
    edit_json(model / "config.json", eos_token_id=36)
    return model


def paths(model, keys, folder, output):
    found = dict(model_name_or_path=model, output_dir=folder / output)
    return (
        keys | found | (dict(lora_path=model / "adapter") if keys["fine_tuning"] == "lora" else {})
    )


def grpo_recipe(name, folder, output="run"):
    family, keys = GRPO_CASES[name]
    rows = write_rows(folder / "prompts.jsonl", ROWS)
    return paths(with_letters(family, folder), keys, folder, output) | dict(train_dataset_path=rows)


def kd_recipe(name, folder, output="run"):
    if name in CLASSIFIERS:
        case = task_cases.FIXTURES / name
        keys = task_cases.recipe(case, "full", folder / output)
        teacher = folder / "teacher"
        shutil.copytree(case / "adapter", teacher, dirs_exist_ok=True)
        edit_json(teacher / "adapter_config.json", base_model_name_or_path=str(case))
        return keys | dict(
            stage="KD", teacher_model_name_or_path=teacher, temperature=2, sft_loss_ratio=0.5
        )
    student, teacher, keys = KD_CASES[name]
    rows = FIXTURES / student / "rows.jsonl"
    return paths(with_letters(student, folder), keys, folder, output) | dict(
        teacher_model_name_or_path=with_letters(teacher, folder),
        train_dataset_path=write_rows(folder / "prompts.jsonl", ROWS) if "lmbda" in keys else rows,
    )


def completions_in(output):
    lines = metrics(output, "completions")
    return [[each["completion_ids"] for each in line["completions"]] for line in lines]


def check_result(kind, name, output):
    lines = metrics(output)
    figures = read_json(FOLDER / f"{kind}.json")[name]
    if kind == "grpo":
        assert completions_in(output) == figures.pop("completions")
    for key, values in figures.items():
        # A policy's loss is a sum of terms of about 1 that nearly cancel, so its error is absolute.
        assert_allclose([line[key] for line in lines], values, rtol=1e-4, atol=1e-6, err_msg=key)
    wanted = tensor_files.load(FOLDER / f"{kind}.safetensors")
    assert_same_sketch(weights(output), wanted[name], wanted[f"{name}.change"])
