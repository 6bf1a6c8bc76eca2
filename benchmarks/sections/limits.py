"""The limits on start-up time, memory, and a whole training command."""

import json
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import simulation
from benchmarks.processes import probe, run
from benchmarks.settings import Settings, genomes
from benchmarks.tables import SECONDS, Figure, Row, Table, skipped
from benchmarks.timing import median_seconds, seconds_of

COMMAND = Path(sysconfig.get_path("scripts")) / "pccore"


def tables(settings: Settings) -> Iterator[Table]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        yield _memory(settings, scratch)
        yield _times(settings, scratch)


def _memory(settings: Settings, scratch: Path) -> Table:
    if sys.platform != "linux":
        return skipped("Memory", "it reads each process's peak from Linux's /proc.")
    count, variables = (256, 100) if settings.quick else (4000, 10_000)
    np.save(path := scratch / "wide.npy", simulation.rows(variables, 2, count))
    rows: list[Row] = []
    for workers in (1, 2):
        peaks = probe("jobs.peak_memory", path, workers, threads=None)
        sizes = {name: Figure(peak / 1e9, "{:.2f} GB", must=2, under=True) for name, peak in peaks.items()}
        rows.append(
            {"Workers": workers, "Driver": sizes["driver"], "Largest other": sizes["others"] if workers > 1 else "-"}
        )
    note = (
        f"Peak resident memory of each process, shared pages included, while building an HCLT of 32 states on "
        f"{count:,} x {variables:,} binary values and training it for two epochs."
    )
    return Table("Memory", note, rows)


def _times(settings: Settings, scratch: Path) -> Table:
    real = None if settings.quick else genomes()
    data, budget = real or _simulated(settings, scratch), 0.05 if settings.quick else 1.5
    train, test, out = data / "train.csv.gz", data / "test.csv.gz", scratch / "run"
    building = probe("jobs.building", train, budget)
    helping = median_seconds(lambda: run([COMMAND, "--help"], threads=None), budget)
    training = seconds_of(
        lambda: run([COMMAND, "train", train, "--out", out, "--workers", "2", "--json"], threads=None)
    )
    score = json.loads(run([COMMAND, "score", out, test, "--json"], threads=None))["log_likelihood"]
    figures = {
        "`pc.hclt` from the file, one thread": Figure(building, SECONDS, must=2, under=True),
        "`pccore --help`": Figure(helping, SECONDS, must=0.5, under=True),
        "`pccore train --workers 2`, with defaults": Figure(training, SECONDS, must=60, under=True),
        "Its test log-likelihood": Figure(score, "{:.2f}", *((-389.0, -388.0) if real else ())),
    }
    note = "On the 805 set." if real else "On simulated data, which stand in for the 805 set; the score has no target."
    return Table("Commands", note, [{"Measure": name, "Figure": figure} for name, figure in figures.items()])


def _simulated(settings: Settings, folder: Path) -> Path:
    variables, count = (20, 250) if settings.quick else (805, 5000)
    test, train = np.split(simulation.rows(variables, 2, count), [count // 5])
    for name, rows in (("train", train), ("test", test)):
        np.savetxt(folder / f"{name}.csv.gz", rows, "%d", ",")
    return folder
