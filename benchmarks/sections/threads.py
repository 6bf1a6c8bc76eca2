"""What a second thread gains."""

from collections.abc import Iterator

from benchmarks.sections.common import SCALING, label, our_speeds
from benchmarks.settings import PASSES, Settings
from benchmarks.tables import TIMES, Figure, Row, Table


def tables(settings: Settings) -> Iterator[Table]:
    rows: list[Row] = []
    for case in settings.cases:
        one, two = our_speeds(case)
        for task in PASSES:
            speeds = {"One thread": Figure(one[task]), "Two threads": Figure(two[task])}
            gain = Figure(two[task] / one[task], TIMES, must=SCALING)
            rows.append(label(case) | {"Pass": task, **speeds, "Speed-up": gain})
    yield Table("Threads", "Rows a second.", rows)
