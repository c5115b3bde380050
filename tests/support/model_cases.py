"""Small models and runs, and how Proa's results are compared with those of transformers.

A case's folder holds a model, an `adapter` for it, `rows.jsonl`, and what is `expected`.
"""

import zlib

import numpy as np
import tensor_files
from commands import ROOT, copy, edit_json, eval_loss, metrics, printed, read_json, succeed, weights
from family_configs import CONFIGS as CONFIGS

FIXTURES = ROOT / "tests/fixtures/models"
TOLERANCE = 1e-4

PROMPT, REPLY_LENGTH = ' !"#$', 20  # The prompt's bytes are within the vocabulary.
LONGER_PROMPT = 4 * PROMPT  # Its reply passes the end of phi3_long's original context.

# Ten rows in batches of four: an epoch has three steps, and the last is short.
ROW_LENGTHS = [31, 2, 7, 8, 9, 3, 22, 6, 17, 12]
STEPS = dict(per_device_train_batch_size=4, max_steps=5, random_shuffle=False, logging_steps=1)
STEPS |= dict(router_aux_loss_coef=0)
# Some biases have no true gradient, and a smaller epsilon would turn its rounding into steps.
ADAMW = dict(optim="adamw", learning_rate=0.02, adam_epsilon=1e-4, adam_beta2=0.95)
ADAMW |= dict(weight_decay=0.3, warmup_steps=2, max_grad_norm=0.5, lr_scheduler_type="cosine")
SGD = dict(optim="sgd", learning_rate=0.1, weight_decay=0.1, max_grad_norm=0)
SGD |= dict(warmup_steps=0, lr_scheduler_type="linear")
RUNS = {
    f"{tuning}_{keys['optim']}": STEPS | keys | dict(fine_tuning=tuning)
    for tuning in ("full", "lora")
    for keys in (ADAMW, SGD)
}

# Runs with side losses, and the cases that have each.
BALANCE = RUNS["full_sgd"] | dict(router_aux_loss_coef=0.3, moe_router_bias_update_rate=0.05)
PREDICT = BALANCE | dict(mtp_loss_scaling_factor=0.4)
SIDE_RUNS = {
    "balance": (BALANCE | dict(moe_router_bias_update_rate=0), ["qwen3_moe"]),
    "indexer": (BALANCE | dict(dsa_indexer_loss_coeff=0.5), ["deepseek_v32", "deepseek_v4"]),
    "predict_1": (PREDICT | dict(num_nextn_predict_layers=1), ["deepseek_v3", "deepseek_v32"]),
    "predict_2": (PREDICT | dict(num_nextn_predict_layers=2), ["glm4_moe"]),
    "predict_only": (
        PREDICT | dict(num_nextn_predict_layers=1, train_mtp_only=True),
        ["deepseek_v3"],
    ),
}


def runs_of(name):
    return RUNS | {run: keys for run, (keys, cases) in SIDE_RUNS.items() if name in cases}


ALL_RUNS = [(name, run) for name in CONFIGS for run in runs_of(name)]


def recipe(case, name, output):
    settings = RUNS[name] if name in RUNS else SIDE_RUNS[name][0]
    keys = dict(model_name_or_path=case, train_dataset_path=case / "rows.jsonl", output_dir=output)
    if settings["fine_tuning"] == "lora":
        keys["lora_path"] = case / "adapter"
    return settings | keys


def expected(case):
    return read_json(case / "expected/figures.json")


def assert_close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, rtol=TOLERANCE)


def sketch(tensors):
    """A few random projections of each tensor. The root mean square of a difference between two
    sketches estimates the norm of that between the tensors."""

    def project(name):
        normal = np.random.RandomState(zlib.crc32(name.encode())).standard_normal
        # A hash's 60-bit multipliers would drown the rest in their rounding.
        values = tensors[name] % 61 if tensors[name].dtype == np.int64 else tensors[name]
        return normal((4, values.size)) @ values.astype(float).ravel()

    return np.array([project(name) for name in sorted(tensors)])


def sketches_of(run, start, end):
    """What check_result needs of a run's weights."""
    changes = [np.linalg.norm(end[key] - start[key]) for key in sorted(end)]
    return {run: sketch(end), f"{run}.change": np.array(changes, "<f4")}


def assert_same_sketch(actual, wanted, changes):
    assert len(actual) == len(wanted)
    errors = np.sqrt(np.mean((sketch(actual) - wanted) ** 2, axis=1))
    for name, error, change in zip(sorted(actual), errors, changes, strict=True):
        # A float32 weight cannot show a change more finely than its last bit.
        # A key's bias has no true gradient, so only rounding decides whether it changes.
        may_move = change or name.endswith(("key.bias", "k_proj.bias"))
        last_bit = np.linalg.norm(actual[name]) * np.finfo("f4").eps if may_move else 1e-12
        assert error <= TOLERANCE * change + last_bit, name


def check_result(case, name, output):
    lines = metrics(output)
    for key, values in expected(case)[name].items():
        assert_close([line[key] for line in lines], values)
    wanted = tensor_files.load(case / "expected/weights.safetensors")
    assert_same_sketch(weights(output), wanted[name], wanted[f"{name}.change"])


def check_run(case, name, output, **changes):
    result = succeed("train", **recipe(case, name, output) | changes)
    check_result(case, name, output)
    return result


def check_generation(case, folder, *options):
    case = copy(case, folder)
    (case / "tokenizer.json").symlink_to(ROOT / "examples/demo/tiny/tokenizer.json")
    if "ple_layer_ids" not in read_json(case / "config.json"):  # N-grams need their end token.
        edit_json(case / "config.json", eos_token_id=None)
    [reply] = printed(
        "generate", case, "--prompt", PROMPT, "--max-new-tokens", REPLY_LENGTH, *options
    )
    assert reply["ids"] == expected(case)["reply"]


def check_losses(case):
    rows, wanted = case / "rows.jsonl", expected(case)
    assert_close(eval_loss(case, rows), wanted["loss"])
    assert_close(eval_loss(case, rows, lora_path=case / "adapter"), wanted["adapted_loss"])
