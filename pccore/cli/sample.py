"""`pccore sample`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import pccore as pc
from pccore.cli import options
from pccore.cli.output import Result
from pccore.cli.progress import progress_bar
from pccore.cli.reading import read_evidence


def sample(
    model: options.Model,
    out: Annotated[Path, Option(metavar="FILE", help=".csv, .tsv (each also .gz), .parquet, .arrow, .npy or .zarr.")],
    count: Annotated[int, Option(min=1, metavar="N", help="Rows to draw; with evidence, for each of its rows.")],
    given: options.Given = None,
    evidence: options.Evidence = None,
    header: options.Header = None,
    threads: options.Threads = None,
    device: options.Device = None,
    seed: options.Seed = None,
    force: options.Force = False,
) -> Result:
    """Draw rows from a model, or fill in the gaps of given ones.

    \b
    Example:
      pccore sample runs/first --count 1000 --given population=north --out samples.csv
    """
    options.require_output(out, force)
    with pc.start_workers(1, threads=threads, device=device) as here:
        circuit = pc.load(model).to(here.device)
        known = read_evidence(circuit, given, evidence, header)
        rows = pc.write_rows(out, _batches(circuit, count, known, seed), circuit.columns, overwrite=force)
    return Result({"rows": rows, "variables": circuit.variables, "out": out})


def _batches(circuit: pc.Circuit, count: int, known: pc.Dataset | None, seed: int | None) -> Iterator[Any]:
    done, total = 0, count * (1 if known is None else len(known))
    with progress_bar("Sampling rows") as bar:
        for batch in pc.sample_batches(circuit, count, evidence=known, seed=seed):
            yield batch
            bar(done := done + len(batch), total)
