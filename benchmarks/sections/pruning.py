"""What pruning gains."""

from collections.abc import Iterator

from benchmarks.processes import probe
from benchmarks.settings import PASSES, Settings
from benchmarks.tables import SHARE, TIMES, Figure, Row, Table


def tables(settings: Settings) -> Iterator[Table]:
    rows: list[Row] = []
    for states in settings.states:
        results = probe("library.pruning", *settings.case(states, 2))
        dense = results["dense"]
        for how, found in results.items():
            row: Row = {"States": states, "Pruning": how, "Edges": Figure(found["edges"] / dense["edges"], SHARE)}
            for task in PASSES:
                row[f"{task}, rows/s"] = Figure(found[task])
                gain = Figure(found[task] / dense[task], TIMES, must=1.3, goal=2.5)
                row[f"{task}, speed-up"] = "-" if found is dense else gain
            size = Figure(found["bytes"] / dense["bytes"], SHARE, must=0.5, under=True)
            rows.append(row | {"File, bytes": Figure(found["bytes"]), "File, share": "-" if found is dense else size})
    note = (
        "Binary HCLTs, trained for three epochs, with 80% of their edges pruned; one thread. "
        "Edges that only pruned ones led to go too."
    )
    yield Table("Pruning", note, rows)
