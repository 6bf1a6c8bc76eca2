"""What the peers' probes share. It runs in their environment, so it never imports pccore."""

import resource
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from benchmarks import machine, simulation
from benchmarks.timing import best_seconds

MEMORY_CAP = 8 << 30
SMALL = {"variables": 7, "states": 4, "categories": 3}  # Small enough to enumerate.


def versions() -> str:
    return machine.versions("libcirkit", "sparc-pc", "torch", "numpy")


def cap_memory() -> None:
    with suppress(ValueError):  # Some systems refuse, and some have a lower cap already.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


def best_batch(call: Callable[[Any], object], rows: Any, size: int, budget: float) -> tuple[float, int]:
    """The most rows a second, and their batch: doubled from `size` until clearly slower, or costly and no faster."""
    call(rows[:size])
    best = 0.0, size
    while size <= len(rows):
        try:
            seconds = best_seconds(partial(call, rows[:size]), budget / 8, warm=True)
        except (MemoryError, RuntimeError) as error:
            if best[0] and (isinstance(error, MemoryError) or "allocate memory" in str(error)):
                break
            raise
        worthwhile = size / seconds > best[0] * (0.7 if seconds < budget / 2 else 1.1)
        best, size = max(best, (size / seconds, size)), 2 * size
        if not worthwhile:
            break
    return best


def require_normalised(log_prob: Callable[[np.ndarray], Any]) -> None:
    """Of a circuit of the size `SMALL`."""
    total = np.exp(np.asarray(log_prob(simulation.every_row(SMALL["variables"], SMALL["categories"])))).sum()
    np.testing.assert_allclose(total, 1, rtol=1e-4, err_msg="The peer's circuit is not normalised.")
