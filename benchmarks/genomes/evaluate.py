"""Time and memory of `pccore genomes evaluate`: `python -m benchmarks.genomes.evaluate`.

Every figure is the whole command on one thread, from its start to its exit, with its report written.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.genomes.prepare import PREPARE, Cost, cost, enlarged
from benchmarks.machine import describe
from benchmarks.tables import SECONDS, TIMES, Figure, Row, Table

SIZES = (10_000, 10_000), (100_000, 10_000), (10_000, 100_000)  # Artificial people, and sites.
REAL_PEOPLE = 3000
EVALUATE = sys.executable, "-m", "pccore", "genomes", "evaluate"


def measure(folder: Path, people: int, sites: int) -> Cost:
    artificial, real, train, test = (folder / f"{name}.vcz" for name in ("artificial", "real", "train", "test"))
    enlarged(artificial, people, sites)
    enlarged(real, REAL_PEOPLE, sites)
    cost(*PREPARE, real, "--out", train, "--test-out", test, "--test-fraction", "0.2")
    return cost(*EVALUATE, artificial, "--train", train, "--test", test, "--out", folder / "report.html")


def main() -> None:
    print(describe().markdown())
    with TemporaryDirectory() as folder:
        measure(Path(mkdtemp(dir=folder)), 1000, 100)  # Numba compiles once.
        costs = [measure(Path(mkdtemp(dir=folder)), *size) for size in SIZES]
    rows: list[Row] = [
        {
            "Artificial people": Figure(people),
            "Sites": Figure(sites),
            "Processor time": Figure(seconds, SECONDS),
            "MB": Figure(megabytes),
            "Growth in time": Figure(seconds / costs[0].processor_seconds, TIMES, must=10, under=True),
            "Growth in memory": Figure(megabytes / costs[0].megabytes, TIMES, must=10, under=True),
        }
        for (people, sites), (_, seconds, megabytes) in zip(SIZES, costs, strict=True)
    ]
    print(Table("evaluate", f"{REAL_PEOPLE:,} real people, a fifth of them held out. One run each.", rows).markdown())


if __name__ == "__main__":
    main()
