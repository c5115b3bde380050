"""Nested tuples, lists and dicts of tensors, as flat lists and back."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy

from proa import _core
from proa._core import Tensor

Tree = Any


class Branch(NamedTuple):
    kind: type
    keys: tuple[Hashable, ...] | None  # Of a dict.
    children: tuple["Structure", ...]


class Static:
    """What is neither a container nor a leaf. 1, 1.0 and True all differ."""

    def __init__(self, value: object) -> None:
        self.value = value
        is_number = isinstance(value, float | complex | numpy.generic)
        self._key = (
            type(value),
            repr(value) if is_number else id(value) if isinstance(value, Tensor) else value,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


Structure = Branch | Static | None  # None is a leaf.


def is_array(value: object) -> bool:
    return isinstance(value, Tensor | numpy.ndarray)


def is_numeric(value: object) -> bool:
    return isinstance(value, Tensor | numpy.ndarray | numpy.number | int | float | complex)


def flatten(
    tree: Tree, is_leaf: Callable[[object], bool] = is_array
) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def walk(node: Tree) -> Structure:
        if isinstance(node, tuple | list):
            return Branch(type(node), None, tuple(map(walk, node)))
        if isinstance(node, dict):
            return Branch(dict, tuple(node), tuple(map(walk, node.values())))
        if not is_leaf(node):
            return Static(node)
        leaves.append(node)
        return None

    return leaves, walk(tree)


def unflatten(structure: Structure, leaves: Sequence[Any]) -> Tree:
    remaining = iter(leaves)

    def build(node: Structure) -> Tree:
        if node is None:
            return next(remaining)
        if isinstance(node, Static):
            return node.value
        children = [build(child) for child in node.children]
        if node.keys is not None:
            return dict(zip(node.keys, children, strict=True))
        return node.kind(*children) if hasattr(node.kind, "_fields") else node.kind(children)

    return build(structure)


def leaves_like(structure: Structure, tree: Tree, name: str) -> Iterator[Any]:
    """The leaves of a tree that must have this structure. Errors call it `name`."""
    if structure is None:
        yield tree
    elif isinstance(structure, Static):
        if Static(tree) != structure:
            raise TypeError(f"{name} is {tree!r}; expected {structure.value!r}")
    elif structure.keys is not None:
        if not isinstance(tree, dict) or set(tree) != set(structure.keys):
            raise TypeError(f"{name} must be a dict with the keys {list(structure.keys)}")
        for key, child in zip(structure.keys, structure.children, strict=True):
            yield from leaves_like(child, tree[key], f"{name}[{key!r}]")
    else:
        if not isinstance(tree, tuple | list) or len(tree) != len(structure.children):
            raise TypeError(f"{name} must be a tuple or list of {len(structure.children)}")
        for index, child in enumerate(structure.children):
            yield from leaves_like(child, tree[index], f"{name}[{index}]")


def tensors_like(
    structure: Structure, tree: Tree, like: Sequence[Tensor], name: str, none_is_zero: bool = False
) -> list[Tensor]:
    """The same as tensors. A plain number takes its counterpart's type, if that can hold it."""
    tensors = []
    for leaf, other in zip(leaves_like(structure, tree, name), like, strict=True):
        if leaf is None and not none_is_zero:
            raise TypeError(f"{name} has None where a tensor is expected")
        if leaf is None or isinstance(leaf, int | float | complex):
            leaf = _core.ops.zeros_like(other) + (False if leaf is None else leaf)
        tensors.append(_core.ops.tensor(leaf))
    return tensors


class Flattened:
    """A function with a tree for its result, made to give a list. It remembers the structure."""

    def __init__(
        self, function: Callable[..., Tree], is_leaf: Callable[[object], bool] = is_array
    ) -> None:
        self._function = function
        self._is_leaf = is_leaf
        self.structure: Structure = None

    def __call__(self, *arguments: Any) -> list[Tensor]:
        leaves, self.structure = flatten(self._function(*arguments), self._is_leaf)
        return leaves
