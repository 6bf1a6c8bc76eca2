"""A queue of cache lines that the next block will need, fetched a few at a time while this block's sums run.

The queue is an array of addresses, whose first entry is the position after the last.
"""

import numpy as np

from pccore.kernels.cpu.jit import inlined, routine
from pccore.kernels.cpu.lanes import TILE, Floats, Ints, address, at, prefetch

CAPACITY = 4096
_LINE = 16  # Floats.


@inlined
def want(queue: Ints, start: Floats, floats: int) -> None:
    """Of a long array, only the beginning: the processor sees the rest coming."""
    lines = min((floats + 2 * _LINE - 2) // _LINE, CAPACITY // 4, CAPACITY - queue[0])
    entries, first = at(queue, queue[0]), address(start)
    for line in range(lines):
        entries[line] = first + 4 * _LINE * line
    queue[0] += lines


@routine
def want_rows(queue: Ints, table: Floats, units: int, categories: int, x: Floats) -> None:
    if categories <= TILE // 2:
        want(queue, table, categories * units)
        return
    aligned = (address(table) | 4 * units) % (4 * _LINE) == 0
    for offset in range(0, units if aligned else units + _LINE // 2, _LINE):
        if queue[0] + TILE <= CAPACITY:
            entries, first = at(queue, queue[0]), address(at(table, offset))
            for lane in range(TILE):
                entries[lane] = first + 4 * units * np.int64(np.int32(max(x[lane], np.float32(0))))
            queue[0] += TILE


@inlined
def fetch_two(queue: Ints, position: int, end: int) -> int:
    """Returns the next position."""
    prefetch(queue[position])
    prefetch(queue[position + 1])
    return min(position + 2, end)


@inlined
def fetch_share(queue: Ints, position: int, units: int) -> int:
    """The share of four of a block's `units`. Returns the next position."""
    if position < queue[0]:
        end = min(position + int(np.uint32(4 * queue[0]) // np.uint32(units)), queue[0])
        for entry in range(position, end):
            prefetch(queue[entry])
        return end
    return position


@inlined
def fetch_rest(queue: Ints, position: int) -> None:
    for entry in range(position, queue[0]):
        prefetch(queue[entry])
    queue[0] = 1
