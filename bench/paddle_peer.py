"""Trains one workload with PaddlePaddle and PaddleFormers, printing a line for each step."""

import json
import sys
import time
from pathlib import Path

import paddle
from paddleformers.peft import LoRAConfig, LoRAModel
from paddleformers.transformers import AutoConfig, AutoModelForCausalLM
from workloads import IGNORE, LEARNING_RATE, LORA_RANK, WORKLOADS, read_batches


def main(name: str, folder: str, data: str, output: str) -> None:
    workload = WORKLOADS[name]
    paddle.set_device("cpu")
    config = AutoConfig.from_pretrained(folder)
    # These default to kernels that only GPUs have.
    config.fuse_rms_norm = config.fuse_swiglu = config.apply_rope_fusion = False
    config._attn_implementation = "eager"
    model = AutoModelForCausalLM.from_pretrained(
        folder, config=config, dtype="float32", convert_from_hf=True
    )
    if workload.method == "lora":
        lora = LoRAConfig(
            target_modules=[".*_proj"], r=LORA_RANK, lora_alpha=2 * LORA_RANK, dtype="float32"
        )
        model = LoRAModel(model, lora)
        model.mark_only_lora_as_trainable()
    model.train()
    optimizer = paddle.optimizer.AdamW(
        LEARNING_RATE,
        parameters=[weight for weight in model.parameters() if not weight.stop_gradient],
        weight_decay=0.0,
        grad_clip=paddle.nn.ClipGradByGlobalNorm(1.0),
    )
    for batch in read_batches(workload, Path(data)):
        start = time.perf_counter()
        labelled = sum(label != IGNORE for row in batch for label in row["labels"][1:])
        total = 0.0
        for row in batch:
            logits = model(paddle.to_tensor([row["input_ids"][:-1]]))[0]
            targets = paddle.to_tensor(row["labels"][1:])
            loss = paddle.nn.functional.cross_entropy(
                logits.reshape([len(targets), -1]), targets, reduction="sum"
            )
            (loss / labelled).backward()
            total += float(loss) / labelled
        optimizer.step()
        optimizer.clear_grad()
        tokens = sum(len(row["input_ids"]) for row in batch)
        seconds = time.perf_counter() - start
        print(json.dumps({"loss": total, "tokens": tokens, "step_seconds": seconds}), flush=True)
    model.save_pretrained(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
