"""Anything a user passes as data, as encoded rows."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from pccore.circuit.columns import Column
from pccore.storage import options
from pccore.storage.encoding import Encoder, encoder_for
from pccore.storage.matching import Selection, match_columns
from pccore.storage.objects import fetched, url_of
from pccore.storage.options import Drop, Leaves
from pccore.storage.readers import open_source
from pccore.storage.rows import Dataset, MemoryDataset, common_dtype, dataset_source, decoded_block
from pccore.storage.schema import infer_columns
from pccore.storage.source import Block, Source, no_rows
from pccore.storage.stored import is_store, open_store

__all__ = ["Data", "Dataset", "dataset", "describe_columns", "from_codes"]

# An array, a tensor, lists, dictionaries, a data frame, an Arrow table, a path or a Dataset.
type Data = Any


def dataset(
    data: Data,
    columns: Sequence[Column] | None = None,
    *,
    leaves: Leaves = None,
    drop: Drop = (),
    header: bool | None = None,
    partial: bool = False,
) -> Dataset:
    """Encode `data` for `columns`, or else for columns that are inferred from it.

    `leaves` overrides the inference: one leaf for all columns, or a mapping from names or positions to leaves, with
    "*" for the others. `drop` leaves columns out. `header` says whether a text file has one, in place of detecting it.
    With `partial`, columns that the data lack are missing.
    """
    data = opened(data, columns, leaves)
    drop = options.keys(drop)
    if isinstance(data, Dataset):
        if columns is None and not leaves and not drop:
            return data
        if columns is not None and encoder_for(columns).has(data.columns):
            return data
    plan = plan_encoding(data, columns, leaves, drop, header, partial)
    if isinstance(data, Dataset) and not isinstance(data, MemoryDataset):
        dtype = common_dtype((rows.dtype for rows in plan.batches()), plan.encoder.dtype)
        return _Recoded(data, plan.encoder.columns, plan.selection, dtype, tuple(plan.source.notes))
    return MemoryDataset(plan.rows(), plan.encoder.columns, plan.source.name, plan.source.notes)


def from_codes(rows: Data, columns: Sequence[Column], name: str = "The rows") -> Dataset:
    """A data set from an array or tensor that is known to hold codes, never labels."""
    array = open_source(rows).array
    if array is None:
        return dataset(rows, columns)
    encoder = encoder_for(columns)
    return MemoryDataset(encoder.check(array, name), encoder.columns, name)


def describe_columns(columns: Sequence[Column]) -> list[dict[str, Any]]:
    """One entry for each named column, and for each run of equal unnamed ones."""
    entries, start = [], 0
    for column, run in groupby(columns):
        count = len(list(run))
        name = column.name or (str(start) if count == 1 else f"{start}-{start + count - 1}")
        labels = None if column.labels is None else list(column.labels)
        entries.append({"name": name, "count": count, "leaf": repr(column.leaf), "labels": labels})
        start += count
    return entries


@dataclass(frozen=True)
class Plan:
    """A table, and how it will be encoded."""

    source: Source
    encoder: Encoder
    selection: Selection

    def batches(self) -> Iterator[np.ndarray]:
        text = self.encoder.worded
        if self.selection is not None:
            text = frozenset(position for variable, position in self.selection.items() if variable in text)
        return (self.encoder.encode(self.source, block, self.selection) for block in self.source.blocks(text))

    def rows(self) -> np.ndarray:
        source, encoder = self.source, self.encoder
        if source.array is not None and (not len(source.array) or not (self.selection or encoder.numeric_groups)):
            return encoder.encode(source, Block(source.array), self.selection)
        batches = list(self.batches())
        if not batches:
            raise no_rows(source.name)
        if len(batches) == 1:
            return batches[0]
        dtype = common_dtype((rows.dtype for rows in batches), encoder.dtype)
        return np.concatenate(batches, dtype=dtype, casting="unsafe")


def opened(data: Data, columns: Sequence[Column] | None, leaves: Leaves) -> Data:
    """The path of a stored data set becomes that data set, and the URL of a file, a local copy."""
    if isinstance(data, str | os.PathLike) and is_store(path := Path(data).expanduser()):
        return open_store(path, [*options.leaf_objects(leaves), *(column.leaf for column in columns or ())])
    return fetched(url) if (url := url_of(data)) else data


def plan_encoding(
    data: Data, columns: Sequence[Column] | None, leaves: Leaves, drop: Drop, header: bool | None, partial: bool = False
) -> Plan:
    source = dataset_source(data) if isinstance(data, Dataset) else open_source(data, header, columns)
    if columns is not None:
        encoder = encoder_for(columns)
        return Plan(source, encoder, match_columns(source, encoder, drop, partial))
    columns, kept = infer_columns(source, leaves, drop)
    return Plan(source, encoder_for(columns), None if len(kept) == source.width else dict(enumerate(kept)))


class _Recoded(Dataset):
    """A stored data set seen through other columns. It stays on disk."""

    def __init__(
        self, base: Dataset, columns: tuple[Column, ...], selection: Selection, dtype: np.dtype, notes: tuple[str, ...]
    ) -> None:
        self._base, self._columns, self._selection, self._dtype = base, columns, selection, dtype
        self.name, self.notes = base.name, notes

    @property
    def columns(self) -> tuple[Column, ...]:
        return self._columns

    @property
    def dtype(self) -> np.dtype:
        return self._dtype

    @property
    def shard_bounds(self) -> np.ndarray | None:
        return self._base.shard_bounds

    def __len__(self) -> int:
        return len(self._base)

    def _slice(self, start: int, stop: int) -> Dataset:
        return _Recoded(self._base.shard(start, stop), self._columns, self._selection, self._dtype, ())

    def _take(self, indices: np.ndarray) -> np.ndarray:
        block = decoded_block(self._base.take(indices), self._base.columns)
        rows = encoder_for(self._columns).encode(dataset_source(self._base), block, self._selection)
        return rows.astype(self._dtype, copy=False)
