"""Preference runs on the models of model_cases, all from one file of pairs."""

import tensor_files
from commands import metrics, read_json, succeed, weights
from model_cases import FIXTURES, RUNS, assert_same_sketch
from numpy.testing import assert_allclose

FOLDER = FIXTURES.parent / "preferences"
PAIRS = FOLDER / "pairs.jsonl"

# Of the prompt and the two replies. Batches of four make two steps of an epoch, the second short.
PAIR_LENGTHS = [(12, 9, 3), (1, 1, 2), (2, 14, 11), (20, 2, 9), (6, 5, 5), (9, 1, 12), (4, 3, 1)]

FULL = RUNS["full_sgd"] | dict(stage="DPO", max_steps=4, learning_rate=0.02, beta=0.5)
LORA = FULL | dict(fine_tuning="lora")
LOSSES = ["hinge", "ipo", "simpo", "dpop", "kto_pair", "sppo_hard", "nca_pair", "or", "orpo"]
# Windows, learned positions, experts, latents; then three that cannot share a prompt.
FAMILIES = ["qwen2", "gpt2", "gpt_oss", "deepseek_v3", "qwen3_next", "deepseek_v32", "deepseek_v4"]
FAMILIES += ["gemma2", "gemma4_text", "gemma4_experts", "ministral3", "lfm2", "qwen4_text"]
CASES = {
    "sigmoid": ("qwen2", LORA),
    "smoothed": (
        "qwen2",
        LORA | dict(label_smoothing=0.2, pref_loss_ratio=0.7, sft_loss_ratio=0.3),
    ),
    "reference_free": ("qwen2", LORA | dict(reference_free=True)),
    **{loss: ("qwen2", LORA | dict(loss_type=loss, dpop_lambda=5)) for loss in LOSSES},
    **{family: (family, FULL) for family in FAMILIES},
}


def recipe(name, output):
    family, keys = CASES[name]
    paths = dict(model_name_or_path=FIXTURES / family, train_dataset_path=PAIRS, output_dir=output)
    if keys["fine_tuning"] == "lora":
        paths["lora_path"] = FIXTURES / family / "adapter"
    return keys | paths


def check_result(name, output):
    lines = metrics(output)
    for key, values in read_json(FOLDER / "figures.json")[name].items():
        # A reward is a difference of two float32 sums of up to 50, so its error is absolute.
        slack = 2e-5 if key.startswith("rewards/") else 0
        assert_allclose([line[key] for line in lines], values, rtol=1e-4, atol=slack, err_msg=key)
    wanted = tensor_files.load(FOLDER / "weights.safetensors")
    assert_same_sketch(weights(output), wanted[name], wanted[f"{name}.change"])


def check_run(name, output, **changes):
    succeed("train", **recipe(name, output) | changes)
    check_result(name, output)
