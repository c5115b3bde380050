"""Trains one workload with PyTorch in bfloat16 on a GPU, printing a line for each step."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM
from workloads import GPU_WORKLOADS, IGNORE, LEARNING_RATE, LORA_RANK, read_batches


class Optimizer:
    """Fused AdamW with clipping on float32 weights: the model's own, or masters of them."""

    def __init__(self, weights: list[Any], has_masters: bool) -> None:
        self.weights = weights
        self.masters = weights
        if has_masters:
            self.masters = [weight.detach().clone() for weight in weights]
            for master in self.masters:
                master.grad = torch.empty_like(master)
        self.adamw = torch.optim.AdamW(self.masters, lr=LEARNING_RATE, weight_decay=0, fused=True)

    def step(self) -> None:
        has_masters = self.masters is not self.weights
        with torch.no_grad():
            if has_masters:
                torch._foreach_copy_([m.grad for m in self.masters], [w.grad for w in self.weights])
            torch.nn.utils.clip_grad_norm_(self.masters, 1.0)
            self.adamw.step()
            if has_masters:
                torch._foreach_copy_(self.weights, self.masters)
        for weight in self.weights:
            weight.grad = None


def mean_loss(hidden: Any, head: Any, targets: Any) -> Any:
    logits = torch.nn.functional.linear(hidden.flatten(0, 1), head)
    return torch.nn.functional.cross_entropy(logits.float(), targets.flatten())


def main(name: str, folder: str, data: str, device_name: str, setup: str) -> None:
    workload = GPU_WORKLOADS[name]
    options = setup.split("+")
    device = torch.device(device_name)
    model: Any = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="sdpa"
    )
    if workload.method == "lora":
        lora = LoraConfig(r=LORA_RANK, lora_alpha=2 * LORA_RANK, target_modules="all-linear")
        get_peft_model(model, lora)  # It changes the layers in place.
    model.to(device).train()
    optimizer = Optimizer([w for w in model.parameters() if w.requires_grad], "masters" in options)
    if "masters" in options:
        for weight in model.parameters():  # Not the buffers: rotary frequencies need float32.
            weight.data = weight.data.bfloat16()
    loss_of: Any = mean_loss
    if "compiled" in options:
        loss_of = torch.compile(mean_loss)
        for layer in model.model.layers:
            layer.compile(dynamic=False)

    for batch in read_batches(workload, Path(data)):
        start = time.perf_counter()
        ids = torch.tensor([row["input_ids"] for row in batch], device=device)
        targets = torch.nn.functional.pad(ids[:, 1:], (0, 1), value=IGNORE)
        with torch.autocast(device.type, torch.bfloat16, enabled="autocast" in options):
            hidden = model.model(ids, use_cache=False).last_hidden_state
            loss = loss_of(hidden, model.lm_head.weight, targets)
        loss.backward()
        optimizer.step()
        value = loss.item()  # It is read behind the whole step, so the device is then idle.
        seconds = time.perf_counter() - start
        print(json.dumps({"loss": value, "tokens": ids.numel(), "step_seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
