"""Copying and adding long vectors, on threads that sleep afterwards: torch's would spin on the actors' cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

ENTRIES_A_THREAD = 1 << 20
MOST_THREADS = 8  # Memory bandwidth runs out by then.
BUCKET = 1 << 16  # Entries that stay in the cache while every part is added to them.


def copy_into(target: np.ndarray, source: np.ndarray, threads: int) -> None:
    _in_parallel(lambda start, stop: np.copyto(target[start:stop], source[start:stop]), len(source), threads)


def ordered_sum(parts: Sequence[np.ndarray], threads: int) -> np.ndarray:
    """A fresh array, written in one pass. NumPy asks for huge pages, so it takes few page faults."""
    if len(parts) == 1:
        return parts[0].copy()
    total = np.empty(len(parts[0]), np.result_type(*parts))

    def add(start: int, stop: int) -> None:
        for first in range(start, stop, BUCKET):
            span = slice(first, min(first + BUCKET, stop))
            bucket = np.add(parts[0][span], parts[1][span], out=total[span])
            for part in parts[2:]:
                bucket += part[span]

    _in_parallel(add, len(total), threads)
    return total


def add_rows(table: np.ndarray, rows: np.ndarray | None, values: np.ndarray, threads: int) -> None:
    """Add `values` to these distinct `rows` of the table, or to all."""
    units = table.shape[1]
    step = max(1, BUCKET // units)

    def add(start: int, stop: int) -> None:
        for first in range(start // units, stop // units, step):
            span = slice(first, min(first + step, stop // units))
            table[span if rows is None else rows[span]] += values[span]

    _in_parallel(add, values.size, threads)


def _in_parallel(work: Callable[[int, int], None], length: int, threads: int) -> None:
    threads = max(min(threads, MOST_THREADS, length // ENTRIES_A_THREAD), 1)
    own, *others = pairwise(length * thread // threads for thread in range(threads + 1))
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(work, *span) for span in others]
        work(*own)
    for future in futures:
        future.result()
