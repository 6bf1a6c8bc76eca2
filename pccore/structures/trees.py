"""Circuits shaped like a tree of variables."""

from collections.abc import Callable, Sequence

import numpy as np

from pccore.circuit.nodes import Node
from pccore.errors import InputError


def over_tree(parents: Sequence[int] | np.ndarray, variables: int, make: Callable[[int, list[Node]], Node]) -> Node:
    """`make(variable, its children's blocks)` from the tree's leaves up. Returns the root's block."""
    tree = np.asarray(parents)
    children: list[list[int]] = [[] for _ in range(variables + 1)]
    if tree.shape == (variables,) and tree.dtype.kind in "iu" and tree.min() >= -1 and tree.max() < variables:
        for variable, parent in enumerate(tree.tolist()):
            children[parent].append(variable)
    order = children[-1][:1]
    for variable in order:
        order += children[variable]
    if len(order) != variables:
        raise InputError(f"A tree gives the parent of each of the {variables} variables, with one -1 and no cycle.")
    made: dict[int, Node] = {}
    for variable in reversed(order):
        made[variable] = make(variable, [made.pop(child) for child in children[variable]])
    return made[order[0]]
