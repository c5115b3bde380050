"""LLaMA-Factory's own recipes, with only the model, data and step count overridden.

PROA_LLAMA_FACTORY names a folder that holds them, its dataset_info.json and its identity.json.
"""

import math
import os
import shutil
from pathlib import Path

import pytest
from commands import metrics, read_json, succeed, write_rows

FOLDER = Path(os.environ.get("PROA_LLAMA_FACTORY", "absent")).absolute()
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_demo_data(folder):
    """Rows under the names and in the formats that dataset_info.json gives its demo files."""
    folder.mkdir()
    for name in ("dataset_info.json", "identity.json"):
        shutil.copy(FOLDER / name, folder)
    rows = read_json(folder / "identity.json")[:16]
    write_rows(folder / "alpaca_en_demo.json", rows)
    write_rows(folder / "c4_demo.jsonl", [dict(text=row["output"]) for row in rows])
    pairs = [
        dict(
            conversations=[{"from": "human", "value": row["instruction"]}],
            chosen={"from": "gpt", "value": row["output"]},
            rejected={"from": "gpt", "value": "No."},
        )
        for row in rows
    ]
    write_rows(folder / "dpo_en_demo.json", pairs)


@pytest.mark.parametrize("recipe", sorted(FOLDER.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_recipe_runs(recipe, tmp_path):
    write_demo_data(tmp_path / "data")
    succeed("train", recipe, model_name_or_path=MODEL, max_steps=2, options=dict(cwd=tmp_path))
    [output] = (path.parent for path in tmp_path.glob("saves/*/*/*/metrics.jsonl"))
    last = metrics(output)[-1]
    assert last["step"] == 2 and last["grad_norm"] > 0
    # Warm-up starts at a rate of 0, so the second step still has the first's weights.
    assert "dpo" not in recipe.stem or last["loss"] == pytest.approx(math.log(2), abs=1e-2)
    assert (output / "adapter_config.json").exists() == ("lora" in recipe.stem)
