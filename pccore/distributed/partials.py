"""Flows without the rows of large tables that a batch never touched. It uses few of a language model's tokens."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pccore.distributed.vectors import add_rows

if TYPE_CHECKING:
    from torch import Tensor

    from pccore.circuit.structure import Structure

CATEGORIES = 1024  # A batch touches most rows of a smaller table.


class Piece(NamedTuple):
    """A stretch of the flows as a table [row, unit], and the rows of it that are sent."""

    start: int
    stop: int
    units: int
    rows: np.ndarray | None  # None for all.


def compacted(structure: Structure, flows: Tensor) -> tuple[np.ndarray, list[Piece]]:
    """What to send, which alone leaves the device, and where it belongs. Without pieces it is all of the flows."""
    import torch

    pieces, parts, done = [], [], 0
    for run in structure.leaf_runs:
        if run.leaf.flow_width >= CATEGORIES:
            start, stop = run.flow_start, run.flow_start + run.groups * run.leaf.flow_width * run.units
            table = flows[start:stop].view(-1, run.units)
            rows = ((table.amax(1) != 0) | (table.amin(1) != 0)).nonzero()[:, 0]
            pieces += [Piece(done, start, 1, None), Piece(start, stop, run.units, rows.numpy(force=True))]
            parts += [flows[done:start], table[rows].flatten()]
            done = stop
    if not pieces:
        return flows.numpy(force=True), []
    return torch.cat([part.cpu() for part in (*parts, flows[done:])]).numpy(), [
        *pieces,
        Piece(done, len(flows), 1, None),
    ]


def expanded_sum(parts: Sequence[np.ndarray], layouts: Sequence[list[Piece]], threads: int) -> np.ndarray:
    """The sum of what `compacted` gave, in order."""
    total = np.zeros(layouts[0][-1].stop, parts[0].dtype)
    for part, pieces in zip(parts, layouts, strict=True):
        for start, stop, units, rows in pieces:
            sent, part = np.split(part, [stop - start if rows is None else len(rows) * units])
            add_rows(total[start:stop].reshape(-1, units), rows, sent.reshape(-1, units), threads)
    return total
