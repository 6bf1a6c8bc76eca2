"""Which reader takes which input."""

import os
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pccore.circuit.columns import Column
from pccore.errors import InputError
from pccore.storage import arrays
from pccore.storage.delimited import delimited_source
from pccore.storage.source import Source, reading

PARQUET = (".parquet", ".pq")
ARROW = (".arrow", ".arrows", ".feather", ".ipc")
_OTHER_FORMATS = (
    *(".xls", ".xlsx", ".ods", ".json", ".jsonl", ".npz", ".pkl", ".pickle", ".pt", ".safetensors"),
    *(".zip", ".xz", ".bz2", ".zst", ".tar", ".vcf", ".bcf"),
)


def open_source(data: Any, header: bool | None = None, columns: Sequence[Column] | None = None) -> Source:
    """`columns`, if they are known, help to tell a header from a row."""
    if isinstance(data, np.ndarray | torch.Tensor):
        return arrays.array_source(data)
    if isinstance(data, str | os.PathLike):
        return _file_source(Path(data).expanduser(), header, columns)
    if isinstance(data, Mapping):
        return arrays.dict_source(data)
    if isinstance(data, list | tuple):
        return arrays.list_source(data)
    if hasattr(data, "columns") or hasattr(data, "schema"):
        from pccore.storage.arrow import table_source

        return table_source(data)
    if hasattr(data, "iloc") and all(isinstance(key, str) for key in data.index):
        return arrays.dict_source(dict(data.items()))
    if hasattr(data, "__array__"):
        return arrays.array_source(data)
    raise InputError(f"A {type(data).__name__} is not data. Give an array, a list of rows, a table or a path.")


def extension(path: Path) -> str:
    """In lower case, without .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _file_source(path: Path, header: bool | None, columns: Sequence[Column] | None) -> Source:
    kind = extension(path)
    with reading(path, "a data file", zlib.error):
        path.stat()
        start = b"" if path.is_dir() else _first_bytes(path)
    if kind == ".zarr":
        raise InputError(f"{path} is not a whole data set stored by pccore. Make one with `pccore import`.")
    if kind in _OTHER_FORMATS:
        raise InputError(f"{path}: {kind} files are not read as data. Give CSV, TSV, Parquet, Arrow, .npy or idx.")
    if kind in (*PARQUET, *ARROW, ".npy") and path.suffix.lower() == ".gz":
        raise InputError(f"{path}: only text and idx files are read through gzip. Unpack it with gunzip.")
    if path.is_dir() or kind in PARQUET or kind in ARROW:
        from pccore.storage.arrow import ipc_source, parquet_source

        return ipc_source(path) if kind in ARROW and path.is_file() else parquet_source(path)
    if kind == ".npy":
        return arrays.npy_source(path)
    return arrays.idx_source(path) if arrays.is_idx(start) else delimited_source(path, header, columns)


def _first_bytes(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device, and data are read more than once. Save them to a file.")
    with arrays.open_bytes(path) as file:
        start = file.read(4)
    if not start:
        raise InputError(f"{path} is empty. Give a file with at least one row.")
    return start
