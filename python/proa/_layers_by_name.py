"""The layers of a pretrained model, as modules that hold its tensors under transformers' names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from proa._core import Tensor
from proa._module import Module


class Layer(Module):
    """A part of a pretrained model. It holds weights, and runs only within the whole model."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, members: Mapping[str, object]) -> None:
        vars(self).update(members)
        self._names = tuple(members)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_names", ()):
            raise TypeError(f"{name} cannot be replaced; assign to its parameters")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"Layer({', '.join(self._names)})"


class LayerList(Layer):
    """Layers that are numbered."""

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in sorted(self._names, key=int))

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int | slice) -> Any:
        return list(self)[index]


def members_of(tensors: Mapping[str, Tensor]) -> dict[str, Tensor | Layer]:
    """The top of the tree whose paths are these dotted names."""
    below: defaultdict[str, dict[str, Tensor]] = defaultdict(dict)
    members: dict[str, Tensor | Layer] = {}
    for name, tensor in tensors.items():
        first, _, rest = name.partition(".")
        if rest:
            below[first][rest] = tensor
        else:
            members[first] = tensor
    for name, own in below.items():
        inner = members_of(own)
        members[name] = (LayerList if all(map(str.isdigit, inner)) else Layer)(inner)
    return members
