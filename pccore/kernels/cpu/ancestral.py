"""Sampling from the root down, by searching cumulative probabilities."""

import numpy as np

from pccore.circuit.memory import aligned
from pccore.circuit.structure import Kind, Structure
from pccore.kernels.cpu.jit import in_threads, inlined, kernel, routine
from pccore.kernels.cpu.lanes import Floats, Ints, at, pointer
from pccore.kernels.cpu.randomness import stream, uniform
from pccore.kernels.cpu.tables import share_groups
from pccore.kernels.graph import DENSE, INDICATORS, Graph, graph_of

_ROWS = 1024  # Rows that go through a block together, while its parameters are in the cache.
_STRIP = 16  # Variables that are written to a row together.


class Sampler:
    def __init__(self, structure: Structure, parameters: np.ndarray, threads: int) -> None:
        self.structure, self.graph, self.threads = structure, graph_of(structure), threads
        self.cumulative, shares = aligned(len(parameters), zeros=False), share_groups(structure, threads)
        # Kept from batch to batch, since fresh pages cost as much as drawing into them.
        self.chosen, self.active = np.empty(0, np.int64), [np.empty((0, 0), np.int32)] * threads
        self.inputs = structure.inputs[np.argsort(structure.variable[structure.inputs], kind="stable")]
        self.first_input = np.searchsorted(structure.variable[self.inputs], np.arange(structure.variables + 1))
        in_threads(
            lambda t: _cumulate(self.graph, shares[t], shares[t + 1], parameters, self.cumulative), len(shares) - 1
        )

    def descend(self, count: int, key: int, first_row: int) -> np.ndarray:
        s, threads = self.structure, max(1, min(self.threads, count // 256))
        step = min(count, int(np.clip(2**22 // s.blocks, 256 if s.blocks < 2**19 else 16, _ROWS)))
        if len(self.chosen) < s.variables * count:
            self.chosen = aligned(s.variables * count, np.int64, zeros=False)
        chosen = self.chosen[: s.variables * count].reshape(s.variables, count)

        def work(thread: int) -> None:
            if self.active[thread].shape[1] < step:
                self.active[thread] = aligned(s.blocks * step, np.int32).reshape(s.blocks, step)
            active, last = self.active[thread], count * (thread + 1) // threads
            scratch = np.empty((4, _ROWS), np.int32), np.empty(_ROWS, np.float32)
            for start in range(count * thread // threads, last, step):
                rows = start, min(step, last - start), key, first_row
                _descend(self.graph, self.cumulative, active, *scratch, chosen, *rows)

        in_threads(work, threads)
        return chosen

    def draw(self, units: np.ndarray, out: np.ndarray, key: int, first_row: int) -> None:
        count = len(out)
        inputs, first = self.inputs, self.first_input
        units, threads = np.ascontiguousarray(units), max(1, min(self.threads, count // 256))

        def work(thread: int) -> None:
            scratch = np.empty((_STRIP + 3, _ROWS + 16), np.int32), np.empty(_ROWS, np.float32)
            rows = count * thread // threads, count * (thread + 1) // threads, key, first_row
            _draw(self.graph, inputs, first, self.cumulative, units, out, *scratch, *rows)

        in_threads(work, threads)


@kernel
def _cumulate(g: Graph, first: int, last: int, parameters: np.ndarray, out: np.ndarray) -> None:
    """Tables stay [category, unit]. Other leaves are copied."""
    for group in range(first, last):
        start, top, height = g.parameter_start[group], g.group_row[group], g.categories[group]
        units = g.group_row[group + 1] - top
        source, target = at(pointer(parameters), start), at(pointer(out), start)
        if height:
            for k in range(g.parameter_start[group + 1] - start):
                target[k] = source[k]
            for category in range(1, height):
                before, here = at(target, (category - 1) * units), at(target, category * units)
                for unit in range(units):
                    here[unit] += before[unit]
        for row in range(top, top if height else top + units):
            total = 0.0
            for edge in range(g.row_start[row] - start, g.row_start[row + 1] - start):
                total += source[edge]
                target[edge] = total


@routine
def _uniforms(out: Floats, rows: Ints, count: int, key: int, first_row: int) -> None:
    for k in range(count):
        out[k] = uniform(key, first_row + rows[k])


@routine
def _search(cumulative: Floats, position: Ints, length: int, stride: int, target: Floats, count: int) -> None:
    """Move each position to the first of its `length` entries that passes its share `target` of the last.

    The rows advance together and without branches, so that their loads overlap.
    """
    for k in range(count):
        target[k] *= cumulative[position[k] + (length - 1) * stride]
    while length > 1:
        half = np.int32((length >> 1) * stride)
        probe = at(cumulative, half - stride)
        for k in range(count):
            position[k] += half * np.int32(probe[position[k]] <= target[k])
        length -= length >> 1


@routine
def _search_ragged(cumulative: Floats, position: Ints, length: Ints, target: Floats, count: int) -> None:
    longest = 1
    for k in range(count):
        target[k] *= cumulative[position[k] + length[k] - 1]
        longest = max(longest, length[k])
    while longest > 1:
        longest -= longest >> 1
        for k in range(count):
            half = length[k] >> 1
            position[k] += half * (cumulative[position[k] + max(half, 1) - 1] <= target[k])
            length[k] -= half


@inlined
def _last_at_most(values: Ints, first: int, last: int, value: int) -> int:
    length = last - first
    while length > 1:
        half = length >> 1
        first += (values[first + half] <= value) * half
        length -= half
    return first


@routine
def _choose_children(
    g: Graph, block: int, cumulative: Floats, units: Ints, scratch: Ints, target: Floats, count: int
) -> None:
    """Replace each of a sum block's `units` by a position among its children's."""
    group, position, length = g.group[block], scratch, at(scratch, _ROWS)
    start, edges = g.parameter_start[group], at(pointer(g.row_start), g.group_row[group])
    if g.column_at[group] == DENSE:
        fan_in = edges[1] - edges[0]
        for k in range(count):
            position[k] = units[k] * fan_in
        _search(at(cumulative, start), position, fan_in, 1, target, count)
        for k in range(count):
            units[k] = position[k] - units[k] * fan_in
    else:
        for k in range(count):
            position[k], length[k] = edges[units[k]] - start, edges[units[k] + 1] - edges[units[k]]
        _search_ragged(at(cumulative, start), position, length, target, count)
        columns = at(pointer(g.column), g.column_at[group] + start)
        for k in range(count):
            units[k] = columns[position[k]]


@kernel
def _descend(
    g: Graph,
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
    """`active` [block, row] is one more than the unit that a row has reached. It is all zero again afterwards."""
    width, marks, rows, units = active.shape[1], pointer(active), pointer(scratch), at(pointer(scratch), _ROWS)
    for row in range(count):
        active[len(g.kind) - 1, row] = 1
    for block in range(len(g.kind) - 1, -1, -1):
        here, reached, first, last = at(marks, block * width), 0, g.child_start[block], g.child_start[block + 1]
        for row in range(count):
            rows[row], units[row] = row, here[row] - 1
            reached += here[row] > 0
        everyone = reached == count  # The usual case, in which loops need no list of rows.
        if not everyone:
            reached = 0
            for row in range(count):
                rows[reached], units[reached] = row, here[row] - 1
                reached += here[row] > 0
        for row in range(count):
            here[row] = 0
        if g.kind[block] == Kind.INPUT:
            out, offset = at(pointer(chosen), g.variable[block] * chosen.shape[1] + start), g.unit_start[block]
            for k in range(reached):
                out[k if everyone else rows[k]] = offset + units[k]
            continue
        if g.kind[block] == Kind.SUM:
            _uniforms(pointer(targets), rows, reached, stream(key, block), first_row + start)
            _choose_children(g, block, pointer(cumulative), units, at(rows, 2 * _ROWS), pointer(targets), reached)
        if g.kind[block] == Kind.SUM and last - first > 1:
            for k in range(reached):
                place = g.link_start[first] + units[k]
                link = _last_at_most(pointer(g.link_start), first, last, place)
                marks[g.child[link] * width + rows[k]] = place - g.link_start[link] + 1
            continue
        for link in range(first, last):
            below, picks = at(marks, g.child[link] * width), g.index_at[link]
            if everyone and picks < 0:
                for k in range(reached):
                    below[k] = units[k] + 1
            else:
                for k in range(reached):
                    below[rows[k]] = 1 + (units[k] if picks < 0 else pointer(g.picks)[picks + units[k]])


@routine
def _draw_block(
    g: Graph,
    block: int,
    cumulative: Floats,
    chosen: Ints,
    values: Ints,
    scratch: Ints,
    target: Floats,
    count: int,
    key: int,
    first_row: int,
) -> None:
    """Draw for those of `count` rows that chose a unit of this input block."""
    group, offset, rows, position = g.group[block], g.unit_start[block], scratch, at(scratch, _ROWS)
    table, height, units = (
        at(cumulative, g.parameter_start[group]),
        g.categories[group],
        g.unit_start[block + 1] - offset,
    )
    reached = 0
    for k in range(count):
        rows[k], position[k] = k, chosen[k] - offset
        reached += int(np.uint64(chosen[k] - offset) < np.uint64(units))
    if reached < count:
        reached = 0
        for k in range(count):
            rows[reached], position[reached] = k, chosen[k] - offset
            reached += int(np.uint64(chosen[k] - offset) < np.uint64(units))
    if height > 0:
        _uniforms(target, rows, reached, key, first_row)
        _search(table, position, height, units, target, reached)
        inverse = 1 / units
        for k in range(reached):
            position[k] = np.int32((position[k] + 0.5) * inverse)
    for k in range(reached):
        values[rows[k]] = np.int32(table[position[k]]) if height == INDICATORS else position[k]


@kernel
def _draw(
    g: Graph,
    inputs: np.ndarray,
    first_input: np.ndarray,
    cumulative: np.ndarray,
    units: np.ndarray,
    out: np.ndarray,
    scratch: np.ndarray,
    targets: np.ndarray,
    first: int,
    last: int,
    key: int,
    first_row: int,
) -> None:
    """`inputs` are the input blocks, ordered by variable."""
    variables, width, drawn = len(units), scratch.shape[1], pointer(scratch)
    for corner in range(0, variables, _STRIP):
        strip = min(_STRIP, variables - corner)
        for start in range(first, last, _ROWS):
            count = min(_ROWS, last - start)
            for variable in range(corner, corner + strip):
                chosen, values = (
                    at(pointer(units), variable * units.shape[1] + start),
                    at(drawn, (variable - corner) * width),
                )
                for position in range(first_input[variable], first_input[variable + 1]):
                    spare, draws = at(drawn, _STRIP * width), stream(key, -1 - variable)
                    _draw_block(
                        g,
                        inputs[position],
                        pointer(cumulative),
                        chosen,
                        values,
                        spare,
                        pointer(targets),
                        count,
                        draws,
                        first_row + start,
                    )
            for k in range(count):
                row = at(pointer(out), (start + k) * variables + corner)
                for variable in range(strip):
                    row[variable] = drawn[variable * width + k]
