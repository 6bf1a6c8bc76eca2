"""`pccore genomes score`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pccore as pc
import pcgenomes as pg
from pccore.cli import Result, options, progress_bar
from pccore.cli.score import require_scores_file, score_result


def score(
    run: Annotated[Path, Argument(metavar="RUN", help="The run folder of `pccore genomes train`.")],
    cohort: Annotated[Path, Argument(metavar="COHORT", help="A prepared cohort, or a file that `prepare` reads.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write each haplotype's log-likelihood: .csv, .tsv, .parquet or .npy.")
    ] = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    force: options.Force = False,
) -> Result:
    """The mean log-likelihood of a cohort's haplotypes, in nats.

    \b
    Example:
      pccore genomes score runs/genomes runs/test.vcz
    """
    require_scores_file(out, force)
    with pc.start_workers(workers, threads=threads, address=address) as team:
        found = scored(pg.load_model(run), pg.open_cohort(cohort), team)
    return score_result(found, out, force)


def scored(model: pg.Model, cohort: pg.Cohort, team: pc.Workers) -> pc.Evaluation:
    with progress_bar("Scoring haplotypes") as bar:
        return pg.score(model, cohort, workers=team, progress=bar)
