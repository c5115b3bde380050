"""Has bitsandbytes, AutoGPTQ and AutoAWQ pack tiny models, and stores their dequantized weights.

transformers gives the loss with those weights.
"""

import importlib
import json
import shutil
import sys
import types
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
from model_file_cases import FOLDER, VOCABULARY
from reference_rows import mean_loss

QUANTIZERS = Path(sys.prefix + "-quantizers")
sys.path.append(str(QUANTIZERS))

GROUP = 32
SIZES = dict(vocab_size=VOCABULARY, hidden_size=64, intermediate_size=32, num_hidden_layers=1)
SIZES |= dict(num_attention_heads=2, num_key_value_heads=2, head_dim=16, tie_word_embeddings=True)
MODELS = dict(
    llama=dict(model_type="llama"),
    ragged=dict(model_type="qwen2", hidden_size=96),  # Groups of 64 do not fill its rows.
    experts=dict(model_type="qwen3_moe", num_experts=2, num_experts_per_tok=1)
    | dict(moe_intermediate_size=32),
)


def module_of(name):
    """The packages' own __init__ files need an older transformers, so they are not run."""
    parts = name.split(".")
    for count in range(1, len(parts)):
        package = types.ModuleType(".".join(parts[:count]))
        package.__path__ = [str(QUANTIZERS.joinpath(*parts[:count]))]
        sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)


def bitsandbytes(weight, kind, nested):
    functional = importlib.import_module("bitsandbytes.functional")
    codes, state = functional.quantize_4bit(weight, quant_type=kind, compress_statistics=nested)
    tensors = {f"weight.{key}": each.clone() for key, each in state.as_dict(packed=True).items()}
    return tensors | dict(weight=codes), functional.dequantize_4bit(codes, state)


def on_a_grid(weight, groups, bits, symmetric):
    """A layer with rounded weights, and its scales and zero points as [out, groups]."""
    most = 2**bits - 1
    parts = [weight[:, groups == group] for group in range(groups.max() + 1)]
    low, high = (torch.stack([f(part, 1) for part in parts], 1) for f in (torch.amin, torch.amax))
    scales = ((high - low) / most).half().float()
    zeros = (-low / scales).round() * (not symmetric) + 2 ** (bits - 1) * symmetric
    codes = ((weight / scales[:, groups]).round() + zeros[:, groups]).clamp(0, most)
    layer = torch.nn.Linear(*weight.shape[::-1], bias=False)
    layer.weight.data = (codes - zeros[:, groups]) * scales[:, groups]
    return layer, scales, zeros


def gptq(weight, bits=4, group=GROUP, symmetric=False, desc_act=False, is_v2=False):
    outputs, inputs = weight.shape
    groups = (torch.randperm(inputs) if desc_act else torch.arange(inputs)) // group
    packed = module_of("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear(
        bits, group, inputs, outputs, bias=False
    )
    packed.pack(*on_a_grid(weight, groups, bits, symmetric), groups.int())
    tensors = dict(packed.state_dict())
    if is_v2:  # GPTQModel's conversion to its second format.
        tensors["qzeros"] = tensors["qzeros"] + 0x11111111
    return tensors, packed.float()(torch.eye(inputs)).T


def awq(weight):
    layer, scales, zeros = on_a_grid(weight, torch.arange(weight.shape[1]) // GROUP, 4, False)
    packed = module_of("awq.modules.linear.gemm").WQLinear_GEMM.from_linear(
        layer, 4, GROUP, scales=scales.T.contiguous(), zeros=zeros.T.contiguous()
    )
    dequantize = module_of("awq.utils.packing_utils").dequantize_gemm
    values = dequantize(packed.qweight, packed.qzeros, packed.scales.float(), 4, GROUP)
    return dict(packed.state_dict()), values.T


BNB = dict(quant_method="bitsandbytes", load_in_4bit=True)
GPTQ = dict(quant_method="gptq", bits=4, group_size=GROUP, sym=False)
AWQ = dict(quant_method="awq", bits=4, group_size=GROUP, version="gemm", zero_point=True)
CASES = dict(
    nf4=(
        "ragged",
        partial(bitsandbytes, kind="nf4", nested=True),
        BNB | dict(bnb_4bit_quant_type="nf4"),
    ),
    fp4=("llama", partial(bitsandbytes, kind="fp4", nested=False), BNB),
    gptq=("llama", partial(gptq, symmetric=True), GPTQ | dict(sym=True)),
    gptq_act_order=(
        "ragged",
        partial(gptq, group=64, desc_act=True),
        GPTQ | dict(group_size=64, desc_act=True),
    ),
    gptq_8_bits=("llama", partial(gptq, bits=8, desc_act=True), GPTQ | dict(bits=8, desc_act=True)),
    gptq_v2=("experts", partial(gptq, is_v2=True), GPTQ | dict(checkpoint_format="gptq_v2")),
    awq=("llama", awq, AWQ),
)


def make(folder, kind, pack, settings):
    """Gives the loss. Only the first rows of each dequantized matrix are kept."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(**SIZES | MODELS[kind], initializer_range=0.2)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    plain = load_file(folder / "model.safetensors")
    packed, samples = {}, {}
    for name in plain:
        if name.endswith("_proj.weight"):
            tensors, plain[name] = pack(plain[name])
            packed |= {name.removesuffix("weight") + key: each for key, each in tensors.items()}
            samples[name] = plain[name][:4].contiguous().clone()
        else:
            packed[name] = plain[name].half()
            plain[name] = packed[name].float()
    save_file({k: v.contiguous() for k, v in plain.items()}, folder / "model.safetensors")
    loss = mean_loss(AutoModelForCausalLM.from_pretrained(folder))
    save_file({k: v.contiguous() for k, v in packed.items()}, folder / "model.safetensors")
    save_file(samples, folder / "dequantized.safetensors")
    config = json.loads((folder / "config.json").read_text()) | dict(quantization_config=settings)
    (folder / "config.json").write_text(json.dumps(config) + "\n")
    return loss


def main():
    root = FOLDER / "packed"
    shutil.rmtree(root, ignore_errors=True)
    losses = {name: make(root / name, *case) for name, case in CASES.items()}
    (root / "expected.json").write_text(json.dumps(losses, indent=1) + "\n")


if __name__ == "__main__":
    main()
