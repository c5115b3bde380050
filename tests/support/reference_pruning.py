"""A model of transformers whose layers can be skipped, and whose units can be switched off."""

import re

import reference_models
import reference_tasks
import task_cases
import torch
from commands import parse_lines
from torch.overrides import TorchFunctionMode

LAYER = re.compile(r".*\.(?:layers|layer|h)\.(\d+)(?:\.(.*))?")
# The modules that read the units' results, and the routers.
KINDS = dict(
    heads=r"self_attn\.o_proj",
    channels=r"mlp\.(down_proj|c_proj)|output\.dense|ffn\.lin2",
    experts=r"mlp\.(gate|router)",
)


def load(folder, adapter=None, kind=None):
    if kind:
        model = reference_tasks.load(folder, kind, adapter)
    else:
        model = reference_models.load(folder, adapter)
    return model.merge_and_unload() if adapter else model


def kind_of(folder):
    """Of a classifier's rows."""
    return task_cases.CASES[folder.name].kind if folder.parent.name == "tasks" else None


class Gated(TorchFunctionMode):
    """`gates` has a vector for each layer's index and kind of unit."""

    def __init__(self, model, folder):
        super().__init__()
        self.model, self.folder, self.kind = model, folder, kind_of(folder)
        self.rows = parse_lines((folder / "rows.jsonl").read_text())
        self.layers, self.gates, self.routers = [], {}, {}
        for name, module in model.named_modules():
            if "vision" in name or not (found := LAYER.fullmatch(name)):
                continue
            index, rest = int(found[1]), found[2]
            if rest is None:
                self.layers.append(index)
                module.register_forward_hook(self.skipper(index))
            for kind, pattern in KINDS.items():
                if re.fullmatch(pattern, rest or ""):
                    self.add_gates(index, kind, module)

    def skipper(self, index):
        def skip(_, inputs, output):
            if index in self.layers:
                return output
            return (inputs[0], *output[1:]) if isinstance(output, tuple) else inputs[0]

        return skip

    def add_gates(self, index, kind, module):
        if kind == "experts":
            count = len(module.weight)
            self.routers[index] = module
        else:
            count = getattr(module, "in_features", len(module.weight))
            if kind == "heads":
                count = self.model.config.get_text_config().num_attention_heads

            def gate(_, inputs):
                by_unit = inputs[0].unflatten(-1, (count, -1))
                return (by_unit * self.gates[index, kind][:, None]).flatten(-2)

            module.register_forward_pre_hook(gate)
        self.gates[index, kind] = torch.ones(count, requires_grad=True)

    def __torch_function__(self, function, _, arguments=(), keys=None):
        """Changes a router's logits so that its scores are multiplied by the gates."""
        result = function(*arguments, **keys or {})
        for index, router in self.routers.items():
            if function is torch.nn.functional.linear and arguments[1] is router.weight:
                gates = self.gates[index, "experts"].clamp(1e-30)
                if hasattr(self.model.config, "n_routed_experts"):
                    return torch.logit(gates * result.sigmoid())
                return result + gates.log()
        return result

    def keep(self, index, kind, kept):
        gates = self.gates[index, kind].data
        gates.zero_()[kept] = 1
        for name, bias in self.routers[index].state_dict().items() if kind == "experts" else []:
            if name.endswith("e_score_correction_bias"):
                bias.masked_fill_(gates == 0, -1e9)

    def keep_all_of(self, record):
        """As proa prune lists them."""
        self.layers = [layer["layer"] for layer in record]
        for layer in record:
            for kind in layer.keys() & KINDS:
                self.keep(layer["layer"], kind, layer[kind])

    def loss(self, rows=None):
        with self:
            if self.kind:
                return reference_tasks.mean_loss(self.model, self.folder, rows or self.rows)
            return reference_models.mean_loss(self.model, rows or self.rows)
