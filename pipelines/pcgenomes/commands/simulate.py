"""`pccore genomes simulate`."""

from __future__ import annotations

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pccore as pc
import pcgenomes as pg
from pccore.cli import Result, options, progress_bar
from pccore.cli.output import facts


def simulate(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder of `pccore genomes train`.")],
    people: Annotated[int, Option(metavar="N", help="How many, with two haplotypes each.")],
    out: Annotated[Path, Option(metavar="FILE", help=".vcf.gz, .bcf, .vcf, .vcz, .zarr, .hapt or .hapt.gz.")],
    population: Annotated[
        list[str] | None, Option(metavar="NAME", help="Draw from this population. Repeat it for equal shares.")
    ] = None,
    given: Annotated[
        list[str] | None,
        Option(metavar="SITE=ALLELE", help="Every haplotype carries it: rs123=T or 15:1000=T. Repeatable."),
    ] = None,
    given_file: Annotated[
        list[Path] | None, Option(metavar="FILE", help="The same, with a site and an allele on each line.")
    ] = None,
    seed: Annotated[
        int | None, Option(metavar="N", help="The same seed gives the same genomes. By default, a fresh one.")
    ] = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    force: options.Force = False,
) -> Result:
    """Draw artificial genomes from a model. If it is stopped, the same command goes on from there.

    \b
    Example:
      pccore genomes simulate runs/genomes --people 1000 --population north --seed 1 --out runs/north.vcf.gz
    """
    began, conditions = time.perf_counter(), [options.pairs([text], "--given") for text in given or ()]
    with (
        pc.start_workers(workers, threads=threads, address=address, device="cpu") as team,
        progress_bar("Drawing, then writing") as bar,
    ):
        made = pg.simulate(
            run,
            people,
            out,
            population=population,
            given=[*conditions, *(given_file or ())],
            seed=seed,
            overwrite=force,
            workers=team,
            progress=bar,
        )
    values = asdict(made) | {"seconds": round(time.perf_counter() - began, 2)}
    counts = {f"population: {name}": count for name, count in made.populations.items()}
    return Result(values, facts(values | {"seed": str(made.seed)} | counts))
