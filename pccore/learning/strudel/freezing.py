"""From the builder to blocks: for each variable, one of indicators, one of products and one of sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pccore.circuit import verbs
from pccore.circuit.circuit import Circuit
from pccore.circuit.columns import Column
from pccore.circuit.families import Indicator
from pccore.circuit.nodes import Group, Node, build
from pccore.circuit.structure import Kind, ranges, starts
from pccore.learning.strudel.builder import Builder


class Layer(NamedTuple):
    """The sums of one variable."""

    variable: int
    lengths: np.ndarray  # [sum] edges
    products: np.ndarray  # [edge]
    picks: np.ndarray  # [1 + child, product] The variable's value, and then a sum of each child.


class Frozen(NamedTuple):
    """What the root reaches. Edges are numbered layer after layer."""

    layers: list[Layer]  # In the tree's preorder.
    edges: np.ndarray  # [edge] Its number in the builder.
    lengths: np.ndarray  # [sum] edges

    def weights(self, counts: np.ndarray, pseudocount: float) -> np.ndarray:
        """From counts [edge, copy]. Each sum shares `pseudocount` evenly among its edges."""
        smoothed = counts + pseudocount / np.repeat(self.lengths, self.lengths)[:, None]
        return smoothed / np.repeat(np.add.reduceat(smoothed, starts(self.lengths)[:-1]), self.lengths, axis=0)


def freeze(builder: Builder) -> Frozen:
    graph = builder.graph
    edges = graph.edges[: graph.used["edges"][0]]
    value, below, arity = edges["value"], edges["below"], graph.units["arity"][: graph.used["units"][0]]
    by_unit = np.flatnonzero(value >= 0)
    by_unit, first = by_unit[np.argsort(edges["unit"][by_unit], kind="stable")], starts(arity)
    layers, kept, waiting = [], [], [np.zeros(1, np.int64)]
    for variable, degree in zip(builder.order.tolist(), graph.variables["degree"].tolist(), strict=True):
        units = waiting.pop()
        own = by_unit[ranges(first[units], arity[units])]
        picks, products = _distinct(np.vstack([value[own], graph.below[below[own] + np.arange(degree)[:, None]]]))
        for slot in range(degree, 0, -1):
            reached, picks[slot] = np.unique(picks[slot], return_inverse=True)
            waiting.append(reached)
        order = np.lexsort((products, np.repeat(np.arange(len(units)), arity[units])))
        layers.append(Layer(variable, arity[units], products[order], picks))
        kept.append(own[order])
    return Frozen(layers, np.concatenate(kept), np.concatenate([layer.lengths for layer in layers]))


def _distinct(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct columns, and which of them each column is."""
    order = np.lexsort(table)
    new = np.append(True, np.diff(table[:, order]).any(0))
    which = np.empty(len(order), np.int32)
    which[order] = np.cumsum(new) - 1
    return table[:, order[new]], which


def as_circuit(frozen: Frozen, columns: Sequence[Column], weights: np.ndarray, shares: np.ndarray) -> Circuit:
    """A mixture of copies of the structure, with `weights` [edge, copy]. Copies lie side by side in each block."""
    copies, stop = len(shares), len(weights)

    def tiled(index: np.ndarray, size: int) -> np.ndarray:
        return (index + size * np.arange(copies)[:, None]).ravel()

    made: list[Node] = []
    for variable, lengths, products, picks in reversed(frozen.layers):
        joint = verbs.inputs(variable, Indicator(columns[variable].leaf.cardinality or 0))
        column = tiled(picks[0][products], 0)
        if children := [made.pop() for _ in picks[1:]]:
            taken = [tiled(pick, child.size // copies) for pick, child in zip(picks[1:], children, strict=True)]
            joint = Node(Kind.PRODUCT, len(taken[0]), [joint, *children], [tiled(picks[0], 0), *taken])
            column = tiled(products, picks.shape[1])
        units, start = len(lengths) * copies, stop - len(products)
        values, dense = weights[start:stop].T.astype(np.float32).ravel(), (lengths == joint.size).all()
        group = Group(values, np.zeros(units, bool), None, np.tile(lengths, copies), None if dense else column)
        made.append(Node(Kind.SUM, units, (joint,), group=group))
        stop = start
    return build(verbs.sum(made[0], weights=shares) if copies > 1 else made[0], columns)
