"""Flows without the rows of large tables that a batch never touched. It uses few of a language model's tokens."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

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

    @property
    def length(self) -> int:
        return self.stop - self.start if self.rows is None else len(self.rows) * self.units


class Bucket(NamedTuple):
    """A few rows of a piece, and where they are in what was sent."""

    piece: Piece
    rows: slice | np.ndarray
    sent: slice

    def add(self, total: np.ndarray, values: np.ndarray, fresh: bool = False) -> None:
        """A `fresh` total holds nothing yet, not even zeros."""
        table = total[self.piece.start : self.piece.stop].reshape(-1, self.piece.units)
        if fresh:
            table[self.rows] = values.reshape(-1, self.piece.units)
        else:
            table[self.rows] += values.reshape(-1, self.piece.units)


def whole(vector: Tensor) -> tuple[np.ndarray, list[Piece]]:
    return vector.numpy(force=True), [Piece(0, len(vector), 1, None)]


def compacted(structure: Structure, flows: Tensor) -> tuple[np.ndarray, list[Piece]]:
    """What to send, which alone leaves the device, and where it belongs."""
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
        return whole(flows)
    return torch.cat([part.cpu() for part in (*parts, flows[done:])]).numpy(), [
        *pieces,
        Piece(done, len(flows), 1, None),
    ]


def buckets(pieces: Sequence[Piece], entries: int) -> Iterator[Bucket]:
    """What was sent, about `entries` at a time."""
    done = 0
    for piece in pieces:
        count, step = piece.length // piece.units, max(1, entries // piece.units)
        for first in range(0, count, step):
            span = slice(first, min(first + step, count))
            sent = slice(done + span.start * piece.units, done + span.stop * piece.units)
            yield Bucket(piece, span if piece.rows is None else piece.rows[span], sent)
        done += piece.length
