"""Several ranks compute what one does, and send no more than their strategy needs."""

import functools

import model_cases
import numpy as np
import preference_cases
import pytest
from commands import metrics, refusal, succeed, weights, write_rows
from layouts import (
    CONTEXT,
    DENSE,
    EXPERT,
    LAYERS,
    PIPELINE,
    SGD,
    SPARSE,
    TENSOR,
    WIDTH,
    assert_same_run,
    laid_out,
    make_model,
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return functools.cache(lambda family: SGD | make_model(tmp_path_factory.mktemp(family), family))


def compare(keys, layout, folder):
    for name in ("one", layout):
        result = succeed("train", **keys, **laid_out(name), output_dir=folder / name)
    start = keys["model_name_or_path"] if keys["fine_tuning"] != "lora" else None
    assert_same_run(folder / layout, folder / "one", start)
    return result


ALONE = ["data", "zero1", "zero2", "zero3", "tensor", "sequence", "pipeline4", "interleaved"]
ALONE += ["context3", "data_tensor_pipeline"]
CASES = [(family, layout) for family in ("llama_tied", "qwen3_moe") for layout in ALONE]
CASES += [("qwen3_moe", "expert"), ("deepseek_v4", "expert"), ("deepseek_v4", "context")]
CASES += [(family, "tensor_pipeline") for family in DENSE + SPARSE]
CASES += [(family, "context") for family in ("gpt2", "mistral", "phi3_long", "gemma2", "lfm2")]
CASES += [("gemma4_text", layout) for layout in ("context", "pipeline4", "interleaved")]
CASES += [(family, "expert_context_tensor") for family in SPARSE]


@pytest.mark.parametrize(("family", "layout"), CASES)
def test_a_layout_gives_the_losses_and_weights_of_one_rank(family, layout, model, tmp_path):
    compare(model(family), layout, tmp_path)


def test_ranks_exchange_what_a_gpu_rounds_to_16_bits(model, tmp_path):
    keys = model("qwen3_moe") | dict(device="opencl", bf16=True, max_steps=1)
    for name in ("one", "sequence"):
        succeed("train", **keys, **laid_out(name), output_dir=tmp_path / name)
    for key in ("loss", "grad_norm"):
        found, wanted = (metrics(tmp_path / name)[0][key] for name in ("sequence", "one"))
        assert found == pytest.approx(wanted, rel=2**-6)


LORA = dict(fine_tuning="lora", learning_rate=0.5)
ADAM = dict(learning_rate=0.01, adam_epsilon=1e-3, weight_decay=0.1)
METHODS = {
    "lora": ("phi3", LORA | dict(lora_dropout=0.2, neftune=True), "data_tensor_pipeline"),
    "lora_on_experts": ("gpt_oss", LORA, "expert_context_tensor"),
    "lora_sharded": ("qwen2_moe", LORA, "expert_data"),
    "whole_tables": ("llama_tied", LORA | dict(additional_target="lm_head"), "tensor_pipeline"),
    "qlora": ("qwen2_moe", LORA | dict(weight_quantize_algo="nf4"), "expert_context_tensor"),
    "frozen_stage": ("llama", dict(fine_tuning="freeze", freeze_trainable_layers=1), "pipeline"),
    "adamw": ("qwen3", ADAM | dict(optim="adamw"), "zero1"),
    "muon": ("phi3", ADAM | dict(optim="muon"), "data_tensor_pipeline"),
    "recomputed": ("qwen3_moe", dict(recompute=True), "data_tensor_pipeline"),
    "recomputed_ring": ("glm4_moe", dict(recompute=True), "expert_context_tensor"),
    "predicting": (
        "deepseek_v32",
        dict(num_nextn_predict_layers=1, dsa_indexer_loss_coeff=0.5)
        | dict(moe_router_bias_update_rate=0.05),
        "data_tensor_pipeline",
    ),
    "from_scratch": ("gpt2", dict(continue_training=False), "data_tensor_pipeline"),
    "evaluated": ("qwen3_moe", dict(val_size=5, evaluation_strategy="epoch"), "interleaved"),
    "opencl": ("qwen3_moe", dict(device="opencl", max_steps=1), "expert"),
    "opencl_ring": ("mistral", dict(device="opencl", max_steps=1), "context"),
}


@pytest.mark.parametrize("name", METHODS)
def test_methods_combine_with_layouts(name, model, tmp_path):
    family, changes, layout = METHODS[name]
    compare(model(family) | changes, layout, tmp_path)


@pytest.mark.parametrize(
    ("case", "layout"),
    [("deepseek_v3_fp8", "expert_data"), ("gpt_oss_mxfp4", "zero3"), ("llama", "zero2")],
)
def test_ranks_match_transformers_on_stored_models(case, layout, tmp_path):
    keys = laid_out(layout, rows=4)
    model_cases.check_run(model_cases.FIXTURES / case, "lora_adamw", tmp_path, **keys)


@pytest.mark.parametrize(
    ("name", "layout"),
    [("sigmoid", "zero3"), ("kto_pair", "data"), ("qwen2", "context"), ("gpt2", "pipeline")],
)
def test_preferences_match_the_oracle(name, layout, tmp_path):
    succeed("train", **preference_cases.recipe(name, tmp_path) | laid_out(layout, rows=4))
    preference_cases.check_result(name, tmp_path)


def test_preferences_on_a_split_vocabulary_start_at_ln_2(model, tmp_path):
    keys = dict(stage="DPO", train_dataset_path=preference_cases.PAIRS, learning_rate=0.02)
    compare(model("qwen3") | keys, "data_tensor_pipeline", tmp_path)
    loss = metrics(tmp_path / "data_tensor_pipeline")[0]["loss"]
    np.testing.assert_allclose(loss, np.log(2), rtol=1e-5)


def test_a_rank_without_rows_changes_nothing(model, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [dict(input_ids=[1, 2, 3], labels=[1, 2, 3])])
    compare(model("qwen3_moe") | dict(train_dataset_path=rows), "expert_data", tmp_path)


def test_no_token_is_dropped_when_one_rank_has_all_the_busy_experts(tmp_path):
    keys = SGD | make_model(tmp_path, "qwen3_moe", num_experts_per_tok=1)
    rows = write_rows(tmp_path / "same.jsonl", [dict(input_ids=[5] * 33, labels=[5] * 33)] * 4)
    keys["train_dataset_path"] = rows
    succeed("train", **keys, **laid_out("one"), output_dir=tmp_path / "one")
    layout = laid_out(dict(nproc=4, **{EXPERT: 4}))
    log = succeed("train", **keys, **layout, output_dir=tmp_path / "four").stderr
    assert "room for 4 times its share" in log
    assert_same_run(tmp_path / "four", tmp_path / "one", keys["model_name_or_path"])


TOKENS, ROWS = 32, 4
STATES = TOKENS * WIDTH * 4  # The bytes between two layers, for a part.


def traffic(keys, layout, folder):
    """The calls and bytes of the first rank, in a step of four rows with a part for each."""
    row = dict(input_ids=list(range(TOKENS + 1)), labels=list(range(TOKENS + 1)))
    keys = keys | dict(train_dataset_path=write_rows(folder / "rows.jsonl", [row] * ROWS))
    succeed("train", **keys, **laid_out(layout, ROWS), profile=True, output_dir=folder / "out")
    line = metrics(folder / "out")[0]
    names = [key.removeprefix("calls/") for key in line if key.startswith("calls/")]
    return {name: (line[f"calls/{name}"], line[f"bytes/{name}"]) for name in names}


def weight_bytes(keys, having=""):
    return sum(
        t.nbytes for name, t in weights(keys["model_name_or_path"]).items() if having in name
    )


def wanted_traffic(layout, size, norms):
    """On two ranks a sum costs each its whole size, and a gather or a scatter half."""
    sums, norm = 4 * LAYERS + 2, (1, 4)  # Two for each sublayer, and one for each table.
    head = 2 * TOKENS * 4  # Two numbers for each token.
    keys = TOKENS // 2 * WIDTH // 2 * 4  # One rank's, with half as many heads as the queries.
    return {
        "data": {"data/all_reduce": (1, size)},
        "zero1": {"data/all_reduce": (1, size), "data/all_gather": (1, size // 2)},
        "zero2": {
            "data/reduce_scatter": (2, size),
            "data/all_reduce": norm,
            "data/all_gather": (1, size // 2),
        },
        "tensor": {
            "tensor/all_reduce": (ROWS * sums + 2, ROWS * sums * STATES + norms + 4),
            "tensor/all_gather": (ROWS, ROWS * head),
        },
        # The backward pass gathers each sublayer's input again rather than keep it.
        "sequence": {
            "tensor/reduce_scatter": (ROWS * sums, ROWS * sums * STATES // 2),
            "tensor/all_gather": (
                ROWS * (6 * LAYERS + 3),
                ROWS * ((6 * LAYERS + 2) * STATES // 2 + head),
            ),
            "tensor/all_reduce": (2, norms + 4),
        },
        "pipeline": {"pipeline/send": (ROWS, ROWS * STATES)},
        "interleaved": {"pipeline/send": (3 * ROWS, 3 * ROWS * STATES)},
        # Keys and values go on once in each pass, and their gradients go all the way round.
        "context": {
            "context/shift": (ROWS * LAYERS * 8, ROWS * LAYERS * 8 * keys),
            "context/all_reduce": (ROWS + 1, ROWS * 4 + size),
        },
    }[layout]


@pytest.mark.parametrize(
    "layout",
    ["data", "zero1", "zero2", "tensor", "sequence", "pipeline", "interleaved", "context"],
)
def test_a_strategy_sends_only_what_it_needs(layout, model, tmp_path):
    keys = model("mistral") | dict(optim="adamw")
    wanted = wanted_traffic(layout, weight_bytes(keys), weight_bytes(keys, "norm"))
    assert traffic(keys, layout, tmp_path) == wanted


def test_sharded_weights_are_gathered_once_for_each_pass(model, tmp_path):
    keys = model("mistral")
    size, parts = weight_bytes(keys), ROWS // 2
    sent = traffic(keys, "zero3", tmp_path)
    assert sent["data/reduce_scatter"] == (parts, parts * size // 2)
    # The embedding's gradient needs no weights.
    assert sent["data/all_gather"][1] == parts * (2 * size - weight_bytes(keys, "embed")) // 2


def test_rows_go_to_experts_and_weights_stay(model, tmp_path):
    keys, parts = model("qwen3_moe"), ROWS // 2
    sent = traffic(keys, "expert", tmp_path)
    # There and back in each pass, and the routers' weights with them.
    calls, size = sent["expert/all_to_all"]
    assert calls == parts * LAYERS * 6
    assert 0 < size <= parts * LAYERS * 2 * (4 * STATES + 2 * TOKENS * 4)
    assert sent["expert/all_gather"] == (parts * LAYERS, parts * LAYERS * 5 * 4)  # The offsets.
    dense = weight_bytes(keys) - weight_bytes(keys, "experts")
    assert sent["expert/all_reduce"] == (2, dense + 4)


@pytest.mark.parametrize(
    ("changes", "cause", "remedy"),
    [
        ({"nproc": 4, TENSOR: 4}, "does not divide the 2 key and value heads", f'"{TENSOR}=2"'),
        ({"nproc": 3, TENSOR: 2}, "does not divide the 3 rank(s)", '"nproc=4"'),
        ({"nproc": 8, PIPELINE: 8}, "8 stages, but the model has 4 layers", f'"{PIPELINE}=4"'),
        ({"nproc": 2, EXPERT: 2}, "the model has no experts", f'"{EXPERT}=1"'),
        ({CONTEXT: 2}, "does not divide the 1 rank(s)", '"nproc=2"'),
    ],
)
def test_a_layout_that_does_not_divide_is_refused_from_the_config(
    changes, cause, remedy, model, tmp_path
):
    config = model("mistral")["model_name_or_path"].parent / "config"
    message = refusal("train", model_name_or_path=config, output_dir=tmp_path / "out", **changes)
    assert cause in message and remedy in message
    assert list(tmp_path.iterdir()) == []
