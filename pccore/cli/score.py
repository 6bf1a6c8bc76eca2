"""`pccore score`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pccore as pc
from pccore.cli import options
from pccore.cli.output import Result, note
from pccore.cli.progress import progress_bar
from pccore.cli.reading import read_data


def score(
    model: options.Model,
    data: options.Data,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write each row's log-likelihood: .csv, .tsv, .parquet or .npy.")
    ] = None,
    drop: options.Drop = None,
    header: options.Header = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    device: options.Device = None,
    force: options.Force = False,
) -> Result:
    """The mean log-likelihood of data, in nats.

    Missing values are summed out.

    \b
    Example:
      pccore score runs/first datasets/test.csv --out scores.csv
    """
    require_scores_file(out, force)
    with pc.start_workers(workers, threads=threads, address=address, device=device) as team:
        circuit = pc.load(model)
        rows = read_data(data, circuit.columns, drop=drop or (), header=header)
        found = scored(circuit, rows, team, device=device)
    return score_result(found, out, force)


def require_scores_file(out: Path | None, force: bool) -> None:
    from pccore.storage.numbers import require_number_format

    if out:
        require_number_format(out)
        options.require_output(out, force)


def score_result(found: pc.Evaluation, out: Path | None, force: bool) -> Result:
    """What a score command prints. Each row's score goes to `out`, if there is one."""
    from pccore.storage.numbers import write_numbers

    if out:
        write_numbers(out, "log_likelihood", found.log_probs, overwrite=force)
    return Result(
        {
            "rows": len(found.log_probs),
            "log_likelihood": found.log_likelihood,
            "bits_per_dim": found.bits_per_dim,
            "impossible_rows": found.impossible_rows,
            "out": out,
        }
    )


def scored(
    circuit: pc.Circuit,
    rows: pc.Dataset,
    team: pc.Workers,
    weights: Any = None,
    *,
    device: str | None,
    under: str = "the model",
) -> pc.Evaluation:
    """`pc.evaluate`, with a note if any row is impossible."""
    with progress_bar("Scoring rows") as bar:
        found = pc.evaluate(circuit, rows, weights=weights, workers=team, device=device, progress=bar)
    if found.impossible_rows:
        others = found.possible_log_likelihood
        note(
            f"{rows.name}: {found.impossible_rows:,} of {len(rows):,} rows have probability zero under {under}, so the "
            "mean log-likelihood is minus infinity." + ("" if others is None else f" The others' mean is {others:.6g}.")
        )
    return found
