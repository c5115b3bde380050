"""Writes tests/fixtures/adapters from PEFT."""

import json
import shutil
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import numpy as np
import tensor_files
import torch
from adapter_cases import ADAPTERS, CASES, IN_TURN, RUN, TRAINED, base_of, trained_part
from commands import edit_json, read_json
from model_cases import PROMPT, REPLY_LENGTH, sketches_of
from peft import LoraConfig, PeftModel, get_peft_model
from reference_files import stored_tensors
from reference_models import load, rows_in, score, train

GROWN = 39


def base_for(name):
    model = load(base_of(name))
    if name.endswith("grown"):
        model.resize_token_embeddings(GROWN, mean_resizing=False)
    return model


def write_single_experts(folder, settings, random):
    """As PEFT wrote it under transformers 4, when each projection of an expert was a module."""
    config = read_json(base_of(folder.name) / "config.json")
    base = tensor_files.load(base_of(folder.name) / "model.safetensors")
    assert config["model_type"] == "mixtral"
    settings.save_pretrained(folder)
    tensors = {}
    for key, weight in base.items():
        module = key.removesuffix(".weight")
        if module.split(".")[-1] in settings.target_modules:
            shapes = dict(A=(settings.r, weight.shape[1]), B=(weight.shape[0], settings.r))
            for factor, shape in shapes.items():
                values = random.normal(0, 0.2, shape).astype("<f4")
                tensors[f"base_model.model.{module}.lora_{factor}.weight"] = values
    assert any("block_sparse_moe.experts.1.w3" in key for key in tensors)
    tensor_files.save(folder / "adapter_model.safetensors", tensors)


@torch.no_grad()
def write_adapter(name, random):
    base, options = CASES[name]
    folder = ADAPTERS / name
    settings = LoraConfig(
        r=3, lora_alpha=5, task_type="CAUSAL_LM", fan_in_fan_out=base == "gpt2", **options
    )
    if name == "single_experts":
        write_single_experts(folder, settings, random)
    else:
        model = get_peft_model(base_for(name), settings)
        for tensor in model.parameters():
            if tensor.requires_grad:
                tensor += torch.tensor(random.normal(0, 0.15, tensor.shape))
        state = {key: value.clone().contiguous() for key, value in model.state_dict().items()}
        model.save_pretrained(folder, state_dict=state)
        (folder / "README.md").unlink()
    edit_json(folder / "adapter_config.json", base_model_name_or_path=base)


@torch.no_grad()
def reply_of(model):
    ids = [*PROMPT.encode()]
    for _ in range(REPLY_LENGTH):
        ids.append(model(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax().item())
    return ids[-REPLY_LENGTH:]


def trainer_adamw(model):
    """transformers' Trainer decays all of an adapter, DoRA's vectors too."""
    trained = [each for each in model.parameters() if each.requires_grad]
    betas = (0.9, RUN["adam_beta2"])
    return torch.optim.AdamW(
        trained, RUN["learning_rate"], betas, RUN["adam_epsilon"], RUN["weight_decay"]
    )


def train_and_score(model, rows):
    steps = train(model, rows, RUN, optimizer=trainer_adamw(model))
    return dict(steps=steps, trained_loss=score(model, rows))


def factors(model):
    return {key: value.copy() for key, value in trained_part(stored_tensors(model, "")).items()}


torch.set_num_threads(1)
torch.manual_seed(0)
shutil.rmtree(ADAPTERS, ignore_errors=True)
figures, sketches = {}, {}
for seed, name in enumerate(CASES):
    write_adapter(name, np.random.default_rng(seed))
    model = PeftModel.from_pretrained(base_for(name), ADAPTERS / name, is_trainable=True).eval()
    rows, start = rows_in(base_of(name)), factors(model)
    figures[name] = dict(loss=score(model, rows), reply=reply_of(model))
    if name in TRAINED:
        figures[name] |= train_and_score(model, rows)
        sketches |= sketches_of(name, start, factors(model))

rows = rows_in(base_of("pissa"))
settings = LoraConfig(r=3, lora_alpha=5, **CASES["pissa"][1])
figures["new_pissa"] = train_and_score(get_peft_model(base_for("pissa"), settings).eval(), rows)

model = base_for(IN_TURN[0])
for name in IN_TURN[:-1]:
    model = PeftModel.from_pretrained(model, ADAPTERS / name).merge_and_unload()
model = PeftModel.from_pretrained(model, ADAPTERS / IN_TURN[-1], is_trainable=True).eval()
figures["in_turn"] = dict(loss=score(model, rows), reply=reply_of(model))
figures["in_turn"] |= train_and_score(model, rows)

tensor_files.save(ADAPTERS / "weights.safetensors", sketches)
(ADAPTERS / "figures.json").write_text(json.dumps(figures) + "\n")
