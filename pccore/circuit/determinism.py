"""Proving that the children of every sum have disjoint supports."""

from collections.abc import Generator

import numpy as np
from scipy.sparse import csr_array

from pccore.circuit.circuit import Block, Circuit
from pccore.circuit.families import Indicator
from pccore.circuit.scopes import scopes
from pccore.circuit.structure import Kind, Structure

Pair = tuple[int, int]


def is_deterministic(circuit: Circuit) -> bool:
    """Whether at most one child of each sum is above zero for any complete row.

    True is a proof. So is False on a structured-decomposable circuit; on others the question is intractable, and
    False means that no proof was found.
    """
    undecided = circuit.structure.cached("undecided", lambda: _undecided_sums(circuit))
    overlaps = _Overlaps(circuit) if undecided else None
    return overlaps is None or all(overlaps.exclusive(block) for block in undecided)


def _undecided_sums(circuit: Circuit) -> list[int]:
    """The sums whose edges are not simply told apart by indicators of one variable."""
    structure = circuit.structure
    if not any(isinstance(leaf, Indicator) for leaf in structure.leaves):
        return np.flatnonzero(structure.kind == Kind.SUM).tolist()
    parameters = circuit.parameters.numpy(force=True)
    undecided = []
    for block in np.flatnonzero(structure.kind == Kind.SUM).tolist():
        decisions = [_decisions(structure, parameters, child) for child in structure.children(block)]
        unit, column = structure.pattern(structure.group[block])
        for variable in set(decisions[0]).intersection(*decisions):
            values = np.concatenate([decision[variable] for decision in decisions]).astype(np.int64)[column]
            if np.diff(np.sort(unit * (values.max() + 1) + values)).all():
                break
        else:
            undecided.append(block)
    return undecided


def _decisions(structure: Structure, parameters: np.ndarray, block: int) -> dict[int, np.ndarray]:
    """The value that each unit forces on a variable, through an indicator that it is or multiplies."""
    factors: list[tuple[int, np.ndarray | None]] = [(block, None)]
    if structure.kind[block] == Kind.PRODUCT:
        factors = [(structure.child[link], structure.picks(link)) for link in structure.links(block)]
    return {
        structure.variable[factor]: parameters[structure.span(structure.group[factor])][
            slice(None) if picks is None else picks
        ]
        for factor, picks in factors
        if structure.kind[factor] == Kind.INPUT and isinstance(structure.leaf(factor), Indicator)
    }


class _Overlaps:
    """For a pair of blocks, which pairs of units may be above zero on the same row."""

    def __init__(self, circuit: Circuit) -> None:
        self.circuit, self.structure = circuit, circuit.structure
        self.scope = scopes(self.structure)
        self.known: dict[Pair, np.ndarray] = {}

    def exclusive(self, block: int) -> bool:
        edges = self._edges(block)
        if np.diff(edges.indptr).max() < 2:
            return True
        children = self.structure.children(block).tolist()
        overlap = np.block([[self._solve((a, b)) for b in children] for a in children])
        np.fill_diagonal(overlap, False)
        return not edges.multiply(edges @ overlap).sum()

    def _solve(self, pair: Pair) -> np.ndarray:
        """Runs `_overlap`, which yields the pairs that it needs, on a stack of its own."""
        stack, answer = [(pair, self._overlap(*pair))], None
        while pair not in self.known:
            try:
                needed = stack[-1][1].send(answer)  # type: ignore[arg-type]
            except StopIteration as finished:
                answer = self.known[stack.pop()[0]] = finished.value
                continue
            if (answer := self.known.get(needed)) is None:
                stack.append((needed, self._overlap(*needed)))
        return self.known[pair]

    def _overlap(self, a: int, b: int) -> Generator[Pair, np.ndarray, np.ndarray]:
        structure = self.structure
        if self._rank(b) > self._rank(a):
            return (yield b, a).T
        overlap = np.ones((structure.size[a], structure.size[b]), bool)
        if structure.kind[a] == Kind.SUM:
            parts = []
            for child in structure.children(a).tolist():
                parts.append((yield child, b))
            return self._edges(a) @ np.vstack(parts) > 0
        if structure.kind[a] == Kind.PRODUCT:
            for link in structure.links(a):
                child, picks = int(structure.child[link]), structure.picks(link)
                if self.scope[child] & self.scope[b]:
                    part = yield child, b
                    overlap &= part if picks is None else part[picks]
            return overlap
        if structure.variable[a] != structure.variable[b] or structure.leaf(a).cardinality is None:
            return overlap
        return self._support(a).T @ self._support(b) > 0

    def _rank(self, block: int) -> tuple[int, bool, bool]:
        """Open the block with more variables first, and a sum before a product."""
        kind = self.structure.kind[block]
        return self.scope[block].bit_count(), kind == Kind.SUM, kind == Kind.PRODUCT

    def _edges(self, block: int) -> csr_array:
        group = self.structure.group[block]
        present = self.circuit.parameters[self.structure.span(group)].numpy(force=True) > 0
        unit, column = self.structure.pattern(group)
        shape = self.structure.size[block], self.structure.fan_in[block]
        return csr_array((np.ones(present.sum(), np.float32), (unit[present], column[present])), shape=shape)

    def _support(self, block: int) -> np.ndarray:
        view = Block(self.circuit, block)
        return (view.leaf.log_table(view.packed) > -np.inf).float().numpy(force=True)
