"""Which rows go where. It depends on the seed alone, never on the workers."""

from collections.abc import Iterator

import numpy as np

_STRATA = 64


def batches(rows: np.ndarray, size: int, *entropy: int) -> Iterator[np.ndarray]:
    """A shuffle of `rows` in sorted batches. A short remainder joins the last batch.

    Each batch draws evenly from 64 stretches of the rows, so workers with contiguous shards get even shares of it.
    """
    if size >= len(rows):
        yield rows
        return
    random = np.random.default_rng(entropy)
    grid = np.full((-(-len(rows) // _STRATA), _STRATA), -1)
    for stratum, stretch in enumerate(np.array_split(rows, _STRATA)):
        grid[: len(stretch), stratum] = random.permutation(stretch)
    grid = random.permuted(grid, axis=1)
    for batch in np.split(grid[grid >= 0], range(size, len(rows) - size // 2, size)):
        yield np.sort(batch)


def hold_out(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train on, and a tenth, up to 10,000, to validate on."""
    held = np.zeros(rows, bool)
    held[np.random.default_rng(seed).choice(rows, min(rows // 10, 10_000), replace=False)] = True
    return np.flatnonzero(~held), np.flatnonzero(held)
