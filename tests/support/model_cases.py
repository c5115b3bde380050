"""Small models and runs, and how Proa's results are compared with those of transformers.

A case's folder holds a model, an `adapter` for it, `rows.jsonl`, and what is `expected`.
"""

import numpy as np
import tensor_files
from commands import ROOT, eval_loss, metrics, read_json, succeed, weights

FIXTURES = ROOT / "tests/fixtures/models"
TOLERANCE = 1e-4
VOCABULARY = 37

LLAMA = dict(
    model_type="llama",
    vocab_size=VOCABULARY,
    hidden_size=18,
    intermediate_size=23,
    num_hidden_layers=2,
    num_attention_heads=3,
    num_key_value_heads=1,
    max_position_embeddings=1024,
    rms_norm_eps=1e-3,
)
WIDE_HEADS = LLAMA | dict(head_dim=12, num_hidden_layers=1)
GPT2 = dict(model_type="gpt2", vocab_size=VOCABULARY, n_embd=15, n_head=3, n_layer=2, n_inner=23)
GPT2 |= dict(n_positions=40, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
GPT2 |= dict(bos_token_id=0, eos_token_id=0)
LLAMA3 = dict(factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, rope_type="llama3")
YARN = dict(factor=4.0, rope_type="yarn", original_max_position_embeddings=256)

CONFIGS = {
    "llama": LLAMA | dict(attention_bias=True, mlp_bias=True),
    "llama_tied": LLAMA | dict(tie_word_embeddings=True, hidden_act="gelu"),
    "llama3": WIDE_HEADS
    | dict(rope_theta=500.0, rope_scaling=LLAMA3 | dict(original_max_position_embeddings=64)),
    "linear": WIDE_HEADS | dict(rope_theta=300.0, rope_scaling=dict(type="linear", factor=2.5)),
    "yarn": WIDE_HEADS | dict(rope_parameters=YARN | dict(rope_theta=700.0)),
    "qwen2": LLAMA
    | dict(model_type="qwen2", use_sliding_window=True, sliding_window=7, max_window_layers=1),
    "qwen3": LLAMA
    | dict(model_type="qwen3", head_dim=6, num_attention_heads=4, num_key_value_heads=2),
    "gpt2": GPT2,
    "gpt2_bare": GPT2 | dict(scale_attn_by_inverse_layer_idx=True, activation_function="relu"),
}

# Ten rows in batches of four: an epoch has three steps, and the last is short.
ROW_LENGTHS = [31, 2, 7, 8, 9, 3, 22, 6, 17, 12]
STEPS = dict(per_device_train_batch_size=4, max_steps=5, random_shuffle=False, logging_steps=1)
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


def recipe(case, name, output):
    keys = dict(model_name_or_path=case, train_dataset_path=case / "rows.jsonl", output_dir=output)
    if RUNS[name]["fine_tuning"] == "lora":
        keys["lora_path"] = case / "adapter"
    return RUNS[name] | keys


def expected(case):
    return read_json(case / "expected/figures.json")


def assert_close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, rtol=TOLERANCE)


def assert_same_changes(start, actual, wanted):
    assert actual.keys() == wanted.keys()
    for name, tensor in wanted.items():
        change = np.linalg.norm(tensor - start[name])
        assert np.linalg.norm(actual[name] - tensor) <= TOLERANCE * change, name


def check_result(case, name, output):
    lines = metrics(output)
    for key, values in expected(case)[name].items():
        assert_close([line[key] for line in lines], values)
    start = weights(case / "adapter" if RUNS[name]["fine_tuning"] == "lora" else case)
    wanted = tensor_files.load(case / f"expected/{name}.safetensors")
    assert_same_changes(start, weights(output), wanted)


def check_run(case, name, output, **changes):
    result = succeed("train", **recipe(case, name, output) | changes)
    check_result(case, name, output)
    return result


def check_losses(case):
    rows, wanted = case / "rows.jsonl", expected(case)
    assert_close(eval_loss(case, rows), wanted["loss"])
    assert_close(eval_loss(case, rows, lora_path=case / "adapter"), wanted["adapted_loss"])
