"""`pccore genomes evaluate`."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pcgenomes as pg
from pccore.cli import Result, options, progress_bar
from pccore.cli.output import table

SHOWN = ("within", "between", "pca_1_2", "ld", "frequency_r")


def evaluate(
    artificial: Annotated[list[Path], Argument(metavar="AG...", help="Artificial genomes: VCF, BCF, Zarr or .hapt.")],
    train: Annotated[Path, Option(metavar="COHORT", help="The real people whom the model was trained on.")],
    test: Annotated[Path, Option(metavar="COHORT", help="Real people whom it never saw.")],
    out: Annotated[Path, Option(metavar="REPORT", help="An .html file, with its .json beside it; or a folder.")],
    model: Annotated[Path | None, Option(metavar="RUN", help="Also test this model's likelihood for leaks.")] = None,
    seed: options.Seed = None,
    force: options.Force = False,
) -> Result:
    """Report how real and how private artificial genomes are.

    \b
    Example:
      pccore genomes evaluate runs/artificial.vcf.gz --train runs/train.vcz --test runs/test.vcz --out runs/report.html
    """
    began = time.perf_counter()
    os.environ.setdefault("POT_BACKEND_DISABLE_PYTORCH", "1")  # Or POT spends two seconds loading it, for nothing.
    for path in pg.report_paths(out):
        options.require_output(path, force)
    with progress_bar("Measuring") as bar:
        evaluation = pg.evaluate(artificial, train, test, model=model, progress=bar, **options.chosen(seed=seed))
    with progress_bar("Drawing"):
        page, values = pg.write_report(evaluation, out, overwrite=force)
    written = {"out": page, "json": values, "seconds": round(time.perf_counter() - began, 2)}
    return Result(evaluation.values | written, [*_summary(evaluation.values), f"Wrote {page} and {values}."])


def _summary(values: dict[str, Any]) -> list[str]:
    rows = [("real (training set)", *_scores(values["real"]), "")]
    for each in values["sets"]:
        failed = [name for name, check in each["privacy"]["checks"].items() if not check["passed"]]
        rows.append((each["name"], *_scores(each), f"FAILED: {', '.join(failed)}" if failed else "passed"))
    lines = table([("set", *SHOWN, "privacy"), *rows])
    for each in values["sets"]:
        if each["privacy"]["passed"] and (attack := each["privacy"]["stretch_membership"])["auc"] > attack["auc_limit"]:
            lines.append(f"Short stretches of {each['name']} hint at who was trained on (AUC {attack['auc']:.2f}).")
    if model := values["model"]:
        verdict = "passes the membership check" if model["passed"] else "tells who was in the training set"
        lines.append(f"The model's likelihood {verdict} (AUC {model['membership']['auc']:.2f}).")
    return lines


def _scores(each: dict[str, Any]) -> list[str]:
    return ["-" if each[key] is None else f"{each[key]:.4g}" for key in SHOWN]
