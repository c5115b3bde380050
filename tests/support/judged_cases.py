"""Runs of reward models and of KTO, on the models of task_cases and model_cases."""

import tensor_files
from commands import ROOT, metrics, read_json, succeed, weights
from model_cases import RUNS, assert_same_sketch
from numpy.testing import assert_allclose

FIXTURES = ROOT / "tests/fixtures"
FOLDER = FIXTURES / "judged"
TINY = ROOT / "examples/demo/tiny"

# Seven rows in batches of four make two steps of an epoch, the second short.
STEPS = RUNS["full_sgd"] | dict(max_steps=4, learning_rate=0.02)
RM = STEPS | dict(stage="RM")
KTO = STEPS | dict(stage="KTO", beta=0.5, learning_rate=0.1)
LORA = dict(fine_tuning="lora")
TEXT = dict(tokenizer_name_or_path=TINY)
CENTERED = dict(center_rewards_coefficient=0.3)

# The model, the file of rows, and the keys.
CASES = {
    "rm-tokens": ("tasks/qwen3-regression", "token_pairs", RM | CENTERED),
    "rm-chats": ("tasks/qwen3-regression", "chat_pairs", RM | TEXT | LORA),
    "rm-texts": ("tasks/qwen3-regression", "text_pairs", RM | TEXT),
    "rm-encoder": ("tasks/roberta", "text_pairs", RM | CENTERED),
    "rm-encoder-lora": ("tasks/roberta", "text_pairs", RM | LORA),
    "kto-lora": (
        "models/qwen2",
        "replies",
        KTO | LORA | dict(desirable_weight=1.4, undesirable_weight=0.6),
    ),
    "kto-cut": ("models/gpt2", "replies", KTO | dict(max_seq_len=24)),
    "kto-experts": ("models/gpt_oss", "replies", KTO),
    "kto-recurrent": ("models/qwen3_next", "replies", KTO),
}


def recipe(name, output):
    model, rows, keys = CASES[name]
    paths = dict(model_name_or_path=FIXTURES / model, train_dataset_path=FOLDER / f"{rows}.jsonl")
    if keys["fine_tuning"] == "lora":
        paths["lora_path"] = FIXTURES / model / "adapter"
    return keys | paths | dict(output_dir=output)


def check_run(name, output, **changes):
    succeed("train", **recipe(name, output) | changes)
    lines = metrics(output)
    for key, values in read_json(FOLDER / "figures.json")[name].items():
        # These are differences of float32 numbers of up to 50, so their error is absolute.
        slack = 0 if key in ("loss", "grad_norm", "learning_rate") else 2e-5
        assert_allclose([line[key] for line in lines], values, rtol=1e-4, atol=slack, err_msg=key)
    wanted = tensor_files.load(FOLDER / "weights.safetensors")
    assert_same_sketch(weights(output), wanted[name], wanted[f"{name}.change"])
