"""Checkpoints of transformers' models, in the layouts that their makers publish."""

import tempfile
from pathlib import Path

import numpy as np
import tensor_files
import torch
from peft import PeftModel, get_peft_model_state_dict


def stored_tensors(model, name):
    if isinstance(model, PeftModel):
        tensors = get_peft_model_state_dict(model, save_embedding_layers=False)
        return {key: value.detach().numpy() for key, value in tensors.items()}
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tensors = tensor_files.load(Path(folder) / "model.safetensors")
    prefix = "transformer." if name.endswith("_bare") else ""
    return {key.removeprefix(prefix): value for key, value in tensors.items()}


def with_predictors(model, predictors, name):
    """The prediction layers follow the others, each with a copy of the embedding and the head."""
    layers, extras = model.model.layers, {}
    count = len(layers)
    for index, layer in enumerate(predictors.layers, count):
        layers.append(layer.mtp_block)
        modules = dict(enorm=layer.enorm, hnorm=layer.hnorm, eh_proj=layer.eh_proj)
        modules |= {"embed_tokens": model.model.embed_tokens, "shared_head.head": model.lm_head}
        for key, module in (modules | {"shared_head.norm": layer.post_norm}).items():
            extras[f"model.layers.{index}.{key}.weight"] = module.weight.detach().numpy()
    tensors = stored_tensors(model, name)
    del layers[count:]
    return tensors | extras


def as_fp8(tensors, block, random):
    result = dict(tensors)
    for name, weight in tensors.items():
        if "_proj" in name and weight.ndim == 2:
            scales = random.uniform(1e-3, 4e-3, np.array(weight.shape) // block).astype("<f4")
            codes = torch.tensor(weight / np.kron(scales, np.ones(block))).clamp(-448, 448)
            codes = codes.to(torch.float8_e4m3fn).view(torch.uint8).numpy()
            result |= {name: codes.view(tensor_files.E4M3), name + "_scale_inv": scales}
    return result


def as_mxfp4(tensors, random):
    result = dict(tensors)
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = result.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        result[name + "_blocks"] = random.integers(0, 256, (*shape, 16), dtype=np.uint8)
        result[name + "_scales"] = random.integers(121, 124, shape, dtype=np.uint8)
    return result


def quantized(tensors, settings, random):
    if settings["quant_method"] == "mxfp4":
        return as_mxfp4(tensors, random)
    return as_fp8(tensors, settings["weight_block_size"], random)
