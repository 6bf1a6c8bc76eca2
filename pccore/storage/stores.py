"""Importing a table as a stored data set."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pccore.errors import InputError
from pccore.storage.atomic import MANIFEST, atomic_path, require_free, writing
from pccore.storage.dataset import Data, Dataset, opened, plan_encoding
from pccore.storage.objects import reaching, sizes_under, url_of
from pccore.storage.options import Drop, Leaves
from pccore.storage.shards import FORMATS
from pccore.storage.stored import open_store, write_store

_UPLOADING = "_uploading"  # Marks what an interrupted import left in a store as ours to replace.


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
    if url := url_of(path):
        _require_free_url(url, overwrite)
    else:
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

    with _uploaded(url) if url else atomic_path(path, overwrite) as folder:
        write_store(folder, form, batches(), columns)
    stored = open_store(path, (column.leaf for column in columns))
    stored.notes = tuple(plan.source.notes)
    return stored


def _require_free_url(url: str, overwrite: bool) -> None:
    names = sizes_under(url)
    if MANIFEST in names and not overwrite:
        raise InputError(f"{url} exists. Choose another name, or replace it with --force (overwrite=True).")
    if names and not {MANIFEST, _UPLOADING} & names.keys():
        raise InputError(f"{url} is a folder that is not a stored data set, so it is kept. Choose another name.")


@contextmanager
def _uploaded(url: str) -> Iterator[Path]:
    """A local folder to fill. The manifest is removed first and sent last, so a part never looks whole."""
    with tempfile.TemporaryDirectory(prefix="pccore-") as scratch:
        with writing(folder := Path(scratch) / "store"):
            yield folder
        with reaching(url) as store:
            store.pipe_file(f"{url}/{_UPLOADING}", b"")
            for name in sorted(sizes_under(url).keys() - {_UPLOADING}, key=lambda name: name != MANIFEST):
                store.rm_file(f"{url}/{name}")
            for file in sorted(folder.iterdir(), key=lambda file: file.name == MANIFEST):
                store.put_file(str(file), f"{url}/{file.name}")
            store.rm_file(f"{url}/{_UPLOADING}")
