"""`pccore prune`."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pccore as pc
from pccore.cli import options
from pccore.cli.options import chosen
from pccore.cli.output import Result, label, note, table
from pccore.cli.progress import progress_bar
from pccore.cli.reading import read_data
from pccore.cli.score import scored
from pccore.cli.train import show_epoch
from pccore.errors import InputError


def prune(
    model: options.Model,
    data: options.Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    fraction: Annotated[
        float | None, Option(metavar="F", help="The share of sum edges to remove; with --loss, in each round.")
    ] = None,
    loss: Annotated[
        float | None,
        Option(metavar="F", help="Prune and train in turn, losing at most this share of the log-likelihood."),
    ] = None,
    importance: options.Importance = None,
    valid: Annotated[
        Path | None, Option(metavar="DATA", help="Held-out rows to score too. --loss is measured on them.")
    ] = None,
    epochs: Annotated[int | None, Option(metavar="N", help="With --loss, the epochs after each pruning.")] = None,
    drop: options.Drop = None,
    header: options.Header = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
    seed: options.Seed = None,
    force: options.Force = False,
) -> Result:
    """Remove the edges that matter least to the data. With --loss, a command that was stopped goes on from there.

    \b
    Example:
      pccore prune runs/first datasets/train.csv --fraction 0.8 --out small.safetensors
    """
    if loss is None:
        options.refuse({"epochs": epochs}, "applies to the training between prunings. Add --loss, such as 0.01.")
        if fraction is None:
            raise InputError("Say how much to prune: --fraction 0.8 of the edges, or --loss 0.01 of the likelihood.")
    options.require_output(out, force)
    settings = chosen(fraction=fraction, loss=loss, importance=importance, epochs=epochs, seed=seed)
    with (
        pc.Unfinished(out, force) as work,
        pc.start_workers(workers, threads=threads, address=address, device=device) as team,
    ):
        circuit = pc.load(model)
        read = partial(read_data, columns=circuit.columns, drop=drop or (), header=header)
        rows, held = read(data), None if valid is None else read(valid)
        if loss is None:
            with progress_bar("Pruning"):
                pruned = pc.prune_for(circuit, rows, workers=team, **settings)
        else:
            pruned = _shrunk(circuit, rows, held, workers=team, run=work, **settings)
        before = _measures(circuit, rows, held, team=team, device=device, under="the original model")
        after = _measures(pruned, rows, held, team=team, device=device, under="the pruned model")
        pc.save(pruned, out, overwrite=force)
    _advise(before, after)
    lines = table([("", "before", "after"), *((label(key), before[key], after[key]) for key in after)])
    return Result({**after, "before": before, "out": out}, [*lines, "", f"Written to {out}"])


def _shrunk(circuit: pc.Circuit, rows: pc.Dataset, held: pc.Dataset | None, **settings: Any) -> pc.Circuit:
    with progress_bar("Pruning") as bar:

        def show(report: pc.Report) -> None:
            show_epoch(bar, report)
            bar(circuit.edges - report.edges, circuit.edges)

        return pc.shrink(circuit, rows, held, callbacks=[show], **settings)


def _measures(circuit: pc.Circuit, rows: pc.Dataset, held: pc.Dataset | None, **scoring: Any) -> dict[str, Any]:
    measures: dict[str, Any] = pc.sizes(circuit)
    for prefix, data in chosen(**{"": rows, "valid_": held}).items():
        found = scored(circuit, data, **scoring)
        measures |= {f"{prefix}log_likelihood": found.log_likelihood, f"{prefix}impossible_rows": found.impossible_rows}
    return measures


def _advise(before: dict[str, Any], after: dict[str, Any]) -> None:
    if lost := sum(after[key] - before[key] for key in after if key.endswith("impossible_rows")):
        note(f"Pruning made {lost:,} rows impossible. Use a smaller --fraction, or --loss, which keeps them possible.")
    if after["edges"] == before["edges"]:
        note("No edge was removed, so the model is as it was.")
