"""Proving that the children of every sum have disjoint supports."""

from collections.abc import Generator
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from pccore.circuit.circuit import Block, Circuit
from pccore.circuit.families import Indicator
from pccore.circuit.scopes import scopes
from pccore.circuit.structure import Kind

Pair = tuple[int, int]


def is_deterministic(circuit: Circuit) -> bool:
    """Whether at most one child of each sum is above zero for any complete row.

    True is a proof. So is False if all products over the same variables split them into the same parts, and every
    unit is used. In general the question is intractable, and False means that no proof was found.
    """
    structure = circuit.structure
    runs = [run for run in structure.leaf_runs if isinstance(run.leaf, Indicator)]
    indicated = b"".join(run.parameters(circuit.parameters).numpy(force=True).tobytes() for run in runs)
    undecided = structure.cached(("undecided", indicated), lambda: _undecided_sums(circuit))
    overlaps = _Overlaps(circuit) if undecided else None
    return overlaps is None or all(overlaps.exclusive(block) for block in undecided)


def _undecided_sums(circuit: Circuit) -> list[int]:
    """The sums whose edges are not simply told apart by indicators of one variable."""
    s, forced = circuit.structure, _forced_values(circuit)
    child, start, group = s.child.tolist(), s.child_start.tolist(), s.group.tolist()

    @lru_cache(16)  # The blocks of a chain or a tree mostly look alike.
    def distinct(values: bytes, lengths: bytes, columns: bytes | None) -> bool:
        value, length = np.frombuffer(values, np.int64), np.frombuffer(lengths, s.row_length.dtype)
        if columns is None:
            return len(np.unique(value)) == len(value)
        pairs = np.repeat(np.arange(len(length)), length) * (value.max() + 1) + value[np.frombuffer(columns, np.int32)]
        return len(np.unique(pairs)) == len(pairs)

    def decided(block: int) -> bool:
        decisions, g = [forced.get(c, {}) for c in child[start[block] : start[block + 1]]], group[block]
        columns = s.column[s.column_start[g] : s.column_start[g + 1]].tobytes() or None
        return any(
            distinct(b"".join(d[variable].tobytes() for d in decisions), s.row_length[s.rows(g)].tobytes(), columns)
            for variable in set(decisions[0]).intersection(*decisions)
        )

    return [block for block in np.flatnonzero(s.kind == Kind.SUM).tolist() if not (forced and decided(block))]


def _forced_values(circuit: Circuit) -> dict[int, dict[int, np.ndarray]]:
    """For an indicator or a product of one, and then by variable: the value that each unit forces."""
    s, parameters = circuit.structure, circuit.parameters.numpy(force=True)
    indicator = np.array([isinstance(leaf, Indicator) for leaf in s.leaves])
    blocks = s.inputs[indicator[s.family[s.group[s.inputs]]]]
    forced = {
        block: {variable: parameters[s.span(group)].astype(np.int64)}
        for block, variable, group in np.stack([blocks, s.variable[blocks], s.group[blocks]], 1).tolist()
    }
    links = np.flatnonzero(np.isin(s.child, blocks) & (s.kind[s.parent] == Kind.PRODUCT))
    for link, product, child in np.stack([links, s.parent[links], s.child[links]], 1).tolist():
        ((variable, values),), picks = forced[child].items(), s.picks(link)
        forced.setdefault(product, {})[variable] = values if picks is None else values[picks]
    return forced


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
