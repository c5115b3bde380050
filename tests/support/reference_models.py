"""What transformers and PEFT compute for the cases of model_cases."""

import json

import numpy as np
import tensor_files
import torch
from commands import edit_json, parse_lines, write_rows
from model_cases import CONFIGS, ROW_LENGTHS, RUNS, VOCABULARY
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from transformers import AutoConfig, AutoModelForCausalLM, get_scheduler

LONG_CONTEXT = 700


def load(folder, adapter=None):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["mismatched_keys"], report
    return PeftModel.from_pretrained(model, adapter, is_trainable=True).eval() if adapter else model


def mean_loss(model, rows):
    total, count = 0, 0
    for row in rows:
        logits = model(torch.tensor([row["input_ids"]])).logits[0, :-1]
        labels = torch.tensor(row["labels"][1:])
        total += torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        count += (labels != -100).sum()
    return total / count


@torch.no_grad()
def score(model, rows):
    return mean_loss(model, rows).item()


def rows_in(case):
    return parse_lines((case / "rows.jsonl").read_text())


@torch.no_grad()
def randomize(model, random):
    for name, tensor in model.named_parameters():
        if tensor.requires_grad:
            is_scale = tensor.ndim == 1 and name.endswith("weight")
            tensor.copy_(torch.tensor(random.normal(float(is_scale), 0.2, tensor.shape)))


def stored_tensors(model, name):
    if isinstance(model, PeftModel):
        tensors = get_peft_model_state_dict(model, save_embedding_layers=False)
    else:
        prefix = "transformer." if name.endswith("_bare") else ""
        tensors = {key.removeprefix(prefix): value for key, value in model.named_parameters()}
    return {key: value.detach().numpy() for key, value in tensors.items()}


def train(model, rows, keys):
    trained = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    exempt = ("bias", "norm", "ln_")
    groups = [
        dict(params=[p], weight_decay=0 if any(s in name for s in exempt) else keys["weight_decay"])
        for name, p in trained
    ]
    if keys["optim"] == "sgd":
        optimizer = torch.optim.SGD(groups, keys["learning_rate"])
    else:
        betas = (0.9, keys["adam_beta2"])
        optimizer = torch.optim.AdamW(groups, keys["learning_rate"], betas, keys["adam_epsilon"])
    steps, size = keys["max_steps"], keys["per_device_train_batch_size"]
    schedule = get_scheduler(keys["lr_scheduler_type"], optimizer, keys["warmup_steps"], steps)
    batches = [rows[first : first + size] for first in range(0, len(rows), size)]
    figures = dict(loss=[], grad_norm=[], learning_rate=[])
    for step in range(steps):
        loss = mean_loss(model, batches[step % len(batches)])
        loss.backward()
        limit = keys["max_grad_norm"] or float("inf")
        norm = torch.nn.utils.clip_grad_norm_([p for _, p in trained], limit)
        figures["loss"].append(loss.item())
        figures["grad_norm"].append(norm.item())
        figures["learning_rate"].append(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return figures


def write_adapter(case, name, random):
    is_gpt2 = name.startswith("gpt2")
    targets = {"qwen2": ["q_proj", "v_proj", "down_proj"]}
    settings = LoraConfig(
        r=3,
        lora_alpha=5,
        use_rslora=name == "qwen3",
        target_modules=targets.get(name, "all-linear"),
        fan_in_fan_out=is_gpt2,
        task_type="CAUSAL_LM",
    )
    model = get_peft_model(load(case), settings)
    randomize(model, random)
    model.save_pretrained(case / "adapter")
    (case / "adapter/README.md").unlink()
    edit_json(case / "adapter/adapter_config.json", base_model_name_or_path=name)


@torch.no_grad()
def write_logits(case, random):
    """For every token of a short text, and for the last of that text repeated at length."""
    model = load(case)
    ids = random.integers(0, VOCABULARY, 25, dtype=np.int32)
    long_ids = np.resize(ids, min(LONG_CONTEXT, model.config.max_position_embeddings))
    logits = [model(torch.tensor(row[None]).long()).logits[0].numpy() for row in (ids, long_ids)]
    tensors = dict(ids=ids, logits=logits[0], long_ids=long_ids, long_logits=logits[1][-1])
    tensor_files.save(case / "expected/logits.safetensors", tensors)


def write_case(case, name, seed):
    random = np.random.default_rng(seed)
    (case / "expected").mkdir(parents=True)
    (case / "config.json").write_text(json.dumps(CONFIGS[name], indent=2) + "\n")
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(case))
    randomize(model, random)
    tensor_files.save(case / "model.safetensors", stored_tensors(model, name))
    rows = []
    for length in ROW_LENGTHS:
        ids = random.integers(0, VOCABULARY, length).tolist()
        labels = [-100 if i < length // 3 or i % 11 == 5 else ids[i] for i in range(length)]
        rows.append(dict(input_ids=ids, labels=labels))
    write_rows(case / "rows.jsonl", rows)
    write_adapter(case, name, random)
    write_logits(case, random)
    figures = dict(
        loss=score(load(case), rows), adapted_loss=score(load(case, case / "adapter"), rows)
    )
    for run, keys in RUNS.items():
        model = load(case, case / "adapter" if keys["fine_tuning"] == "lora" else None)
        figures[run] = train(model, rows, keys)
        tensor_files.save(case / f"expected/{run}.safetensors", stored_tensors(model, name))
    (case / "expected/figures.json").write_text(json.dumps(figures) + "\n")
    return case
