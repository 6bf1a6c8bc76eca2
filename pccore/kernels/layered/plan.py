"""A structure as levels of index tensors. The blocks of a level depend only on lower levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.structure import Kind, Structure, ranges, starts


@dataclass(frozen=True)
class Products:
    """Each entry says that a unit has a child."""

    unit: Tensor
    child: Tensor


@dataclass(frozen=True)
class Sums:
    """Sum blocks that are all sparse, or all dense and of one `shape` (blocks, units, fan-in)."""

    shape: tuple[int, int, int] | None
    units: Tensor
    first_edge: Tensor  # [unit]
    length: Tensor  # [unit]
    first_column: Tensor  # [unit] in `column`
    first_child: Tensor  # [unit] in `children`
    children: Tensor
    column: Tensor

    def edges(self, which: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each edge of the units at `which`: its place in `which`, its parameter, and its child unit."""
        length = self.length[which]
        owner = torch.repeat_interleave(length)
        step = torch.arange(len(owner), device=owner.device) - (length.cumsum(0) - length)[owner]
        unit = which[owner]
        column = step if self.shape else self.column[self.first_column[unit] + step]
        return owner, self.first_edge[unit] + step, self.children[self.first_child[unit] + column]


def levels(structure: Structure, device: torch.device) -> list[Products | Sums]:
    return structure.cached(("levels", device), lambda: _levels(structure, device))


def _levels(s: Structure, device: torch.device) -> list[Products | Sums]:
    def tensors(*arrays: np.ndarray) -> list[Any]:
        return [torch.tensor(array, device=device) for array in arrays]

    child, start = s.child.tolist(), s.child_start.tolist()
    level: list[int] = []
    for block in range(s.blocks):
        level.append(1 + max((level[c] for c in child[start[block] : start[block + 1]]), default=-1))
    dense = (s.kind == Kind.SUM) & ~s.sparse[s.group]
    keys = np.stack([level, s.kind, s.size * dense, s.fan_in * dense])
    order = np.lexsort(keys[::-1])
    (column,) = tensors(s.column)
    steps: list[Products | Sums] = []
    for blocks in np.split(order, np.flatnonzero(np.diff(keys[:, order]).any(0)) + 1)[1:]:
        links, sizes = ranges(s.child_start[blocks], s.arity[blocks]), s.size[blocks]
        if s.kind[blocks[0]] == Kind.PRODUCT:
            widths, indexed = s.size[s.parent[links]], s.indexed[links]
            picked = ranges(np.zeros_like(widths), widths)
            picked[np.repeat(indexed, widths)] = s.index[ranges(s.index_start[links[indexed]], widths[indexed])]
            children = np.repeat(s.unit_start[s.child[links]], widths) + picked
            steps.append(Products(*tensors(s.units_of(s.parent[links]), children)))
            continue
        groups = s.group[blocks]
        rows = ranges(s.group_row[groups], sizes)
        first_column = s.row_start[rows] + np.repeat(s.column_start[groups] - s.parameter_start[groups], sizes)
        first_child = np.repeat(starts(s.fan_in[blocks])[:-1], sizes)
        arrays = s.units_of(blocks), s.row_start[rows], s.row_length[rows], first_column, first_child
        shape = (len(blocks), int(sizes[0]), int(s.fan_in[blocks[0]])) if dense[blocks[0]] else None
        steps.append(Sums(shape, *tensors(*arrays, s.units_of(s.child[links])), column))  # type: ignore[call-arg]
    return steps
