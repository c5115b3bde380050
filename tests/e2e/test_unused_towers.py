"""A job without images keeps a multimodal checkpoint's tower as it is, and never needs it."""

import numpy as np
import pytest
from commands import (
    copy,
    edit_json,
    edit_tensors,
    printed,
    read_json,
    refusal,
    succeed,
    weights,
    weights_file,
    write_rows,
)
from vision_cases import FIXTURES

FAMILIES = ["gemma3", "gemma4", "mistral3", "qwen3_5"]


def tower_of(folder):
    return {
        name: each
        for name, each in weights(folder).items()
        if "language_model" not in name and not name.startswith(("lm_head", "score"))
    }


@pytest.mark.parametrize("tuning", ["full", "lora"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_opens_and_has_its_tower(family, tuning, tmp_path):
    rows = write_rows(
        tmp_path / "rows.jsonl", [dict(text=text, label=text[0]) for text in ("ab", "ba", "aa")]
    )
    keys = dict(model_name_or_path=FIXTURES / family, train_dataset_path=rows, max_steps=1)
    succeed("train", **keys, fine_tuning=tuning, output_dir=tmp_path / "run")
    succeed("export", model_name_or_path=tmp_path / "run", export_path=tmp_path / "out")
    found, wanted = (printed("predict", tmp_path / name, "ab")[0] for name in ("out", "run"))
    assert (found["label"], found["score"]) == (
        wanted["label"],
        pytest.approx(wanted["score"], 1e-4),
    )
    assert tower_of(FIXTURES / family)
    np.testing.assert_equal(tower_of(tmp_path / "out"), tower_of(FIXTURES / family))


def test_a_setting_for_images_stops_only_those(tmp_path):
    model = copy(FIXTURES / "gemma3", tmp_path)
    edit_json(model / "preprocessor_config.json", do_pan_and_scan=True)
    options = ["--prompt", "ab", "--max-new-tokens", 3]
    assert (
        printed("generate", model, *options)[0]["ids"]
        == printed("generate", FIXTURES / "gemma3", *options)[0]["ids"]
    )
    assert "do_pan_and_scan" in refusal(
        "generate", model, *options, "--image", FIXTURES / "tall.jpg"
    )


def test_bounds_may_be_infinite(tmp_path):
    model = copy(FIXTURES / "gemma4", tmp_path)
    name = next(name for name in weights(model) if name.endswith("input_max"))
    edit_tensors(weights_file(model), {name: np.array(np.inf, "f4")})
    succeed("export", model_name_or_path=model, export_path=tmp_path / "out")
    assert weights(tmp_path / "out")[name] == np.inf


def test_a_quantized_export_names_the_tower_as_transformers_does(tmp_path):
    model = copy(FIXTURES / "mistral3", tmp_path)
    text = read_json(model / "config.json")["text_config"]
    edit_json(model / "config.json", text_config=text | dict(intermediate_size=32))
    mlps = {
        name: each
        for name, each in weights(model).items()
        if "language_model" in name and ".mlp." in name
    }
    edit_tensors(
        weights_file(model),
        {
            name: np.resize(each, (len(each), 32) if "down" in name else (32, each.shape[1]))
            for name, each in mlps.items()
        },
    )
    succeed(
        "export",
        model_name_or_path=model,
        export_path=tmp_path / "out",
        quant_type="weight_only_int8",
    )
    kept = read_json(tmp_path / "out/config.json")["quantization_config"]["ignore"]
    assert "model.vision_tower.transformer.layers.0.attention.q_proj" in kept
