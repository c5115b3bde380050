"""Trains one workload with PyTorch, transformers and PEFT, printing a line for each step."""

import contextlib
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification
from workloads import IGNORE, LEARNING_RATE, LORA_RANK, WORKLOADS, Row, Workload, read_batches

# An op of its own, because torch.compile accepts the one underneath only for inference.
torch.library.define("bench::product", "(Tensor x, Tensor weight) -> Tensor")
torch.library.impl(
    "bench::product",
    "cpu",
    lambda x, weight: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""),
)
torch.library.register_fake(
    "bench::product", lambda x, weight: x.new_empty(*x.shape[:-1], len(weight))
)
onednn_product = torch.ops.bench.product


class OneDnnLinear(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """PyTorch sends fp32 products to its BLAS, which on some CPUs is half as fast as oneDNN."""

    @staticmethod
    def forward(context: Any, x: Any, weight: Any) -> Any:
        context.save_for_backward(x if weight.requires_grad else None, weight)
        return onednn_product(x, weight)

    @staticmethod
    def backward(context: Any, dy: Any) -> tuple[Any, Any]:
        x, weight = context.saved_tensors
        dx = onednn_product(dy, weight.T) if context.needs_input_grad[0] else None
        if x is None:
            return dx, None
        return dx, onednn_product(dy.flatten(0, -2).T, x.flatten(0, -2).T)


def use_onednn(model: Any) -> None:
    """In the layers where it wins: not the thin ones, and not the head."""
    for module in model.modules():
        if (
            isinstance(module, torch.nn.Linear)
            and LORA_RANK < module.out_features < 10_000
            and module.in_features > LORA_RANK
        ):
            module.forward = lambda x, weight=module.weight: OneDnnLinear.apply(x, weight)  # type: ignore[method-assign, misc, no-untyped-call, unused-ignore]


def adapt_as_proa_does(lora: Any, model: Any) -> None:
    """With all-linear, PEFT would adapt the routers too, and double the rank of gate_up_proj."""
    modules = model.model.named_modules(prefix="model")
    lora.target_modules = {name for name, module in modules if isinstance(module, torch.nn.Linear)}
    lora.target_parameters = ["experts.gate_up_proj", "experts.down_proj"]


def summed_loss(model: Any, rows: list[Row]) -> Any:
    """Pads on the right, which needs no mask, and makes logits only from the first label on."""
    length = max(len(row["input_ids"]) for row in rows)

    def padded(key: str, filler: int) -> Any:
        return torch.tensor([row[key] + [filler] * (length - len(row[key])) for row in rows])

    targets = torch.nn.functional.pad(padded("labels", IGNORE)[:, 1:], (0, 1), value=IGNORE)
    first = int((targets != IGNORE).any(0).nonzero()[0])
    logits = model(padded("input_ids", 0), logits_to_keep=length - first, use_cache=False).logits
    return torch.nn.functional.cross_entropy(
        logits.flatten(0, 1).float(), targets[:, first:].flatten(), reduction="sum"
    )


def build_model(workload: Workload, folder: str, options: list[str]) -> Any:
    dtype = torch.bfloat16 if workload.has_bf16_weights else torch.float32
    kind = AutoModelForSequenceClassification if workload.stage == "RM" else AutoModelForCausalLM
    model: Any = kind.from_pretrained(folder, dtype=dtype)
    if workload.has_experts:
        # The third way, batched_mm, copies an expert's weights for each of its tokens.
        model.set_experts_implementation("eager" if "looped" in options else "grouped_mm")
    if "checkpointed" in options:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if workload.method == "lora":
        lora = LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear")
        if workload.stage == "RM":
            lora = replace(lora, task_type="SEQ_CLS")  # So that the head is trained too.
        if workload.has_experts:
            adapt_as_proa_does(lora, model)
        model = get_peft_model(model, lora, autocast_adapter_dtype=False)
    model.train()
    if "onednn" in options:
        use_onednn(model)
    if "compiled" in options:
        # Layer by layer, which compiles in a fraction of the time.
        for module in model.modules():
            if type(module).__name__.endswith("DecoderLayer"):
                module.compile(dynamic=workload.length is None)
    return model


def main(name: str, folder: str, data: str, output: str, setup: str) -> None:
    workload = WORKLOADS[name]
    options = setup.split("+")
    model = build_model(workload, folder, options)
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    saved = model
    if ranks > 1:
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE, weight_decay=0, fused=True)

    for batch in read_batches(workload, Path(data)):
        start = time.perf_counter()
        labelled = sum(label != IGNORE for row in batch for label in row["labels"][1:])
        total = 0.0
        own = batch[rank::ranks]
        parts = [[row] for row in own] if "rows" in options else [own]
        for rows in parts:
            waits = ranks > 1 and rows is not parts[-1]
            with model.no_sync() if waits else contextlib.nullcontext():
                loss = summed_loss(model, rows) * ranks / labelled
                loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        tokens = sum(len(row["input_ids"]) for row in batch)
        seconds = time.perf_counter() - start
        line = {"loss": total, "tokens": tokens, "step_seconds": seconds}
        if rank == 0:
            print(json.dumps(line), flush=True)
    if rank == 0:
        saved.save_pretrained(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
