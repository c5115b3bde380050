"""Stored models for tasks, given random weights that are wide enough to quantize."""

import numpy as np
import tensor_files
from commands import ROOT, copy, edit_json, read_json, weights

TASK_MODELS = ["encoders/bert-embedder", "tasks/bert", "tasks/vit", "tasks/whisper"]
SIZES = dict.fromkeys(["hidden_size", "d_model", "pooler_output_size"], 96)
SIZES |= dict.fromkeys(["intermediate_size", "encoder_ffn_dim", "decoder_ffn_dim"], 128)


def widened(name, into):
    folder, random = copy(ROOT / "tests/fixtures" / name, into), np.random.default_rng(0)
    config = read_json(folder / "config.json")
    sizes = {key: size for key, size in SIZES.items() if key in config}
    wider = {config[key]: size for key, size in sizes.items()}
    edit_json(folder / "config.json", **sizes)
    tensors = {}
    for key, tensor in weights(folder).items():
        is_scale = tensor.ndim == 1 and key.endswith("weight")
        shape = [wider.get(extent, extent) for extent in tensor.shape]
        tensors[key] = random.normal(is_scale, 0.1, shape).astype("f4")
    tensor_files.save(folder / "model.safetensors", tensors)
    return folder
