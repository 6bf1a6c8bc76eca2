"""Timing calls."""

import statistics
import time
from collections.abc import Callable

Call = Callable[[], object]


def seconds_of(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def best_seconds(call: Call, budget: float, *, warm: bool = False) -> float:
    """For calls that do the same work each time, which a shared machine can only slow down."""
    return min(_repeated(call, budget, warm))


def best_in_turns[Key](calls: dict[Key, Call], budget: float) -> dict[Key, float]:
    """The best time of each. They take short turns, so that a slow spell of the machine falls on all of them."""
    best = {key: seconds_of(call) for key, call in calls.items()}
    began, turns = time.perf_counter(), 0
    while turns < 3 or time.perf_counter() - began < budget * len(calls):
        best, turns = {key: min(best[key], seconds_of(call)) for key, call in calls.items()}, turns + 1
    return best


def median_seconds(call: Call, budget: float) -> float:
    return statistics.median(_repeated(call, budget, False))


def _repeated(call: Call, budget: float, warm: bool) -> list[float]:
    """Warm up, then repeat for `budget` seconds: three times or more, unless that takes over four budgets."""
    if not warm:
        call()
    times: list[float] = []
    while sum(times) < (4 * budget if len(times) < 3 else budget):
        times.append(seconds_of(call))
    return times
