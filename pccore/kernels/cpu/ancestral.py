"""Sampling from the root down, by searching cumulative probabilities. Parameters must be normalised."""

import numpy as np

from pccore.circuit.structure import Kind, Structure, starts
from pccore.kernels.cpu.jit import in_threads, inlined, kernel
from pccore.kernels.cpu.lanes import Floats, at, pointer
from pccore.kernels.cpu.randomness import stream, uniform
from pccore.kernels.cpu.tables import categories_of_groups, share_groups

_ROWS = 1024  # Rows that go through a block together, while its parameters are in the cache.


class Sampler:
    def __init__(self, structure: Structure, parameters: np.ndarray, threads: int) -> None:
        self.structure, self.threads, self.categories = structure, threads, categories_of_groups(structure)
        self.cumulative = np.empty_like(parameters)
        shares = share_groups(structure, threads)
        layout = self.categories, structure.group_row, structure.row_start, structure.parameter_start
        in_threads(lambda t: _cumulate(shares[t], shares[t + 1], *layout, parameters, self.cumulative), len(shares) - 1)

    def descend(self, count: int, key: int, first_row: int) -> np.ndarray:
        s = self.structure
        chosen = np.empty((s.variables, count), np.int64)
        blocks = np.stack([s.kind, s.variable, s.group, s.unit_start[:-1]], 1)
        links = np.stack([s.child, np.where(s.indexed, s.index_start[:-1], -1), starts(s.size[s.child])[:-1]], 1)
        columns = np.where(s.sparse, s.column_start[:-1] - s.parameter_start[:-1], _DENSE)
        graph = blocks, s.child_start, links, s.index, s.group_row, s.row_start, columns, s.column
        step = int(np.clip(2**22 // s.blocks, 16, _ROWS))
        threads = max(1, min(self.threads, count // 256))

        def work(thread: int) -> None:
            active = np.full((s.blocks, min(step, count)), -1, np.int32)
            scratch, last = np.empty((4, step), np.int64), count * (thread + 1) // threads
            for start in range(count * thread // threads, last, step):
                rows = start, min(step, last - start), key, first_row
                _descend(*graph, self.cumulative, active, scratch, np.empty(step, np.float32), chosen, *rows)

        in_threads(work, threads)
        return chosen

    def draw(self, units: np.ndarray, out: np.ndarray, key: int, first_row: int) -> None:
        s, count = self.structure, len(out)
        inputs = s.inputs[np.argsort(s.variable[s.inputs], kind="stable")]
        groups = s.group[inputs]
        described = np.stack([s.unit_start[inputs], s.parameter_start[groups], self.categories[groups]], 1)
        first = np.searchsorted(s.variable[inputs], np.arange(s.variables + 1))
        units, threads = np.ascontiguousarray(units), max(1, min(self.threads, count // 256))

        def work(thread: int) -> None:
            scratch = np.empty((2, _ROWS), np.int64), np.empty(_ROWS, np.float32), np.empty((16, _ROWS), np.int32)
            rows = count * thread // threads, count * (thread + 1) // threads, key, first_row
            _draw(described, first, self.cumulative, units, out, *scratch, *rows)

        in_threads(work, threads)


_DENSE = np.iinfo(np.int64).max


@kernel
def _cumulate(
    first: int,
    last: int,
    categories: np.ndarray,
    group_row: np.ndarray,
    row_start: np.ndarray,
    parameter_start: np.ndarray,
    parameters: np.ndarray,
    out: np.ndarray,
) -> None:
    """Tables are turned to [unit, category], so that a search reads neighbours. Other leaves are copied."""
    for group in range(first, last):
        start, top, height = parameter_start[group], group_row[group], categories[group]
        units = group_row[group + 1] - top
        source, target = at(pointer(parameters), start), at(pointer(out), start)
        for k in range(parameter_start[group + 1] - start if height < 0 else 0):
            target[k] = source[k]
        for unit in range(units if height >= 0 else 0):
            total = 0.0
            if height:
                for category in range(height):
                    total += source[category * units + unit]
                    target[unit * height + category] = total
            else:
                for edge in range(row_start[top + unit] - start, row_start[top + unit + 1] - start):
                    total += source[edge]
                    target[edge] = total


@inlined
def _search(cumulative: Floats, position: Floats, length: Floats, target: Floats, count: int, longest: int) -> None:
    """Move each position to the first of its `length` entries above its target. Rows advance together, unbranched."""
    for k in range(count):
        target[k] *= cumulative[position[k] + length[k] - 1]
    while longest > 1:
        longest -= longest >> 1
        for k in range(count):
            half = length[k] >> 1
            passed = (cumulative[position[k] + max(half, 1) - 1] <= target[k]) * half
            position[k] += passed
            length[k] -= half


@kernel
def _descend(
    blocks: np.ndarray,
    child_start: np.ndarray,
    links: np.ndarray,
    index: np.ndarray,
    group_row: np.ndarray,
    row_start: np.ndarray,
    columns: np.ndarray,
    column: np.ndarray,
    cumulative: np.ndarray,
    active: np.ndarray,
    scratch: np.ndarray,
    targets: np.ndarray,
    chosen: np.ndarray,
    start: int,
    count: int,
    key: int,
    first_row: int,
) -> None:
    """`active` [block, row] holds the unit that a row has reached, or -1. It is all -1 again afterwards."""
    width, room, target = active.shape[1], scratch.shape[1], pointer(targets)
    rows, units = pointer(scratch), at(pointer(scratch), room)
    position, length = at(rows, 2 * room), at(rows, 3 * room)
    for row in range(count):
        active[len(blocks) - 1, row] = 0
    for block in range(len(blocks) - 1, -1, -1):
        kind, variable, group, first_unit = blocks[block, 0], blocks[block, 1], blocks[block, 2], blocks[block, 3]
        here, reached, first, last = at(pointer(active), block * width), 0, child_start[block], child_start[block + 1]
        for row in range(count):
            rows[reached], units[reached] = row, here[row]
            reached += here[row] >= 0
            here[row] = -1
        if kind == Kind.INPUT:
            out = at(pointer(chosen), variable * chosen.shape[1] + start)
            for k in range(reached):
                out[rows[k]] = first_unit + units[k]
        elif kind == Kind.PRODUCT:
            for link in range(first, last):
                below, picks = at(pointer(active), links[link, 0] * width), links[link, 1]
                for k in range(reached):
                    below[rows[k]] = units[k] if picks < 0 else pointer(index)[picks + units[k]]
        else:
            edges, longest, draws = at(pointer(row_start), group_row[group]), 1, stream(key, block)
            for k in range(reached):
                position[k], length[k] = edges[units[k]], edges[units[k] + 1] - edges[units[k]]
                longest = max(longest, length[k])
            for k in range(reached):
                target[k] = uniform(draws, first_row + start + rows[k])
            _search(pointer(cumulative), position, length, target, reached, longest)
            offset, table = columns[group], pointer(links)
            for k in range(reached):
                unit = position[k] - edges[units[k]] if offset == _DENSE else pointer(column)[offset + position[k]]
                link = _last_at_most(at(table, 2), 3, first, last, unit + table[3 * first + 2])
                pointer(active)[table[3 * link] * width + rows[k]] = unit + table[3 * first + 2] - table[3 * link + 2]


@inlined
def _last_at_most(values: Floats, stride: int, first: int, last: int, value: int) -> int:
    length = last - first
    while length > 1:
        half = length >> 1
        first += (values[(first + half) * stride] <= value) * half
        length -= half
    return first


@kernel
def _draw(
    inputs: np.ndarray,
    first_input: np.ndarray,
    cumulative: np.ndarray,
    units: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
    targets: np.ndarray,
    drawn: np.ndarray,
    first: int,
    last: int,
    key: int,
    first_row: int,
) -> None:
    """`inputs` holds each input block's first unit, parameters and categories, ordered by variable."""
    variables, table, target = len(units), pointer(inputs), pointer(targets)
    position, length = pointer(scratch), at(pointer(scratch), _ROWS)
    for corner in range(0, variables, len(drawn)):
        strip = min(len(drawn), variables - corner)
        for start in range(first, last, _ROWS):
            count = min(_ROWS, last - start)
            for variable in range(corner, corner + strip):
                chosen = at(pointer(units), variable * units.shape[1] + start)
                values, longest = at(pointer(drawn), (variable - corner) * _ROWS), 1
                low, high, draws = first_input[variable], first_input[variable + 1], stream(key, -1 - variable)
                for k in range(count):
                    block = at(table, 3 * _last_at_most(table, 3, low, high, chosen[k]))
                    length[k] = max(block[2], 1)
                    position[k] = block[1] + (chosen[k] - block[0]) * length[k]
                    longest = max(longest, length[k])
                    # What to add to the position found: an indicator's value is its parameter.
                    values[k] = (np.int32(pointer(cumulative)[position[k]]) if block[2] == -1 else 0) - position[k]
                for k in range(count):
                    target[k] = uniform(draws, first_row + start + k)
                _search(pointer(cumulative), position, length, target, count, longest)
                for k in range(count):
                    values[k] += position[k]
            for k in range(count):
                row = at(pointer(out), (start + k) * variables + corner)
                for variable in range(strip):
                    row[variable] = pointer(drawn)[variable * _ROWS + k]
