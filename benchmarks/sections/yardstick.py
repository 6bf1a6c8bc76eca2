"""pccore beside what one core can do."""

from collections.abc import Iterator
from typing import Any

from benchmarks.processes import probe
from benchmarks.settings import Case, Settings
from benchmarks.tables import SHARE, Figure, Row, Table, skipped

FLOPS_AN_EDGE = {"likelihood": 2, "flows": 6}
WIDE = 128


def tables(settings: Settings) -> Iterator[Table]:
    present = settings.yardstick.is_file()
    widths = [states for states in settings.states if states == WIDE or (present and states % 16 == 0)]
    cases = [settings.case(states, 2) for states in widths]
    found = probe("yardstick.speeds", settings.yardstick if present else None, cases)
    if not present:
        yield skipped("Yardstick", f"there is no {settings.yardstick}. Name it in --yardstick or PCCORE_YARDSTICK.")
    elif not cases:
        yield skipped("Yardstick", "it takes only multiples of 16 states.")
    else:
        yield _yardstick(cases, found)
    if WIDE in widths:
        yield _limit(settings.case(WIDE, 2))


def _yardstick(cases: list[Case], results: list[dict[str, Any]]) -> Table:
    rows: list[Row] = [
        {
            "States": case.states,
            "Pass": task,
            "pccore": Figure(rate),
            "Yardstick": Figure(found["yardstick"][task]),
            "Share": Figure(rate / found["yardstick"][task], SHARE, must=0.7),
        }
        for case, found in zip(cases, results, strict=True)
        for task, rate in found["pccore"].items()
    ]
    note = (
        "Rows a second on one thread, with the same binary HCLT and rows; the two agree on every likelihood. "
        "The yardstick gets its rows in tiles and its buffers ready, and has no guard against underflow."
    )
    return Table("Yardstick", note, rows)


def _limit(case: Case) -> Table:
    limits = probe("yardstick.matrix_products", case.seconds)
    rows: list[Row] = []
    for task, rate in probe("yardstick.chain_flops", *case).items():
        flops = rate * FLOPS_AN_EDGE[task]
        share = Figure(flops / max(limits.values()), SHARE, goal=0.7)
        rows.append(
            {"Pass": task, "Flops an edge": FLOPS_AN_EDGE[task], "GFLOP/s": Figure(flops / 1e9), "Share": share}
        )
    measured = ", ".join(f"{name} {flops / 1e9:.0f}" for name, flops in limits.items())
    return Table(
        f"Matrix-product limit, an HMM of {WIDE} states", f"The limit is the best of, in GFLOP/s: {measured}.", rows
    )
