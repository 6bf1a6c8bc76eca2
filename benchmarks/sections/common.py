"""What several sections share."""

from functools import cache

from benchmarks.processes import probe
from benchmarks.settings import Case
from benchmarks.tables import Row

SCALING = 1.6  # What a second thread or worker must give.


@cache
def our_speeds(case: Case) -> list[dict[str, float]]:
    """On one thread, on two, and as two separate calls."""
    return probe("library.speeds", *case)


def label(case: Case) -> Row:
    return {"States": case.states, "Categories": case.categories}
