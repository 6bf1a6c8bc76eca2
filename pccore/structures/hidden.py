"""Models with hidden variables. They come with starting values, for `fit` to train."""

from collections.abc import Sequence

import numpy as np
import torch

from pccore.circuit import verbs
from pccore.circuit.circuit import Circuit
from pccore.circuit.nodes import Node, build, thaw
from pccore.errors import InputError
from pccore.inference.evidence import training_data
from pccore.storage.dataset import Data
from pccore.structures.information import best_tree, default_bins
from pccore.structures.starts import Start, leaf_parameters, require_positive, require_room
from pccore.structures.trees import over_tree

STATES = 32
STICKINESS = 0.95


def hclt(
    data: Data, states: int | None = None, *, seed: int = 0, tree: Sequence[int] | np.ndarray | None = None
) -> Circuit:
    """A hidden Chow-Liu tree: each variable depends on a hidden one, and those form the Chow-Liu tree, or `tree`.

    By default it has 32 states, or 16 for fewer than 5,000 rows.
    """
    data = training_data(data)
    states = (STATES if len(data) >= 5000 else STATES // 2) if states is None else states
    require_positive(states=states)
    require_room(len(data.columns) * states**2 + leaf_parameters(data, states), "Use fewer states.")
    start = Start(data, seed)
    parents = best_tree(data, start.rows, default_bins(len(start.rows))) if tree is None else tree
    leaves = start.clustered_inputs(states)

    def make(variable: int, children: list[Node]) -> Node:
        joint = verbs.product(leaves[variable], *children)
        return start.sums(joint, 1) if parents[variable] < 0 else start.sums(joint, states, STICKINESS)

    return build(over_tree(parents, len(data.columns), make), data.columns)


def hmm(data: Data, states: int | None = None, *, tied: bool = False, seed: int = 0) -> Circuit:
    """A hidden Markov model along the columns. If `tied`, all positions share their transitions and emissions."""
    data = training_data(data)
    length = len(data.columns)
    if not tied:
        return hclt(data, states, seed=seed, tree=np.arange(length) - 1)
    require_positive(states=(states := STATES if states is None else states))
    require_room(states**2 + states * data.columns[0].leaf.width, "Use fewer states.")
    if len({(column.leaf, column.labels) for column in data.columns}) > 1:
        raise InputError(
            f"{data.name}: a tied HMM needs the same leaf and the same categories in every column. "
            "Give the symbols as whole numbers from 0, or leave the HMM untied."
        )
    start = Start(data, seed)
    emission = joint = start.inputs(length - 1, states, pooled=True)
    transition = None
    for position in reversed(range(length - 1)):
        transition = verbs.sum(joint, tie=transition) if transition else start.sums(joint, states)
        joint = verbs.product(verbs.inputs(position, tie=emission), transition)
    return build(start.sums(joint, 1), data.columns)


def naive_bayes(data: Data, states: int = STATES, *, seed: int = 0) -> Circuit:
    """A mixture of `states` distributions, in each of which the variables are independent."""
    data = training_data(data)
    require_positive(states=states)
    require_room(leaf_parameters(data, states), "Use fewer states.")
    start = Start(data, seed)
    joint = verbs.product(*(start.inputs(variable, states) for variable in range(len(data.columns))))
    return build(start.sums(joint, 1), data.columns)


def rat_spn(data: Data, states: int = 16, *, depth: int = 3, repetitions: int = 8, seed: int = 0) -> Circuit:
    """A random sum-product network: a mixture of `repetitions` trees that halve the variables `depth` times."""
    data = training_data(data)
    require_positive(states=states, depth=depth, repetitions=repetitions)
    regions = min(2 ** min(depth, 62), len(data.columns))
    require_room(repetitions * (regions * states**3 + leaf_parameters(data, states)), "Use fewer states.")
    start = Start(data, seed)

    def products(variables: np.ndarray, splits: int) -> Node:
        if not splits or len(variables) == 1:
            return verbs.product(*(start.inputs(variable, states) for variable in variables.tolist()))
        halves = (products(half, splits - 1) for half in np.array_split(variables, 2))
        left, right = (half if half.size == states else start.sums(half, states) for half in halves)
        return verbs.product(left[np.arange(states).repeat(states)], right[np.tile(np.arange(states), states)])

    trees = [products(start.random.permutation(len(data.columns)), depth) for _ in range(repetitions)]
    return build(verbs.sum(*trees, weights=np.ones(sum(tree.size for tree in trees))), data.columns)


def mixture(circuits: Sequence[Circuit], weights: Sequence[float] | None = None) -> Circuit:
    """A mixture of circuits over the same columns, evenly weighted by default."""
    if not circuits or any(circuit.columns != circuits[0].columns for circuit in circuits):
        raise InputError("A mixture needs one or more circuits with the same columns. Learn them from one `dataset`.")
    roots = [thaw(circuit)[-1] for circuit in circuits]
    root = verbs.sum(*roots, weights=np.ones(len(roots)) if weights is None else weights)
    wide = any(circuit.parameters.dtype == torch.float64 for circuit in circuits)
    return build(root, circuits[0].columns, dtype=torch.float64 if wide else None).to(circuits[0].parameters.device)
