"""Vtrees: the order in which a structured-decomposable circuit takes its variables apart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pccore.circuit.circuit import Circuit
from pccore.circuit.scopes import is_structured_decomposable, scopes
from pccore.errors import InputError
from pccore.structures.trees import over_tree


@dataclass(frozen=True)
class Vtree:
    """A full binary tree. Node v is the leaf of variable v, and `pairs` has the children of each further node in turn.

    Children come before their parents, and the root is last.
    """

    pairs: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "pairs", tuple(map(tuple, self.pairs)))
        children = sorted(child for pair in self.pairs for child in pair)
        ordered = all(len(pair) == 2 and max(pair) < node for node, pair in enumerate(self.pairs, self.variables))
        if not ordered or children != list(range(self.root)):
            raise InputError(
                "In a vtree, each pair joins two earlier nodes, and each node but the last is joined once."
            )

    @property
    def variables(self) -> int:
        return len(self.pairs) + 1

    @property
    def root(self) -> int:
        return 2 * len(self.pairs)

    @staticmethod
    def from_tree(parents: Sequence[int] | np.ndarray) -> "Vtree":
        """Strudel's: each variable is paired with a balanced tree over its children's vtrees."""
        joiner = _Joiner(len(parents))

        def pair(variable: int, below: list[Any]) -> Any:
            return joiner.join([variable, joiner.join(below)]) if below else variable

        over_tree(parents, len(parents), pair)
        return Vtree(tuple(joiner.pairs))

    @staticmethod
    def of(circuit: Circuit) -> "Vtree":
        """One that the circuit follows. A product of more than two children becomes a balanced tree."""
        if not is_structured_decomposable(circuit):
            raise InputError("This circuit has no vtree, since it is not structured-decomposable.")
        joiner = _Joiner(circuit.variables)
        tops = {1 << v: (v, 1 << v) for v in range(circuit.variables)}  # By lowest variable: a node, and its scope.
        for scope in sorted(set(scopes(circuit.structure)), key=int.bit_count):
            parts, rest = [], scope
            while rest:
                node, covered = tops.pop(rest & -rest)
                parts.append(node)
                rest ^= covered
            tops[scope & -scope] = joiner.join(parts), scope
        return Vtree(tuple(joiner.pairs))

    def scopes(self) -> list[int]:
        """Each node's variables, as the bits of an integer."""
        found = [1 << v for v in range(self.variables)]
        for left, right in self.pairs:
            found.append(found[left] | found[right])
        return found

    def is_followed_by(self, circuit: Circuit) -> bool:
        """Whether the circuit is smooth and decomposable, and each of its blocks has the variables of some node."""
        whole = circuit.variables == self.variables and circuit.structure.tractable
        return whole and set(scopes(circuit.structure)) <= set(self.scopes())

    def __repr__(self) -> str:
        return f"Vtree({self.variables:,} variables)"


class _Joiner:
    def __init__(self, variables: int) -> None:
        self.variables = variables
        self.pairs: list[tuple[int, int]] = []

    def join(self, nodes: list[int]) -> int:
        """The root of a new balanced tree over the nodes."""
        if len(nodes) == 1:
            return nodes[0]
        self.pairs.append((self.join(nodes[: len(nodes) // 2]), self.join(nodes[len(nodes) // 2 :])))
        return self.variables + len(self.pairs) - 1
