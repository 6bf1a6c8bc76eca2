"""Encoded rows, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from pccore.circuit.columns import Column, Label
from pccore.errors import InputError
from pccore.storage.source import Block, Source, block_rows


class Dataset(ABC):
    """Rows encoded for `columns`, as C-contiguous arrays of one `dtype`.

    If every leaf is discrete they hold uint8 codes, or signed codes with -1 for missing; otherwise float64 with NaN
    for missing. The arrays may share memory with the input, so do not write to them.
    """

    name: str
    notes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def columns(self) -> tuple[Column, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype: ...

    @property
    def row_bytes(self) -> int:
        return len(self.columns) * self.dtype.itemsize

    @property
    def shard_bounds(self) -> np.ndarray | None:
        """Where each stored shard's rows begin, and then their number. None for rows in memory."""
        return None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _slice(self, start: int, stop: int) -> "Dataset": ...

    @abstractmethod
    def _take(self, indices: np.ndarray) -> np.ndarray: ...

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self._take(np.arange(start, stop))

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        return self._read(*self._bounds(start, stop))

    def take(self, indices: ArrayLike) -> np.ndarray:
        """The rows at `indices`. A stored data set reads each shard that they touch once."""
        wanted = np.asarray(indices, np.int64)
        if len(wanted) and not 0 <= wanted.min() <= wanted.max() < len(self):
            raise IndexError(f"{self.name} has the rows 0 to {len(self) - 1}.")
        return self._take(wanted)

    def batches(self, rows: int | None = None) -> Iterator[np.ndarray]:
        """All rows in order, `rows` at a time: by default about four million values."""
        if rows is not None and rows < 1:
            raise InputError(f"A batch needs at least one row; got {rows}.")
        step = rows or block_rows(len(self.columns))
        return (self.read(start, start + step) for start in range(0, len(self), step))

    def shard(self, start: int, stop: int | None) -> "Dataset":
        """A range of rows, which pickles without the others."""
        return self._slice(*self._bounds(start, stop))

    def _bounds(self, start: int, stop: int | None) -> tuple[int, int]:
        start, stop, _ = slice(start, stop).indices(len(self))
        return start, max(start, stop)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {len(self):,} rows, {len(self.columns):,} columns)"


class MemoryDataset(Dataset):
    def __init__(self, rows: np.ndarray, columns: tuple[Column, ...], name: str, notes: Iterable[str] = ()) -> None:
        self._rows, self._columns, self.name, self.notes = rows, columns, name, tuple(notes)

    @property
    def columns(self) -> tuple[Column, ...]:
        return self._columns

    @property
    def dtype(self) -> np.dtype:
        return self._rows.dtype

    def __len__(self) -> int:
        return len(self._rows)

    def _slice(self, start: int, stop: int) -> Dataset:
        return MemoryDataset(self._rows[start:stop], self.columns, self.name)

    def _take(self, indices: np.ndarray) -> np.ndarray:
        return self._rows[indices]

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self._rows[start:stop]


def dataset_source(data: Dataset) -> Source:
    """The table that a data set stands for, to be encoded another way."""
    names = [column.name or "" for column in data.columns]

    def read(text: frozenset[int]) -> Iterator[Block]:
        return (decoded_block(rows, data.columns) for rows in data.batches())

    return Source(data.name, len(names), read, names if any(names) else None, columns=data.columns)


def decoded_block(rows: np.ndarray, columns: tuple[Column, ...]) -> Block:
    texts: dict[int, Sequence[Label]] = {at: column.labels for at, column in enumerate(columns) if column.labels}
    return Block(np.where(rows < 0, np.float32("nan"), rows) if rows.dtype.kind == "i" else rows, texts)


def is_missing(rows: np.ndarray) -> np.ndarray:
    return np.isnan(rows) if rows.dtype.kind == "f" else rows < 0


def common_dtype(dtypes: Iterable[np.dtype], signed: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if set(dtypes) == {np.dtype(np.uint8)} else signed


def rebatch(batches: Iterable[np.ndarray], rows: int, dtype: np.dtype) -> Iterator[np.ndarray]:
    """The same rows, exactly `rows` at a time but for the last."""
    buffer, filled = np.empty(0), 0
    for batch in batches:
        while len(batch):
            if not filled:
                buffer = np.empty((rows, batch.shape[1]), dtype)
            count = min(rows - filled, len(batch))
            buffer[filled : filled + count] = batch[:count]
            batch, filled = batch[count:], (filled + count) % rows
            if not filled:
                yield buffer
    if filled:
        yield buffer[:filled]
