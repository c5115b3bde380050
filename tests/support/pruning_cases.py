"""Prunings of the models of model_cases and task_cases."""

from commands import ROOT, printed

FIXTURES = ROOT / "tests/fixtures"
EXPECTED = FIXTURES / "pruning.json"

# The model's folder, the keys, and what a layer then has: a count of units and one of groups.
CASES = {
    "llama": (
        "models/llama",
        dict(keep_heads=0.67, keep_mlp=0.6),
        dict(heads=(2, 1), channels=(14, 1)),
    ),
    "llama-adapter": (
        "models/llama/adapter",
        dict(keep_layers=0.5, keep_mlp=0.3),
        dict(channels=(7, 1)),
    ),
    "qwen2": ("models/qwen2", dict(keep_layers=0.5, keep_heads=0.67), dict(heads=(2, 1))),
    "qwen3": ("models/qwen3", dict(keep_heads=0.5), dict(heads=(2, 2))),
    "qwen3-group": ("models/qwen3", dict(keep_heads=0.25), dict(heads=(1, 1))),
    "gpt2": ("models/gpt2/adapter", dict(keep_layers=0.5, keep_mlp=0.5), dict(channels=(12, 1))),
    "phi3": ("models/phi3", dict(keep_mlp=0.6), dict(channels=(4, 1))),
    "gemma3": ("models/gemma3", dict(keep_layers=0.5, keep_heads=0.5), dict(heads=(1, 1))),
    "ernie4_5_moe": ("models/ernie4_5_moe", dict(keep_experts=0.75), dict(experts=(3, 1))),
    "qwen2_moe": (
        "models/qwen2_moe",
        dict(keep_experts=0.5, keep_mlp=0.6),
        dict(experts=(2, 1), channels=(4, 1)),
    ),
    "qwen3_moe": ("models/qwen3_moe/adapter", dict(keep_experts=0.75), dict(experts=(3, 1))),
    "qwen3_next": (
        "models/qwen3_next",
        dict(keep_heads=0.5, keep_experts=0.75),
        dict(heads=(1, 1), experts=(3, 1)),
    ),
    "glm4_moe": ("models/glm4_moe", dict(keep_experts=0.75), dict(experts=(3, 1))),
    "gpt_oss": (
        "models/gpt_oss/adapter",
        dict(keep_heads=0.5, keep_experts=0.75),
        dict(heads=(1, 1), experts=(3, 1)),
    ),
    "deepseek_v3": (
        "models/deepseek_v3",
        dict(keep_layers=0.5, keep_heads=0.5),
        dict(heads=(1, 1)),
    ),
    "deepseek_v3_fp8": ("models/deepseek_v3_fp8", dict(keep_mlp=0.5), dict(channels=(4, 1))),
    "deepseek_v4": ("models/deepseek_v4", dict(keep_layers=0.67), {}),
    "smollm3": ("models/smollm3", dict(keep_layers=0.5, keep_mlp=0.6), dict(channels=(4, 1))),
    "mixtral": ("models/mixtral", dict(keep_experts=0.75), dict(experts=(3, 1))),
    "qwen3_5": (
        "models/qwen3_5_text",
        dict(keep_heads=0.5, keep_mlp=0.6),
        dict(heads=(1, 1), channels=(4, 1)),
    ),
    "bert": ("tasks/bert", dict(keep_layers=0.5, keep_mlp=0.5), dict(channels=(10, 1))),
    "distilbert": ("tasks/distilbert/adapter", dict(keep_mlp=0.3), dict(channels=(6, 1))),
    "xlm-roberta": ("tasks/xlm-roberta", dict(keep_layers=0.5), {}),
    "llama-pairs": ("tasks/llama-pairs", dict(keep_heads=0.67), dict(heads=(2, 1))),
}


def folders_of(name):
    """The model's, and the adapter's or None."""
    folder = FIXTURES / CASES[name][0]
    return (folder.parent, folder) if folder.name == "adapter" else (folder, None)


def prune(model, output, **keys):
    """Prunes a model on its own rows.jsonl, and returns the report."""
    rows = dict(train_dataset_path=model / "rows.jsonl")
    return printed("prune", model_name_or_path=model, export_path=output, **rows | keys)[0]


def prune_case(name, output, **changes):
    model, adapter = folders_of(name)
    return prune(model, output, lora_path=adapter or "", **CASES[name][1] | changes)
