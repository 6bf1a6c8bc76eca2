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
