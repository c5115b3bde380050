"""What transformers and PEFT compute for the cases of model_cases."""

import json

import numpy as np
import tensor_files
import torch
from commands import edit_json, parse_lines, write_rows
from family_configs import CONFIGS, VOCABULARY
from model_cases import LONGER_PROMPT, PROMPT, REPLY_LENGTH, ROW_LENGTHS, RUNS, runs_of, sketches_of
from peft import LoraConfig, PeftModel, get_peft_model
from reference_files import quantized, stored_tensors, with_predictors
from reference_objective import Objective
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    FineGrainedFP8Config,
    Mxfp4Config,
    get_scheduler,
)
from transformers.modeling_layers import MtpModel

PLAIN = dict(dtype=torch.float32, attn_implementation="eager", experts_implementation="eager")
LONG_CONTEXT = 700


def load(folder, adapter=None):
    options = dict(PLAIN)
    if settings := getattr(AutoConfig.from_pretrained(folder), "quantization_config", None):
        method = Mxfp4Config if settings["quant_method"] == "mxfp4" else FineGrainedFP8Config
        options["quantization_config"] = method(dequantize=True)
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True, **options
    )
    model.float()
    assert not report["missing_keys"] and not report["mismatched_keys"], report
    return PeftModel.from_pretrained(model, adapter, is_trainable=True).eval() if adapter else model


def count_parameters(folder):
    """Of the part that reads and writes text."""
    with torch.device("meta"):
        config = AutoConfig.from_pretrained(folder).get_text_config()
        return AutoModelForCausalLM.from_config(config).num_parameters()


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
            center = tensor[0].item() if is_scale else 0  # Some norms scale by 1 + their weight.
            tensor.copy_(torch.tensor(random.normal(center, 0.2, tensor.shape)))


@torch.no_grad()
def randomize_routing(model, random):
    for name, tensor in model.state_dict().items():
        if name.endswith("e_score_correction_bias"):
            tensor.copy_(torch.tensor(random.normal(0, 0.1, tensor.shape)))
        if name.endswith("layer_scalar"):
            tensor.fill_(random.uniform(0.6, 1.4))
        if name.endswith("tid2eid"):
            scores = random.random((len(tensor), model.config.n_routed_experts))
            tensor.copy_(torch.tensor(scores.argsort()[:, : tensor.shape[1]]))


def parameter_groups(named, keys):
    return [
        dict(params=[p], weight_decay=0 if p.ndim == 1 or "bias" in name else keys["weight_decay"])
        for name, p in named
        if p.requires_grad
    ]


def usual_optimizer(groups, keys):
    if keys["optim"] == "sgd":
        return torch.optim.SGD(groups, keys["learning_rate"])
    betas = (0.9, keys["adam_beta2"])
    return torch.optim.AdamW(groups, keys["learning_rate"], betas, keys["adam_epsilon"])


def train(model, rows, keys, objective=None, optimizer=None):
    modules = torch.nn.ModuleList(objective.modules if objective else [model])
    trained = [(name, p) for name, p in modules.named_parameters() if p.requires_grad]
    optimizer = optimizer or usual_optimizer(parameter_groups(trained, keys), keys)
    steps, size = keys["max_steps"], keys["per_device_train_batch_size"]
    schedule = get_scheduler(keys["lr_scheduler_type"], optimizer, keys["warmup_steps"], steps)
    batches = [rows[first : first + size] for first in range(0, len(rows), size)]
    history = []
    for step in range(steps):
        batch = batches[step % len(batches)]
        loss, figures = objective(batch) if objective else (mean_loss(model, batch), {})
        loss.backward()
        limit = keys["max_grad_norm"] or float("inf")
        norm = torch.nn.utils.clip_grad_norm_([p for _, p in trained], limit)
        rate = schedule.get_last_lr()[0]
        history.append(dict(loss=loss.item(), grad_norm=norm.item(), learning_rate=rate) | figures)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if objective:
            objective.after_step()
    return {key: [figures[key] for figures in history] for key in history[0]}


def write_adapter(case, name, random):
    is_gpt2 = name.startswith("gpt2")
    targets = {
        "qwen2": ["q_proj", "v_proj", "down_proj"],
        "gemma3": r".*language_model.*_proj",
        "deepseek_v4": ["q_b_proj", "kv_proj", "o_b_proj", "shared_experts.up_proj"],
    }
    stacks = {"gpt_oss": ["experts.gate_up_proj", "experts.down_proj"]}
    stacks |= dict.fromkeys(["gpt_oss_mxfp4", "deepseek_v4"], ["experts.down_proj"])
    settings = LoraConfig(
        r=3,
        lora_alpha=5,
        use_rslora=name == "qwen3",
        target_modules=targets.get(name, "all-linear"),
        target_parameters=stacks.get(name),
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
    long_ids = np.resize(
        ids, min(LONG_CONTEXT, model.config.get_text_config().max_position_embeddings)
    )
    logits = [model(torch.tensor(row[None]).long()).logits[0].numpy() for row in (ids, long_ids)]
    tensors = dict(ids=ids, logits=logits[0], long_ids=long_ids, long_logits=logits[1][-1])
    tensor_files.save(case / "expected/logits.safetensors", tensors)


@torch.no_grad()
def greedy_reply(case, prompt=PROMPT):
    """Without a cache, and past any end token."""
    model, ids = load(case), [*prompt.encode()]
    for _ in range(REPLY_LENGTH):
        ids.append(model(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax().item())
    return ids[-REPLY_LENGTH:]


def write_model(case, name, random):
    config = dict(CONFIGS[name])
    settings = config.pop("quantization_config", None)
    (case / "config.json").write_text(json.dumps(config))
    model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(case), **PLAIN)
    count = config.get("num_nextn_predict_layers", 0)
    predictors = MtpModel(model, count) if count else None
    for module in filter(None, (predictors, model)):
        randomize(module, random)
        randomize_routing(module, random)
    tensors = with_predictors(model, predictors, name) if count else stored_tensors(model, name)
    stored = quantized(tensors, settings, random) if settings else tensors
    tensor_files.save(case / "model.safetensors", stored)
    (case / "config.json").write_text(json.dumps(CONFIGS[name], indent=2) + "\n")


def run_reference(case, name, run):
    """The figures of each step, and the weights before and after."""
    keys = runs_of(name)[run]
    folder = case / "adapter" if keys["fine_tuning"] == "lora" else None
    model = load(case, folder)
    objective = None if run in RUNS else Objective(model, keys)
    has_predictors = folder is None and "num_nextn_predict_layers" in CONFIGS[name]
    kept = tensor_files.load(case / "model.safetensors") if has_predictors else {}

    def tensors():
        if objective and objective.predictors:
            found = with_predictors(model, objective.predictors, name)
        else:
            found = kept | stored_tensors(model, name)
        return {key: value.copy() for key, value in found.items()}

    start = tensors()
    return train(model, rows_in(case), keys, objective), start, tensors()


def write_case(case, name, seed):
    random = np.random.default_rng(seed)
    (case / "expected").mkdir(parents=True)
    write_model(case, name, random)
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
    figures |= dict(parameters=count_parameters(case), reply=greedy_reply(case))
    if name == "phi3_long":
        figures |= dict(long_reply=greedy_reply(case, LONGER_PROMPT))
    sketches = {}
    for run in runs_of(name):
        figures[run], start, end = run_reference(case, name, run)
        sketches |= sketches_of(run, start, end)
    tensor_files.save(case / "expected/weights.safetensors", sketches)
    (case / "expected/figures.json").write_text(json.dumps(figures) + "\n")
    return case
