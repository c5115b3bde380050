"""The side losses of expert models, from their papers' formulas over transformers' own modules."""

import torch
from transformers import DynamicCache
from transformers.modeling_layers import MtpModel

IGNORE = -100


def load_predictors(model):
    """transformers knows the layers' numbers only for the full-size models."""
    first = model.config.num_hidden_layers
    layers = range(first, first + model.config.num_mtp_layers)
    model._keys_to_ignore_on_load_unexpected = [rf"model\.layers\.{i}\..*" for i in layers]
    return MtpModel.from_pretrained(model)


def summed_loss(logits, labels):
    return torch.nn.functional.cross_entropy(logits, torch.tensor(labels), reduction="sum")


def named(modules, ending):
    return [m for top in modules for m in top.modules() if type(m).__name__.endswith(ending)]


class Objective:
    """Calling it gives a batch's total loss and its figures, by their names in metrics.jsonl."""

    def __init__(self, model, keys):
        self.model, self.keys = model, keys
        self.predictors = load_predictors(model) if "num_nextn_predict_layers" in keys else None
        self.modules = [model, *([self.predictors] if self.predictors else [])]
        if keys.get("train_mtp_only"):
            model.requires_grad_(False)
        self.routers = named(self.modules, "Router")
        for router in self.routers:
            router.register_forward_hook(self.on_routing)
        if "dsa_indexer_loss_coeff" in keys:
            for attention in named(self.modules, "Attention"):
                for indexer in named([attention], "Indexer"):
                    IndexerLoss(attention, indexer, self)

    def on_routing(self, router, _, output):
        logits, _, experts = output
        if hasattr(router, "score_fn"):
            scores = router.score_fn(logits)
        else:
            scores = logits.sigmoid() if hasattr(router, "num_group") else logits.softmax(-1)
        counts = torch.bincount(experts.flatten(), minlength=router.num_experts)
        shares = (scores / scores.sum(-1, keepdim=True)).mean(0)
        self.balance += router.num_experts * (counts / experts.numel() * shares).sum()
        self.loads[router] = self.loads.get(router, 0) + counts

    def __call__(self, rows):
        self.balance, self.indexer, self.loads = 0, 0, {}
        depths = 1 + (len(self.predictors.layers) if self.predictors else 0)
        sums, counts, tokens = [0] * depths, [0] * depths, 0
        for row in rows:
            last = max(i for i, label in enumerate(row["labels"]) if label != IGNORE)
            ids, tokens = torch.tensor([row["input_ids"][:last]]), tokens + last
            states = self.model.model(ids, use_cache=False).last_hidden_state
            for depth in range(min(depths, last)):
                if depth > 0:
                    positions = torch.arange(depth, last)[None]
                    cache = DynamicCache(config=self.predictors.config)
                    states = self.predictors.forward_layer(
                        depth - 1, states[:, :-1], positions, cache, input_ids=ids[:, depth:]
                    )
                labels = row["labels"][depth + 1 : last + 1]
                sums[depth] += summed_loss(self.model.lm_head(states[0]), labels)
                counts[depth] += sum(label != IGNORE for label in labels)
        means = [total / count for total, count in zip(sums, counts, strict=True)]
        terms = dict(
            loss=(means[0], 1),
            balance_loss=(self.balance / len(rows), self.keys["router_aux_loss_coef"]),
        )
        if depths > 1:
            terms["mtp_loss"] = (
                sum(means[1:]) / (depths - 1),
                self.keys["mtp_loss_scaling_factor"],
            )
        if self.keys.get("train_mtp_only"):
            terms["loss"] = (terms["mtp_loss"][0], 0)
        if "dsa_indexer_loss_coeff" in self.keys:
            terms["indexer_loss"] = (self.indexer / tokens, self.keys["dsa_indexer_loss_coeff"])
        figures = {key: value.item() for key, (value, _) in terms.items()}
        loads = torch.stack([load / load.float().mean() for load in self.loads.values()])
        figures |= dict(expert_load_max=loads.max().item(), expert_load_min=loads.min().item())
        return sum(value * weight for value, weight in terms.values()), figures

    def after_step(self):
        rate = self.keys.get("moe_router_bias_update_rate", 0)
        for router, load in self.loads.items():
            if rate and hasattr(router, "e_score_correction_bias") and router.weight.requires_grad:
                router.e_score_correction_bias += rate * (load.float().mean() - load).sign()


class IndexerLoss:
    """transformers keeps neither an indexer's scores nor their gradient, so this runs it again."""

    def __init__(self, attention, indexer, objective):
        self.objective = objective
        indexer.register_forward_hook(self.on_choice, with_kwargs=True)
        attention.register_forward_hook(self.on_attention)

    def on_choice(self, indexer, args, kwargs, chosen):
        def detached(value):
            return value.detach() if torch.is_tensor(value) else value

        forward = getattr(type(indexer).forward, "__wrapped__", type(indexer).forward)
        while hasattr(forward, "__wrapped__"):
            forward = forward.__wrapped__
        scope = forward.__globals__
        name = next(
            n for n in ("select_indexer_tokens", "select_compression_indices") if n in scope
        )
        select, scope[name] = scope[name], lambda scores, *_, **__: scores
        try:
            keys = {key: detached(value) for key, value in kwargs.items()}
            self.scores = forward(indexer, *map(detached, args), **keys)[0]
        finally:
            scope[name] = select
        self.chosen = chosen[0]

    def on_attention(self, _, __, output):
        weights = output[1][0].detach().sum(0)[:, -self.scores.shape[-1] :]
        for scores, row, chosen in zip(self.scores, weights, self.chosen, strict=True):
            chosen = chosen[chosen >= 0].long()
            target = row[chosen] / row[chosen].sum()
            guess = scores[chosen].log_softmax(0)
            self.objective.indexer += (target * (target.log() - guess)).sum()
