"""Progress on standard error: a bar on a terminal, and now and then a line in a log."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pccore.cli.output import printable, tell
from pccore.storage.events import Progressed, announce

if TYPE_CHECKING:
    from rich.progress import Progress

LOG_SECONDS = 5.0


class Bar:
    """Call it with the work done and its total. `title` may be changed at any time.

    The title, less any details in brackets, is the phase that the run's status and metrics show.
    """

    def __init__(self, title: str, display: "Progress | None") -> None:
        self._phase, self._display, self._logged = "", display, -math.inf
        self._unlogged: tuple[int, int] | None = None
        self.title = title

    @property
    def title(self) -> str:
        return self._title

    @title.setter
    def title(self, title: str) -> None:
        before, self._phase, self._title = self._phase, title.partition(" (")[0], title
        if self._phase != before:
            announce(Progressed(self._phase))

    def __call__(self, done: int, total: int) -> None:
        announce(Progressed(self._phase, done, total))
        if self._display is not None:
            task = self._display.tasks[0]
            self._display.update(task.id, description=printable(self.title), completed=done, total=total or None)
            task.finished_time = None  # Or the clock would stop when the bar first fills, as it does every epoch.
            return
        self._unlogged = done, total
        if time.monotonic() - self._logged >= LOG_SECONDS:
            self.log()

    def log(self) -> None:
        if self._unlogged:
            done, total = self._unlogged
            tell(f"{self.title}: {done:,}" + f" of {total:,}" * bool(total))
            self._logged, self._unlogged = time.monotonic(), None


@contextmanager
def progress_bar(title: str) -> Iterator[Bar]:
    """Until the bar is first called, it only shows that something is going on."""
    if not sys.stderr.isatty():
        yield (bar := Bar(title, None))
        bar.log()
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        display.add_task(printable(title), total=None)
        yield Bar(title, display)
