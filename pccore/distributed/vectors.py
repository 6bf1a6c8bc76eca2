"""Working on long vectors, on threads that sleep afterwards: torch's would spin on the actors' cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

ENTRIES_A_THREAD = 1 << 20
MOST_THREADS = 8  # Memory bandwidth runs out by then.
BUCKET = 1 << 16  # Entries that stay in the cache while they are added.


def copy_into(target: np.ndarray, source: np.ndarray, threads: int) -> None:
    in_parallel(lambda start, stop: np.copyto(target[start:stop], source[start:stop]), len(source), threads)


def in_parallel(work: Callable[[int, int], None], length: int, threads: int) -> None:
    threads = max(min(threads, MOST_THREADS, length // ENTRIES_A_THREAD), 1)
    if threads == 1:
        return work(0, length)
    own, *others = pairwise(length * thread // threads for thread in range(threads + 1))
    with ThreadPoolExecutor(threads) as pool:
        futures = [pool.submit(work, *span) for span in others]
        work(*own)
    for future in futures:
        future.result()
