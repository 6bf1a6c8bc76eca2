"""The edges of a sparse block, laid out for `sums.sparse`."""

import numpy as np

from pccore.circuit.structure import starts
from pccore.kernels.cpu.jit import kernel
from pccore.kernels.cpu.scaled import PADDING


def pack(row: np.ndarray, column: np.ndarray, rows: int) -> np.ndarray:
    """Rows of like length go in fours: [4 rows, length, then for each step 4 columns and 4 edges].

    A short row is filled up with a column that holds zero, and the edge after the last.
    """
    lengths = np.bincount(row, minlength=rows)
    order = np.argsort(-lengths, kind="stable")
    packed = np.empty((5 + 8 * lengths[order[::4]]).sum(), np.int32)
    _fill(packed, order, starts(lengths), np.argsort(row, kind="stable"), column.astype(np.int64))
    return packed


@kernel
def _fill(packed: np.ndarray, order: np.ndarray, start: np.ndarray, edges: np.ndarray, column: np.ndarray) -> None:
    at = 0
    for first in range(0, len(order), 4):
        length = packed[at + 4] = start[order[first] + 1] - start[order[first]]
        for lane in range(4):
            row = packed[at + lane] = order[min(first + lane, len(order) - 1)]
            for k in range(length):
                real = start[row] + k < start[row + 1]
                edge = edges[start[row] + k] if real else len(edges)
                packed[at + 5 + 8 * k + lane] = column[edge] if real else PADDING
                packed[at + 9 + 8 * k + lane] = edge
        at += 5 + 8 * length
