"""Laying rows out position by position, with their padding shared. All of it is done on the host.

The upward pass goes from the last position to the first, so rows that end in a run of one value agree until they
leave that run, and their flows through it add up. One *padding slot* at each position stands for them all. That is
exact for any parameters.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pccore.circuit.structure import starts


@dataclass(frozen=True)
class Pack:
    """A position has a slot for each row that reaches it, longest first, and then one for the padding of the rest."""

    rows: np.ndarray  # [row] Places in the batch.
    spans: list[slice]  # [position] Its slots.
    slot: np.ndarray  # [row, position]
    codes: np.ndarray  # [slot] -1 where missing.


def packs(rows: np.ndarray, slots: int) -> Iterator[Pack]:
    """Split encoded `rows` [row, position] into packs of about equal size, with at most about `slots` slots."""
    if not len(rows):
        return
    codes = np.nan_to_num(rows, nan=-1).astype(np.int32) if rows.dtype.kind == "f" else rows
    endings, counts = np.unique(codes[:, -1], return_counts=True)
    padding = endings[counts.argmax()]
    real = codes != padding
    real[:, 0] = True
    lengths = codes.shape[1] - real[:, ::-1].argmax(1)
    order = np.argsort(-lengths, kind="stable")
    used = starts(lengths[order])
    shares = np.linspace(0, used[-1], -(-used[-1] // slots) + 1)
    for start, stop in pairwise(np.unique(np.searchsorted(used, shares))):
        which = order[start:stop]
        reaching = (lengths[which, None] > np.arange(codes.shape[1])).sum(0)
        first = starts(reaching + (reaching < len(which)))
        slot = first[:-1] + np.minimum(np.arange(len(which))[:, None], reaching)
        packed = np.empty(first[-1], np.int64)
        packed[slot] = codes[which]
        yield Pack(which, [slice(*span) for span in pairwise(first.tolist())], slot, packed)
