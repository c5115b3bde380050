"""The trainer. It runs as the command does, or in this process if Python must see its tensors."""

import contextlib
import functools
import inspect
import json
import os
import queue
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

from numpy.typing import ArrayLike

from proa import _core
from proa._caller import answering
from proa._command import settings, started
from proa._core import ops
from proa._core.training import MicroBatch
from proa._progress import ProgressBar, in_notebook
from proa._rewards import RewardFunction, named_rewards, rewards_from
from proa._rows import MEDIA_COLUMNS, RowFiles
from proa.pretrained import Model

Metrics = dict[str, Any]
Callback = Callable[[Metrics], object] | Callable[[Metrics, Model], object]


def train(
    recipe: str | os.PathLike[str] | None = None,
    /,
    *,
    loss: Callable[[MicroBatch], ArrayLike] | None = None,
    callbacks: Iterable[Callback] = (),
    **keys: Any,
) -> list[Metrics]:
    """Does what `proa train RECIPE key=value...` does, and gives the lines of metrics it logged.

    `train_dataset` and `eval_dataset` take a list of dicts, a datasets.Dataset, or a table with
    Arrow's C stream. `reward_funcs` may list functions with TRL's signature. `loss` gives the loss
    of each position of a MicroBatch.

    Each callback is given each line, and also the model if it needs two arguments. If one raises,
    or on Ctrl-C, the run ends the step that it is in, writes the model, and saves a checkpoint from
    which the same call resumes. StopIteration does that too, but train then returns. Bad settings
    or data raise ValueError.
    """
    rewards: dict[str, RewardFunction] = {}
    if "reward_funcs" in keys:
        keys["reward_funcs"], rewards = named_rewards(keys["reward_funcs"])
    with RowFiles() as files:
        keys = files.with_paths(keys)
        run = _Run(callbacks, rewards, files.columns)
        with run.taking_ctrl_c():
            if loss or run.shows_model:
                failure = _train_here(settings(recipe, keys), run, loss)
            else:
                failure = _train_in_command(settings(recipe, keys), run, files)
        run.bar.draw()
        if run.reason is not None and not isinstance(run.reason, StopIteration):
            raise run.reason
        if failure:
            raise failure from run.reward_error or failure.__cause__
    return run.history


class _Run:
    """Python's side of a run: it logs, answers the trainer's questions, and asks for a stop."""

    def __init__(
        self, callbacks: Iterable[Callback], rewards: dict[str, RewardFunction], columns: set[str]
    ) -> None:
        self.history: list[Metrics] = []
        self.reason: BaseException | None = None  # Why it is stopping.
        self.reward_error: BaseException | None = None
        self.on_stop: Callable[[], None] = lambda: None
        self.bar = ProgressBar()
        self._has_bar = in_notebook()
        self._columns = columns - {"prompt", *MEDIA_COLUMNS}
        self._rewards = rewards
        self._callbacks: list[tuple[Any, bool]] = [(each, _needs_model(each)) for each in callbacks]
        self.shows_model = any(needs_model for _, needs_model in self._callbacks)

    def stop(self, reason: BaseException) -> None:
        if self.reason is None:
            self.reason = reason
            self.on_stop()
        elif isinstance(reason, KeyboardInterrupt):  # Another Ctrl-C ends it at once.
            raise reason

    @contextlib.contextmanager
    def taking_ctrl_c(self) -> Iterator[None]:
        """The step goes on, and may need rewards, so Ctrl-C must not raise in the middle of one."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, lambda *_: self.stop(KeyboardInterrupt()))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def log(self, line: Metrics, model: Model | None = None) -> None:
        self.history.append(line)
        try:
            for callback, needs_model in self._callbacks if self.reason is None else ():
                callback(line, model) if needs_model else callback(line)
        except BaseException as reason:
            self.stop(reason)

    def answer(self, question: dict[str, Any]) -> str:
        if question["ask"] == "setup":
            return json.dumps(dict(rewards=list(self._rewards), shows_progress=self._has_bar))
        if question["ask"] == "progress":
            self.bar.report(question["step"], question["steps"], question["loss"])
            return "{}"
        try:
            function = self._rewards[question["name"]]
            given = question["arguments"]
            absent = {name: [None] * len(given["prompts"]) for name in self._columns}
            rewards = rewards_from(function, absent | given, question["seconds"])
            return json.dumps(dict(rewards=rewards))
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt | SystemExit):
                self.stop(error)
            self.reward_error = self.reward_error or error
            text = f"{type(error).__name__}: {error}"
            may_retry = isinstance(error, Exception) and not isinstance(error, TimeoutError)
            text = text.encode(errors="replace").decode()
            return json.dumps(dict(error=text, may_retry=may_retry))


def _needs_model(callback: Callback) -> bool:
    try:
        signature = inspect.signature(callback)
    except ValueError:  # Some built-in functions have none.
        return False
    try:
        signature.bind(None)
    except TypeError:
        signature.bind(None, None)
        return True
    return False


def _train_here(
    words: list[str], run: _Run, loss: Callable[[MicroBatch], ArrayLike] | None
) -> Exception | None:
    try:
        _core.training.train(
            words,
            lambda question: run.answer(json.loads(question)),
            lambda line, model: run.log(json.loads(line), Model._around(model)),
            lambda: run.reason is not None,
            (lambda batch: ops.tensor(loss(batch))) if loss else None,
        )
    except Exception as error:
        return error
    return None


def _train_in_command(words: list[str], run: _Run, files: RowFiles) -> Exception | None:
    # Users' functions all run on the caller's thread, one at a time.
    tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()

    def answer(line: str) -> str:
        question = json.loads(line)
        if question["ask"] != "reward":
            return run.answer(question)
        reply: Future[str] = Future()
        tasks.put(lambda: reply.set_result(run.answer(question)))
        return reply.result()

    def read_metrics() -> None:
        try:
            for line in command:
                tasks.put(functools.partial(run.log, line))
        finally:
            tasks.put(None)

    with (
        answering(answer) as socket,
        started(["train", "--json", "--", *words], files.reword, PROA_CALLER=socket) as command,
    ):
        run.on_stop = lambda: command.process.send_signal(signal.SIGINT)
        if run.reason is not None:
            run.on_stop()
        threading.Thread(target=read_metrics, daemon=True).start()
        while task := tasks.get():
            task()
        failure = command.failure()
    was_asked_for = run.reason is not None and str(failure).startswith("interrupted after step")
    return None if was_asked_for else failure
