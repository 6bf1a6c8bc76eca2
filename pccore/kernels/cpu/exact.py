"""The slow, sure way, for the few rows that one scale a block cannot hold: row by row, with a logarithm a unit."""

import numpy as np

from pccore.circuit.structure import Kind, Structure, starts
from pccore.kernels.cpu.jit import inlined, kernel, routine
from pccore.kernels.cpu.lanes import Floats, at, pointer
from pccore.kernels.engine import NO_BLOCKS, Batch
from pccore.kernels.graph import DENSE, Graph, graph_of

_RESOLUTION = 1e-200  # A float64 sum above this has lost nothing that matters.


def redo(
    structure: Structure,
    parameters: np.ndarray,
    supplied: np.ndarray,
    batch: Batch,
    weights: np.ndarray | None = None,
    reported: np.ndarray = NO_BLOCKS,
    totals: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Log-probabilities. With `weights`, also the flows of `reported`, and edges and tables add theirs to `totals`."""
    graph, count = graph_of(structure), len(batch.rows)
    logs, supplied_at = batch.supplied.numpy(force=True), np.full(structure.blocks, -1)
    supplied_at[supplied] = starts(structure.size[supplied])[:-1]
    log_prob, report = np.empty(count), np.zeros((structure.size[reported].sum(), count))
    values, flows = np.empty((2, structure.unit_start[-1]))
    scratch, units = np.empty((3, structure.fan_in.max() + 1)), structure.units_of(reported)
    totals = np.empty(0, np.float32) if totals is None else totals
    for row in range(count):
        codes = np.nan_to_num(batch.rows[row].astype(np.float64), nan=-1)
        _upward(graph, parameters, supplied_at, logs[:, row].astype(np.float64), codes, values, scratch)
        log_prob[row] = values[-1]
        if weights is not None and log_prob[row] > -np.inf:
            flows[:], flows[-1] = 0, weights[row]
            _downward(graph, parameters, supplied_at, codes, values, scratch, flows, totals)
            report[:, row] = flows[units]
    return log_prob, report


@routine
def _joined(g: Graph, block: int, values: Floats, logs: Floats, shifted: Floats) -> float:
    """A sum's children end to end: their logarithms, and their values over the largest, which it returns."""
    count, peak = 0, -1e300
    for link in range(g.child_start[block], g.child_start[block + 1]):
        for unit in range(g.unit_start[g.child[link]], g.unit_start[g.child[link] + 1]):
            logs[count], peak, count = values[unit], max(peak, values[unit]), count + 1
    for k in range(count):
        shifted[k] = np.exp(logs[k] - peak)
    return peak


@inlined
def _column(g: Graph, group: int, first: int, edge: int) -> int:
    return edge - first if g.column_at[group] == DENSE else pointer(g.column)[g.column_at[group] + edge]


@inlined
def _factor(g: Graph, link: int, unit: int) -> int:
    return g.unit_start[g.child[link]] + (unit if g.index_at[link] < 0 else g.picks[g.index_at[link] + unit])


@kernel
def _upward(
    g: Graph,
    parameters: np.ndarray,
    supplied_at: np.ndarray,
    supplied: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
    scratch: np.ndarray,
) -> None:
    theta, logs, shifted = pointer(parameters), pointer(scratch), at(pointer(scratch), scratch.shape[1])
    for block in range(len(g.kind)):
        out, group = at(pointer(values), g.unit_start[block]), g.group[block]
        units = g.unit_start[block + 1] - g.unit_start[block]
        peak = _joined(g, block, pointer(values), logs, shifted) if g.kind[block] == Kind.SUM else 0.0
        for unit in range(units):
            out[unit] = 0
            if g.kind[block] == Kind.PRODUCT:
                for link in range(g.child_start[block], g.child_start[block + 1]):
                    out[unit] += values[_factor(g, link, unit)]
            elif g.kind[block] == Kind.SUM:
                first, last = g.row_start[g.group_row[group] + unit], g.row_start[g.group_row[group] + unit + 1]
                total, shift = 0.0, peak
                for edge in range(first, last):
                    total += theta[edge] * shifted[_column(g, group, first, edge)]
                if total < _RESOLUTION:
                    total, shift = 0.0, -1e300
                    for edge in range(first, last):
                        shift = max(shift, logs[_column(g, group, first, edge)]) if theta[edge] else shift
                    for edge in range(first, last):
                        total += theta[edge] * np.exp(min(logs[_column(g, group, first, edge)] - shift, 0))
                out[unit] = np.log(total) + shift
            elif supplied_at[block] >= 0:
                out[unit] = supplied[supplied_at[block] + unit]
            elif codes[g.variable[block]] >= 0:
                code, own = np.int64(codes[g.variable[block]]), at(theta, g.parameter_start[group] + unit)
                out[unit] = np.log(np.float64(own[code * units] if g.categories[group] > 0 else own[0] == code))


@kernel
def _downward(
    g: Graph,
    parameters: np.ndarray,
    supplied_at: np.ndarray,
    codes: np.ndarray,
    values: np.ndarray,
    scratch: np.ndarray,
    flows: np.ndarray,
    totals: np.ndarray,
) -> None:
    theta, logs, shifted = pointer(parameters), pointer(scratch), at(pointer(scratch), scratch.shape[1])
    below = at(shifted, scratch.shape[1])
    for block in range(len(g.kind) - 1, -1, -1):
        start, group, links = g.unit_start[block], g.group[block], (g.child_start[block], g.child_start[block + 1])
        units = g.unit_start[block + 1] - start
        if g.kind[block] == Kind.PRODUCT:
            for link in range(*links):
                for unit in range(units):
                    flows[_factor(g, link, unit)] += flows[start + unit]
        elif g.kind[block] == Kind.SUM:
            peak = _joined(g, block, pointer(values), logs, shifted)
            for k in range(g.link_start[links[1]] - g.link_start[links[0]]):
                below[k] = 0
            for unit in range(units):
                flow, value = flows[start + unit], values[start + unit]
                first, last = g.row_start[g.group_row[group] + unit], g.row_start[g.group_row[group] + unit + 1]
                ratio = np.exp(peak - value)
                for edge in range(first, last if flow else first):
                    k = _column(g, group, first, edge)
                    share = shifted[k] * ratio if ratio < 1 / _RESOLUTION else np.exp(min(logs[k] - value, 200))
                    below[k] += flow * theta[edge] * share
                    if len(totals):
                        totals[edge] += flow * theta[edge] * share
            for link in range(*links):
                child = g.unit_start[g.child[link]]
                for unit in range(g.link_start[link + 1] - g.link_start[link]):
                    flows[child + unit] += below[g.link_start[link] - g.link_start[links[0]] + unit]
        elif len(totals) and supplied_at[block] < 0 and g.categories[group] > 0 and codes[g.variable[block]] >= 0:
            for unit in range(units):
                totals[g.flow_start[group] + np.int64(codes[g.variable[block]]) * units + unit] += flows[start + unit]
