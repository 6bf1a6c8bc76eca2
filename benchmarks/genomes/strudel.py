"""Strudel beside its published test log-likelihoods: `python -m benchmarks.genomes.strudel [SET ...]`."""

import argparse
import time
from functools import partial

import numpy as np

import pccore as pc
import pcgenomes as pg
from benchmarks.genomes.tenk import folder
from benchmarks.tables import Figure, Row, Table

LEARNERS = {
    "tree": partial(pc.strudel, splits=0),
    "paper": partial(pc.strudel, depth=1),
    "strudel": pc.strudel,
    "ensemble": pc.strudel_ensemble,
    "bagged": partial(pc.strudel_ensemble, bags=10),
}
# For "strudel", "ensemble" and "bagged": the thesis's Table 4.1, and Dang, Vergari and Van den Broeck 2020.
PUBLISHED = {
    "805": (-407.26,),
    "10k": (-459.61,),
    "nltcs": (-6.06, -6.07, -6.06),
    "plants": (-13.72, -13.22, -12.98),
    "baudio": (-42.26, -41.20, -41.50),
    "accidents": (-29.46, -29.05, -28.73),
    "dna": (-87.10, -87.15, -86.22),
    "book": (-35.77, -34.49, -34.99),
}


def parts(name: str) -> list[pc.Dataset | None]:
    """Train, valid and test."""
    if name == "805":
        return [pc.dataset(folder() / "805/train.csv.gz"), None, pc.dataset(folder() / "805/test.csv.gz")]
    if name != "10k":
        return [pc.dataset(folder().parent / f"twenty/{name}.{part}.data.gz") for part in ("train", "valid", "test")]
    cohort = pg.open_cohort(folder() / "chr15_10k/chr15_10k.vcf.gz")
    names = np.char.add(cohort.samples[cohort.owner].astype(str), np.array(["_A", "_B"])[cohort.slot])
    held, rows = np.isin(names, (folder() / "thesis_test_haplotypes.txt").read_text().split()), cohort.haplotypes()
    return [pc.dataset(rows[~held]), None, pc.dataset(rows[held])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(PUBLISHED), help=", ".join(PUBLISHED))
    parser.add_argument("--learners", nargs="+", choices=LEARNERS, default=["tree", "paper", "strudel"])
    options = parser.parse_args()
    pc.strudel(np.random.default_rng(0).integers(2, size=(100, 5), dtype=np.int8), depth=1)  # Compiles.
    for name in options.sets:
        (train, valid, test), published = parts(name), dict(zip(list(LEARNERS)[2:], PUBLISHED[name], strict=False))
        rows: list[Row] = []
        for learner in options.learners:
            began = time.process_time()
            circuit = LEARNERS[learner](train, valid)
            seconds = Figure(time.process_time() - began, "{:.1f}")
            score = Figure(float(pc.log_prob(circuit, test).mean()), "{:.2f}", goal=published.get(learner))
            rows.append({"learner": learner, "test": score, "edges": Figure(circuit.edges), "CPU seconds": seconds})
        print(Table(name, "", rows).markdown(), flush=True)


if __name__ == "__main__":
    main()
