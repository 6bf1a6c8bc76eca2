"""Make the simulated cohort in this folder: `python datasets/genomes/simulate.py [FOLDER]`."""

import sys
from pathlib import Path

import numpy as np

import pcgenomes as pg

PEOPLE = {"north": 160, "south": 140, "island": 100}
POOLS = {"north": 1500, "south": 1000, "island": 400}  # Haplotypes after the split. Small pools drift faster.
ANCESTORS, GENERATIONS_TOGETHER, GENERATIONS_APART = 300, 1200, 120
SITES, CANDIDATES, LENGTH = 600, 4000, 300_000
CROSSOVER, MUTATION = 0.06, 0.35  # For each haplotype and generation.
TEST_PEOPLE = 80


def offspring(random: np.random.Generator, parents: np.ndarray, count: int, crossovers: np.ndarray) -> np.ndarray:
    """One Wright-Fisher generation. `crossovers` is the chance of each site being the place of one."""
    children = parents[random.integers(len(parents), size=count)]
    for child in np.flatnonzero(random.random(count) < CROSSOVER):
        place = crossovers.cumsum().searchsorted(random.random())
        children[child, place:] = parents[random.integers(len(parents)), place:]
    mutants = np.flatnonzero(random.random(count) < MUTATION)
    children[mutants, random.integers(CANDIDATES, size=len(mutants))] ^= 1
    return children


def haplotypes(random: np.random.Generator) -> np.ndarray:
    """[haplotype, candidate site], population after population."""
    crossovers = random.dirichlet(np.full(CANDIDATES, 0.005))  # Most fall in a few hot spots.
    ancestors = np.zeros((ANCESTORS, CANDIDATES), np.int8)
    for _ in range(GENERATIONS_TOGETHER):
        ancestors = offspring(random, ancestors, ANCESTORS, crossovers)
    drawn = []
    for population, count in POOLS.items():
        pool = ancestors
        for _ in range(GENERATIONS_APART):
            pool = offspring(random, pool, count, crossovers)
        drawn.append(pool[: 2 * PEOPLE[population]])
    return np.concatenate(drawn)


def main(folder: Path) -> None:
    random = np.random.default_rng(0)
    rows = haplotypes(random)
    weights = rows.std(axis=0)  # Common sites are likelier to be kept, so that the few sites show the populations.
    rows = rows[:, np.sort(random.choice(CANDIDATES, SITES, replace=False, p=weights / weights.sum()))]
    position = np.sort(random.choice(LENGTH, SITES, replace=False)) + 1_000_001
    ref, alt = random.permuted(np.tile(list("ACGT"), (SITES, 1)), axis=1).T[:2]
    sites = pg.Sites(["1"] * SITES, position, ref, alt, [f"snp{site}" for site in range(SITES)], {"1": 2_000_000})
    populations = np.repeat(list(PEOPLE), list(PEOPLE.values()))
    samples = np.array([f"P{person:03}" for person in range(len(populations))])
    test = np.sort(random.choice(len(samples), TEST_PEOPLE, replace=False))
    typed = np.arange(0, SITES, 5)

    target = rows.reshape(len(samples), 2, SITES)[test].reshape(-1, SITES)[:, typed]
    pg.export(pg.cohort_from(rows, sites, samples=samples), folder / "cohort.vcf.gz", overwrite=True)
    pg.export(pg.cohort_from(target, sites[typed], samples=samples[test]), folder / "target.vcf.gz", overwrite=True)
    for index in folder.glob("*.vcf.gz.tbi"):
        index.unlink()
    labels = zip(["sample", *samples], ["population", *populations], strict=True)
    (folder / "populations.tsv").write_text("".join(f"{sample}\t{label}\n" for sample, label in labels))
    (folder / "test_samples.txt").write_text("".join(f"{sample}\n" for sample in samples[test]))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
