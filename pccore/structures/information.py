"""Mutual information, and the tree that keeps the most of it."""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order

from pccore.errors import InputError
from pccore.inference.evidence import training_data
from pccore.kernels.cpu.pairs import PairCounter
from pccore.storage.dataset import Data, Dataset

MAX_LEVELS = 4096


def mutual_information(data: Data, *, bins: int | None = None) -> np.ndarray:
    """[variable, variable], in nats; the diagonal holds entropies.

    A column with more than `bins` values is cut into that many bins; by default only continuous columns are.
    A pair is counted on the rows that have both values, and weighed by their share of all rows.
    """
    data = training_data(data)
    counter, variables = _counter(data, data.read(), bins), len(data.columns)
    matrix = np.empty((variables, variables), np.float32)
    for v in range(variables):
        matrix[v, v:] = matrix[v:, v] = counter.information(v, np.arange(v, variables))
    return matrix


def chow_liu_tree(data: Data, *, bins: int | None = None) -> np.ndarray:
    """Each variable's parent in the tree of most mutual information; -1 for the root, which is the tree's centre."""
    data = training_data(data)
    return best_tree(data, data.read(), bins)


def best_tree(data: Dataset, rows: np.ndarray, bins: int | None) -> np.ndarray:
    """Prim's algorithm needs one row of the matrix at a time, so the matrix is never stored."""
    counter, variables = _counter(data, rows, bins), len(data.columns)
    parent, outside = np.zeros(variables, np.int64), np.arange(1, variables)
    best, newest = np.full(variables - 1, -1.0), 0
    while len(outside):
        information = counter.information(newest, outside)
        parent[outside[information > best]] = newest
        position = np.maximum(best, information, out=best).argmax()
        newest, outside, best = int(outside[position]), np.delete(outside, position), np.delete(best, position)
    return _rooted_at_centre(parent)


def default_bins(rows: int) -> int:
    """Enough rows in each cell of a joint table that chance adds little information."""
    return int(np.clip(np.sqrt(rows / 40), 4, 32))


def _rooted_at_centre(parent: np.ndarray) -> np.ndarray:
    count = len(parent)
    graph = coo_array((np.ones(count - 1), (np.arange(1, count), parent[1:])), shape=(count, count)).tocsr()
    end = breadth_first_order(graph, 0, directed=False)[0][-1]
    order, towards_end = breadth_first_order(graph, end, directed=False)
    path = [order[-1]]
    while path[-1] != end:
        path.append(towards_end[path[-1]])
    return breadth_first_order(graph, path[len(path) // 2], directed=False)[1].clip(-1).astype(np.int64)


def _counter(data: Dataset, rows: np.ndarray, bins: int | None) -> PairCounter:
    if bins is not None and not 2 <= bins <= MAX_LEVELS:
        raise InputError(f"`bins` must be from 2 to {MAX_LEVELS:,}; got {bins}.")
    sizes = [column.leaf.cardinality for column in data.columns]
    limits = [bins or (MAX_LEVELS if size else default_bins(len(rows))) for size in sizes]
    most = max(min(limit, size or limit) for limit, size in zip(limits, sizes, strict=True))
    levels = np.empty(rows.shape[::-1], np.uint8 if most < 256 else np.uint16)
    for start in range(0, len(sizes), 64):
        for v, column in enumerate(np.ascontiguousarray(rows[:, start : start + 64].T), start):
            levels[v] = _levels(column, limits[v])
    return PairCounter(levels, torch.get_num_threads())


def _levels(column: np.ndarray, bins: int) -> np.ndarray:
    """0 where missing, 1 for the most common value, and the rest in order, in bins of even counts if too many."""
    if column.dtype.kind == "f":
        codes, seen = np.zeros(len(column), np.int64), ~np.isnan(column)
        codes[seen] = np.unique(column[seen], return_inverse=True)[1] + 1
    else:
        codes = column.astype(np.int64) + 1
    counts = np.bincount(codes, minlength=2)
    counts[0] = 0
    common = int(counts.argmax())
    if np.count_nonzero(counts) <= bins:
        counts[common] = 0
        level = np.cumsum(counts > 0) + 1
    elif counts[common] * bins < counts.sum():  # No value is common enough for a bin of its own.
        level, common = (np.cumsum(counts) - counts) * bins // counts.sum() + 1, 0
    else:
        counts[common] = 0
        level = (np.cumsum(counts) - counts) * (bins - 1) // counts.sum() + 2
    level[common], level[0] = 1, 0
    return level[codes]
