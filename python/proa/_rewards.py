"""Calls users' reward functions, which have TRL's signature, within a time limit."""

import asyncio
import inspect
import math
import signal
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, wait
from typing import Any

RewardFunction = Callable[..., Any]

# SIGALRM is left to the functions themselves, since checkers of answers often use it.
TIME_IS_UP = signal.SIGRTMIN + 5


class _Overdue(BaseException):
    """It is no Exception, so that a function's own `except Exception` lets it through."""


def named_rewards(given: Any) -> tuple[Any, dict[str, RewardFunction]]:
    """The value of the key reward_funcs with a name for each function, and those functions."""
    if callable(given):
        given = [given]
    if isinstance(given, str) or not isinstance(given, Iterable):
        return given, {}
    names = list(given)
    functions: dict[str, RewardFunction] = {}
    for index, each in enumerate(names):
        if not callable(each):
            continue
        inner = getattr(each, "func", each)  # functools.partial
        name = stem = getattr(inner, "__name__", type(inner).__name__).strip("<>")
        count = 1
        while name in names:
            count += 1
            name = f"{stem}_{count}"
        names[index], functions[name] = name, each
    return names, functions


def rewards_from(
    function: RewardFunction, arguments: Mapping[str, Any], seconds: float
) -> list[float | str | None]:
    """The function's rewards for JSON, which has only a text for a number that is not finite."""
    parameters = inspect.signature(function).parameters
    if all(each.kind != each.VAR_KEYWORD for each in parameters.values()):
        arguments = {name: value for name, value in arguments.items() if name in parameters}

    def call() -> Any:
        found = function(**arguments)
        # A notebook's thread runs an event loop already.
        return (
            _in_thread(lambda: asyncio.run(found), seconds) if asyncio.iscoroutine(found) else found
        )

    is_main = threading.current_thread() is threading.main_thread()
    try:
        found = (_with_alarm if is_main else _in_thread)(call, seconds)
    except _Overdue as overdue:
        error = TimeoutError(f"it took over {seconds:g} seconds; raise reward_timeout")
        raise error.with_traceback(overdue.__traceback__) from None
    if hasattr(found, "tolist"):
        found = found.tolist()
    if not isinstance(found, list | tuple) or any(isinstance(x, str | bytes) for x in found):
        raise TypeError(f"it gave {found!r:.80}; expected a number or None for each completion")
    numbers = [None if each is None else float(each) for each in found]
    return [x if x is None or math.isfinite(x) else str(x) for x in numbers]


def _with_alarm(call: Callable[[], Any], seconds: float) -> Any:
    """Runs it on the main thread, which a signal can interrupt even while it sleeps."""
    is_running = True

    def interrupt(*_: object) -> None:
        if is_running:
            raise _Overdue

    timer = threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), TIME_IS_UP))
    before = signal.signal(TIME_IS_UP, interrupt)
    try:
        timer.start()
        return call()
    finally:
        is_running = False
        timer.cancel()
        timer.join()
        signal.signal(TIME_IS_UP, before)


def _in_thread(call: Callable[[], Any], seconds: float) -> Any:
    """Runs it on a thread of its own, which is left behind if it is late."""
    result: Future[Any] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    if not wait([result], seconds).done:
        raise _Overdue
    return result.result()
