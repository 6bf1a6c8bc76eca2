"""Typed tables as sources: Arrow, data frames, Parquet and Arrow IPC files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from pccore.circuit.columns import Label
from pccore.errors import InputError
from pccore.storage.buffers import from_numpy, from_texts, to_numpy
from pccore.storage.source import Block, Source, block_rows, reading

MIN_ROWS = 1024  # Each column of a batch costs microseconds, however short it is.


def table_source(data: Any) -> Source:
    name = "The table"
    try:
        if type(data).__name__ == "DataFrame" and hasattr(data, "iloc"):
            table = pa.Table.from_pandas(data.rename(columns=str), preserve_index=False)
        else:
            table = pa.table(data)
    except (pa.ArrowException, ValueError, TypeError) as error:
        cause = "; ".join(map(str, error.args))[:300]
        raise InputError(f"{name} cannot be read ({cause}). Give each column one name and one type.") from error
    return _source(name, table.schema, lambda rows: _slices(table, rows))


def parquet_source(path: Path) -> Source:
    """One file, or a folder of them. Folders named key=value add a column, as in Hive."""
    import pyarrow.parquet as parquet

    files = [path] if path.is_file() else [file for file in sorted(path.rglob("*")) if _is_part(file, path)]
    if not files:
        raise InputError(f"{path} is a folder with no Parquet files, and not a stored data set. Name a data file.")
    keys = {file: _partition(file.relative_to(path)) for file in files}
    with reading(files[0], "a Parquet file", pa.ArrowException):
        schema = parquet.ParquetFile(files[0]).schema_arrow
    added = [key for key in keys[files[0]] if key not in schema.names]
    schema = pa.schema([*schema, *(pa.field(key, pa.string()) for key in added)])

    def batches(rows: int) -> Iterator[pa.RecordBatch]:
        for file in files:
            with (
                reading(file, "a Parquet file", pa.ArrowException),
                parquet.ParquetFile(file, page_checksum_verification=True) as reader,
            ):
                names = reader.schema_arrow.names
                if sorted(names + added) != sorted(schema.names) or keys[file].keys() != keys[files[0]].keys():
                    raise InputError(f"{file} has other columns than {files[0]}. Keep one table in each folder.")
                for batch in reader.iter_batches(rows):
                    for key in added:
                        column = from_texts([keys[file][key]]).take(from_numpy(np.zeros(len(batch), np.int8)))
                        batch = batch.append_column(key, column)
                    yield batch if names + added == schema.names else batch.select(schema.names)

    return _source(str(path), schema, batches)


def ipc_source(path: Path) -> Source:
    def reader() -> Any:
        file = pa.memory_map(str(path))
        return pa.ipc.open_file(file) if file.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream(file)

    def batches(rows: int) -> Iterator[pa.RecordBatch]:
        with reading(path, "an Arrow file", pa.ArrowException), reader() as file:
            stored = map(file.get_batch, range(file.num_record_batches)) if hasattr(file, "get_batch") else file
            for batch in stored:
                batch.validate(full=True)
                yield from _slices(batch, rows)

    with reading(path, "an Arrow file", pa.ArrowException), reader() as file:
        return _source(str(path), file.schema, batches)


def _source(name: str, schema: pa.Schema, batches: Callable[[int], Iterable[Any]]) -> Source:
    nested = {position: str(kind) for position, kind in enumerate(schema.types) if not _is_flat(kind)}

    def read(text: frozenset[int]) -> Iterator[Block]:
        return (_block(batch) for batch in batches(max(MIN_ROWS, block_rows(len(schema)))) if len(batch))

    return Source(name, len(schema), read, schema.names, nested=nested, slow=True)


def _block(batch: pa.RecordBatch | pa.Table) -> Block:
    columns: list[np.ndarray] = []
    texts: dict[int, Sequence[Label]] = {}
    for position, array in enumerate(batch.columns):
        if isinstance(array, pa.ChunkedArray):
            array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
        values, labels = _column(array)
        columns.append(values)
        if labels is not None:
            texts[position] = labels
    return Block(np.array(columns).T, texts)


def _column(array: pa.Array) -> tuple[np.ndarray, list[Label] | None]:
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return to_numpy(array), None
    if pa.types.is_null(kind) or not _is_flat(kind):
        return np.full(len(array), np.nan, np.float32), None
    if pa.types.is_decimal(kind):
        return to_numpy(array.cast(pa.string()).cast(pa.float64())), None
    if pa.types.is_duration(kind):
        return to_numpy(array.cast(pa.int64())), None
    if pa.types.is_boolean(kind):
        return to_numpy(array.cast(pa.uint8())), [False, True]
    if not pa.types.is_dictionary(kind):
        array = array.cast(pa.large_string()).dictionary_encode()
    # An empty text stands for missing, as it does in a CSV file.
    labels = ["" if label is None or label != label else label for label in array.dictionary.to_pylist()]
    return to_numpy(array.indices), [label if isinstance(label, Label) else str(label) for label in labels]


def _is_flat(kind: pa.DataType) -> bool:
    opaque = pa.types.is_nested(kind) or pa.types.is_interval(kind) or isinstance(kind, pa.BaseExtensionType)
    return not opaque and "binary" not in str(kind)


def _slices(table: Any, rows: int) -> Iterator[Any]:
    return (table.slice(start, rows) for start in range(0, len(table), rows))


def _is_part(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
    return file.suffix.lower() in (".parquet", ".pq") and not hidden and file.is_file()


def _partition(file: Path) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part)
    return {unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}
