"""Writes tests/fixtures/preferences. Run it with the peers' Python, which `make peers` sets up.

Each loss is stated from its paper, over whole rows and a second model. Those that TRL's DPOTrainer
has are checked against it, value and gradient, at every step.
"""

import copy
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from datasets import Dataset
from torch.nn.functional import logsigmoid
from transformers import PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

import tensor_files  # noqa: E402
from commands import ROOT, write_rows  # noqa: E402
from family_configs import CONFIGS, VOCABULARY  # noqa: E402
from model_cases import FIXTURES, sketch  # noqa: E402
from preference_cases import CASES, FOLDER, PAIR_LENGTHS, PAIRS  # noqa: E402
from reference_files import stored_tensors  # noqa: E402
from reference_models import load, train  # noqa: E402

IN_TRL = {"sigmoid", "hinge", "ipo", "sppo_hard", "nca_pair"}


def log_probs(model, pairs):
    def of(prompt, reply):
        logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        return logits.log_softmax(-1)[range(len(reply)), reply].sum()

    sides = [[of(p["prompt_ids"], p[f"{s}_ids"]) for s in ("chosen", "rejected")] for p in pairs]
    return torch.stack([torch.stack(pair) for pair in sides])


def pair_losses(kind, a, b, keys):
    beta, flip = keys["beta"], keys.get("label_smoothing", 0)
    margin = beta * (a - b) - (0.5 if kind == "simpo" else 0)
    return {
        "hinge": lambda: torch.relu(1 - margin),
        "ipo": lambda: (a - b - 0.5 / beta) ** 2,
        "dpop": lambda: -logsigmoid(margin - beta * keys["dpop_lambda"] * torch.relu(-a)),
        "sppo_hard": lambda: (a - 0.5 / beta) ** 2 + (b + 0.5 / beta) ** 2,
        "nca_pair": lambda: (
            -logsigmoid(beta * a) - (logsigmoid(-beta * a) + logsigmoid(-beta * b)) / 2
        ),
        "kto_pair": lambda: (
            1 - torch.sigmoid(beta * torch.cat([a - b.mean().relu(), a.mean().relu() - b]))
        ),
        "or": lambda: -logsigmoid(torch.logit(a.exp()) - torch.logit(b.exp())),
    }.get(kind, lambda: -(1 - flip) * logsigmoid(margin) - flip * logsigmoid(-margin))()


class OnTokens(DPOTrainer):
    def _prepare_dataset(self, dataset, *_):
        return dataset


def trl_for(model, keys, pairs):
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(ROOT / "examples/demo/tiny/tokenizer.json")
    )
    tokenizer.pad_token = tokenizer.eos_token = tokenizer.convert_ids_to_tokens(0)
    options = dict(use_cpu=True, bf16=False, gradient_checkpointing=False, report_to=[])
    options |= dict(beta=keys["beta"], loss_type=keys.get("loss_type", "sigmoid"))
    settings = DPOConfig(tempfile.mkdtemp(), **options)
    data = Dataset.from_list(pairs)
    return OnTokens(
        copy.deepcopy(model), args=settings, train_dataset=data, processing_class=tokenizer
    )


class Preference:
    def __init__(self, model, keys, trl):
        self.model, self.keys, self.trl = model, keys, trl
        self.modules = [model]
        self.reference = copy.deepcopy(model)

    def __call__(self, pairs):
        keys = self.keys
        name = keys.get("loss_type", "sigmoid")
        kind = "or" if name == "orpo" else name
        sums = log_probs(self.model, pairs)
        lengths = torch.tensor([[len(p["chosen_ids"]), len(p["rejected_ids"])] for p in pairs])
        is_free = kind in ("simpo", "or") or keys.get("reference_free")
        ratios = sums if is_free else sums - log_probs(self.reference, pairs).detach()
        a, b = (ratios / lengths if kind in ("ipo", "simpo", "or") else ratios).T
        loss = keys.get("pref_loss_ratio", 1) * pair_losses(kind, a, b, keys).mean()
        loss -= keys.get("sft_loss_ratio", name == "orpo") * sums[:, 0].sum() / lengths[:, 0].sum()
        if self.trl:
            self.check_against_trl(pairs, loss)
        rewards = dict(chosen=a, rejected=b, margins=a - b)
        figures = {f"rewards/{key}": keys["beta"] * x.mean().item() for key, x in rewards.items()}
        return loss, figures | {"rewards/accuracies": (a > b).float().mean().item()}

    def check_against_trl(self, pairs, loss):
        ours = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        theirs = [self.trl.model.get_parameter(name) for name in ours]
        for their, our in zip(theirs, ours.values(), strict=True):
            their.data.copy_(our)
        their_loss = self.trl.compute_loss(self.trl.model, self.trl.data_collator(pairs))
        wanted = [their_loss, *torch.autograd.grad(their_loss, theirs)]
        found = [loss, *torch.autograd.grad(loss, list(ours.values()), retain_graph=True)]
        for x, y in zip(found, wanted, strict=True):
            assert (x - y).norm() <= 1e-4 * y.norm()

    def after_step(self):
        pass


def main():
    torch.set_num_threads(1)
    FOLDER.mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    names = ("prompt_ids", "chosen_ids", "rejected_ids")
    pairs = [
        {key: random.integers(0, VOCABULARY, n).tolist() for key, n in zip(names, row, strict=True)}
        for row in PAIR_LENGTHS
    ]
    pairs[4]["rejected_ids"][:3] = pairs[4]["chosen_ids"][:3]  # Replies that start alike.
    write_rows(PAIRS, pairs)
    figures, sketches = {}, {}
    for name, (family, keys) in CASES.items():
        case = FIXTURES / family
        model = load(case, case / "adapter" if keys["fine_tuning"] == "lora" else None)
        has_predictors = "num_nextn_predict_layers" in CONFIGS[family]  # They stay as they are.
        kept = tensor_files.load(case / "model.safetensors") if has_predictors else {}
        start = kept | {key: value.copy() for key, value in stored_tensors(model, family).items()}
        trl = trl_for(model, keys, pairs) if name in IN_TRL else None
        figures[name] = train(model, pairs, keys, Preference(model, keys, trl))
        end = kept | stored_tensors(model, family)
        sketches[name] = sketch(end)
        changes = [np.linalg.norm(end[key] - start[key]) for key in sorted(end)]
        sketches[f"{name}.change"] = np.array(changes, "<f4")
    tensor_files.save(FOLDER / "weights.safetensors", sketches)
    (FOLDER / "figures.json").write_text(json.dumps(figures) + "\n")


if __name__ == "__main__":
    main()
