"""Which rows go where. It depends on the seed alone, never on the workers."""

import math
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

_STRATA = 64
_FEWEST_OPEN = 32  # Shards that batches draw from at one time.
MANY_SHARDS = 64  # A stored data set of more is shuffled so that it can be streamed.


def batches(rows: np.ndarray, size: int, *entropy: int, shards: np.ndarray | None = None) -> Iterator[np.ndarray]:
    """A shuffle of `rows` in sorted batches. A short remainder joins the last batch.

    Each batch draws evenly from many stretches of the rows, so workers with contiguous shares get even parts of it.
    `shards` are the bounds of a stored data set's.
    """
    if size >= len(rows):
        yield rows
        return
    random = np.random.default_rng(entropy)
    windows = [rows] if shards is None or len(shards) - 1 <= MANY_SHARDS else _windows(rows, shards, random)
    order = np.concatenate([_shuffled(window, random) for window in windows])
    for batch in np.split(order, range(size, len(rows) - size // 2, size)):
        yield np.sort(batch)


def _shuffled(rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    grid = np.full((-(-len(rows) // _STRATA), _STRATA), -1)
    for stratum, stretch in enumerate(np.array_split(rows, _STRATA)):
        grid[: len(stretch), stratum] = random.permutation(stretch)
    grid = random.permuted(grid, axis=1)
    return grid[grid >= 0]


def _windows(rows: np.ndarray, shards: np.ndarray, random: np.random.Generator) -> list[np.ndarray]:
    """The rows of a few shards at a time: one drawn from each stretch of the data set."""
    parts = np.split(rows, np.searchsorted(rows, shards[1:-1]))
    count = max(_FEWEST_OPEN, 1 << (math.isqrt(len(parts)).bit_length() - 1))
    stretches = np.split(np.arange(len(parts)), np.arange(1, count) * len(parts) // count)
    turns = zip_longest(*map(random.permutation, stretches))
    return [np.concatenate([parts[shard] for shard in turn if shard is not None]) for turn in turns]


def hold_out(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on, and a tenth, up to 10,000, to validate on."""
    held = np.zeros(rows, bool)
    held[np.random.default_rng(seed).choice(rows, min(rows // 10, 10_000), replace=False)] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
