"""Walking a circuit block by block, and listing its edges."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pccore.circuit.circuit import Block, Circuit
from pccore.circuit.structure import Kind


def upward[T](circuit: Circuit, visit: Callable[[Block, list[T]], T]) -> list[T]:
    """`visit(block, its children's values)` for each block, children first. The root's value is last."""
    values: list[T] = []
    for block in circuit.blocks:
        values.append(visit(block, [values[child.number] for child in block.children]))
    return values


def downward(circuit: Circuit, start: Any, visit: Callable[[Block, list[Any]], Sequence[Any]]) -> list[list[Any]]:
    """`visit(block, messages from its parents)` returns a message for each child; the root receives `start`.

    Returns the messages that each block received. Input blocks are not visited.
    """
    received: list[list[Any]] = [[] for _ in range(circuit.structure.blocks)]
    received[-1].append(start)
    for block in reversed(circuit.blocks):
        if children := block.children:
            for child, message in zip(children, visit(block, received[block.number]), strict=True):
                received[child.number].append(message)
    return received


def edge_table(circuit: Circuit) -> dict[str, np.ndarray]:
    """Columns with a row for each edge of each sum unit. `edge` indexes weights, flows and importances."""
    structure = circuit.structure
    pieces = [np.empty((5, 0), np.int64)]
    for block in np.flatnonzero(structure.kind == Kind.SUM).tolist():
        group, children = structure.group[block], structure.children(block)
        unit, column = structure.pattern(group)
        child = np.repeat(children, structure.size[children])[column]
        child_unit = structure.units_of(children)[column] - structure.unit_start[child]
        edge = structure.parameter_start[group] + np.arange(len(unit))
        pieces.append(np.stack([edge, np.full_like(unit, block), unit, child, child_unit]))
    table = dict(zip(("edge", "block", "unit", "child_block", "child_unit"), np.hstack(pieces), strict=True))
    return table | {"weight": circuit.weights.numpy(force=True)[table["edge"]]}
