"""Runs the `proa` command, which is a program inside the package."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

PROGRAM = Path(__file__).with_name("bin") / "proa"
BAD_INPUT = 2


def spelled(value: object) -> str:
    """A value as the command line takes it after `key=`."""
    if isinstance(value, bool | list | tuple | dict | None):
        return json.dumps(value, default=os.fspath, ensure_ascii=False)
    return str(value)


def settings(recipe: str | os.PathLike[str] | None, keys: Mapping[str, object]) -> list[str]:
    """The words for a recipe and its keys."""
    for key, value in keys.items():
        if any(map(callable, value if isinstance(value, list | tuple) else [value])):
            raise TypeError(f"{key} takes no function; only reward_funcs, loss and callbacks do")
    words = [f"{key}={spelled(value)}" for key, value in keys.items()]
    return [os.fspath(recipe), *words] if recipe else words


class Command:
    """A running command, which prints JSON Lines. Its progress goes to sys.stderr."""

    def __init__(self, process: "subprocess.Popen[str]", messages: IO[str]) -> None:
        self.process = process
        self._messages = messages

    def __iter__(self) -> Iterator[dict[str, Any]]:
        assert self.process.stdout is not None
        return map(json.loads, self.process.stdout)

    def failure(self) -> Exception | None:
        """Waits for its end, and gives its error, if any."""
        status = self.process.wait()
        if status == 0:
            return None
        lines = map(json.loads, self._messages)
        errors = (line["message"] for line in lines if line["level"] == "error")
        message = next(errors, f"proa ended with status {status}")
        return (ValueError if status == BAD_INPUT else RuntimeError)(message)


@contextlib.contextmanager
def started(
    words: Sequence[str], reword: Callable[[str], str], **environment: str
) -> Iterator[Command]:
    """Starts a command, and kills it if the block raises. `reword` edits its progress."""

    def relay(progress: IO[str]) -> None:
        for line in progress:  # A notebook shows only what passes through sys.stderr.
            sys.stderr.write(reword(line))

    # The command gets a session of its own, so that Ctrl-C reaches it only through this process.
    with (
        tempfile.NamedTemporaryFile("r", encoding="utf-8") as messages,
        subprocess.Popen(
            [str(PROGRAM), *words],
            env=os.environ | environment | {"PROA_MESSAGE_FILE": messages.name},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        ) as process,
    ):
        relaying = threading.Thread(target=relay, args=(process.stderr,))
        relaying.start()
        try:
            yield Command(process, messages)
        except BaseException:
            process.kill()
            raise
        finally:
            relaying.join()


def output_of(words: Sequence[str], reword: Callable[[str], str]) -> list[dict[str, Any]]:
    """Runs a command to its end. Bad settings or data raise ValueError."""
    with started(words, reword) as command:
        lines = list(command)
        failure = command.failure()
    if failure:
        raise failure
    return lines
