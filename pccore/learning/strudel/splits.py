"""Weighing and making one split, in compiled code. Variables are numbered in the tree's preorder.

A sum over a variable's subtree has edges, each of which is a product: a value of that variable, and a sum for each of
its children. Every row uses exactly one edge at each variable.
"""

import math
from typing import NamedTuple

import numpy as np

from pccore.kernels.cpu.jit import inlined, kernel, routine

# `count` is of training rows and `held` of the others. `moved` and `copy` are for each side of the split at hand.
EDGE = np.dtype(
    [(name, "i4") for name in ("unit", "next", "value", "count", "held")]
    + [("moved", "i4", 2), ("copy", "i4", 2), ("below", "i8")],
    align=True,
)
UNIT = np.dtype(
    [(name, "i4") for name in ("variable", "first", "arity", "origin", "side", "reached", "touched")]
    + [("allowed", "i4", 2), ("moved", "i4", 2), ("copy", "i4", 2), ("score", "f8")],
    align=True,
)
# `slot` is its place among its parent's children, and its subtree ends before `end`. `toward` is the child that leads
# to the split variable, if `path` is the split at hand.
VARIABLE = np.dtype(
    [(name, "i4") for name in ("parent", "slot", "end", "level", "degree", "toward", "path", "copied")]
    + [("gain", "f8"), ("deficit", "f8")],
    align=True,
)
USED = np.dtype([("edges", "i8"), ("units", "i8"), ("below", "i8"), ("attempt", "i8"), ("score", "f8")])
SLACK = 10.0  # Nats that a run of copies may lose before the search for a gain below them ends.


class Graph(NamedTuple):
    variables: np.ndarray
    units: np.ndarray
    edges: np.ndarray
    below: np.ndarray  # For each edge in turn, a unit for each child.
    route: np.ndarray  # [variable, row] The edge that the row uses. Training rows come first.
    used: np.ndarray  # One record. Its `score` is the log-likelihood that splits have added on the held-out rows.
    pseudocount: float


class Split(NamedTuple):
    """Side 1 is where `variable` has `value`, and side 0 where it has any other."""

    edge: int
    variable: int
    value: int
    rows: np.ndarray  # Those that use the edge, in order,
    counted: int  # of which this many are training rows.
    sides: np.ndarray


@kernel
def weigh(graph: Graph, split: Split, depth: int, edge_cost: float) -> float:
    """Mark the variables whose sums the split would copy, and return its leave-one-out gain less its edges' cost.

    They are those above the split variable, and the top `depth` levels; or, if that is negative, all that pay.
    """
    graph.used[0].attempt += 1
    variables, attempt, edge = graph.variables, graph.used[0].attempt, graph.edges[split.edge]
    top, queue = graph.units[edge.unit].variable, np.empty(graph.used[0].units, np.int32)
    path_edges = _restrict(graph, split, top, queue)
    visited, count, v = np.empty(variables[top].end - top, np.int32), 0, top + 1
    variables[top].gain, variables[top].deficit = _own_gain(graph, split) - edge_cost * path_edges, 0
    while v < variables[top].end:
        here, above = variables[v], variables[variables[v].parent]
        wanted = above.deficit < SLACK if depth < 0 else here.level - variables[top].level <= depth
        if here.path == attempt or wanted:
            here.gain = _gain(graph, split, v, edge_cost, queue)
            here.deficit = 0 if here.path == attempt else max(0, above.deficit - here.gain)
            visited[count], count, v = v, count + 1, v + 1
        else:
            v = here.end
    for v in visited[:count][::-1]:
        if variables[v].path == attempt or depth >= 0 or variables[v].gain > 1e-9:
            variables[v].copied = attempt
            variables[variables[v].parent].gain += variables[v].gain
    return variables[top].gain


@kernel
def apply(graph: Graph, split: Split) -> None:
    """Make the split that was weighed last. There must be room for two more copies of everything."""
    variables, units, edges, used = graph.variables, graph.units, graph.edges, graph.used[0]
    owner, fresh = edges[split.edge].unit, used.units
    for side in range(2):
        _copy_edge(graph, split.edge, side, owner, fresh)
    _unlink(graph, split.edge)
    u = fresh
    while u < used.units:
        e = units[units[u].origin].first
        while e >= 0:
            if variables[units[u].variable].path != used.attempt or _allows(graph, split, e, units[u].side):
                _copy_edge(graph, e, units[u].side, u, fresh)
            e = edges[e].next
        u += 1
    v = top = units[owner].variable
    while v < variables[top].end:
        if v == top or variables[v].copied == used.attempt:
            _reroute(graph, split, v, v == top, fresh)
            v += 1
        else:
            v = variables[v].end
    used.score += _rescore(graph, owner)
    for u in range(fresh, used.units):
        used.score += _rescore(graph, u) + _rescore(graph, units[u].origin)


@routine
def _restrict(graph: Graph, split: Split, top: int, queue: np.ndarray) -> int:
    """Find the path down to the split variable, and how many edges each sum on it keeps on each side, and in all."""
    variables, units, edges, attempt = graph.variables, graph.units, graph.edges, graph.used[0].attempt
    v = split.variable
    while v != top:
        variables[v].path, variables[variables[v].parent].toward, v = attempt, v, variables[v].parent
    queue[0], head, tail = _toward(graph, split.edge), 0, 1
    while head < tail and units[queue[head]].variable != split.variable:
        e, head = units[queue[head]].first, head + 1
        while e >= 0:
            u = _toward(graph, e)
            if units[u].reached != attempt:
                units[u].reached, queue[tail], tail = attempt, u, tail + 1
            e = edges[e].next
    total = 0
    for position in range(tail - 1, -1, -1):
        unit = units[queue[position]]
        for side in range(2):
            allowed, e = 0, unit.first
            while e >= 0:
                allowed, e = allowed + _allows(graph, split, e, side), edges[e].next
            unit.allowed[side], total = allowed, total + allowed
    return total


@inlined
def _toward(graph: Graph, e: int) -> int:
    variable = graph.variables[graph.units[graph.edges[e].unit].variable]
    return graph.below[graph.edges[e].below + graph.variables[variable.toward].slot]


@inlined
def _allows(graph: Graph, split: Split, e: int, side: int) -> bool:
    if graph.units[graph.edges[e].unit].variable == split.variable:
        return (graph.edges[e].value == split.value) == side
    return graph.units[_toward(graph, e)].allowed[side] > 0


@inlined
def _left_out(count: int, pseudocount: float) -> float:
    """A sum's leave-one-out log-likelihood is this for each of its edges, less this for their total."""
    return count * math.log(count - 1 + pseudocount) if count else 0.0


@routine
def _own_gain(graph: Graph, split: Split) -> float:
    """The sum that owns the edge gets two in its place."""
    unit, ones = graph.units[graph.edges[split.edge].unit], 0
    for position in range(split.counted):
        ones += split.sides[position]
    before, after, e = graph.pseudocount / unit.arity, graph.pseudocount / (unit.arity + 1), unit.first
    gain = _left_out(ones, after) + _left_out(split.counted - ones, after) - _left_out(split.counted, after)
    while e >= 0:
        gain += _left_out(graph.edges[e].count, after) - _left_out(graph.edges[e].count, before)
        e = graph.edges[e].next
    return gain


@routine
def _gain(graph: Graph, split: Split, v: int, edge_cost: float, touched: np.ndarray) -> float:
    """What the sums of one variable gain if each side's rows move to copies of their own."""
    units, edges, attempt, prior, count = graph.units, graph.edges, graph.used[0].attempt, graph.pseudocount, 0
    for position in range(split.counted):
        edge = edges[graph.route[v, split.rows[position]]]
        if units[edge.unit].touched != attempt:
            units[edge.unit].touched, touched[count], count = attempt, edge.unit, count + 1
        edge.moved[split.sides[position]] += 1
    gain, on_path = 0.0, graph.variables[v].path == attempt
    for position in range(count):
        unit = units[touched[position]]
        unit.moved[0], unit.moved[1], total, e = 0, 0, 0, unit.first
        while e >= 0:
            edge = edges[e]
            moved = edge.moved[0] + edge.moved[1]
            if moved:
                gain += _left_out(edge.count - moved, prior / unit.arity) - _left_out(edge.count, prior / unit.arity)
            for side in range(2):
                gain += _left_out(edge.moved[side], prior / (unit.allowed[side] if on_path else unit.arity))
                unit.moved[side], edge.moved[side] = unit.moved[side] + edge.moved[side], 0
            total, e = total + edge.count, edge.next
        gain += _left_out(total, prior) - _left_out(total - unit.moved[0] - unit.moved[1], prior)
        gain -= _left_out(unit.moved[0], prior) + _left_out(unit.moved[1], prior)
        if not on_path:
            gain -= edge_cost * unit.arity * (min(unit.moved[0], 1) + min(unit.moved[1], 1))
    return gain


@routine
def _copy_edge(graph: Graph, e: int, side: int, owner: int, fresh: int) -> None:
    used, old, unit = graph.used[0], graph.edges[e], graph.units[owner]
    new = graph.edges[used.edges]
    new.unit, new.next, new.value, new.below = owner, unit.first, old.value, used.below
    old.copy[side], unit.first, unit.arity = used.edges, used.edges, unit.arity + 1
    degree = graph.variables[unit.variable].degree
    for slot in range(degree):
        graph.below[new.below + slot] = _copy_of(graph, graph.below[old.below + slot], side, fresh)
    used.edges, used.below = used.edges + 1, used.below + degree


@inlined
def _copy_of(graph: Graph, u: int, side: int, fresh: int) -> int:
    """The sum that takes the place of `u` on one side. A new one gets its edges later."""
    used, unit = graph.used[0], graph.units[u]
    variable = graph.variables[unit.variable]
    if variable.path != used.attempt:
        # A copy that no training row used would be uniform.
        if variable.copied != used.attempt or unit.touched != used.attempt:
            return u
        side = side if unit.moved[side] else 1 - side
    if unit.copy[side] < fresh:
        new = graph.units[used.units]
        new.variable, new.first, new.origin, new.side = unit.variable, -1, u, side
        unit.copy[side], used.units = used.units, used.units + 1
    return unit.copy[side]


@routine
def _unlink(graph: Graph, e: int) -> None:
    """New edges were put before it, so it is not the first."""
    unit = graph.units[graph.edges[e].unit]
    before = unit.first
    while graph.edges[before].next != e:
        before = graph.edges[before].next
    graph.edges[before].next, graph.edges[e].value, unit.arity = graph.edges[e].next, -1, unit.arity - 1


@routine
def _reroute(graph: Graph, split: Split, v: int, top: bool, fresh: int) -> None:
    edges, variable = graph.edges, graph.variables[v]
    for position in range(len(split.rows)):
        row, side = split.rows[position], split.sides[position]
        if not top:
            u = graph.below[edges[graph.route[variable.parent, row]].below + variable.slot]
            if u < fresh:
                continue
            side = graph.units[u].side
        old = edges[graph.route[v, row]]
        new, graph.route[v, row] = edges[old.copy[side]], old.copy[side]
        if position < split.counted:
            old.count, new.count = old.count - 1, new.count + 1
        else:
            old.held, new.held = old.held - 1, new.held + 1


@routine
def _rescore(graph: Graph, u: int) -> float:
    """By how much the log-likelihood of the held-out rows at this sum has changed."""
    unit, score, total, held = graph.units[u], 0.0, 0, 0
    e = unit.first
    while e >= 0:
        edge = graph.edges[e]
        if edge.held:
            score += edge.held * math.log(edge.count + graph.pseudocount / unit.arity)
        total, held, e = total + edge.count, held + edge.held, edge.next
    score -= held * math.log(total + graph.pseudocount)
    change, unit.score = score - unit.score, score
    return change


@kernel
def score_all(graph: Graph) -> None:
    for u in range(graph.used[0].units):
        graph.used[0].score += _rescore(graph, u)
