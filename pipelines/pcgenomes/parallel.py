"""Running blocks of work here or on workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pccore as pc

Mapper = Callable[..., Iterator[Any]]  # As `Workers.map`.
Progress = Callable[[int, int], None]


@contextmanager
def mapping(workers: int | pc.Workers | None, progress: Progress | None = None) -> Iterator[Mapper]:
    """Yield a `map` over the workers. Those that the caller started stay open."""
    if workers is not None and not isinstance(workers, pc.Workers):
        with pc.start_workers(workers, device="cpu") as team, mapping(team, progress) as mapper:
            yield mapper
        return

    def run(function: Callable[[Any], Any], blocks: Iterable[Any], done: Path | None = None) -> Iterator[Any]:
        blocks = list(blocks)
        # Reading and writing need no torch, which even a single worker would spend seconds on loading.
        team = workers or (done and pc.start_workers(1, device="cpu"))
        for count, result in enumerate(team.map(function, blocks, done=done) if team else map(function, blocks), 1):
            if progress:
                progress(count, len(blocks))
            yield result

    yield run
