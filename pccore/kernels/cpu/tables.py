"""Passes over all the parameters: adding up the threads' flows, and the M-step."""

import numpy as np

from pccore.circuit.memory import aligned
from pccore.circuit.structure import Structure
from pccore.kernels.cpu.jit import in_threads, kernel, reassociated
from pccore.kernels.cpu.lanes import FLUSH_DENORMALS, Floats, at, pointer, swap_float_mode
from pccore.kernels.engine import Update
from pccore.kernels.graph import Graph, graph_of

_WORTH_A_THREAD = 1 << 17


def share_groups(structure: Structure, threads: int) -> list[int]:
    """Where each thread's groups start, for even shares of the parameters."""
    total = structure.parameter_start[-1]
    threads = max(1, min(threads, total // _WORTH_A_THREAD))
    return np.searchsorted(structure.parameter_start, np.arange(threads + 1) * total // threads).tolist()


def collect(
    out: np.ndarray, parts: list[np.ndarray], weights: np.ndarray, scale: float, add: bool, threads: int
) -> None:
    """Move the sum of `parts` to `out`, times `scale` and, for edges, their weights."""
    threads = max(1, min(threads, len(out) // _WORTH_A_THREAD))
    first, *others = parts or [np.zeros(len(out), np.float32)]

    def work(thread: int) -> None:
        share = slice(len(out) * thread // threads, len(out) * (thread + 1) // threads)
        for other in others[1:]:
            first[share] += other[share]
            other[share] = 0
        second = others[0][share] if others else first[:0]
        _move(out[share], first[share], second, weights[share], scale, add)

    in_threads(work, threads)


@kernel
def _move(out: np.ndarray, first: np.ndarray, second: np.ndarray, weights: np.ndarray, scale: float, add: bool) -> None:
    mode = swap_float_mode(FLUSH_DENORMALS)
    for start in range(0, len(out), 2048):
        count = min(2048, len(out) - start)
        target, total, other, weight = (
            at(pointer(out), start),
            at(pointer(first), start),
            at(pointer(second), start),
            at(pointer(weights), start),
        )
        for k in range(count if len(second) else 0):
            total[k] += other[k]
            other[k] = 0
        edges = max(0, min(count, len(weights) - start))
        for k in range(edges):
            target[k] = total[k] * scale * weight[k] + (target[k] if add else 0)
            total[k] = 0
        for k in range(edges, count):
            target[k] = total[k] * scale + (target[k] if add else 0)
            total[k] = 0
    swap_float_mode(mode)


def reestimate(
    structure: Structure, old: np.ndarray, flows: np.ndarray, update: Update, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    new, totals = aligned(len(old), zeros=False), np.zeros(len(structure.fixed))
    keep = np.zeros_like(totals) if update.keep is None else update.keep.numpy().astype(np.float64)
    shares, graph = share_groups(structure, threads), graph_of(structure)
    numbers = np.array([update.scale, update.sum_pseudocount, update.leaf_pseudocount, update.inertia], np.float64)

    def work(thread: int) -> None:
        scratch = np.empty((3, structure.size.max()), np.float32)
        groups = shares[thread], shares[thread + 1]
        _reestimate(graph, *groups, structure.fixed, old, flows, keep, numbers, new, totals, scratch)

    in_threads(work, len(shares) - 1)
    return new, totals


@reassociated
def _coefficients(count: float, keep: float, fixed: bool, scale: float, pseudocount: float, inertia: float) -> tuple:
    """What flows, old parameters and the pseudocount are multiplied by; and the row's total."""
    counts = scale * count + pseudocount
    keep += inertia * counts
    total = counts + keep
    if fixed or not total > 1e-25:
        return 0.0, 1.0, 0.0, total
    return scale / total, keep / total, pseudocount / total, total


@reassociated
def _total(values: Floats, count: int) -> float:
    total = 0.0
    for k in range(count):
        total += values[k]
    return total


@reassociated
def _combine(out: Floats, flows: Floats, old: Floats, count: int, a: np.float32, b: np.float32, c: np.float32) -> None:
    for k in range(count):
        out[k] = a * flows[k] + b * old[k] + c


@kernel
def _reestimate(
    g: Graph,
    first: int,
    last: int,
    fixed: np.ndarray,
    old: np.ndarray,
    flows: np.ndarray,
    keep: np.ndarray,
    numbers: np.ndarray,
    new: np.ndarray,
    totals: np.ndarray,
    scratch: np.ndarray,
) -> None:
    mode = swap_float_mode(FLUSH_DENORMALS)
    scale, sum_pseudocount, leaf_pseudocount, inertia = numbers[0], numbers[1], numbers[2], numbers[3]
    a, b, c = pointer(scratch), at(pointer(scratch), scratch.shape[1]), at(pointer(scratch), 2 * scratch.shape[1])
    for group in range(first, last):
        start, top, height = g.parameter_start[group], g.group_row[group], g.categories[group]
        units = g.group_row[group + 1] - top
        was, now, counts = at(pointer(old), start), at(pointer(new), start), at(pointer(flows), g.flow_start[group])
        if height < 0:
            for k in range(g.parameter_start[group + 1] - start):
                now[k] = was[k]
        elif height == 0:
            for row in range(top, top + units):
                edge, length = g.row_start[row] - start, g.row_start[row + 1] - g.row_start[row]
                count = _total(at(counts, edge), length)
                x, y, z, totals[row] = _coefficients(count, keep[row], fixed[row], scale, sum_pseudocount, inertia)
                x, y, z = np.float32(x), np.float32(y), np.float32(z / length)
                _combine(at(now, edge), at(counts, edge), at(was, edge), length, x, y, z)
        else:
            sums = at(pointer(totals), top)
            for category in range(height):
                for unit in range(units):
                    sums[unit] += counts[category * units + unit]
            for unit in range(units):
                a[unit], b[unit], share, sums[unit] = _coefficients(
                    sums[unit], keep[top + unit], fixed[top + unit], scale, leaf_pseudocount, inertia
                )
                c[unit] = share / height
            for k in range(0, height * units, units):
                for unit in range(units):
                    now[k + unit] = a[unit] * counts[k + unit] + b[unit] * was[k + unit] + c[unit]
    swap_float_mode(mode)
