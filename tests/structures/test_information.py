from collections import Counter

import numpy as np
import pytest
from cases import close, threads
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path

import pccore as pc


def counted(rows):
    """Each pair on the rows that have both values, weighed by their share."""
    matrix = np.zeros((rows.shape[1],) * 2)
    for i, j in np.ndindex(matrix.shape):
        pairs = [(a, b) for a, b in rows[:, [i, j]].tolist() if a >= 0 and b >= 0]
        left, right = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
        matrix[i, j] = sum(n * np.log(n * len(pairs) / left[a] / right[b]) for (a, b), n in Counter(pairs).items())
    return matrix / len(rows)


def related(count, sizes, missing=0.0):
    random = np.random.default_rng(0)
    rows = random.integers(sizes, size=(count, len(sizes)))
    for v in range(1, len(sizes)):
        copied = random.random(count) < random.uniform(0.2, 0.9)
        rows[copied, v] = rows[copied, random.integers(v)] % sizes[v]
    return np.where(random.random(rows.shape) < missing, -1, rows)


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("count", [1, 65, 700])
@pytest.mark.parametrize("sizes", [[2] * 5, [3, 1, 17, 2, 5], [256, 256, 2, 256]], ids=str)
def test_mutual_information(sizes, count, missing):
    rows = related(count, sizes, missing)
    close(pc.mutual_information(pc.dataset(rows, leaves="categorical:256")), counted(rows))


def test_every_one_of_256_values_and_an_empty_column():
    values = np.tile(np.arange(256), 2)
    rows = np.transpose([values, values[::-1], np.full(512, -1), values // 2])
    with threads(3):
        close(pc.mutual_information(rows), counted(rows))


def test_continuous_columns_are_cut_into_bins_of_even_counts():
    rows = np.random.default_rng(0).normal(size=(600, 3)).cumsum(1)
    rows[:120, 1] = np.nan
    ranks, seen = rows.argsort(0).argsort(0), ~np.isnan(rows)
    close(pc.mutual_information(rows, bins=6), counted(np.where(seen, ranks * 6 // seen.sum(0), -1)))


def test_a_dominant_value_gets_a_bin_of_its_own():
    column = np.r_[np.zeros(700), np.arange(1, 301) / 7]
    close(pc.mutual_information(column[:, None], bins=4), [[-0.7 * np.log(0.7) - 0.3 * np.log(0.1)]])


@pytest.mark.parametrize("variables", [1, 2, 40])
def test_the_tree_spans_the_most_information_from_its_centre(variables):
    rows = related(300, [3] * variables, 0.1)
    matrix, parents = pc.mutual_information(rows).astype(float), pc.chow_liu_tree(rows)
    children, (root,) = np.flatnonzero(parents >= 0), np.flatnonzero(parents < 0)
    close(matrix[children, parents[children]].sum(), matrix[minimum_spanning_tree(10 - matrix).nonzero()].sum())
    depths = shortest_path(parents[:, None] == np.arange(variables), directed=False).max(1)
    assert depths[root] == depths.min() < np.inf


def test_bad_bins_are_refused():
    with pytest.raises(pc.InputError, match="`bins`"):
        pc.mutual_information(np.eye(3), bins=1)
