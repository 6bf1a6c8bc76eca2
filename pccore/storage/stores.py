"""Importing a table as a stored data set."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from pccore.errors import InputError
from pccore.storage.atomic import atomic_path, require_free
from pccore.storage.dataset import Data, Dataset, opened, plan_encoding
from pccore.storage.options import Drop, Leaves
from pccore.storage.shards import FORMATS
from pccore.storage.stored import open_store, write_store


def import_data(
    source: Data,
    destination: str | os.PathLike[str],
    *,
    leaves: Leaves = None,
    drop: Drop = (),
    header: bool | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Dataset:
    """Store `source` in shards, in a folder named .zarr, .arrow or .parquet. Files are streamed, never held whole.

    `progress` is called with the rows stored so far and their total.
    """
    path = Path(destination).expanduser()
    form = path.suffix.lower().removeprefix(".")
    if form not in FORMATS:
        raise InputError(f"{path} does not name a format for a stored data set. End it in .zarr, .arrow or .parquet.")
    require_free(path, overwrite)
    plan = plan_encoding(opened(source, None, leaves), None, leaves, drop, header)
    columns = plan.encoder.columns

    def batches() -> Iterator[np.ndarray]:
        done = 0
        for rows in plan.batches():
            yield rows
            done += len(rows)
            if progress:
                progress(done, plan.source.rows)

    with atomic_path(path, overwrite) as folder:
        write_store(folder, form, batches(), columns)
    stored = open_store(path, (column.leaf for column in columns))
    stored.notes = tuple(plan.source.notes)
    return stored
