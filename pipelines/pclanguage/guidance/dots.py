"""The dot products of a guidance step."""

from __future__ import annotations

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

PIECE = {"cpu": 1 << 19, "cuda": 1 << 26}  # Numbers gathered at once: what stays in a core's cache, or fills a GPU.


def gathered_dots(beliefs: Tensor, emitted: Tensor, events: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    """[2, row, event]: the sums of `beliefs * emitted[events] * table[rows]`, and of `beliefs * emitted[events]`."""
    if beliefs.is_cpu:
        found = beliefs.new_empty(2, *events.shape)
        _dots(*(tensor.contiguous().numpy() for tensor in (beliefs, emitted, events, table, rows, found)))
        return found
    return plain_dots(beliefs, emitted, events, table, rows)


def plain_dots(beliefs: Tensor, emitted: Tensor, events: Tensor, table: Tensor, rows: Tensor) -> Tensor:
    found, size = [], max(PIECE[beliefs.device.type] // (events.shape[1] * beliefs.shape[1]), 1)
    for belief, own, lines in zip(beliefs.split(size), events.split(size), rows.split(size), strict=True):
        terms = functional.embedding(own, emitted).mul_(belief[:, None])
        alone = terms.sum(2)
        found.append(torch.stack([terms.mul_(functional.embedding(lines, table)).sum(2), alone]))
    return torch.cat(found, 1)


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _dots(
    beliefs: np.ndarray, emitted: np.ndarray, events: np.ndarray, table: np.ndarray, rows: np.ndarray, found: np.ndarray
) -> None:
    """As `plain_dots`, with nothing written but the sums."""
    for row in range(len(events)):
        for place in range(events.shape[1]):
            belief, emission, value = beliefs[row], emitted[events[row, place]], table[rows[row, place]]
            joint = alone = found.dtype.type(0)
            for state in range(len(belief)):
                term = belief[state] * emission[state]
                alone += term
                joint += term * value[state]
            found[0, row, place], found[1, row, place] = joint, alone
