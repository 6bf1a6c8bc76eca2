"""A structure as a list of operations. Each stores one vector of values a row; most blocks need none of their own.

An input is read where it is used. A product under a dense sum is that sum's *operand*, and is computed again when the
downward pass needs it. A child that one product alone uses shares that product's flows.
"""

from typing import NamedTuple

import numpy as np

from pccore.circuit.families import Categorical
from pccore.circuit.structure import Kind, Structure, starts
from pccore.kernels.cuda.patterns import Patterns

DENSE, SPARSE, PRODUCT, LONG_PRODUCT, JOIN = range(5)  # Operations. A long product finds its own scale first.
TABLE, INDICATOR, SUPPLIED, STORED = range(4)  # Factors.
SHORT = 4


class Op(NamedTuple):
    """Places in the buffers of values and flows are counted in units."""

    kind: int
    units: int
    at: int  # Its values.
    flow: int
    width: int = 0  # Of a sum's operand, which is the product of a table and two operations' values...
    variable: int = -1
    table: int = 0
    a: int = -1
    a_at: int = 0
    b: int = -1
    b_at: int = 0
    into: int = 0  # ...and whose flows are here.
    shared: int = 0  # Whether others add to those too.
    pattern: int = 0
    listing: int = 0
    edge: int = 0  # Its first.
    edges: int = 0
    row: int = 0  # Its first, among the rows of parameters.
    column: int = -1  # Its first, among the columns that the structure lists.
    first: int = 0  # Its factors, or the children that it joins.
    last: int = 0


class Factor(NamedTuple):
    kind: int
    source: int  # A variable, or an operation.
    at: int  # Among the leaves' parameters, the supplied units or the values.
    units: int
    picks: int  # In the structure's index, or -1.
    flow: int  # Or -1 if there is nothing to pass down.
    offset: int = 0  # In a join.


class Lowering:
    def __init__(self, s: Structure, supplied: np.ndarray, patterns: Patterns) -> None:
        self.s, self.patterns = s, patterns
        self.ops: list[Op] = []
        self.factors: list[Factor] = []
        self.needs: list[list[int]] = []  # The operations that each reads.
        self._depth: list[int] = []
        self._stored: dict[int, int] = {}
        self.values = 0
        self.source = np.array([TABLE if isinstance(leaf, Categorical) else INDICATOR for leaf in s.leaves])[
            s.family[s.group]
        ]
        self.source[s.kind != Kind.INPUT], self.source[supplied] = STORED, SUPPLIED
        self.source_at = s.parameter_start[s.group] - s.edges
        self.source_at[supplied] = starts(s.size[supplied])[:-1]
        self._place_flows()
        for block in np.flatnonzero(s.kind == Kind.SUM).tolist():
            self._prepare(block)
        self._prepare(s.blocks - 1)

    def _place_flows(self) -> None:
        """Flows that are added to come first, because they must start from zero."""
        s = self.s
        alone = np.bincount(s.child, minlength=s.blocks)[s.child] == 1
        self._aliased = alone & (s.kind[s.parent] == Kind.PRODUCT) & ~s.indexed
        self._added = np.arange(s.blocks) < s.blocks - 1
        self._added[s.child[self._aliased | (alone & (s.kind == Kind.SUM)[s.parent] & (s.arity == 1)[s.parent])]] = 0
        owner = np.arange(s.blocks)
        owner[s.child[self._aliased]] = s.parent[self._aliased]
        while (owner != owner[owner]).any():
            owner = owner[owner]
        owners = np.unique(owner)
        owners = owners[np.argsort(~self._added[owners], kind="stable")]
        places = np.zeros(s.blocks, np.int64)
        places[owners] = starts(s.size[owners])[:-1]
        self.flow_at: np.ndarray = places[owner]
        self.zeroed, self.flows = int(s.size[self._added].sum()), int(s.size[owners].sum())

    def _prepare(self, block: int) -> None:
        """Store a block, after the products between it and the sums below it. Those may be nested to any depth."""
        s, pending, found = self.s, [block], set()
        while pending:
            for child in s.children(pending.pop()).tolist():
                if s.kind[child] == Kind.PRODUCT and child not in self._stored and child not in found:
                    found.add(child)
                    pending.append(child)
        fused = self._fused(block)
        for below in sorted(found - {fused}):
            self._store(below)
        self._store(block)

    def _fused(self, block: int) -> int | None:
        """The child that a sum computes itself, if any."""
        s = self.s
        if s.kind[block] != Kind.SUM or s.arity[block] > 1 or not self.patterns.of_group[s.group[block]].dense:
            return None
        child = int(s.children(block)[0])
        own_product = s.kind[child] == Kind.PRODUCT and not self._added[child]
        return child if own_product or self.source[child] == TABLE else None

    def _store(self, block: int) -> int:
        if block not in self._stored:
            s = self.s
            if s.kind[block] == Kind.SUM:
                self._stored[block] = self._sum(block)
            elif s.kind[block] == Kind.PRODUCT:
                self._stored[block] = self._product(block, list(s.links(block)))
            else:
                self._stored[block] = self._multiply(block, [self._factor(block)])
        return self._stored[block]

    def _sum(self, block: int) -> int:
        s, fused = self.s, self._fused(block)
        group, child = s.group[block], int(s.children(block)[0])
        pattern, into, shared, table = self.patterns.of_group[group], self.flow_at[child], self._added[child], None
        if s.arity[block] > 1:
            needs = [self._join(block)]
            into, shared = self.ops[needs[0]].flow, False
        elif fused is None:
            needs = [self._store(child)]
        else:
            table, needs = (child, []) if self.source[child] == TABLE else self._operand(child)
        op = Op(DENSE if pattern.dense else SPARSE, s.size[block], self.values, self.flow_at[block], s.fan_in[block])
        fields = {"into": into, "shared": shared, "pattern": pattern.at, "listing": pattern.listing}
        span = s.span(group)
        fields |= {"edge": span.start, "edges": span.stop - span.start, "row": s.group_row[group]}
        fields |= {"column": s.column_start[group]} if s.sparse[group] else {}
        fields |= {} if table is None else {"variable": s.variable[table], "table": self.source_at[table]}
        for name, need in zip("ab", needs, strict=False):
            fields |= {name: need, f"{name}_at": self.ops[need].at}
        return self._emit(op._replace(**fields), needs)

    def _operand(self, product: int) -> tuple[int | None, list[int]]:
        """A table, and up to two operations. What does not fit is multiplied first, apart from the latest child."""
        s, links = self.s, list(self.s.links(product))
        direct = [link for link in links if self._aliased[link]]
        table = next((link for link in direct if self.source[s.child[link]] == TABLE), None)
        stored = [link for link in direct if self.source[s.child[link]] == STORED]
        stored.sort(key=lambda link: -self._depth[self._stored[s.child[link]]])
        kept = stored[: 2 if len(stored) + (table is not None) == len(links) and len(stored) <= 2 else 1]
        rest = [link for link in links if link != table and link not in kept]
        needs = [self._stored[s.child[link]] for link in kept] + ([self._product(product, rest)] if rest else [])
        return None if table is None else s.child[table], needs

    def _product(self, block: int, links: list[int]) -> int:
        s = self.s
        picks = [s.index_start[link] if s.indexed[link] else -1 for link in links]
        factors = [
            self._factor(s.child[link], pick, not self._aliased[link]) for link, pick in zip(links, picks, strict=True)
        ]
        return self._multiply(block, factors)

    def _factor(self, block: int, picks: int = -1, flows: bool = False) -> Factor:
        kind, size, flow = self.source[block], self.s.size[block], self.flow_at[block] if flows else -1
        if kind == STORED:
            return Factor(kind, self._stored[block], self.ops[self._stored[block]].at, size, picks, flow)
        return Factor(kind, self.s.variable[block], self.source_at[block], size, picks, flow)

    def _join(self, block: int) -> int:
        factors, offset = [], 0
        for child in self.s.children(block).tolist():
            number, size = self._store(child), self.s.size[child]
            factors.append(Factor(STORED, number, self.ops[number].at, size, -1, self.flow_at[child], offset))
            offset += size
        self.flows += int(offset)
        return self._combine(Op(JOIN, offset, self.values, self.flows - offset), factors)

    def _multiply(self, block: int, factors: list[Factor]) -> int:
        long = len(factors) > SHORT or any(factor.kind == SUPPLIED for factor in factors)
        kind = LONG_PRODUCT if long else PRODUCT
        return self._combine(Op(kind, self.s.size[block], self.values, self.flow_at[block]), factors)

    def _combine(self, op: Op, factors: list[Factor]) -> int:
        op = op._replace(first=len(self.factors), last=len(self.factors) + len(factors))
        self.factors += factors
        return self._emit(op, [factor.source for factor in factors if factor.kind == STORED])

    def _emit(self, op: Op, needs: list[int]) -> int:
        self.ops.append(op)
        self.needs.append(needs)
        self._depth.append(1 + max((self._depth[need] for need in needs), default=0))
        self.values += int(op.units)
        return len(self.ops) - 1
