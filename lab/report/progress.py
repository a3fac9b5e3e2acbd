"""Progress: a bar on a terminal, and plain lines in a CI log."""

import contextlib
import threading
from collections.abc import Iterator
from typing import TextIO

from rich import progress as bars
from rich.console import Console

from lab.report.terminal import text


class ProgressBar:
    def __init__(self, bar: bars.Progress) -> None:
        self._bar, self._task = bar, bar.add_task("trials", total=None)
        self._total = 0
        self._lock = threading.Lock()

    def say(self, message: str) -> None:
        task = self._bar.tasks[0]
        counted = self._bar.disable and self._total
        prefix = f"[{task.completed:.0f}/{self._total} trials] " if counted else ""
        self._bar.console.print(text(prefix + message, "dim"), soft_wrap=True)

    def expect(self, trials: int) -> None:
        with self._lock:
            self._total += trials
            self._bar.update(self._task, total=self._total)

    def advance(self) -> None:
        self._bar.advance(self._task)


@contextlib.contextmanager
def progress_bar(stream: TextIO) -> Iterator[ProgressBar]:
    console = Console(file=stream)
    columns = (
        bars.SpinnerColumn(),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        "trials",
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal
    ) as bar:
        yield ProgressBar(bar)
