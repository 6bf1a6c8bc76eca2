"""Compiling a structure into instructions for the machine, with a place in the arena for every value and flow."""

from array import array
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

import numpy as np

from pccore.circuit.families import Categorical
from pccore.circuit.structure import Kind, Structure, starts
from pccore.kernels.cpu import wide
from pccore.kernels.cpu.folding import Bunch
from pccore.kernels.cpu.lanes import STRIP, TILE
from pccore.kernels.cpu.machine import SCRATCH, Op
from pccore.kernels.cpu.packing import packed_edges
from pccore.kernels.cpu.scaled import HEADER

# Past this many bytes of values for one thread, the downward pass recomputes them, a stretch of blocks at a time.
BUDGET = 128 << 20
_CHEAP = 16  # With so few edges a unit, making a sum again is quicker than storing it and fetching it back.


class Goal(Enum):
    LIKELIHOOD = 0
    FLOWS = 1  # Add up the flows of edges and tables, and report units' flows.
    REPORT = 2
    CHOICES = 3


@dataclass(frozen=True)
class Program:
    code: np.ndarray
    index: np.ndarray
    vectors: int


def compile_program(
    structure: Structure, goal: Goal, supplied: np.ndarray, reported: np.ndarray, folded: Mapping[int, Bunch | None]
) -> Program:
    """`folded` is a `Folding`'s blocks, or empty. Their flows follow the circuit's, and one spare entry."""
    key = ("program", goal, supplied.tobytes(), reported.tobytes(), bool(folded))
    return structure.cached(key, lambda: _Compiler(structure, goal, supplied, reported, folded).compile())


class _Arena:
    """Places are counted references. The last one freed is the next one used, because it is still in the cache."""

    def __init__(self) -> None:
        self.end = SCRATCH
        self.free: dict[int, list[int]] = defaultdict(list)
        self.size: dict[int, int] = {}
        self.users: dict[int, int] = {}

    def take(self, units: int) -> int:
        size = units if units < 4 else -(-units // 4) * 4
        if self.free[size]:
            place = self.free[size].pop()
        else:
            place, self.end = self.end + HEADER, self.end + HEADER + size
        self.size[place], self.users[place] = size, 1
        return place

    def share(self, place: int) -> int:
        self.users[place] += 1
        return place

    def release(self, place: int) -> None:
        self.users[place] -= 1
        if not self.users[place]:
            self.free[self.size[place]].append(place)


class _Compiler:
    """An input with one parent, and a pair under one sum, is *inline*: made where it is used, and never kept.

    A product takes in each child that has no other parent as soon as that is made, while it is still in the cache.
    """

    def __init__(
        self,
        structure: Structure,
        goal: Goal,
        supplied: np.ndarray,
        reported: np.ndarray,
        folded: Mapping[int, Bunch | None],
    ) -> None:
        self.structure, self.goal = structure, goal
        self.folded = {block: bunch for block, bunch in folded.items() if bunch}
        self.kind, self.size, self.group = structure.kind.tolist(), structure.size.tolist(), structure.group.tolist()
        followed = ~np.isin(structure.child, [block for block, bunch in folded.items() if not bunch])
        arity = np.bincount(structure.parent[followed], minlength=structure.blocks)
        self.child, self.links = structure.child.tolist(), np.flatnonzero(followed).tolist()
        self.link_start = starts(arity).tolist()
        self.index_at = np.where(structure.indexed, structure.index_start[:-1], -1).tolist()
        self.parameters = structure.parameter_start.tolist()
        self.supplied, self.reported = (
            dict(zip(blocks.tolist(), starts(structure.size[blocks]).tolist(), strict=False))
            for blocks in (supplied, reported)
        )
        self.index, self.packed = structure.cached("packed edges", lambda: packed_edges(structure))
        parents = np.bincount(structure.child, minlength=structure.blocks)
        parent = np.arange(structure.blocks)
        parent[structure.child] = structure.parent
        under_sum = (structure.kind == Kind.PRODUCT) & (structure.kind[parent] == Kind.SUM) & (arity <= 2)
        inline = (parents == 1) & (
            (structure.kind == Kind.INPUT) | under_sum | np.isin(np.arange(structure.blocks), list(folded))
        )
        self.inline, self.one_parent = inline.tolist(), (parents == 1).tolist()
        self.kept = np.flatnonzero(~inline)
        user = np.where(inline[structure.parent], parent[structure.parent], structure.parent)
        self.last_user = np.arange(structure.blocks)
        np.maximum.at(self.last_user, structure.child, user)
        link = np.zeros(structure.blocks, np.int64)
        link[structure.child] = np.arange(len(structure.child))
        early = (parents == 1) & (structure.kind[parent] == Kind.PRODUCT) & ~inline[parent]
        self.early_link, self.owner = np.where(early, link, -1).tolist(), structure.parent.tolist()
        edges = np.diff(structure.parameter_start)[structure.group]
        self.cheap = ((structure.kind == Kind.SUM) & (edges <= _CHEAP * structure.size)).tolist()
        self.partial: dict[int, int] = {}  # A product's place, while it lacks some factors.
        self.included: set[int] = set()
        self.code, self.arena = array("q"), _Arena()
        self.descending = False
        self.value: dict[int, int] = {}
        self.flow: dict[int, tuple[int, int]] = {}  # The place that holds it, and the offset there.

    def compile(self) -> Program:
        stretches = [self.kept]
        if self.goal != Goal.LIKELIHOOD:
            stretch = np.cumsum(self.structure.size[self.kept] + HEADER) * TILE * 4 // BUDGET
            stretches = np.split(self.kept, np.flatnonzero(np.diff(stretch)) + 1)
        for blocks in stretches:
            self._upward(blocks, keep=blocks is stretches[-1] and self.goal != Goal.LIKELIHOOD)
        root = len(self.kind) - 1
        self.flow[root] = self._take(1), 0
        self._emit(Op.ROOT, self.value[root], 1, self.flow[root][0])
        self.descending = True
        for blocks in reversed(stretches if self.goal != Goal.LIKELIHOOD else []):
            if blocks is not stretches[-1]:
                self._upward(blocks, keep=True)
            for block in reversed(blocks.tolist()):
                self._down(block)
                if block in self.value:
                    self.arena.release(self.value.pop(block))
        # Routines that work on whole strips may read past the last place.
        return Program(np.array(self.code).reshape(-1, 8), self.index, self.arena.end + STRIP)

    def _emit(self, op: Op, block: int, units: int, a: int = 0, b: int = 0, c: int = 0, d: int = 0, e: int = 0) -> None:
        self.code.extend((op, block, units, a, b, c, d, e))

    def _links(self, block: int) -> list[int]:
        return self.links[self.link_start[block] : self.link_start[block + 1]]

    def _upward(self, blocks: np.ndarray, keep: bool) -> None:
        """Without `keep`, only values that later stretches use stay."""
        finished = defaultdict(list)
        for block, last_user in zip(blocks.tolist(), self.last_user[blocks].tolist(), strict=True):
            if block not in self.value:
                self.value[block] = self._make(block)
                if (link := self.early_link[block]) >= 0 and last_user <= blocks[-1] and last_user not in self.value:
                    self._include(link)
                    if self.cheap[block] or not keep:
                        self.arena.release(self.value.pop(block))
            if not keep and last_user != block and block in self.value:
                finished[last_user].append(block)
            for used in finished.pop(block, ()):
                self.arena.release(self.value.pop(used))

    def _use(self, block: int) -> int:
        return self._make(block) if self.inline[block] else self.arena.share(self._stored(block))

    def _stored(self, block: int) -> int:
        if self.descending:
            self._emit(Op.WANT, self.value[block], self.size[block])
        return self.value[block]

    def _take(self, units: int) -> int:
        end, place = self.arena.end, self.arena.take(units)
        if place > end and self.goal != Goal.LIKELIHOOD:
            self._emit(Op.WANT, place, units)
        return place

    def _make(self, block: int) -> int:
        if self.kind[block] == Kind.INPUT:
            return self._input(block)
        if self.kind[block] == Kind.PRODUCT:
            return self._product(block)
        if block in self.folded:
            out = self._take(self.size[block])
            self._emit(Op.FOLDED, out, self.size[block], *self.folded[block])
            return out
        x, fan_in = self._joined(block)
        out = self._sum(block, x, fan_in)
        self.arena.release(x)
        return out

    def _sum(self, block: int, x: int, fan_in: int) -> int:
        group = self.group[block]
        out, packed = self._take(self.size[block]), self.packed.get(group, (-1,))[0]
        self._emit(Op.SUM, out, self.size[block], x, fan_in, self.parameters[group], packed, group)
        return out

    def _input(self, block: int) -> int:
        units, leaf = self.size[block], self.structure.leaf(block)
        out = self._take(-(-units // STRIP) * STRIP if leaf.width != 2 else units)
        if block in self.supplied:
            self._emit(Op.SUPPLIED, out, units, self.supplied[block])
        else:
            op = Op.CATEGORICAL if isinstance(leaf, Categorical) else Op.INDICATOR
            self._emit(op, out, units, self.structure.variable[block], self.parameters[self.group[block]], leaf.width)
        return out

    def _product(self, block: int) -> int:
        links = self._links(block)
        for link in links:
            if link not in self.included:
                self._include(link)
        self.included.difference_update(links)
        if len(links) >= wide.FROM_ARITY:
            self._emit(Op.WIDE_END, self.partial[block], self.size[block])
        return self.partial.pop(block)

    def _include(self, link: int) -> None:
        block = self.owner[link]
        units, first = self.size[block], self.partial.get(block)
        self.included.add(link)
        self.partial[block] = factor = self._factor(link, units)
        if self.link_start[block + 1] - self.link_start[block] >= wide.FROM_ARITY:
            if first is None:
                self._emit(Op.WIDE_BEGIN, first := self._take(2 * units), units)
            self._emit(Op.WIDE_INCLUDE, out := first, units, factor)
        elif first is None:
            return
        else:
            out = self.arena.share(first) if self.arena.users[first] == 1 else self._take(units)
            self._emit(Op.MULTIPLY, out, units, first, factor)
            self.arena.release(first)
        self.arena.release(factor)
        self.partial[block] = out

    def _factor(self, link: int, units: int) -> int:
        source = self._use(self.child[link])
        if self.index_at[link] < 0:
            return source
        picked = self._take(units)
        self._emit(Op.PICK, picked, units, source, self.index_at[link])
        self.arena.release(source)
        return picked

    def _joined(self, block: int) -> tuple[int, int]:
        """A sum's children end to end, and their number of units."""
        children = [self.child[link] for link in self._links(block)]
        places, fan_in = [self._use(child) for child in children], sum(self.size[child] for child in children)
        if len(places) == 1:
            return places[0], fan_in
        out, offset = self._take(fan_in), 0
        for position, place in enumerate(places):
            self._emit(Op.ALIGN, out, position == 0, place)
        for child, place in zip(children, places, strict=True):
            self._emit(Op.PLACE, out, self.size[child], place, offset)
            self.arena.release(place)
            offset += self.size[child]
        return out, fan_in

    def _down(self, block: int) -> None:
        place, offset = self.flow.pop(block)
        units, flow = self.size[block], place + offset
        if block in self.reported:
            self._emit(Op.REPORT, flow, units, self.reported[block])
        if self.kind[block] == Kind.INPUT:
            self._input_down(block, flow)
        elif self.kind[block] == Kind.PRODUCT:
            for link in self._links(block):
                self._hand(link, place, offset, units)
        elif block in self.folded:
            first, table, sums = self.folded[block]
            seen = self._take(3 * sums)
            self._emit(Op.FOLDED_FLOWS, flow, units, first, self.structure.flow_start[-1] + 1 + table, sums, seen)
            self.arena.release(seen)
        else:
            below, offset = self._sum_down(block, flow), 0
            for link in self._links(block):
                self._hand(link, below, offset, self.size[self.child[link]])
                offset += self.size[self.child[link]]
            self.arena.release(below)
        self.arena.release(place)

    def _input_down(self, block: int, flow: int) -> None:
        structure, units = self.structure, self.size[block]
        variable, leaf = structure.variable[block], structure.leaf(block)
        if self.goal == Goal.CHOICES:
            self._emit(Op.CHOSEN, flow, units, variable, structure.unit_start[block])
        elif self.goal == Goal.FLOWS and isinstance(leaf, Categorical) and block not in self.supplied:
            self._emit(Op.LEAF_FLOWS, flow, units, variable, structure.flow_start[self.group[block]], leaf.width)

    def _sum_down(self, block: int, flow: int) -> int:
        units, group = self.size[block], self.group[block]
        weights, (by_rows, by_columns) = self.parameters[group], self.packed.get(group, (-1, -1))
        x, fan_in = self._joined(block)
        if block in self.value:
            self._emit(Op.DIVIDE, ratio := self._take(units), units, flow, self._stored(block))
        else:
            self._emit(Op.DIVIDE, ratio := self._sum(block, x, fan_in), units, flow, ratio)
        below = self._take(fan_in)
        if self.goal == Goal.FLOWS:
            self._emit(Op.EDGE_FLOWS, ratio, units, x, fan_in, weights, by_rows, group)
        self._emit(Op.CHILD_FLOWS, below, units, x, fan_in, weights, by_columns, group)
        if self.goal == Goal.CHOICES:
            self._emit(Op.DRAW, below, fan_in, block)
        self.arena.release(ratio)
        self.arena.release(x)
        return below

    def _hand(self, link: int, place: int, offset: int, units: int) -> None:
        """Pass flows to a child. One that has no other source reads them where they are."""
        child = self.child[link]
        if self.one_parent[child] and self.index_at[link] < 0:
            self.flow[child] = self.arena.share(place), offset
        else:
            if child not in self.flow:
                self.flow[child] = self._take(self.size[child]), 0
                self._emit(Op.CLEAR, self.flow[child][0], self.size[child])
            self._emit(Op.ADD, self.flow[child][0], units, place + offset, self.index_at[link])
        if self.inline[child]:
            self._down(child)
