"""`pccore language distill`, `score`, `import` and `export`."""

from __future__ import annotations

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pccore as pc
import pclanguage as pl
from pccore.cli import Result, options, progress_bar

Samples = Annotated[Path, Argument(metavar="SAMPLES", help="A folder that `sample` filled.")]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that `distill` or `import` made.")]


def distill(
    samples: Samples,
    states: Annotated[int, Option(metavar="N", help="Hidden states, one of which is for the end of the text.")],
    out: Annotated[Path, Option(metavar="RUN", help="The run folder. An unfinished run in it is resumed.")],
    epochs: Annotated[int | None, Option(metavar="N", help="Passes of EM; 10 by default.")] = None,
    fresh: Annotated[int | None, Option(metavar="N", help="Draw N new samples for each epoch after the first.")] = None,
    held_out: Annotated[int | None, Option(metavar="N", help="The last N samples are only scored.")] = None,
    iterations: Annotated[int | None, Option(metavar="N", help="Steps of k-means, for the start.")] = None,
    batch_size: Annotated[int | None, Option(metavar="N", help="Sequences for each update.")] = None,
    step: Annotated[float | None, Option(metavar="F", help="The first step size, above 0 and at most 1.")] = None,
    smoothing: Annotated[float | None, Option(metavar="F", help="Its strength; 1 by default.")] = None,
    keep_epochs: Annotated[bool, Option("--keep-epochs", help="Keep each epoch's HMM in RUN/epochs.")] = False,
    seed: options.Seed = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
    dtype: Annotated[
        str | None, Option(metavar="NAME", help="For k-means and fresh samples: float32, bfloat16 or float16.")
    ] = None,
    precision: options.Precision = "float32",
    force: Annotated[bool, Option("--force", help="Start the run in RUN again.")] = False,
) -> Result:
    """Learn an HMM from samples of a language model. If it is stopped, the same command goes on from there.

    \b
    Example:
      pccore language distill runs/samples --states 256 --out runs/hmm
    """
    began, latest = time.perf_counter(), [""]
    options.require_writable(out)
    settings = options.chosen(epochs=epochs, fresh=fresh, held_out=held_out, iterations=iterations, seed=seed)
    settings |= options.chosen(batch_size=batch_size, step=step, smoothing=smoothing, device=device, dtype=dtype)
    with (
        pc.backend(precision=precision),
        pc.start_workers(workers, threads=threads, address=address, device=device) as team,
        progress_bar("Reading the samples") as bar,
    ):

        def show(stage: str, done: int, total: int) -> None:
            bar.title = stage + latest[0]
            bar(done, total)

        def note_epoch(report: pc.Report) -> None:
            latest[0] = f" (epoch {report.epoch + 1}, held out: {report.valid_log_likelihood:.2f})"

        made = pl.distill(
            samples,
            out,
            states=states,
            keep_epochs=keep_epochs,
            workers=team,
            overwrite=force,
            callbacks=[note_epoch],
            progress=show,
            **settings,
        )
    return Result(
        {
            **_about(made.hmm),
            "epochs": len(made.history),
            "resumed_from_step": made.resumed_from_step,
            **asdict(made.held_out),
            "seconds": round(time.perf_counter() - began, 2),
            "out": out,
        }
    )


def score(
    run: Run,
    samples: Samples,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
) -> Result:
    """Give an HMM's log-likelihood of samples, beside the language model's.

    \b
    Example:
      pccore language score runs/hmm runs/other-samples
    """
    with pc.start_workers(workers, threads=threads, address=address, device=device) as team, progress_bar("Scoring"):
        return Result(asdict(pl.score(run, samples, workers=team)))


def import_checkpoint(
    checkpoint: Annotated[Path, Argument(metavar="CHECKPOINT", help="Its folder, or its file of weights.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder to make.")],
    lm: Annotated[str | None, Option(metavar="NAME", help="The language model that it was distilled from.")] = None,
    force: options.Force = False,
) -> Result:
    """Read an HMM of Ctrl-G, TRACE or GeLaTo.

    \b
    Example:
      pccore language import hmm_gpt2-large_4096 --lm openai-community/gpt2-large --out runs/theirs
    """
    options.require_writable(out)
    pl.require_free_run(out, force)
    with progress_bar("Importing"):
        (hmm := pl.import_ctrlg(checkpoint, lm)).save(out, overwrite=force)
    return Result(_about(hmm) | {"out": out})


def export(
    run: Run, out: Annotated[Path, Option(metavar="FOLDER", help="The folder to make.")], force: options.Force = False
) -> Result:
    """Write an HMM as a checkpoint of Ctrl-G.

    \b
    Example:
      pccore language export runs/hmm --out runs/for-ctrlg
    """
    options.require_output(out, force)
    with progress_bar("Exporting"):
        pl.export_ctrlg(hmm := pl.load_run(run), out, overwrite=force)
    return Result(_about(hmm) | {"out": out})


def _about(hmm: pl.Distilled) -> dict[str, object]:
    return {"language_model": hmm.language_model, "states": hmm.states, "vocabulary": hmm.vocabulary}
