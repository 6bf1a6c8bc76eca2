"""Writing encoded rows out, as a table's own names and values."""

import csv
import gzip
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pccore.circuit.columns import Column
from pccore.errors import InputError
from pccore.storage.atomic import atomic_path, require_free
from pccore.storage.dataset import Data, Dataset, dataset
from pccore.storage.encoding import Encoder, encoder_for
from pccore.storage.readers import ARROW, PARQUET, extension
from pccore.storage.rows import is_missing, rebatch
from pccore.storage.spelling import escape_formula
from pccore.storage.stored import write_store

if TYPE_CHECKING:
    import pyarrow as pa

SEPARATORS = {".csv": ",", ".data": ",", ".txt": ",", ".tsv": "\t"}
GROUP_BYTES = 2**24


def write_rows(
    path: str | os.PathLike[str], batches: Iterable[Data], columns: Sequence[Column], *, overwrite: bool = False
) -> int:
    """Write batches of rows, or one array of them, in the format that `path` names. Returns their number."""
    path = Path(path).expanduser()
    require_writable(path, overwrite)
    encoder, kind, count = encoder_for(columns), extension(path), 0

    def checked() -> Iterator[np.ndarray]:
        nonlocal count
        for batch in [batches] if isinstance(batches, np.ndarray | torch.Tensor | Dataset) else batches:
            for rows in dataset(batch, encoder.columns).batches():
                count += len(rows)
                yield _rounded(rows, encoder)

    groups = rebatch(checked(), max(1, GROUP_BYTES // (len(columns) * encoder.dtype.itemsize)), encoder.dtype)
    with atomic_path(path, overwrite) as temporary:
        if kind == ".zarr":
            write_store(temporary, "zarr", checked(), encoder.columns)
        elif kind == ".npy":
            _write_npy(temporary, checked(), encoder)
        elif kind in SEPARATORS:
            _write_text(temporary, groups, encoder, SEPARATORS[kind])
        else:
            _write_arrow(temporary, groups, encoder, kind in PARQUET)
    return count


def require_writable(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """What `write_rows` checks before it takes a batch."""
    path = Path(path)
    if extension(path) not in SEPARATORS and path.suffix.lower() not in (*PARQUET, *ARROW, ".npy", ".zarr"):
        raise InputError(
            f"{path} does not name a format. End it in .csv, .tsv, .csv.gz, .tsv.gz, .parquet, .arrow, .npy or .zarr."
        )
    require_free(path, overwrite)


def to_table(rows: Data, columns: Sequence[Column]) -> "pa.Table":
    """Rows, such as samples, as an Arrow table with the columns' names and labels."""
    from pccore.storage.decoding import Decoder

    return Decoder(columns).table(dataset(rows, columns).read())


def _rounded(rows: np.ndarray, encoder: Encoder) -> np.ndarray:
    if rows.dtype.kind != "f":
        return rows
    return np.where([column.whole for column in encoder.columns], rows.round(), rows)


def _write_npy(path: Path, batches: Iterable[np.ndarray], encoder: Encoder) -> None:
    """Numeric labels are decoded; text labels stay codes."""
    dtype = np.dtype(np.float64) if encoder.numeric_groups else encoder.dtype
    count = 0
    with path.open("wb") as file:

        def write_header() -> None:
            # NumPy pads a header so that its length does not depend on the number of rows.
            header: dict[str, Any] = {"descr": dtype.str, "fortran_order": False, "shape": (count, len(encoder.names))}
            np.lib.format.write_array_header_1_0(file, header)

        write_header()
        for rows in batches:
            values = np.where(is_missing(rows), np.nan, rows) if encoder.numeric_groups else rows
            for group in encoder.numeric_groups:
                codes = np.nan_to_num(values[:, group.variables], nan=-1).astype(int)
                values[:, group.variables] = np.array([*group.labels, np.nan])[codes]
            file.write(values.astype(dtype).data)
            count += len(rows)
        file.seek(0)
        write_header()


def _write_text(path: Path, batches: Iterable[np.ndarray], encoder: Encoder, separator: str) -> None:
    import pyarrow as pa
    import pyarrow.csv

    from pccore.storage.decoding import Decoder

    decoder = Decoder(encoder.columns, escape_formula)
    style = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, batch_size=2**14)
    with path.open("wb") as raw, _compressed(raw, path) as file:
        if encoder.index:
            header = io.StringIO()
            quoting = csv.QUOTE_ALL if any(set(name) & set(" ;|,\t") for name in decoder.names) else csv.QUOTE_MINIMAL
            writer = csv.writer(header, delimiter=separator, lineterminator="\n", quoting=quoting)  # type: ignore[arg-type]
            writer.writerow(map(escape_formula, decoder.names))
            file.write(header.getvalue().encode())
        for rows in batches:
            table = decoder.table(rows)
            # A line of separators alone would be skipped as empty, so a row that is all missing starts with "".
            blank = np.flatnonzero(is_missing(rows).all(1)).tolist()
            for start, stop in zip([0, *blank], [*blank, len(rows)], strict=True):
                if stop > start:
                    text = pa.BufferOutputStream()
                    pyarrow.csv.write_csv(table.slice(start, stop - start), text, style)
                    file.write(text.getvalue())
                if stop < len(rows):
                    file.write(b'""')


def _compressed(file: Any, path: Path) -> Any:
    """With no name or time in its header, so that equal rows give equal files."""
    return gzip.GzipFile("", "wb", 4, file, mtime=0) if path.suffix.lower() == ".gz" else file


def _write_arrow(path: Path, batches: Iterable[np.ndarray], encoder: Encoder, parquet: bool) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    from pccore.storage.decoding import Decoder

    decoder = Decoder(encoder.columns)
    schema = decoder.table(np.empty((0, len(encoder.columns)), encoder.dtype)).schema
    with ParquetWriter(str(path), schema) if parquet else pa.ipc.new_file(str(path), schema) as writer:
        for rows in batches:
            writer.write_table(decoder.table(rows))
