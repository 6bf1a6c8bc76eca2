"""What several sections share."""

from functools import cache

from benchmarks.processes import probe
from benchmarks.settings import Case
from benchmarks.tables import Row

PASSES = ("likelihood", "EM step")
SCALING = 1.6  # What a second thread or worker must give.


@cache
def our_speeds(case: Case, threads: int) -> dict[str, float]:
    return probe("library.speeds", *case, threads=threads)


def label(case: Case) -> Row:
    return {"States": case.states, "Categories": case.categories}
