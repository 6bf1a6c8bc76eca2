"""Removing sum edges, and whatever only they led to."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pccore.circuit.circuit import Circuit
from pccore.circuit.nodes import Group, Node, normalized, rebuild, thaw
from pccore.circuit.structure import Kind, Structure
from pccore.errors import InputError


def prune(circuit: Circuit, importance: Any, fraction: float) -> Circuit:
    """Remove the least important `fraction` of the sum edges, and renormalise. `importance` has a value an edge."""
    require_fraction(fraction)
    s, scores = circuit.structure, torch.as_tensor(importance).numpy(force=True)
    if scores.shape != (s.edges,) or np.isnan(scores).any():
        raise InputError(
            f"Importance must be {s.edges:,} numbers, one for each sum edge, with no NaN; got {scores.shape}."
        )
    keep = np.repeat(s.fixed[: len(s.row_length)], s.row_length)
    if (removed := round(fraction * s.edges)) < s.edges:
        keep[np.argpartition(scores, removed)[removed:]] = True
    # A sum with no child would make its parents' distributions improper.
    keep[_best_edge_of_each_sum(s, scores)] = True
    return keep_edges(circuit, keep)


def require_fraction(fraction: float) -> None:
    if not 0 <= fraction < 1:
        raise InputError(f"The fraction to prune must be from 0 to below 1, such as 0.75; got {fraction}.")


def keep_edges(circuit: Circuit, keep: np.ndarray) -> Circuit:
    """The circuit with these edges only, and without the units that the root no longer reaches."""
    s, old = circuit.structure, thaw(circuit)
    live = _reached(s, keep)
    new: dict[Node, Node] = {}
    groups: dict[Group | None, Group | None] = {None: None}
    for block, node in enumerate(old):
        units = live[s.unit_start[block] : s.unit_start[block + 1]]
        if not units.any():
            continue
        below = [live[s.unit_start[child] : s.unit_start[child + 1]] for child in s.children(block)]
        if node.group not in groups:
            assert node.group is not None and node.group.values is not None
            if node.kind == Kind.SUM:
                groups[node.group] = _thinned(s, s.group[block], node.group, keep, units, np.concatenate(below))
            else:
                groups[node.group] = replace(
                    node.group, values=node.group.values[:, units], fixed=node.group.fixed[units]
                )
        picks = [
            (np.cumsum(alive) - 1)[units if index is None else index[units]]
            for index, alive in zip(node.picks, below, strict=False)
        ]
        children = [new[child] for child in node.children if child in new]
        new[node] = Node(node.kind, int(units.sum()), children, picks, groups[node.group], node.variable)
    return rebuild(new[old[-1]], circuit)


def _best_edge_of_each_sum(s: Structure, scores: np.ndarray) -> np.ndarray:
    best = np.flatnonzero(scores == np.repeat(np.maximum.reduceat(scores, s.row_start[:-1]), s.row_length))
    return best[np.searchsorted(best, s.row_start[:-1])]


def _reached(s: Structure, keep: np.ndarray) -> np.ndarray:
    """[unit] Tied blocks must keep one shape, so they and the children of tied sums stay whole."""
    live, users = np.zeros(s.unit_start[-1], bool), Counter(s.group.tolist())
    live[-1] = True
    for block in reversed(range(s.blocks)):
        units, group = live[s.unit_start[block] : s.unit_start[block + 1]], s.group[block]
        if not units.any():
            continue
        if group >= 0 and users[group] > 1:
            units[:] = live[s.units_of(s.children(block))] = True
        elif s.kind[block] == Kind.SUM:
            row, column = s.pattern(group)
            live[s.units_of(s.children(block))[column[keep[s.span(group)] & units[row]]]] = True
        elif s.kind[block] == Kind.PRODUCT:
            for link in s.links(block):
                picks = s.picks(link)
                live[s.unit_start[s.child[link]] + (np.flatnonzero(units) if picks is None else picks[units])] = True
    return live


def _thinned(s: Structure, number: int, group: Group, keep: np.ndarray, units: np.ndarray, below: np.ndarray) -> Group:
    assert group.values is not None
    row, column = s.pattern(number)
    kept = keep[s.span(number)] & units[row]
    lengths = np.bincount(row[kept], minlength=len(units))[units]
    columns = None if (lengths == below.sum()).all() else (np.cumsum(below) - 1)[column[kept]]
    return Group(normalized(group.values[kept], lengths), group.fixed[units], None, lengths, columns)
