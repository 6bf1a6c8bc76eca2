"""Tables of the jobs' records."""

import math
from typing import Any

import torch

from benchmarks.gpu import card
from benchmarks.gpu.agreement import relative_error
from benchmarks.gpu.cases import CASES
from benchmarks.tables import SHARE, TIMES, Figure, Row, Table

Record = dict[str, Any]
Results = dict[str, dict[str, Record]]  # By case, then side.
SIDES = "cuda", "bfloat16", "torch", "pyjuice", "cpu"
TOLERANCE = {"bfloat16": 1e-3, "pyjuice": 1e-3}  # Of log-likelihoods, as `relative_error` measures it.
FLOAT32_TOLERANCE = 1e-5
_BRIEF = "{:.3g}"


def tables(results: Results, rates: Record | None) -> list[Table]:
    cases = {case: results[case] for case in CASES if case in results}
    found = [counts(cases, rates), agreement(cases), speed(cases, "likelihood"), speed(cases, "epoch"), failures(cases)]
    return [table for table in found if table.rows]


def counts(results: Results, rates: Record | None) -> Table:
    limits, rows = rates or card.DATA_SHEET, []
    for case, sides in results.items():
        if "launches" not in (cost := sides.get("counts", {})):
            continue
        moving, computing = cost["bytes"] / limits["bytes"], cost["flops"] / limits["bfloat16"]
        floor = cost["launches"] * card.LAUNCH_SECONDS + max(moving, computing)
        row: Row = {"Case": case, "Edges": Figure(cost["edges"]), "Batch": cost["batch"], "Launches": cost["launches"]}
        figures = {"GB": cost["bytes"] / 1e9, "GFLOP": cost["flops"] / 1e9, "Estimate, ms": 1000 * floor}
        row |= {name: Figure(value, "{:,.2f}") for name, value in figures.items()}
        if epoch := sides.get("cuda", {}).get("epoch"):
            step = epoch["seconds"] * cost["batch"] / cost["rows"]
            row["Measured, ms"] = Figure(1000 * step, "{:,.2f}")
            row |= {"Bandwidth": Figure(moving / step, SHARE), "Arithmetic": Figure(computing / step, SHARE)}
        rows.append(row)
    note = (
        f"{limits['name']}, {'as measured' if rates else 'by its data sheet'}: {limits['bytes'] / 1e12:.2f} TB/s; "
        + ", ".join(f"{kind} {limits[kind] / 1e12:.0f}" for kind in ("bfloat16", "tf32", "float32"))
        + f" TFLOP/s. The estimate is {1e6 * card.LAUNCH_SECONDS:g} µs a launch, plus the longer of moving the bytes "
        "and doing the arithmetic at the bfloat16 rate. The shares are of those two rates."
    )
    return Table("One step of the Triton back end, counted", note, rows)


def agreement(results: Results) -> Table:
    """Each side against the first of these that has the figure."""
    rows = []
    for case, sides in results.items():
        row: Row = {"Case": case}
        for moment in ("before", "after"):
            having = [side for side in ("torch", *SIDES) if moment in sides.get(side, {})]
            for side in (side for side in having if side != having[0]):
                pairs = list(zip(sides[side][moment], sides[having[0]][moment], strict=False))
                found, expected = torch.tensor(pairs, dtype=torch.float64).T
                error = relative_error(found, expected) if expected.isfinite().all() else math.inf
                bound = max(TOLERANCE.get(name, FLOAT32_TOLERANCE) for name in (side, having[0]))
                worst = max(error, row[side].value) if side in row else error
                row[side] = Figure(worst, "{:.0e}", bound, under=True)
        rows += [row] * (len(row) > 1)
    note = "The largest relative error of some rows' log-likelihoods, before and after a step of EM."
    return Table("Agreement with the torch back end, or else the first side", note, rows)


def speed(results: Results, what: str) -> Table:
    rows = []
    for case, sides in results.items():
        times = {side: sides[side][what] for side in SIDES if what in sides.get(side, {})}
        row: Row = {"Case": case}
        for side, found in times.items():
            row[side] = Figure(found["seconds"], _BRIEF + "*" * (found["rows_timed"] < sides[side]["rows"]))
        goal = CASES[case].goal if what == "epoch" else None
        for other, own, bounds in (
            ("torch", "cuda", {"must": 1}),
            ("pyjuice", "cuda", {"goal": goal}),
            ("pyjuice", "bfloat16", {}),
        ):
            if other in times and own in times:
                row[f"{other} / {own}"] = Figure(times[other]["seconds"] / times[own]["seconds"], TIMES, **bounds)
        rows += [row] * bool(times)
    title = "An epoch of mini-batch EM" if what == "epoch" else "The likelihood of all rows"
    return Table(title, "In seconds. * Timed on some of the rows, and scaled.", rows)


def failures(results: Results) -> Table:
    records = ((case, side, record) for case, sides in results.items() for side, record in sides.items())
    rows: list[Row] = [{"Case": c, "Side": s, "Error": r["error"][:120]} for c, s, r in records if r["error"]]
    return Table("Failures", "", rows)
