"""A progress bar for notebooks."""

import datetime
import sys
import time
from typing import Any

SECONDS_BETWEEN_UPDATES = 0.2


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


class ProgressBar:
    """One output of the cell, which is redrawn in place."""

    def __init__(self) -> None:
        self._handle: Any = None
        self._first: tuple[int, float] | None = None  # A step, and when it ended.
        self._drawn = -SECONDS_BETWEEN_UPDATES
        self._latest: tuple[int, int, float] | None = None

    def report(self, step: int, steps: int, loss: float) -> None:
        self._latest = step, steps, loss
        self._first = self._first or (step, time.monotonic())
        if time.monotonic() - self._drawn >= SECONDS_BETWEEN_UPDATES:
            self.draw()

    def draw(self) -> None:
        if self._latest is None or self._first is None:
            return
        (step, steps, loss), (first_step, start) = self._latest, self._first
        self._drawn = time.monotonic()
        text = f"{step}/{steps}, loss {loss:.4f}"
        if first_step < step < steps:
            left = (self._drawn - start) * (steps - step) / (step - first_step)
            text += f", {datetime.timedelta(seconds=round(left))} left"
        bar = f'<progress value="{step}" max="{steps}" style="width: 20em"></progress> {text}'
        shown = {"text/html": bar, "text/plain": text}
        if self._handle is None:
            from IPython.display import display

            self._handle = display(shown, raw=True, display_id=True)
        else:
            self._handle.update(shown, raw=True)
