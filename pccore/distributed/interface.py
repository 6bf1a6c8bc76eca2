"""What every set of workers does, wherever it runs."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from pccore.distributed.markers import run_once
from pccore.errors import InputError
from pccore.storage.events import checkpointed

if TYPE_CHECKING:
    import torch

    from pccore.circuit.circuit import Circuit
    from pccore.storage.dataset import Dataset


class WorkerError(RuntimeError):
    """No worker could be had, or the same work failed again and again."""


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


# From a circuit, a batch's totals and what the optimiser remembers, to the next circuit and memory.
Update = Callable[["Circuit", Partial, "torch.Tensor | None"], tuple["Circuit", "torch.Tensor | None"]]


class Stride(NamedTuple):
    """Where some steps of training have led."""

    circuit: Circuit
    memory: torch.Tensor | None
    scores: torch.Tensor  # As a partial's, over those steps.
    steps: int = 0
    rows: int = 0

    def after(self, found: Partial, update: Update) -> Stride:
        learned = update(self.circuit, found, self.memory) if found.weight > 0 else (self.circuit, self.memory)
        return Stride(*learned, self.scores + found.scores, self.steps + 1, self.rows + found.rows)


class Shards:
    """A data set that workers hold until this handle is released or dropped."""

    def __init__(self, workers: Workers, key: int, data: Dataset, weights: np.ndarray | None) -> None:
        self.workers, self.key, self.data, self.weights = workers, key, data, weights
        self.release = weakref.finalize(self, workers._free, key)
        self.release.atexit = False

    def __len__(self) -> int:
        return len(self.data)

    def ranges(self, workers: int) -> list[slice]:
        """Each worker's share."""
        return [slice(*pair) for pair in pairwise(len(self) * worker // workers for worker in range(workers + 1))]

    def split(self, rows: np.ndarray | None, workers: int) -> Sequence[np.ndarray | None]:
        """Each worker's part of a batch, counted from the start of its share."""
        if rows is None:
            return [None] * workers
        starts = [span.start for span in self.ranges(workers)]
        parts = np.split(rows, np.searchsorted(rows, starts[1:]))
        return [part - start for part, start in zip(parts, starts, strict=True)]

    def weight(self, rows: np.ndarray | None) -> float:
        if self.weights is None:
            return float(len(self if rows is None else rows))
        return float((self.weights if rows is None else self.weights[rows]).sum())

    def require_covered(self, covered: int, expected: int) -> None:
        if covered != expected:
            raise WorkerError(
                f"{self.data.name}: the workers covered {covered} of {expected} rows. Did the data change?"
            )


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
        shards = Shards(self, next(self._keys), data, weights)
        self._load(shards)
        return shards

    def flows(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None = None) -> Partial:
        """The flows and likelihood of the rows at the sorted positions `rows`, or of all."""
        return self._batch(circuit, shards, rows, downward=True)

    def score(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None = None) -> Partial:
        """As `flows`, with the upward pass only."""
        return self._batch(circuit, shards, rows, downward=False)

    def steps(
        self, stride: Stride, shards: Shards, batches: Iterable[np.ndarray | None], update: Update, pure: bool = False
    ) -> Iterator[Stride]:
        """Update on each batch in turn, and yield how far that has come, after one step or several.

        A `pure` update changes nothing but the flows that it is given, so each worker may run a copy of it.
        """
        for rows in batches:
            yield (stride := stride.after(self.flows(stride.circuit, shards, rows), update))

    def map[Block, Result](
        self, function: Callable[[Block], Result], blocks: Iterable[Block], *, done: Path | None = None
    ) -> Iterator[Result]:
        """Yield `function(block)` for each block in order, running only a few blocks ahead.

        With `done`, a folder that every worker sees, each result is kept there as JSON under its block's position,
        and a block that has one is not run again.
        """
        self._require_open()
        if done is None:
            return self._map(function, blocks)
        return _announced(self._map(partial(run_once, function, Path(done).absolute()), enumerate(blocks)))

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _batch(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial:
        rows = self._checked(shards, rows)
        total = self._evaluate(circuit, shards, rows, downward)
        shards.require_covered(total.rows, len(shards if rows is None else rows))
        return total

    def _checked(self, shards: Shards, rows: np.ndarray | None) -> np.ndarray | None:
        self._require_open()
        if shards.workers is not self or not shards.release.alive:
            raise InputError("These shards were released, or belong to other workers. Load the data again.")
        return None if rows is None else _checked_rows(rows, len(shards))

    def _require_open(self) -> None:
        if self.closed:
            raise InputError("These workers are closed. Start others with `start_workers`.")

    @abstractmethod
    def _load(self, shards: Shards) -> None: ...

    @abstractmethod
    def _free(self, key: int) -> None:
        """Forget a data set. The garbage collector may call this at any time, on any thread."""

    @abstractmethod
    def _evaluate(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial: ...

    @abstractmethod
    def _map[Result](self, function: Callable[[Any], Result], blocks: Iterable[Any]) -> Iterator[Result]: ...

    @abstractmethod
    def _close(self) -> None: ...


def _announced[Result](results: Iterator[Result]) -> Iterator[Result]:
    for result in results:
        checkpointed()
        yield result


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
