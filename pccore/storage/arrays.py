"""Arrays and Python rows as sources: NumPy, torch, lists, dictionaries, .npy and idx files."""

import gzip
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from numbers import Number
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from pccore.circuit.columns import Label
from pccore.errors import InputError
from pccore.storage.source import Block, Source, block_rows, no_rows, reading
from pccore.storage.spelling import plain

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NUMBERS = {int, float, type(None)}
_ROW = (list, tuple, range, np.ndarray, torch.Tensor)


def array_source(data: Any, name: str = "The array") -> Source:
    array = _numpy(data)
    if array.dtype.names:
        return _cell_source([array[key].ravel().tolist() for key in array.dtype.names], name, array.dtype.names)
    if array.ndim == 0:
        raise InputError(f"{name} is a single value. Give rows, with one value for each variable.")
    array = array[None] if array.ndim == 1 else array.reshape(len(array), math.prod(array.shape[1:]))
    if array.dtype == object and set(map(type, array.ravel().tolist())) <= _NUMBERS:
        array = array.astype(np.float64)
    if array.dtype.kind in "OU":
        return _cell_source(array.T.tolist(), name)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype} values. Convert them to real numbers or text.")
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan)
    rows = np.asarray(array).view(np.uint8) if array.dtype == bool else np.asarray(array)

    def read(text: frozenset[int]) -> Iterator[Block]:
        step = block_rows(rows.shape[1])
        return (Block(rows[start : start + step]) for start in range(0, len(rows), step))

    return Source(name, rows.shape[1], read, array=rows)


def list_source(data: Sequence[Any], name: str = "The data") -> Source:
    if not data:
        raise no_rows(name)
    if all(isinstance(row, Mapping) for row in data):
        keys = list(dict.fromkeys(key for row in data for key in row))
        return _record_source(keys, [[row.get(key) for row in data] for key in keys], name)
    rows = data if _is_row(data[0]) else [data]
    for number, row in enumerate(rows, 1):
        if not _is_row(row) or len(row) != len(rows[0]):
            raise InputError(
                f"{name}, row {number}: {len(row) if _is_row(row) else 1} values, but row 1 has {len(rows[0])}. "
                "Give every row the same length, with None for a missing value."
            )
    rows = [row if isinstance(row, list | tuple) else _numpy(row).tolist() for row in rows]
    try:
        array = np.array(rows)
    except ValueError:
        raise InputError(f"{name} has lists of different lengths inside its rows. Give them one shape.") from None
    return array_source(array if array.dtype.kind in "biuf" else np.array(rows, object), name)


def dict_source(data: Mapping[Any, Any], name: str = "The data") -> Source:
    """One row, or whole columns if the values are lists."""
    cells = [list(value) if _is_row(value) else [value] for value in data.values()]
    for key, column in zip(data, cells, strict=True):
        if len(column) != len(cells[0]):
            raise InputError(
                f"{name}, column {key!r}: {len(column)} values, but the first column has {len(cells[0])}. "
                "Give every column the same length."
            )
    return _record_source(list(data), cells, name)


def npy_source(path: Path) -> Source:
    with reading(path, "a .npy array of numbers or text"):
        array = np.lib.format.open_memmap(path, mode="c")
    return array_source(array, str(path))


def idx_source(path: Path) -> Source:
    with reading(path, "an idx file", zlib.error), open_bytes(path) as file:
        _, _, kind, axes = file.read(4)
        shape = np.frombuffer(file.read(4 * axes), ">u4", axes).tolist()
        dtype = np.dtype(IDX_TYPES[kind])
        size, content = math.prod(shape) * dtype.itemsize, bytearray()
        # The header is not trusted to size the buffer.
        while len(content) <= size and (piece := file.read(2**22)):
            content += piece
        if len(content) != size:
            raise ValueError(f"its header promises {size:,} bytes, and {len(content):,} follow")
        array = np.frombuffer(content, dtype).reshape(shape[0], math.prod(shape[1:]))
    source = array_source(array.astype(dtype.newbyteorder("="), copy=False), str(path))
    if kind == 0x08:
        source.categories = 256
    return source


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in IDX_TYPES and start[3] > 0


def open_bytes(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def _numpy(data: Any) -> np.ndarray:
    if isinstance(data, torch.Tensor):
        data = data.detach().to_dense()
        return (data.float() if data.dtype == torch.bfloat16 else data).numpy(force=True)
    return np.asanyarray(data)


def _is_row(value: object) -> bool:
    return isinstance(value, _ROW) and getattr(value, "ndim", 1) > 0


def _record_source(keys: list[Any], cells: list[list[Any]], name: str) -> Source:
    if not keys:
        keys, cells = [0], [[None]]
    names = [int(key) if isinstance(key, int | np.integer) else str(key) for key in keys]
    return _cell_source(cells, name, names, records=True)


def _cell_source(
    cells: list[list[Any]], name: str, names: Sequence[str | int] | None = None, records: bool = False
) -> Source:
    """From one list of Python values for each column."""
    if names and {type(value) for column in cells for value in column} <= _NUMBERS:
        return Source(name, len(cells), lambda text: [Block(np.array(cells, np.float64).T)], names, records=records)
    values = np.empty((len(cells[0]) if cells else 0, len(cells)))
    texts: dict[int, Sequence[Label]] = {}
    for position, raw in enumerate(cells):
        column: list[Any] = [_cell(value, name) for value in raw]
        kinds = set(map(type, column)) - {type(None)}
        if str in kinds:
            column = [str(plain(value)) if isinstance(value, float) else value for value in column]
        if str in kinds or kinds == {bool}:
            codes: dict[Label, int] = {}
            column = [None if value is None else codes.setdefault(value, len(codes)) for value in column]
            texts[position] = list(codes)
        values[:, position] = column
    if names is None and not texts:
        return array_source(values, name)
    return Source(name, len(cells), lambda text: [Block(values, texts)], names, records=records)


def _cell(value: Any, name: str) -> Label | None:
    if _is_row(value) or isinstance(value, Mapping | complex):
        raise InputError(f"{name} has a {type(value).__name__} in place of a value. Give numbers, text or None.")
    if value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return _cell(value.item(), name)
    if isinstance(value, bool):
        return value
    if isinstance(value, Number):
        return None if value != value else float(value)  # type: ignore[arg-type]
    return str(value) or None
