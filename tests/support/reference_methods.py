"""The runs of method_cases, by PEFT where it has the method and otherwise from its paper."""

import re
from functools import partial

import numpy as np
import torch
from method_cases import method_recipe
from peft.optimizers import create_loraplus_optimizer
from reference_files import stored_tensors
from reference_models import load, mean_loss, parameter_groups, rows_in, train

TRAINED = dict(
    last_layer=r"layers\.1\.",
    first_mlp=r"layers\.0\.mlp|lm_head",
    frozen_modules=r"^(?!.*(embed_tokens|layers\.1\.mlp|model\.norm))",
)

SIMPLE = (3.4445, -4.7750, 2.0315)
ROUNDS = dict(simple=[SIMPLE], deepseekv4=[SIMPLE] * 8 + [(2, -1.5, 0.5)] * 2)
ROUNDS["quintic"] = [(4.0848, -6.8946, 2.9270), (3.9505, -6.3029, 2.6377)]
ROUNDS["quintic"] += [(3.7418, -5.5913, 2.3037), (2.8769, -3.1427, 1.2046)]
ROUNDS["quintic"] += [(2.8366, -3.0525, 1.2012)]
ROUNDS["aol"] = [(4.0098, -7.0585, 2.4635), (3.4585, -5.5479, 2.5959)]
ROUNDS["aol"] += [(2.7573, -3.2939, 1.4254), (2.7215, -3.0494, 1.3169)]
ROUNDS["polar_express"] = [(8.2051, -22.9019, 16.4607), (4.0664, -2.8612, 0.5184)]
ROUNDS["polar_express"] += [(3.9096, -2.8234, 0.5250), (3.2856, -2.4153, 0.4853)]
ROUNDS["polar_express"] += [(2.2779, -1.6198, 0.3985), (1.8726, -1.2307, 0.3585)]
ROUNDS["polar_express"] += [(1.8564, -1.2132, 0.3568), (1.8750, -1.2500, 0.3750)]


class Muon(torch.optim.AdamW):
    """Newton-Schulz as a polynomial in the singular values, in float64."""

    def __init__(self, model, keys):
        groups = parameter_groups(model.named_parameters(), keys)
        betas = (0.9, keys["adam_beta2"])
        super().__init__(groups, keys["learning_rate"], betas, keys["adam_epsilon"])
        self.keys, self.config = keys, model.config
        others = r"embed|wte|wpe|lm_head" + r"|mlp\.gate\." * ("muon_exclude_patterns" in keys)
        named = model.named_parameters()
        self.names = {p: n for n, p in named if p.ndim > 1 and not re.search(others, n)}
        self.momenta = dict.fromkeys(self.names, 0)

    def height(self, name, rows):
        if "lora" in name:
            return rows
        if re.search(r"\.([qkv]|qkv)_proj", name):
            usual = self.config.hidden_size // self.config.num_attention_heads
            return getattr(self.config, "head_dim", None) or usual
        if "gate_up_proj" in name and self.keys.get("muon_ffn_split"):
            return rows // 2
        return rows // 3 if "c_attn" in name else rows

    def direction(self, name, x):
        rows, columns = self.height(name, x.shape[-2]), x.shape[-1]
        u, s, v = torch.linalg.svd(x.double().reshape(-1, rows, columns), full_matrices=False)
        s = s / s.norm(dim=-1, keepdim=True).clamp(min=1e-9)
        steps = ROUNDS[self.keys.get("muon_ns_coeff_type", "quintic")] * 10
        for a, b, c in steps[: self.keys.get("muon_ns_steps", 5)]:
            s = a * s + b * s**3 + c * s**5
        gains = {1: max(1, rows / columns), 2: rows / columns, 3: max(rows, columns)}
        gain = gains[self.keys.get("muon_version", 3)] ** 0.5
        gain *= self.keys.get("muon_extra_scale_factor", 0.2)
        return (gain * u * s[:, None] @ v).reshape(x.shape).float()

    @torch.no_grad()
    def step(self):
        beta = self.keys.get("muon_momentum", 0.95)
        for group in self.param_groups:
            if (weight := group["params"][0]) not in self.names:
                continue
            name, gradient, weight.grad = self.names[weight], weight.grad, None
            self.momenta[weight] = beta * self.momenta[weight] + gradient
            ahead = gradient + beta * self.momenta[weight]
            is_gpt2 = self.config.model_type == "gpt2"
            direction = self.direction(name, ahead.T).T if is_gpt2 else self.direction(name, ahead)
            weight -= group["lr"] * (direction + group["weight_decay"] * weight)
        super().step()


def random_bits(key, *counters):
    """SplitMix64, as src/core/random.h chains it."""

    def mix(bits):
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> shift) * factor % 2**64
        return bits ^ bits >> 31

    for counter in counters:
        key = mix((mix(key) + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64)
    return key


class Neftune:
    def __init__(self, model, alpha):
        self.modules, self.alpha, self.step = [model], alpha, 1
        model.get_input_embeddings().register_forward_hook(self.add_noise)

    def add_noise(self, _, __, embeddings):
        index, row = next(self.rows)
        key, site = random_bits(42, *b"dropout\0", self.step, index), random_bits(0, *b"neftune")
        _, tokens, width = embeddings.shape
        bits = [[random_bits(key, t, site, c) for c in range(width)] for t in range(tokens)]
        noise = torch.tensor(np.array(bits, np.uint64).view(np.int64) / 2**63).float()
        length = 1 + max(i for i, label in enumerate(row["labels"]) if label != -100)
        return embeddings + noise * self.alpha / (length * width) ** 0.5

    def __call__(self, rows):
        self.rows = enumerate(rows)
        return mean_loss(self.modules[0], rows), {}

    def after_step(self):
        self.step += 1


def in_fp8(x, height, width):
    result = torch.empty_like(x)
    for row in range(0, x.shape[0], height):
        for column in range(0, x.shape[1], width):
            block = slice(row, row + height), slice(column, column + width)
            scale = x[block].abs().max().clamp(min=1e-30) / 448
            result[block] = (x[block] / scale).to(torch.float8_e4m3fn).float() * scale
    return result


class Fp8Product(torch.autograd.Function):
    """DeepSeek-V3's report, section 3.3."""

    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return in_fp8(x, 1, 128) @ in_fp8(weight, 128, 128).T

    @staticmethod
    def backward(context, g):
        x, weight = context.saved_tensors
        return in_fp8(g, 1, 128) @ in_fp8(weight, 128, 128), in_fp8(g, 128, 1).T @ in_fp8(x, 128, 1)


def fp8_linear(module, x):
    y = Fp8Product.apply(x[0], module.weight)[None]
    return y if module.bias is None else y + module.bias


def fp8_experts(module, x, chosen, shares):
    result = torch.zeros_like(x)
    for expert in chosen.unique():
        tokens, places = torch.where(chosen == expert)
        gate, up = Fp8Product.apply(x[tokens], module.gate_up_proj[expert]).chunk(2, -1)
        hidden = module.act_fn(gate) * up * shares[tokens, places, None]
        result = result.index_add(0, tokens, Fp8Product.apply(hidden, module.down_proj[expert]))
    return result


class InFp8:
    def __init__(self, model):
        self.modules = [model]
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.Linear) and not re.search("lm_head|lora_", name):
                module.forward = partial(fp8_linear, module)
            elif name.endswith(".experts"):
                module.forward = partial(fp8_experts, module)

    def __call__(self, rows):
        [ids] = torch.tensor([row["input_ids"] for row in rows])
        logits = self.modules[0](ids[None, :-1]).logits[0]
        return torch.nn.functional.cross_entropy(logits, ids[1:]), {}

    def after_step(self):
        pass


def run_method(name, folder):
    """The figures of each step, and the weights before and after."""
    keys = method_recipe(name, folder)
    case, optimizer, objective = keys["model_name_or_path"], None, None
    model = load(case, keys.get("lora_path"))
    if name in TRAINED:
        for key, parameter in model.named_parameters():
            parameter.requires_grad = bool(re.search(TRAINED[name], key))
    if keys["optim"] == "muon":
        optimizer = Muon(model, keys)
    if "lora_plus_scale" in keys:
        optimizer = create_loraplus_optimizer(
            model,
            torch.optim.AdamW,
            lr=keys["learning_rate"],
            loraplus_lr_ratio=keys["lora_plus_scale"],
            loraplus_weight_decay=keys["weight_decay"],
            betas=(0.9, keys["adam_beta2"]),
            eps=keys["adam_epsilon"],
        )
    if "neftune_noise_alpha" in keys:
        objective = Neftune(model, keys["neftune_noise_alpha"])
    if "fp8" in keys:
        objective = InFp8(model)

    def tensors():
        return {key: value.copy() for key, value in stored_tensors(model, case.name).items()}

    start = tensors()
    return train(model, rows_in(case), keys, objective, optimizer), start, tensors()
