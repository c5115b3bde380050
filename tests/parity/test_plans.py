"""`proa plan` counts a full-size model's parameters as transformers does.

PROA_CONFIGS names a folder of folders that each hold a config.json. Without it, the sizes are
transformers' defaults for each family.
"""

import os
from pathlib import Path

import pytest
from commands import printed, read_json
from family_configs import CONFIGS
from reference_models import count_parameters
from transformers import AutoConfig

FAMILIES = sorted({config["model_type"] for config in CONFIGS.values()})
GIVEN = (
    Path(os.environ["PROA_CONFIGS"]).glob("*/config.json") if "PROA_CONFIGS" in os.environ else []
)

# transformers cannot build these from its own defaults.
INDEXER = dict(indexer_n_heads=4, indexer_kv_heads=1, indexer_head_dim=256, indexer_budget=2048)
NEEDED = dict.fromkeys(["glm4_moe", "ministral"], dict(head_dim=128))
NEEDED |= dict(qwen4_exp_text=INDEXER | dict(indexer_compress_ratio=4))


def check(folder):
    [plan] = printed("plan", model_name_or_path=folder, max_seq_len=16, max_memory=1)
    assert plan["parameters"] == count_parameters(folder)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_config_as_transformers_writes_it(family, tmp_path):
    AutoConfig.for_model(family, **NEEDED.get(family, {})).save_pretrained(tmp_path)
    check(tmp_path)


@pytest.mark.parametrize(
    "file",
    [file for file in sorted(GIVEN) if read_json(file)["model_type"] in FAMILIES],
    ids=lambda file: file.parent.name,
)
def test_a_published_config(file):
    check(file.parent)


@pytest.mark.parametrize(
    "name, devices", [("DeepSeek-V3", 128), ("DeepSeek-V4-Flash", 128), ("Qwen3-235B-A22B", 64)]
)
def test_a_large_model_gets_a_layout_that_fits(name, devices):
    folder = Path(os.environ.get("PROA_CONFIGS", "")) / name
    if not folder.exists():
        pytest.skip(f"PROA_CONFIGS has no {name}")
    keys = dict(nproc=devices, parallel="auto", device="cuda", max_memory="140GiB", bf16=True)
    [plan] = printed("plan", model_name_or_path=folder, fine_tuning="full", **keys)
    assert plan["fits"]
    assert plan["peak_memory"] * devices > 16 * count_parameters(folder)
    assert plan["layouts"][0]["peak_memory"] == pytest.approx(plan["peak_memory"], rel=0.15)
