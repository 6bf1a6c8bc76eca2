"""`pccore genomes prepare` beside bio2zarr, and how reading and writing grow: `python -m benchmarks.genomes.prepare`.

Every figure is a whole command on one thread, from its start to its exit. The peer lives apart:
`python -m venv .peers-genomes && .peers-genomes/bin/pip install 'bio2zarr[vcf]==0.2.1'`.
"""

import argparse
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import numpy as np
import zarr

import pcgenomes as pg
from benchmarks.machine import describe
from benchmarks.processes import run
from benchmarks.settings import ROOT
from benchmarks.tables import SECONDS, TIMES, Figure, Row, Table, skipped

VCF2ZARR = ROOT / ".peers-genomes" / "bin" / "vcf2zarr"
REAL = "chr15_10k/chr15_10k.vcf.gz", "regions/chr15_66.2Mb.vcf.gz", "regions/chr20_1-4Mb_EUR.vcf.gz"
SIZES = (10_000, 10_000), (100_000, 10_000), (10_000, 100_000)  # People and sites.
PREPARE = sys.executable, "-m", "pccore", "genomes", "prepare"
EXPORT = sys.executable, "-c", "import sys, pcgenomes; pcgenomes.export(*sys.argv[1:])"
WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024 / 1e6)
"""


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float  # These depend little on what else the machine is doing.
    megabytes: float


def cost(*command: str | Path) -> Cost:
    return Cost(*map(float, run([sys.executable, "-c", WATCH, *command], timeout=3600).split()))


def beside_bio2zarr(folder: Path, repeats: int) -> Table:
    title, data = "prepare beside bio2zarr", os.environ.get("PCCORE_TEST_DATA")
    if not data or not VCF2ZARR.exists():
        return skipped(title, f"it needs PCCORE_TEST_DATA and {VCF2ZARR}")
    rows: list[Row] = []
    for source in (Path(data) / "genomes" / name for name in REAL):
        costs = []
        for _ in range(repeats):
            ours, theirs = (Path(mkdtemp(dir=folder)) / "cohort.vcz" for _ in range(2))
            costs.append([cost(*PREPARE, source, "--out", ours), cost(VCF2ZARR, "convert", "-Qp0", source, theirs)])
        own, peer = map(Cost._make, np.median(costs, axis=0).tolist())
        rows.append(
            {
                "File": source.name,
                "pccore": Figure(own.seconds, SECONDS),
                "bio2zarr": Figure(peer.seconds, SECONDS),
                "Speed": Figure(peer.seconds / own.seconds, TIMES, must=2),
                "In processor time": Figure(peer.processor_seconds / own.processor_seconds, TIMES),
                "pccore, MB": Figure(own.megabytes),
                "bio2zarr, MB": Figure(peer.megabytes),
                "Sites compared": Figure(same_calls(ours, theirs)),
            }
        )
    return Table(title, f"Medians of {repeats} runs in turn. bio2zarr also converts the INFO fields.", rows)


def same_calls(ours: Path, theirs: Path) -> int:
    """Check genotypes and phase at the positions that both stores have once, and count those."""
    stores = [zarr.open_group(path, mode="r") for path in (ours, theirs)]
    positions = [np.asarray(store["variant_position"]) for store in stores]
    once = np.intersect1d(*(found[counts == 1] for found, counts in map(np.unique_counts, positions)))
    for name in ("call_genotype", "call_genotype_phased"):
        calls = (np.asarray(store[name])[np.isin(at, once)] for store, at in zip(stores, positions, strict=True))
        np.testing.assert_array_equal(*calls)
    return len(once)


def enlarged(path: Path, people: int, sites: int) -> None:
    """A store whose haplotypes are the simulated sample's, drawn anew for each stretch of sites."""
    sample, random = pg.open_cohort(ROOT / "datasets/genomes/cohort.vcf.gz").haplotypes(), np.random.default_rng(0)
    store = pg.create_store(path, pg.Sites.placeholders(sites), (f"person_{i}" for i in range(people)))
    for first in range(0, people, store.sample_chunk):
        drawn = random.integers(len(sample), size=(2 * store.sample_chunk, -(-sites // sample.shape[1])))
        store.write(first, sample[drawn].reshape(len(drawn), -1)[:, :sites])


def growth(folder: Path) -> Table:
    rows: list[Row] = []
    smallest: dict[str, Cost] = {}
    for people, sites in SIZES:
        place = Path(mkdtemp(dir=folder))
        enlarged(place / "made.vcz", people, sites)
        jobs = {
            "export to .vcf.gz": (*EXPORT, place / "made.vcz", place / "made.vcf.gz"),
            "export to .bcf": (*EXPORT, place / "made.vcz", place / "made.bcf"),
            "prepare from .vcf.gz": (*PREPARE, place / "made.vcf.gz", "--out", place / "read.vcz"),
        }
        for job, command in jobs.items():
            seconds, processor_seconds, megabytes = spent = cost(*command)
            first = smallest.setdefault(job, spent)
            rows.append(
                {
                    "Job": job,
                    "People": Figure(people),
                    "Sites": Figure(sites),
                    "Time": Figure(seconds, SECONDS),
                    "Processor time": Figure(processor_seconds, SECONDS),
                    "MB": Figure(megabytes),
                    "Growth in processor time": Figure(
                        processor_seconds / first.processor_seconds, TIMES, must=10, under=True
                    ),
                    "Growth in memory": Figure(megabytes / first.megabytes, TIMES, must=10, under=True),
                }
            )
    return Table("Ten times the people, and ten times the sites", "One run each.", rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=("peer", "growth"))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(describe().markdown())
    with TemporaryDirectory() as name:
        folder = Path(name)
        cost(*PREPARE, ROOT / "datasets/genomes/cohort.vcf.gz", "--out", folder / "warm.vcz")  # Numba compiles once.
        for suffix in (".vcf.gz", ".bcf"):
            cost(*EXPORT, folder / "warm.vcz", folder / f"warm{suffix}")
        if options.only != "growth":
            print(beside_bio2zarr(folder, options.repeats).markdown(), flush=True)
        if options.only != "peer":
            print(growth(folder).markdown())


if __name__ == "__main__":
    main()
