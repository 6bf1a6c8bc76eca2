"""What every set of workers does, wherever it runs."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from pccore.distributed.markers import run_once
from pccore.errors import InputError

if TYPE_CHECKING:
    import torch

    from pccore.circuit.circuit import Circuit
    from pccore.storage.dataset import Dataset

Block = TypeVar("Block")
Result = TypeVar("Result")


class WorkerError(RuntimeError):
    """A worker could not start, or was lost."""


@dataclass(frozen=True)
class Partial:
    """Totals over a batch."""

    flows: torch.Tensor | None  # The caller's own, to change at will. None when only scoring.
    scores: torch.Tensor  # The two figures below. They may be on a GPU, where adding them does not wait for it.
    weight: float  # Of all rows.
    rows: int

    @property
    def log_likelihood(self) -> float:
        """Weighted, over the possible rows."""
        return float(self.scores[0])

    @property
    def impossible(self) -> int:
        """Rows of positive weight and probability zero."""
        return int(self.scores[1])


class Shards:
    """A data set that workers hold until this handle is released or dropped."""

    def __init__(self, workers: Workers, key: int, rows: int) -> None:
        self.workers = workers
        self.key = key
        self.bounds = [rows * worker // workers.count for worker in range(workers.count + 1)]
        self.release = weakref.finalize(self, workers._free, key)
        self.release.atexit = False

    def __len__(self) -> int:
        return self.bounds[-1]

    def split(self, rows: np.ndarray | None) -> Sequence[np.ndarray | None]:
        """Each worker's part of a batch, counted from the start of its shard."""
        if rows is None:
            return [None] * self.workers.count
        parts = np.split(rows, np.searchsorted(rows, self.bounds[1:-1]))
        return [part - start for part, start in zip(parts, self.bounds, strict=False)]

    def ranges(self) -> list[slice]:
        return [slice(start, stop) for start, stop in pairwise(self.bounds)]


class Workers(ABC):
    """Sums the flows of a batch, and maps a function over blocks of work. For use by one thread at a time."""

    count: int

    def __init__(self) -> None:
        self.closed = False
        self._keys = count()

    @property
    @abstractmethod
    def device(self) -> torch.device:
        """Where the driver should keep parameters."""

    def load(self, data: Dataset, weights: np.ndarray | None = None) -> Shards:
        """Have each worker read its contiguous share of the rows."""
        self._require_open()
        if weights is not None:
            weights = _checked_weights(weights, len(data))
        shards = Shards(self, next(self._keys), len(data))
        self._load(shards, data, weights)
        return shards

    def flows(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None = None) -> Partial:
        """The flows and likelihood of the rows at the sorted positions `rows`, or of all."""
        return self._batch(circuit, shards, rows, downward=True)

    def score(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None = None) -> Partial:
        """As `flows`, with the upward pass only."""
        return self._batch(circuit, shards, rows, downward=False)

    def map(
        self, function: Callable[[Block], Result], blocks: Iterable[Block], *, done: Path | None = None
    ) -> Iterator[Result]:
        """Yield `function(block)` for each block in order, running only a few blocks ahead.

        With `done`, a folder that every worker sees, each result is kept there as JSON under its block's position,
        and a block that has one is not run again.
        """
        self._require_open()
        if done is None:
            return self._map(function, blocks)
        return self._map(partial(run_once, function, Path(done).absolute()), enumerate(blocks))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _batch(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial:
        self._require_open()
        if shards.workers is not self or not shards.release.alive:
            raise InputError("These shards were released, or belong to other workers. Load the data again.")
        if rows is not None:
            rows = _checked_rows(rows, len(shards))
        total = self._evaluate(circuit, shards, rows, downward)
        expected = len(shards if rows is None else rows)
        if total.rows != expected:
            raise WorkerError(f"The workers covered {total.rows} of a batch's {expected} rows. Did the data change?")
        return total

    def _require_open(self) -> None:
        if self.closed:
            raise InputError("These workers are closed. Start others with `start_workers`.")

    @abstractmethod
    def _load(self, shards: Shards, data: Dataset, weights: np.ndarray | None) -> None: ...

    @abstractmethod
    def _free(self, key: int) -> None:
        """Forget a data set. The garbage collector may call this at any time, on any thread."""

    @abstractmethod
    def _evaluate(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial: ...

    @abstractmethod
    def _map(self, function: Callable[[Any], Result], blocks: Iterable[Any]) -> Iterator[Result]: ...

    @abstractmethod
    def _close(self) -> None: ...


def _checked_weights(weights: np.ndarray, rows: int) -> np.ndarray:
    weights = np.array(weights, dtype=np.float64)
    if weights.shape != (rows,):
        raise InputError(f"The weights have shape {weights.shape}, but there are {rows} rows. Give one for each row.")
    bad = np.flatnonzero(~np.isfinite(weights) | (weights < 0))
    if len(bad):
        raise InputError(f"The weight at position {bad[0]} is {weights[bad[0]]}. Give finite weights of 0 or more.")
    return weights


def _checked_rows(rows: np.ndarray, total: int) -> np.ndarray:
    rows = np.asarray(rows)
    if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu"):
        raise InputError("A batch must be a vector of whole row numbers.")
    if len(rows) and (rows[0] < 0 or rows[-1] >= total or (rows[1:] < rows[:-1]).any()):
        raise InputError(f"A batch's row numbers must be sorted, and from 0 to {total - 1}.")
    return rows.astype(np.int64, copy=False)
