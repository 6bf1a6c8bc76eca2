"""Seeded tree-structured data. `RandomState` gives the same numbers under every NumPy, so peers get the same data."""

import numpy as np


def tree(variables: int) -> np.ndarray:
    """Each variable's parent, in depth-first order. As in the 805 set's tree, there are hubs, and 5 in 6 are leaves."""
    random, ends = np.random.RandomState(0), [0]
    children: list[list[int]] = [[] for _ in range(variables)]
    for node in range(1, variables):
        parent = ends[random.randint(len(ends))]
        children[parent].append(node)
        ends += [node] + 4 * [parent]
    parents, stack = [], [(0, -1)]
    while stack:
        node, parent = stack.pop()
        stack += [(child, len(parents)) for child in children[node]]
        parents.append(parent)
    return np.array(parents)


def rows(variables: int, categories: int, count: int) -> np.ndarray:
    """[row, variable] Noisy views of Gaussian hidden variables, each of which follows its parent."""
    random = np.random.RandomState(1)
    hidden, seen = np.zeros((variables, count), np.float32), np.empty((variables, count), np.uint8)
    for variable, parent in enumerate(tree(variables)):
        hidden[variable] = 0.9 * hidden[parent] + random.normal(0, 1 if parent < 0 else 0.44, count)
        view = hidden[variable] + random.normal(random.uniform(-1, 1), 0.3, count)
        seen[variable] = np.clip((0.5 + view / 6) * categories, 0, categories - 1)
    return np.ascontiguousarray(seen.T)


def every_row(variables: int, categories: int) -> np.ndarray:
    return np.indices((categories,) * variables).reshape(variables, -1).T


def grid_tree(side: int) -> np.ndarray:
    """Each pixel's parent in a random spanning tree of an image, from its centre. Like MNIST's tree, it is deep."""
    from scipy.sparse import csgraph, csr_array

    pixel = np.arange(side**2).reshape(side, side)
    pairs = np.append(pixel[:-1], pixel[:, :-1]), np.append(pixel[1:], pixel[:, 1:])
    lengths = 1 + np.random.RandomState(0).random_sample(len(pairs[0]))
    spanning = csgraph.minimum_spanning_tree(csr_array((lengths, pairs), (side**2, side**2)))
    centre = csgraph.shortest_path(spanning, directed=False, unweighted=True).max(1).argmin()
    return csgraph.breadth_first_order(spanning, centre, directed=False)[1].clip(min=-1)


def haplotypes(sites: int, count: int) -> np.ndarray:
    """[haplotype, site] Each is a mosaic of earlier ones, as in Li and Stephens' model. Each site mutates once."""
    random, made = np.random.RandomState(2), np.zeros((count, sites), np.int8)
    origin = (count ** random.random_sample(sites)).astype(int)
    for row in range(1, count):
        cuts = np.sort(random.randint(sites, size=random.poisson(sites * (0.05 / row + 0.0006))))
        for start, stop in zip([0, *cuts], [*cuts, sites], strict=True):
            made[row, start:stop] = made[random.randint(row), start:stop]
        made[row, origin == row] = 1
    return made
