"""The genome models beside the published ones: `python -m benchmarks.genomes.models [805] [10k] [gpc]`."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import pcgenomes as pg
from benchmarks.genomes.tenk import folder, split
from benchmarks.tables import SECONDS, Figure, Row, Table

SOURCES = {"805": "805/805_SNP_1000G_real.hapt.zip", "10k": "chr15_10k/chr15_10k.vcf.gz"}
ORDER = {"805": 5, "10k": 10}
# The thesis's Table 4.1, train and test; and the HCLT column of its Table 4.2.
LIKELIHOODS = {
    "independent": {"805": (-490.73, -491.10), "10k": (-2389.69, -2390.09)},
    "markov": {"805": (-433.57, -438.64), "10k": (-626.18, -633.14)},
    "clt": {"805": (-414.68, -415.83), "10k": (-444.06, -456.39)},
    "strudel": {"805": (-402.02, -407.26), "10k": (-444.03, -459.61)},
    "hmm": {"805": (-402.45, -402.50), "10k": (-1192.78, -1194.72)},
    "hclt": {"805": (-387.97, -389.20), "10k": (-282.07, -310.93)},
}
REALISM = {"805": (0.0015, 0.0020, 0.0013, 2.41, 1.26, 0.99), "10k": (0.0029, 0.0022, 0.0020, 21.28, 24.51, 0.96)}
NATS, DRAWS = "{:.2f}", 5


def thesis_split(name: str, scratch: Path) -> tuple[pg.Cohort, pg.Cohort]:
    selection, test = pg.Selection(test_samples=folder() / "thesis_test_haplotypes.txt"), scratch / f"{name}-test.vcz"
    train = pg.prepare(folder() / SOURCES[name], scratch / f"{name}.vcz", test_out=test, selection=selection)
    return train, pg.open_cohort(test)


def trained(train: pg.Cohort, test: pg.Cohort, out: Path, **options: object) -> tuple[pg.Model, Row]:
    began = time.perf_counter()
    model = pg.train(train, out, **options)
    seconds, size = time.perf_counter() - began, sum(path.stat().st_size for path in out.glob("*.*"))
    scores = {
        part: Figure(pg.score(model, rows).log_likelihood, NATS) for part, rows in (("Train", train), ("Test", test))
    }
    return model, {"Model": model.name, **scores, "Time": Figure(seconds, SECONDS), "MB": Figure(size / 1e6, "{:.1f}")}


def thesis(name: str, scratch: Path, models: list[str]) -> None:
    (train, test), rows, realism = thesis_split(name, scratch), [], []
    for kind in models:
        options = {"model": None if kind == "default" else kind, "order": ORDER[name] if kind == "markov" else None}
        model, row = trained(train, test, scratch / f"{name}-{kind}", **options)
        rows.append(row | {"Printed": " / ".join(map(NATS.format, LIKELIHOODS.get(kind, {}).get(name, ())))})
        if kind == "default":
            draws = [pg.thesis_scores(model.sample(2500, seed=seed)[0], test.haplotypes()) for seed in range(DRAWS)]
            for measure, printed in zip(draws[0], REALISM[name], strict=False):
                values = [draw[measure] for draw in draws]
                found = f"{np.mean(values):.4f} ± {np.std(values, ddof=1):.4f}"
                realism.append({"Measure": measure, "Default model": found, "Printed HCLT": str(printed)})
    print(Table(f"Table 4.1, {name}", "Log-likelihoods on the thesis's split.", rows).markdown())
    print(Table(f"Table 4.2, {name}", f"Mean and deviation of {DRAWS} draws of 5,000.", realism).markdown(), flush=True)


def gpc(scratch: Path, **options: object) -> None:
    train, test = split(scratch)
    model, row = trained(train, test, scratch / "gpc", **options)
    members, held_out = train.haplotypes(), test.haplotypes()
    draws = [model.sample(1000, seed=seed)[0] for seed in range(DRAWS)]
    within, between = np.mean([pg.within_between(draw, held_out) for draw in draws], 0)
    nearest, real = pg.nearest_distances(np.vstack(draws), members), pg.nearest_distances(held_out, members).mean()
    row |= {
        "Test": Figure(row["Test"].value, NATS, must=-190, goal=-160),
        "Within": Figure(within, NATS, must=16, under=True),
        "Between": Figure(between, NATS, must=9, under=True),
        "Copies": int((nearest == 0).sum()),
        "To the nearest in training": Figure(nearest.mean(), must=real),
    }
    print(Table("GPC's split", f"No labels. {DRAWS} draws of 2,000 haplotypes.", [row]).markdown(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=[*SOURCES, "gpc"])
    parser.add_argument("--models", nargs="+", choices=[*LIKELIHOODS, "default"], default=[*LIKELIHOODS, "default"])
    parser.add_argument("--least", type=int, help="for gpc")
    parser.add_argument("--keep", type=Path, help="a folder to leave the cohorts and runs in")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for each in options.sets:
            scratch = options.keep or Path(name)
            gpc(scratch, least=options.least) if each == "gpc" else thesis(each, scratch, options.models)


if __name__ == "__main__":
    main()
