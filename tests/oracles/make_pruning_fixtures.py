"""Writes tests/fixtures/pruning.json. Run it with the peers' Python, which `make peers` sets up.

It chooses the parts as docs/pruning.md says, with PyTorch's derivatives, and takes the loss of the
original model in transformers with the others skipped or switched off.
"""

import json
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from pruning_cases import CASES, EXPECTED, folders_of  # noqa: E402
from reference_pruning import Gated, kind_of, load  # noqa: E402

ROUNDS = 4


@torch.no_grad()
def drop_layers(gated, share):
    def loss_with(layers):
        gated.layers = layers
        return gated.loss().item()

    kept = gated.layers
    for _ in range(len(kept) - round(share * len(kept))):
        kept = min(([each for each in kept if each != gone] for gone in kept), key=loss_with)
    gated.layers = kept


def fisher_information(gated, sites):
    gates = [gated.gates[site] for site in sites]
    sums = [0] * len(gates)
    for row in gated.rows:
        labels = 1 if gated.kind else sum(label != -100 for label in row["labels"][1:])
        found = torch.autograd.grad(gated.loss([row]) * labels, gates)
        sums = [total + each**2 for total, each in zip(sums, found, strict=True)]
    return dict(zip(sites, sums, strict=True))


def drop_units(gated, wanted):
    config = gated.model.config.get_text_config()
    sites = [site for site in gated.gates if site[0] in gated.layers and site[1] in wanted]
    for step in range(1, ROUNDS + 1) if sites else []:
        for (index, kind), worth in fisher_information(gated, sites).items():
            group_key = dict(heads="num_key_value_heads", experts="n_group").get(kind, "none")
            first_groups = getattr(config, group_key, 1)
            first_size = len(worth) // first_groups
            count, groups = wanted[kind]
            size = first_size - (first_size - count // groups) * step // ROUNDS
            groups = first_groups - (first_groups - groups) * step // ROUNDS
            worth = worth.masked_fill(gated.gates[index, kind] == 0, -torch.inf)
            best = worth.view(first_groups, -1).topk(size)
            units = best.indices + first_size * torch.arange(first_groups)[:, None]
            gated.keep(index, kind, units[best.values.sum(1).topk(groups).indices].flatten())


def record_of(gated, wanted):
    return [
        dict(layer=layer)
        | {
            kind: gates.nonzero()[:, 0].tolist()
            for (index, kind), gates in gated.gates.items()
            if index == layer and kind in wanted
        }
        for layer in gated.layers
    ]


def main():
    torch.set_num_threads(1)
    figures = {}
    for name, (_, keys, wanted) in CASES.items():
        folder, adapter = folders_of(name)
        gated = Gated(load(folder, adapter, kind_of(folder)), folder)
        before = gated.loss().item()
        drop_layers(gated, keys.get("keep_layers", 1))
        drop_units(gated, wanted)
        figures[name] = dict(
            before=before, after=gated.loss().item(), kept=record_of(gated, wanted)
        )
    lines = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in figures.items()]
    EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
