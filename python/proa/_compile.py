"""From dynamic to static: tracing, and control flow that a trace can hold."""

import functools
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple, ParamSpec, TypeVar

from numpy.typing import ArrayLike

from proa import _core
from proa._core import State, Tensor, ops
from proa._module import Module
from proa._tree import (
    Branch,
    Flattened,
    Structure,
    Tree,
    flatten,
    is_array,
    is_numeric,
    tensors_like,
    unflatten,
)

MOST_PROGRAMS = 32

P = ParamSpec("P")
R = TypeVar("R")


class _Program(NamedTuple):
    arguments: Structure
    executable: _core.Executable
    results: Structure


def _is_traced(value: object) -> bool:
    return is_array(value) and not isinstance(value, State)


def _trace(f: Callable[..., Any], structure: Structure, tensors: Sequence[Any]) -> _Program:
    def call(values: Sequence[Any]) -> Tree:
        args, kwargs = unflatten(structure, values)
        return f(*args, **kwargs)

    flat = Flattened(call)
    executable = _core.Executable(flat, tensors)
    return _Program(structure, executable, flat.structure)


def compile(f: Callable[P, R]) -> Callable[P, R]:
    """Makes a function or a module run as one optimized program.

    f is traced on its first call, and again for other shapes, types, training modes, or values of
    the arguments that are not tensors or arrays. Its Python code runs only then. Parameters and
    other states are read and assigned on every call; any other variable from outside f keeps the
    value that it had during the trace. Reading a traced value raises TraceError.
    """
    programs: list[_Program] = []  # The most recently used comes first.

    @functools.wraps(f, updated=())
    def compiled(*args: P.args, **kwargs: P.kwargs) -> Any:
        leaves, structure = flatten((args, kwargs), _is_traced)
        tensors = [leaf if isinstance(leaf, Tensor) else ops.tensor(leaf) for leaf in leaves]
        if _core.Executable.is_nested():
            args, kwargs = unflatten(structure, tensors)
            return f(*args, **kwargs)
        fitting = (p for p in programs if p.arguments == structure and p.executable.fits(tensors))
        program = next(fitting, None)
        if program is None:
            _require_constant(structure)
            program = _trace(f, structure, tensors)
            if len(programs) == MOST_PROGRAMS:
                warnings.warn(
                    f"{compiled.__name__} has been traced over {MOST_PROGRAMS} times; pass numbers "
                    "that change as tensors, and pad shapes that vary",
                    stacklevel=2,
                )
        programs[:] = [program, *(p for p in programs if p is not program)][:MOST_PROGRAMS]
        return unflatten(program.results, program.executable(tensors))

    return compiled


def _require_constant(structure: Structure) -> None:
    if isinstance(structure, Branch):
        for child in structure.children:
            _require_constant(child)
    elif structure is not None and not isinstance(structure.value, Module | State | ModuleType):
        value = structure.value
        if type(value).__hash__ is None or flatten(getattr(value, "__dict__", ()), _is_traced)[0]:
            raise TypeError(
                f"compile: an argument, of type {type(value).__name__}, could change unseen; pass "
                "tensors in tuples, lists or dicts, and anything else as an immutable value"
            )


def cond(
    predicate: ArrayLike, if_true: Callable[..., R], if_false: Callable[..., R], *operands: Any
) -> R:
    """if_true(*operands) where the predicate holds, and otherwise if_false(*operands).

    Both are traced, and must give the same structure, shapes and types. Only one is computed.
    """
    structure: Structure = None
    first: list[Tensor] = []

    def one() -> list[Tensor]:
        nonlocal structure
        leaves, structure = flatten(if_true(*operands), is_numeric)
        first.extend(map(ops.tensor, leaves))
        return first

    def other() -> list[Tensor]:
        return tensors_like(structure, if_false(*operands), first, "the false branch's result")

    chosen = _core.cond(predicate, one, other)
    result: R = unflatten(structure, chosen)
    return result


def while_loop(test: Callable[[R], ArrayLike], body: Callable[[R], R], initial: R) -> R:
    """Replaces the value by body(value) for as long as test(value) holds, and gives the last one.

    The value is a tensor or a tree of them, whose shapes and types stay as they are. The reverse
    derivative keeps no history: it runs the loop again up to each step, so n steps cost n * n / 2.
    """
    leaves, structure = flatten(initial, is_numeric)

    def step(values: Sequence[Any]) -> list[Tensor]:
        return tensors_like(
            structure, body(unflatten(structure, values)), values, "the body's result"
        )

    last = _core.while_loop(
        lambda values: ops.tensor(test(unflatten(structure, values))), step, leaves
    )
    result: R = unflatten(structure, last)
    return result
