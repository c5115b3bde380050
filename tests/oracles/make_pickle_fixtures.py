"""Has PyTorch pickle views of each kind, and the weights of the llama fixture and its adapter."""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from model_file_cases import FOLDER

LLAMA = FOLDER.parent / "models/llama"


def views():
    block = torch.arange(60.0).reshape(3, 4, 5)
    tensors = dict(whole=block, again=block, offset=block[1], turned=block[2].T)
    tensors |= dict(permuted=block.permute(2, 0, 1), stepped=block.flatten()[3::7])
    tensors |= dict(repeated=block[0, :, :1].expand(4, 3), scalar=block[1, 1, 1], empty=block[:0])
    tensors |= dict(parameter=torch.nn.Parameter(block[0] / 3))
    for name in ("bfloat16", "float16", "float64", "int64", "uint8", "bool", "float8_e4m3fn"):
        tensors[name] = block[0].to(getattr(torch, name)).T
    return tensors


def main():
    FOLDER.mkdir(exist_ok=True)
    tensors = views()
    state = torch.nn.Identity().state_dict()  # An OrderedDict with an attribute.
    state.update(tensors | {"layer._extra_state": None, "step": 3})
    torch.save(state, FOLDER / "views_zip.bin")
    torch.save(state, FOLDER / "views_legacy.bin", _use_new_zipfile_serialization=False)
    torch.save(state, FOLDER / "views_protocol4.bin", pickle_protocol=4)
    dense = {name: each.detach().contiguous().clone() for name, each in tensors.items()}
    save_file(dense, FOLDER / "views.safetensors")
    weight = torch.nn.Parameter(tensors["offset"].clone())
    weight.note = 1  # As transformers marks its parameters.
    wrapped = dict(model={"module._orig_mod.offset": weight}, loss=torch.ones(()))
    torch.save(wrapped | dict(optimizer=dict(state={0: torch.ones(2)})), FOLDER / "wrapped.bin")
    torch.save(torch.nn.Linear(1, 1), FOLDER / "module.bin")

    root = FOLDER / "torch"
    root.mkdir(exist_ok=True)
    weights = load_file(LLAMA / "model.safetensors")
    shards = {name: f"pytorch_model-0000{1 + i % 2}-of-00002.bin" for i, name in enumerate(weights)}
    for shard in set(shards.values()):
        part = {
            name: weights[name].t().contiguous().t() for name in weights if shards[name] == shard
        }
        torch.save(part, root / shard, _use_new_zipfile_serialization="00001-of" in shard)
    (root / "pytorch_model.bin.index.json").write_text(json.dumps(dict(weight_map=shards)) + "\n")
    torch.save(load_file(LLAMA / "adapter/adapter_model.safetensors"), root / "adapter_model.bin")


if __name__ == "__main__":
    main()
