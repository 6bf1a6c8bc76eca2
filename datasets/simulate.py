"""Make the simulated genotypes in this folder: `python datasets/simulate.py [FOLDER]`."""

import csv
import sys
from pathlib import Path

import numpy as np

POPULATIONS = "north", "south", "island"
SITES = 48
FOUNDERS = 8
SWITCH = 0.04  # The chance, at each site, that a haplotype starts to copy another founder.
MUTATION = 0.01


def founder_haplotypes(random: np.random.Generator) -> np.ndarray:
    """[founder, site] Three to five founders carry the allele at each site, so none is rare."""
    ranks = random.random((FOUNDERS, SITES)).argsort(0)
    return ranks < random.integers(3, 6, SITES)


def haplotype(random: np.random.Generator, founders: np.ndarray, ancestry: np.ndarray) -> np.ndarray:
    """A mosaic of the founders, as in Li and Stephens's copying model."""
    segment = np.cumsum(random.random(SITES) < SWITCH)
    copied = random.choice(FOUNDERS, segment[-1] + 1, p=ancestry)[segment]
    return founders[copied, np.arange(SITES)] ^ (random.random(SITES) < MUTATION)


def people(random: np.random.Generator, count: int) -> list[list[object]]:
    founders = founder_haplotypes(random)
    ancestries = random.dirichlet(np.full(FOUNDERS, 0.7), len(POPULATIONS))
    rows: list[list[object]] = []
    for population in random.integers(len(POPULATIONS), size=count):
        genotype = np.sum([haplotype(random, founders, ancestries[population]) for _ in range(2)], 0)
        rows.append([POPULATIONS[population], *genotype])
    return rows


def with_gaps(random: np.random.Generator, rows: list[list[object]]) -> list[list[object]]:
    """The population and a quarter of the sites are hidden."""
    return [[None, *(None if random.random() < 0.25 else value for value in row[1:])] for row in rows]


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    rows = people(random, 1500)
    tables = {"train": rows[:1200], "test": rows[1200:], "gaps": with_gaps(random, rows[1200:1205])}
    for name, table in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            header = ["population", *(f"snp_{site:02}" for site in range(SITES))]
            csv.writer(file, lineterminator="\n").writerows([header, *table])


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
