"""Models that see, live against transformers, PEFT, Pillow and the makers' chat templates."""

from pathlib import Path

import numpy as np
import pytest
import torch
import trl
from commands import copy, edit_json, eval_loss, printed, refusal, succeed, write_rows
from model_cases import TOLERANCE, assert_close
from PIL import Image
from reference_vision import encode, load, mean_loss, rows_for, run_reference, write_case
from tokenizers import Tokenizer, models
from vision_cases import (
    CONFIGS,
    FIXTURES,
    LETTERS,
    PREPROCESSORS,
    RUNS,
    SPECIAL,
    check_generation,
    check_losses,
    check_run,
    exchange,
    on_ranks,
    recipe,
)

ROWS = FIXTURES / "rows.jsonl"


@pytest.fixture(scope="module", params=CONFIGS)
def case(request, tmp_path_factory):
    return write_case(tmp_path_factory.mktemp("vision") / request.param, request.param, seed=101)


def test_losses_and_replies(case):
    check_losses(case)
    check_generation(case)


@pytest.mark.parametrize("run", RUNS)
def test_transformers_loads_the_result_and_has_the_same_weights(case, run, tmp_path):
    check_run(case, run, tmp_path)
    before = load(case, case / "adapter" if run == "lora" else None).state_dict()
    ours = (load(case, tmp_path) if run == "lora" else load(tmp_path)).state_dict()
    for name, theirs in run_reference(case, run)[2].state_dict().items():
        if not theirs.is_floating_point():
            assert ours[name].equal(theirs)
            continue
        last_bit = theirs.norm() * torch.finfo().eps
        assert (ours[name] - theirs).norm() <= TOLERANCE * (theirs - before[name]).norm() + last_bit


@pytest.mark.parametrize("layout", ["zero3", "sequence", "pipeline", "data_tensor_pipeline"])
def test_parallel_layouts(case, layout, tmp_path):
    check_run(case, "full", tmp_path, **on_ranks(layout))


def test_on_opencl(case, tmp_path):
    check_run(case, "full", tmp_path, device="opencl", micro_batch_tokens=512)
    check_generation(case, device="opencl")


@pytest.mark.parametrize("keys", [dict(fine_tuning="lora"), dict(continue_training=False)], ids=str)
def test_transformers_loads_what_proa_starts_itself(case, keys, tmp_path):
    succeed("train", **recipe(case, "full", tmp_path) | keys)
    model = load(case, tmp_path) if "fine_tuning" in keys else load(tmp_path)
    assert_close(eval_loss(tmp_path, ROWS), mean_loss(model, rows_for(tmp_path)).item())


@pytest.mark.parametrize("as_published", [True, False])
def test_a_checkpoint_as_transformers_saves_it(case, as_published, tmp_path):
    saved = copy(case, tmp_path)
    load(case).save_pretrained(saved, save_original_format=as_published)
    if case.name == "ernie4_5_vl_moe" and not as_published:  # Its routers' biases lie apart.
        assert "moe_statics" in refusal("eval", model_name_or_path=saved, eval_dataset_path=ROWS)
    else:
        check_losses(saved)


def test_mistral3_with_ministral3_as_its_decoder(monkeypatch, tmp_path):
    rope = dict(rope_type="yarn", factor=4.0, rope_theta=900.0, llama_4_scaling_beta=0.7)
    rope |= dict(original_max_position_embeddings=8)
    text = dict(model_type="ministral3", head_dim=8, rope_parameters=rope)
    config = CONFIGS["mistral3"] | dict(tie_word_embeddings=True)
    monkeypatch.setitem(
        CONFIGS, "mistral3", config | dict(text_config=config["text_config"] | text)
    )
    case = write_case(tmp_path / "mistral3", "mistral3", seed=102)
    check_losses(case)
    check_generation(case)


def test_photographs_at_the_makers_sizes(case, tmp_path):
    model, random = copy(case, tmp_path), np.random.default_rng(0)
    limits = dict(shortest_edge=3136, longest_edge=20000)
    changes = dict(size=limits, min_pixels=None, max_pixels=None)
    if case.name in PREPROCESSORS:
        changes = {} if case.name.startswith("gemma") else dict(size=dict(longest_edge=40))
    edit_json(model / "preprocessor_config.json", **changes)
    for index, size in enumerate([(1600, 1200), (333, 2011), (40, 31), (2000, 90)]):
        path = tmp_path / f"{index}.{['jpg', 'webp', 'png'][index % 3]}"
        Image.fromarray(random.integers(0, 256, (30, 30, 3), "u1")).resize(size).save(path)
        row = dict(messages=exchange("<image>?", "a photograph"), images=[str(path)])
        wanted = mean_loss(load(model), [encode(model, row["messages"], row["images"])])
        assert_close(eval_loss(model, write_rows(tmp_path / "row.jsonl", [row])), wanted.item())


@pytest.mark.parametrize("name", ["qwen2_5_vl", "qwen3_vl"])
def test_the_makers_templates(name, tmp_path):
    model = copy(FIXTURES / name, tmp_path)
    template = Path(trl.__file__).parent / f"chat_templates/{name}.jinja"
    (model / "chat_template.jinja").write_text(template.read_text())
    known = {token: id for id, token in enumerate([*LETTERS, *SPECIAL])}
    tokenizer = Tokenizer(models.BPE(known, [], unk_token="?"))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(model / "tokenizer.json"))
    found = printed("data", model_name_or_path=model, train_dataset_path=ROWS)
    for ours, (inputs, labels) in zip(found, rows_for(model), strict=True):
        assert ours["input_ids"] == inputs["input_ids"][0].tolist()
        assert ours["labels"] == labels.tolist()
