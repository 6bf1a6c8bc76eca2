"""`pccore genomes train`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pccore as pc
import pcgenomes as pg
from pccore.cli import Result, note, options, progress_bar
from pccore.cli.train import show_epoch
from pcgenomes.commands.score import scored

MODELS = (
    "blocks, ancestry, independent, markov, clt, strudel, hmm or hclt. By default whichever of the first two suits."
)


def train(
    cohort: Annotated[Path, Argument(metavar="COHORT", help="A prepared cohort, or a file that `prepare` reads.")],
    out: Annotated[Path, Option(metavar="RUN", help="The run folder.")],
    model: Annotated[str | None, Option(metavar="NAME", help=MODELS)] = None,
    labels: Annotated[bool, Option("--labels/--no-labels", help="Use the cohort's populations, if it has any.")] = True,
    least: Annotated[int | None, Option(metavar="N", help="The fewest haplotypes in a state (blocks).")] = None,
    states: Annotated[int | None, Option(metavar="N", help="Hidden states (ancestry, hmm, hclt).")] = None,
    order: Annotated[int | None, Option(metavar="N", help="Earlier sites that each depends on (markov).")] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="Passes of EM, in each round.")] = None,
    rounds: Annotated[int | None, Option(metavar="N", help="Times to prune, grow and train again.")] = None,
    fraction: Annotated[float | None, Option(metavar="F", help="The share of edges that a round prunes.")] = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
    seed: options.Seed = None,
    force: Annotated[bool, Option("--force", help="Start the run in RUN again.")] = False,
) -> Result:
    """Learn a model of a phased cohort.

    \b
    Example:
      pccore genomes train datasets/genomes/cohort.vcf.gz --out runs/genomes
    """
    began, history = time.perf_counter(), pc.History()
    if not rounds:
        options.refuse({"fraction": fraction}, "applies to pruning rounds. Add --rounds 1.")
    options.require_writable(out)
    own = options.chosen(least=least, states=states, order=order, epochs=epochs, rounds=rounds, fraction=fraction)
    with pc.start_workers(workers, threads=threads, address=address, device=device) as team:
        people = pg.open_cohort(cohort)
        with progress_bar("Reading the cohort") as bar:

            def show(report: pc.Report) -> None:
                show_epoch(bar, report)
                bar(report.epoch, 0)

            def stage(title: str) -> None:
                bar.title = title

            settings = options.chosen(model=model, labels=labels, seed=seed, overwrite=force)
            trained = pg.train(people, out, workers=team, callbacks=(history, show), stage=stage, **settings, **own)
        if not history:
            note(f"{out} had finished already, so nothing was trained. To start it again, add --force.")
        found = scored(trained, people, team)
    epochs_run = pc.RunFolder(out).read_history()
    before = epochs_run[: len(epochs_run) - len(history)]
    return Result(
        {
            "model": trained.name,
            "rows": len(people),
            **pc.sizes(trained.windows[0].circuit),
            "populations": list(trained.populations),
            "epochs": len(epochs_run),
            "resumed_from_step": before[-1]["step"] if before else 0,
            "train_log_likelihood": found.log_likelihood,
            "seconds": round(time.perf_counter() - began, 2),
            "out": out,
        }
    )
