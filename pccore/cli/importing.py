"""`pccore import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import pccore as pc
from pccore.cli import options
from pccore.cli.output import Result, column_table, facts, note
from pccore.cli.progress import progress_bar


def import_data(
    source: Annotated[Path, Argument(metavar="SRC", help="CSV, TSV, Parquet, Arrow, .npy, idx or a stored data set.")],
    destination: Annotated[Path, Argument(metavar="DST", help="A folder to make: .zarr, .arrow or .parquet.")],
    leaf: options.Leaves = None,
    drop: options.Drop = None,
    header: options.Header = None,
    force: options.Force = False,
) -> Result:
    """Store a table in shards that workers read on their own.

    \b
    Example:
      pccore import datasets/train.csv train.zarr --drop population
    """
    if not (url := pc.url_of(destination)):
        options.require_output(destination, force)
    leaves = options.pairs(leaf, "--leaf")
    with progress_bar("Storing rows") as bar:
        stored = pc.import_data(
            source, destination, leaves=leaves, drop=drop or (), header=header, overwrite=force, progress=bar
        )
    note(*stored.notes)
    columns = pc.describe_columns(stored.columns)
    values = {"rows": len(stored), "variables": len(stored.columns), "out": url or destination, "columns": columns}
    return Result(values, [*column_table(columns), "", *facts(values)])
