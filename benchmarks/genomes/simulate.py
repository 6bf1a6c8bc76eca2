"""The time and memory of `pccore genomes simulate`, and their growth: `python -m benchmarks.genomes.simulate`."""

import argparse
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import psutil

import pcgenomes as pg
from benchmarks.genomes import tenk
from benchmarks.machine import describe
from benchmarks.tables import SECONDS, TIMES, Figure, Row, Table

PEOPLE, GIGABYTES = 100_000, "{:.2f} GB"


def cost(model: Path, people: int, scratch: Path, suffix: str = ".vcz", workers: int = 1) -> tuple[float, float]:
    """The whole command's seconds, and the most gigabytes that its processes held together, looked at every 50 ms."""
    folder, peak, start = Path(mkdtemp(dir=scratch)), 0, time.perf_counter()
    options = ["--people", str(people), "--out", folder / f"made{suffix}", "--workers", str(workers)]
    with psutil.Popen([*tenk.GENOMES, "simulate", model, *options], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            time.sleep(0.05)
    seconds = time.perf_counter() - start
    if process.returncode:
        raise SystemExit(f"simulate ended with status {process.returncode}.")
    shutil.rmtree(folder)
    return seconds, peak / 1e9


def formats(model: Path, scratch: Path) -> Table:
    rows: list[Row] = []
    for suffix, workers in ((".vcz", 1), (".vcz", 2), (".bcf", 1), (".vcf.gz", 1), (".hapt.gz", 1)):
        seconds, gigabytes = cost(model, PEOPLE, scratch, suffix, workers)
        limits = (None, None) if rows else (120, 2)
        time_, memory = (
            Figure(seconds, SECONDS, limits[0], under=True),
            Figure(gigabytes, GIGABYTES, limits[1], under=True),
        )
        rows.append({"Format": suffix, "Workers": workers, "Time": time_, "Memory": memory})
    note = "One run each. Memory is the sum over all processes, which counts shared pages once for each."
    return Table(f"{PEOPLE:,} people x 10,000 sites", note, rows)


def growth(title: str, jobs: list[tuple[Path, int]], scratch: Path) -> Table:
    """Each job is ten times the one before it."""
    rows: list[Row] = []
    before: dict[str, float] = {}
    for model, people in jobs:
        used = sum(os.times()[2:4])
        gigabytes = cost(model, people, scratch)[1]
        now = {"time": sum(os.times()[2:4]) - used, "memory": gigabytes}
        rows.append({"People": Figure(people), "Sites": Figure(len(pg.load_model(model).sites))})
        rows[-1] |= {"Processor time": Figure(now["time"], SECONDS), "Memory": Figure(gigabytes, GIGABYTES)}
        rows[-1] |= {f"Growth in {key}": Figure(now[key] / before[key], TIMES, must=10, under=True) for key in before}
        before = now
    return Table(title, "To Zarr, on one worker. One run each.", rows)


def repeated(cohort: pg.Cohort, path: Path, people: int, times: int) -> Path:
    """Some of the people, with their sites so many times over."""
    pg.export(pg.cohort_from(np.tile(cohort.haplotypes(slice(2 * people)), times)), path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run", type=Path, help="a model of the 10K set; by default, one is trained")
    parser.add_argument("--only", choices=("formats", "people", "sites"))
    options = parser.parse_args()
    print(describe().markdown())
    with TemporaryDirectory() as name:
        train, _ = tenk.split(scratch := Path(name))
        if options.only in (None, "sites"):
            models = [tenk.trained(repeated(train, scratch / f"{times}.vcz", 100, times)) for times in (1, 10)]
            cost(models[0], 10, scratch)  # Numba compiles once.
            jobs = [(model, PEOPLE // 5) for model in models]
            print(growth("Ten times the sites, with models of 100 people", jobs, scratch).markdown(), flush=True)
        if options.only != "sites":
            model = options.run or tenk.trained(scratch / "train.vcz")
            cost(model, 10, scratch)
        if options.only in (None, "formats"):
            print(formats(model, scratch).markdown(), flush=True)
        if options.only in (None, "people"):
            print(growth("Ten times the people", [(model, PEOPLE), (model, 10 * PEOPLE)], scratch).markdown())


if __name__ == "__main__":
    main()
