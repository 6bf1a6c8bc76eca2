"""A circuit's graph, as flat integer arrays."""

import hashlib
import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from pccore.circuit.columns import Column, columns_to_json
from pccore.circuit.leaf import Leaf


class Kind(IntEnum):
    INPUT = 0
    PRODUCT = 1
    SUM = 2


class LeafRun(NamedTuple):
    """Neighbouring groups of one family and size, whose parameters form one array."""

    leaf: Leaf
    first: int
    groups: int
    units: int
    parameter_start: int
    flow_start: int
    row_start: int

    def parameters(self, flat: Tensor) -> Tensor:
        """A view [parameter, group, unit]."""
        return self._view(flat, self.parameter_start, self.leaf.width)

    def flows(self, flat: Tensor) -> Tensor:
        """A view [statistic, group, unit]."""
        return self._view(flat, self.flow_start, self.leaf.flow_width)

    def rows(self, flat: Tensor) -> Tensor:
        """A view [group, unit] of a tensor with one value a row."""
        return self._view(flat, self.row_start, 1)[0]

    def _view(self, flat: Tensor, start: int, width: int) -> Tensor:
        stop = start + self.groups * width * self.units
        return flat[start:stop].view(self.groups, width, self.units).transpose(0, 1)


@dataclass(frozen=True, eq=False, repr=False)
class Structure:
    """Blocks come after their children, and the last is the root, with one unit.

    Each sum or input block takes its parameters from a *group*; tied blocks share one. A group has one *row* for
    each unit. The groups of sums come first, so the first `edges` parameters are the weights, row after row.
    A group of leaves is stored [parameter, unit].
    """

    columns: tuple[Column, ...]
    leaves: tuple[Leaf, ...]

    kind: np.ndarray  # [block]
    size: np.ndarray  # [block] units
    variable: np.ndarray  # [block] -1 unless an input
    group: np.ndarray  # [block] -1 for a product
    arity: np.ndarray  # [block] child blocks

    child: np.ndarray  # [link] the children of each block in turn
    indexed: np.ndarray  # [link] whether a product picks this child's units through `index`
    index: np.ndarray

    family: np.ndarray  # [group] a position in `leaves`; -1 for sums
    sparse: np.ndarray  # [group] whether `column` lists its edges
    fixed: np.ndarray  # [row] whether learning leaves it alone
    row_length: np.ndarray  # [row of a sum] edges
    column: np.ndarray  # for each edge of a sparse group, a position among the children's units

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)[2:]}

    def __post_init__(self) -> None:
        for array in self.arrays().values():
            array.setflags(write=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Structure, (self.columns, self.leaves, *self.arrays().values())

    def cached[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """Plans and properties live as long as the structure that they describe."""
        cache = self.__dict__.setdefault("_cache", {})
        if key not in cache:
            cache[key] = make()
        return cache[key]

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps([columns_to_json(self.columns), repr(self.leaves)], default=repr).encode())
        for array in self.arrays().values():
            digest.update(np.append(array, len(array)).astype(np.int64).data)
        return digest.hexdigest()

    @property
    def blocks(self) -> int:
        return len(self.kind)

    @property
    def variables(self) -> int:
        return len(self.columns)

    @property
    def edges(self) -> int:
        return int(self.row_start[-1])

    @cached_property
    def inputs(self) -> np.ndarray:
        """The input blocks."""
        return np.flatnonzero(self.kind == Kind.INPUT)

    @cached_property
    def unit_start(self) -> np.ndarray:
        return starts(self.size)

    @cached_property
    def child_start(self) -> np.ndarray:
        return starts(self.arity)

    @cached_property
    def parent(self) -> np.ndarray:
        """[link] The block that a link belongs to."""
        return np.repeat(np.arange(self.blocks), self.arity)

    @cached_property
    def index_start(self) -> np.ndarray:
        return starts(self.size[self.parent] * self.indexed)

    @cached_property
    def fan_in(self) -> np.ndarray:
        """[block] The units of all its children."""
        return np.diff(starts(self.size[self.child])[self.child_start])

    @cached_property
    def group_block(self) -> np.ndarray:
        """[group] The first block that uses it."""
        groups, first = np.unique(self.group, return_index=True)
        return first[groups >= 0]

    @cached_property
    def sum_groups(self) -> int:
        return int((self.family < 0).sum())

    @cached_property
    def group_row(self) -> np.ndarray:
        return starts(self.size[self.group_block])

    @cached_property
    def row_start(self) -> np.ndarray:
        return starts(self.row_length)

    @cached_property
    def parameter_start(self) -> np.ndarray:
        return self._offsets([leaf.width for leaf in self.leaves])

    @cached_property
    def flow_start(self) -> np.ndarray:
        return self._offsets([leaf.flow_width for leaf in self.leaves])

    @cached_property
    def column_start(self) -> np.ndarray:
        return starts(np.diff(self.parameter_start) * self.sparse)

    @cached_property
    def leaf_runs(self) -> tuple[LeafRun, ...]:
        units = self.size[self.group_block]
        breaks = np.flatnonzero(np.diff(self.family, prepend=-1) | np.diff(units, prepend=0))
        firsts = breaks[breaks >= self.sum_groups].tolist()
        offsets = self.parameter_start, self.flow_start, self.group_row
        return tuple(
            LeafRun(self.leaves[self.family[g]], g, stop - g, int(units[g]), *(int(start[g]) for start in offsets))
            for g, stop in zip(firsts, [*firsts[1:], len(units)], strict=True)
        )

    @cached_property
    def tractable(self) -> bool:
        """Smooth and decomposable, in linear time: a hash of the multiset of variables agrees at sums, and is whole."""
        keys = np.random.default_rng(0).integers(2**62, size=self.variables).tolist()
        whole, child, start = sum(keys), self.child.tolist(), self.child_start.tolist()
        hashes: list[int] = []
        for block, (kind, variable) in enumerate(zip(self.kind.tolist(), self.variable.tolist(), strict=True)):
            below = [hashes[c] for c in child[start[block] : start[block + 1]]] or [keys[variable]]
            hashes.append(below[0] if kind == Kind.SUM else sum(below))
            if hashes[-1] > whole or (kind == Kind.SUM and len(set(below)) > 1):
                return False
        return hashes[-1] == whole

    def links(self, block: int) -> range:
        return range(self.child_start[block], self.child_start[block + 1])

    def children(self, block: int) -> np.ndarray:
        return self.child[self.child_start[block] : self.child_start[block + 1]]

    def picks(self, link: int) -> np.ndarray | None:
        """Which unit of the child each unit of a product takes; None when unit i takes unit i."""
        return self.index[self.index_start[link] : self.index_start[link + 1]] if self.indexed[link] else None

    def leaf(self, block: int) -> Leaf:
        return self.leaves[self.family[self.group[block]]]

    def units_of(self, blocks: np.ndarray) -> np.ndarray:
        return ranges(self.unit_start[blocks], self.size[blocks])

    def rows(self, group: int) -> slice:
        return slice(int(self.group_row[group]), int(self.group_row[group + 1]))

    def span(self, group: int) -> slice:
        """Where a group's parameters are."""
        return slice(int(self.parameter_start[group]), int(self.parameter_start[group + 1]))

    def pattern(self, group: int) -> tuple[np.ndarray, np.ndarray]:
        """For each edge of a group of sums: its unit, and its position among the children's units."""
        lengths = self.row_length[self.rows(group)]
        units = np.repeat(np.arange(len(lengths)), lengths)
        if self.sparse[group]:
            return units, self.column[self.column_start[group] : self.column_start[group + 1]]
        return units, np.tile(np.arange(lengths[0]), len(lengths))

    def _offsets(self, widths: list[int]) -> np.ndarray:
        sums = self.sum_groups
        sizes = np.array(widths)[self.family[sums:]] * np.diff(self.group_row[sums:])
        return np.concatenate([self.row_start[self.group_row[:sums]], self.edges + starts(sizes)])


def starts(lengths: np.ndarray) -> np.ndarray:
    """Where each of several pieces laid end to end begins, and then their total."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def ranges(first: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(first[i], first[i] + lengths[i])` for every i, end to end."""
    offsets = starts(lengths)
    return np.repeat(first - offsets[:-1], lengths) + np.arange(offsets[-1])
