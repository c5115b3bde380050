"""Derivatives of functions. They nest in any order and to any depth."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from proa import _core
from proa._core import State, Tensor, ops
from proa._module import Module
from proa._tree import Flattened, Tree, flatten, is_numeric, tensors_like, unflatten

Function = Callable[..., Any]
Places = int | Sequence[int]


class _Inputs:
    """A tree to differentiate by. A module in it stands for a dict of its trainable parameters."""

    def __init__(self, tree: Tree) -> None:
        self._given, self._outline = flatten(tree, lambda x: is_numeric(x) or isinstance(x, Module))
        opened = [self._open(leaf) for leaf in self._given]
        leaves, self.structure = flatten(unflatten(self._outline, opened), is_numeric)
        self.tensors = [ops.tensor(leaf) for leaf in leaves]
        self._opened = opened
        if not leaves:
            raise TypeError("there is no tensor or trainable parameter to differentiate by")

    @staticmethod
    def _open(leaf: Any) -> Any:
        if not isinstance(leaf, Module):
            return leaf
        return {name: each for name, each in leaf.named_parameters().items() if each.trainable}

    def call(self, function: Callable[[Tree], list[Tensor]], values: Sequence[Any]) -> list[Tensor]:
        remaining = iter(values)
        states: list[State] = []
        held: list[Tensor] = []
        leaves: list[Any] = []
        for given, opened in zip(self._given, self._opened, strict=True):
            if isinstance(given, Module):
                states += opened.values()
                held += [next(remaining) for _ in opened]
            elif isinstance(given, State):  # The function may reach it by another way too.
                states.append(given)
                held.append(next(remaining))
            leaves.append(given if isinstance(given, Module | State) else next(remaining))
        return _core.with_values(states, held, lambda: function(unflatten(self._outline, leaves)))

    def bind(
        self, function: Callable[[Tree], list[Tensor]]
    ) -> Callable[[Sequence[Any]], list[Tensor]]:
        return functools.partial(self.call, function)


def _of_some(
    f: Function, argnums: Places, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Function, _Inputs]:
    """f as a function of one tree: the argument at `argnums`, or a tuple of those."""
    places = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= place < len(args) for place in places):
        raise TypeError(f"argnums is {argnums}, but there are {len(args)} positional arguments")
    if len({place % len(args) for place in places}) < len(places):
        raise ValueError(f"argnums is {argnums}, which names an argument twice")

    def partial(tree: Tree) -> Any:
        changed = list(args)
        for place, value in zip(places, [tree] if isinstance(argnums, int) else tree, strict=True):
            changed[place] = value
        return f(*changed, **kwargs)

    chosen = args[argnums] if isinstance(argnums, int) else tuple(args[place] for place in places)
    return partial, _Inputs(chosen)


def value_and_grad(f: Function, argnums: Places = 0, has_aux: bool = False) -> Function:
    """As grad, but the function gives (value, gradient), or ((value, aux), gradient)."""

    def checked(*args: Any, **kwargs: Any) -> Any:
        result = f(*args, **kwargs)
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if has_aux != is_pair or not isinstance(result[0] if is_pair else result, Tensor):
            wanted = "a pair (tensor, aux)" if has_aux else "one tensor, or else has_aux=True"
            raise TypeError(f"grad: the function gives {type(result).__name__}; expected {wanted}")
        return result

    @functools.wraps(f, updated=())
    def both(*args: Any, **kwargs: Any) -> tuple[Any, Tree]:
        partial, inputs = _of_some(checked, argnums, args, kwargs)
        flat = Flattened(partial)
        values, gradients = _core.value_and_grad(inputs.bind(flat), inputs.tensors)
        return unflatten(flat.structure, values), unflatten(inputs.structure, gradients)

    return both


def grad(f: Function, argnums: Places = 0, has_aux: bool = False) -> Function:
    """The gradient of a function whose result is a real 0-dim tensor.

    It is for the argument at `argnums`, and has that argument's structure: a tensor, nested tuples,
    lists and dicts of them, or, for a module, a dict of its trainable parameters. With `has_aux`, f
    gives (result, aux), and the new function gives (gradient, aux). As in PyTorch, the gradient of
    a complex number is that of its real part, plus 1j times that of its imaginary part.
    """
    both = value_and_grad(f, argnums, has_aux)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def jvp(f: Function, primals: Sequence[Tree], tangents: Sequence[Tree]) -> tuple[Tree, Tree]:
    """f(*primals), and its derivative in the direction of the tangents: the forward mode."""
    if not isinstance(primals, tuple | list):
        raise TypeError("jvp: primals and tangents are tuples, with an item for each argument")
    inputs = _Inputs(tuple(primals))
    flat = Flattened(lambda tree: f(*tree), is_numeric)
    directions = tensors_like(
        inputs.structure, tangents, inputs.tensors, "tangents", none_is_zero=True
    )
    values, found = _core.jvp(inputs.bind(flat), inputs.tensors, directions)
    return unflatten(flat.structure, values), unflatten(flat.structure, found)


def vjp(f: Function, *primals: Tree) -> tuple[Tree, Callable[[Tree], tuple[Tree, ...]]]:
    """f(*primals), and a function from its cotangent to a tuple of theirs: the reverse mode."""
    inputs = _Inputs(primals)
    flat = Flattened(lambda tree: f(*tree), is_numeric)
    values, flat_pull_back = _core.vjp(inputs.bind(flat), inputs.tensors)

    def pull_back(cotangent: Tree) -> Tree:
        seeds = tensors_like(flat.structure, cotangent, values, "the cotangent", none_is_zero=True)
        return unflatten(inputs.structure, flat_pull_back(seeds))

    return unflatten(flat.structure, values), pull_back


def jacobian(f: Function, argnums: Places = 0) -> Function:
    """The derivative of each real result by each real argument, with the result's axes first."""

    @functools.wraps(f, updated=())
    def matrix(*args: Any, **kwargs: Any) -> Tree:
        partial, inputs = _of_some(f, argnums, args, kwargs)
        flat = Flattened(partial, is_numeric)
        blocks = _core.jacobian(inputs.bind(flat), inputs.tensors)
        return unflatten(flat.structure, [unflatten(inputs.structure, row) for row in blocks])

    return matrix


def hessian(f: Function, argnums: Places = 0) -> Function:
    """The second derivatives: the jacobian of the jacobian."""
    return jacobian(jacobian(f, argnums), argnums)


def custom_vjp(f: Function, rule: Callable[[tuple[Any, ...], Any, Any], Any]) -> Function:
    """f, with a derivative of its own.

    `rule(arguments, result, cotangent)` gives a tuple with the cotangent of each argument, or None
    where there is none. It is written in Proa's ops, so the forward derivative and the higher ones
    follow from it. f may leave Proa, say for NumPy, unless it is compiled.
    """

    @functools.wraps(f, updated=())
    def with_rule(*args: Any) -> Tree:
        leaves, structure = flatten(args)
        flat = Flattened(lambda tensors: f(*unflatten(structure, tensors)), is_numeric)

        def flat_rule(x: Sequence[Any], y: Sequence[Any], seeds: Sequence[Any]) -> list[Tensor]:
            arguments = unflatten(structure, x)
            found = rule(arguments, unflatten(flat.structure, y), unflatten(flat.structure, seeds))
            found = (found,) if len(args) == 1 and isinstance(found, Tensor) else found
            if not isinstance(found, tuple | list) or len(found) != len(args):
                raise TypeError(f"custom_vjp: the rule must give a tuple of {len(args)}")
            cotangents: list[Tensor] = []
            for argument, cotangent in zip(arguments, found, strict=True):
                own, shape = flatten(argument)
                if cotangent is None or not own:
                    cotangents += map(ops.zeros_like, own)
                else:
                    cotangents += tensors_like(
                        shape, cotangent, own, "the rule's result", none_is_zero=True
                    )
            return cotangents

        results = _core.custom_vjp(flat, flat_rule, leaves)
        return unflatten(flat.structure, results)

    return with_rule
