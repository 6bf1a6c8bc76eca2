"""What a second thread gains."""

from collections.abc import Iterator

from benchmarks.sections.common import SCALING, label, our_speeds
from benchmarks.settings import PASSES, Settings
from benchmarks.tables import TIMES, Figure, Row, Table


def tables(settings: Settings) -> Iterator[Table]:
    rows: list[Row] = []
    for case in settings.cases:
        one, two, apart = our_speeds(case)
        for task in PASSES:
            speeds = {"One thread": Figure(one[task]), "Two threads": Figure(two[task])}
            gain = Figure(two[task] / one[task], TIMES, must=SCALING)
            most = Figure(apart[task] / one[task], TIMES)
            rows.append(label(case) | {"Pass": task, **speeds, "Speed-up": gain, "Separate calls": most})
    note = "Rows a second. The last column is the speed-up of two separate calls at once, on one thread each."
    yield Table("Threads", note, rows)
