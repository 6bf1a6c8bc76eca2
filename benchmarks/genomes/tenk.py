"""The 10K set with GPC's split, as the benchmarks of `simulate` and `impute` use it."""

import os
import sys
from pathlib import Path

import pcgenomes as pg
from benchmarks.processes import run

GENOMES = sys.executable, "-m", "pccore", "genomes"


def folder() -> Path:
    if not (data := os.environ.get("PCCORE_TEST_DATA")):
        sys.exit("Set PCCORE_TEST_DATA to the folder of real data sets.")
    return Path(data).absolute() / "genomes"


def split(scratch: Path) -> tuple[pg.Cohort, pg.Cohort]:
    """The 2,003 training people, without labels, and the 501 others. The first are stored as train.vcz."""
    selection, test = pg.Selection(test_samples=folder() / "gpc_test_samples.txt"), scratch / "test.vcz"
    source = folder() / "chr15_10k" / "chr15_10k.vcf.gz"
    return pg.prepare(source, scratch / "train.vcz", test_out=test, selection=selection), pg.open_cohort(test)


def trained(cohort: Path, *options: str) -> Path:
    """A run folder beside the cohort."""
    out = cohort.with_suffix(".run")
    run([*GENOMES, "train", cohort, "--out", out, *options], threads=None, timeout=3600)
    return out
