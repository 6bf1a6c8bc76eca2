"""Running blocks of work here or on workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pccore as pc

Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
Progress = Callable[[int, int], None]


@contextmanager
def mapping(workers: int | pc.Workers | None, progress: Progress | None = None) -> Iterator[Mapper]:
    """Yield a `map` over the workers. Those that the caller started stay open."""
    if workers is not None and not isinstance(workers, pc.Workers):
        with pc.start_workers(workers, device="cpu") as team, mapping(team, progress) as mapper:
            yield mapper
        return

    def run(function: Callable[[Any], Any], blocks: Iterable[Any]) -> Iterator[Any]:
        blocks = list(blocks)
        # Reading and writing need no torch, which even a single worker would spend seconds on loading.
        for done, result in enumerate((workers.map if workers else map)(function, blocks), 1):
            if progress:
                progress(done, len(blocks))
            yield result

    yield run
