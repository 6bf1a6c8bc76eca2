"""A worker's rows: all in memory, or read from their shards when they are too many."""

import os
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from pccore.storage.rows import Dataset

ROWS_SHARE = 4  # Rows get one part in this many of a worker's memory.
PIECE_BYTES = 1 << 24  # Of streamed rows, passed to the kernels at once.


def usable_memory(limit_file: Path = Path("/sys/fs/cgroup/memory.max")) -> int:
    """The bytes of this machine, or of this container."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        memory = min(memory, int(limit_file.read_text()))
    return memory


class Streamed:
    """Indexed like an array. It keeps the shards that it read last, as many as fit in `room` bytes."""

    def __init__(self, data: Dataset, bounds: np.ndarray, room: int) -> None:
        self._data, self._bounds = data, bounds
        self._most = max(1, room // (int(np.diff(bounds).max()) * data.row_bytes))
        self._kept: OrderedDict[int, np.ndarray] = OrderedDict()

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        """Positions must be sorted."""
        if isinstance(rows, slice):
            return self._data.read(rows.start, rows.stop)
        found = np.empty((len(rows), len(self._data.columns)), self._data.dtype)
        cuts = np.searchsorted(rows, self._bounds)
        for shard in np.flatnonzero(np.diff(cuts)).tolist():
            part = slice(cuts[shard], cuts[shard + 1])
            found[part] = self._shard(shard)[rows[part] - self._bounds[shard]]
        return found

    def _shard(self, shard: int) -> np.ndarray:
        if shard not in self._kept:
            if len(self._kept) >= self._most:
                self._kept.popitem(last=False)
            self._kept[shard] = self._data.read(*self._bounds[shard : shard + 2].tolist())
        self._kept.move_to_end(shard)
        return self._kept[shard]


def held(data: Dataset, memory: int) -> tuple[np.ndarray | Streamed, int]:
    """The rows for a worker that has `memory` bytes, and how many of them it may take at once."""
    room, bounds = memory // ROWS_SHARE, data.shard_bounds
    if bounds is None or len(data) * data.row_bytes <= room:
        return data.read(), max(len(data), 1)
    return Streamed(data, bounds, room), max(1, min(room, PIECE_BYTES) // data.row_bytes)


def pieces(rows: np.ndarray | None, count: int, most: int) -> Iterator[slice | np.ndarray]:
    """A batch of `rows`, or else of all `count`, at `most` so many at a time. An empty batch is one piece."""
    for start in range(0, max(count if rows is None else len(rows), 1), most):
        yield slice(start, start + most) if rows is None else rows[start : start + most]
