"""The mutable circuit that Strudel edits."""

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import depth_first_order

from pccore.circuit.structure import ranges, starts
from pccore.learning.strudel import splits
from pccore.learning.strudel.choices import most_informative, questions_of
from pccore.learning.strudel.splits import Graph, Split
from pccore.structures.starts import require_room

WINDOW = 64  # How many of the nearest variables compete for a split.
MARGIN = 2.0  # Nats that a split must gain beyond the cost of its edges.


class Builder:
    """It starts as the tree `parents`, and counts the first `counted` of the complete `rows`. The rest are held out."""

    def __init__(
        self, parents: np.ndarray, sizes: np.ndarray, rows: np.ndarray, counted: int, pseudocount: float
    ) -> None:
        self.order, variables = _preorder(parents)
        self.values, self.counted = np.ascontiguousarray(rows.T[self.order]), counted
        self.graph = _tree(variables, sizes[self.order], self.values, counted, pseudocount)
        splits.score_all(self.graph)

    @property
    def score(self) -> float:
        """The log-likelihood of the held-out rows."""
        return float(self.graph.used["score"][0])

    def splits(self, depth: int | None, edge_cost: float) -> Iterator[float]:
        """Split the edge that most rows use, again and again, and yield each gain as `weigh` has it."""
        questions, end = questions_of(self.values[:, : self.counted]), self.graph.variables["end"].copy()
        waiting: list[tuple[int, int, int]] = []
        self._offer(waiting, 0)
        while waiting:
            minus, edge, top = heapq.heappop(waiting)
            if (count := int(self.graph.edges["count"][edge])) != -minus:  # Some rows have moved to a copy.
                if count > 1:
                    heapq.heappush(waiting, (-count, edge, top))
                continue
            rows = np.flatnonzero(self.graph.route[top] == edge)
            if (question := most_informative(questions, end, top, rows[:count], WINDOW)) < 0:
                continue
            variable, value = int(questions.variable[question]), int(questions.value[question])
            split = Split(edge, variable, value, rows, count, (self.values[variable, rows] == value).view(np.int8))
            gain = splits.weigh(self.graph, split, -1 if depth is None else depth, edge_cost)
            if depth is not None or gain > MARGIN:
                first = self._make_room()
                splits.apply(self.graph, split)
                self._offer(waiting, first)
                yield gain

    def _offer(self, waiting: list[tuple[int, int, int]], first: int) -> None:
        edges = self.graph.edges[first : self.graph.used["edges"][0]]
        variable = self.graph.units["variable"][edges["unit"]]
        eligible = np.flatnonzero((edges["count"] > 1) & (self.graph.variables["degree"][variable] > 0))
        for entry in np.stack([-edges["count"][eligible], first + eligible, variable[eligible]], 1).tolist():
            heapq.heappush(waiting, tuple(entry))

    def _make_room(self) -> int:
        """For two more copies of everything. Returns the number of the next edge."""
        require_room(36.0 * self.graph.used["edges"][0], "Use fewer splits, or a lower depth.")
        for name in ("units", "edges", "below"):
            array, used = getattr(self.graph, name), int(self.graph.used[name][0])
            if len(array) < 3 * used:
                larger: Any = np.zeros(6 * used, array.dtype)
                larger[:used] = array[:used]
                self.graph = self.graph._replace(**{name: larger})
        return int(self.graph.used["edges"][0])


def _preorder(parents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variable at each position, and the tree in terms of positions."""
    count, child = len(parents), np.flatnonzero(parents >= 0)
    links = coo_array((np.ones(count - 1), (parents[child], child)), shape=(count, count)).tocsr()
    order = depth_first_order(links, int(parents.argmin()), return_predecessors=False)
    tree = np.zeros(count, splits.VARIABLE)
    parent, slot, end, level, degree = (tree[name] for name in ("parent", "slot", "end", "level", "degree"))
    parent[1:], end[:] = np.argsort(order)[parents[order[1:]]], np.arange(count) + 1
    for v in range(1, count):
        slot[v], level[v] = degree[parent[v]], level[parent[v]] + 1
        degree[parent[v]] += 1
    for v in range(count - 1, 0, -1):
        end[parent[v]] = max(end[parent[v]], end[v])
    return order, tree


def _tree(variables: np.ndarray, sizes: np.ndarray, values: np.ndarray, counted: int, pseudocount: float) -> Graph:
    """A sum for each variable and value of its parent, with an edge for each of its own values."""
    parent, degree = variables["parent"], variables["degree"]
    contexts = np.append(1, sizes[parent[1:]])
    first_unit, first_edge = starts(contexts), starts(contexts * sizes)
    units, edges = np.zeros(first_unit[-1], splits.UNIT), np.zeros(first_edge[-1], splits.EDGE)
    units["variable"] = np.repeat(np.arange(len(sizes)), contexts)
    units["arity"] = arity = sizes[units["variable"]]
    units["first"] = starts(arity)[:-1]
    edges["unit"], edges["value"] = np.repeat(np.arange(len(units)), arity), ranges(np.zeros_like(arity), arity)
    edges["next"] = np.arange(len(edges)) + 1
    edges["next"][units["first"] + arity - 1] = -1
    variable = units["variable"][edges["unit"]]
    edges["below"] = starts(degree[variable])[:-1]
    children = 1 + np.argsort(parent[1:], kind="stable")
    below = first_unit[children[ranges(starts(degree)[variable], degree[variable])]]
    below += np.repeat(edges["value"], degree[variable])
    route = np.empty(values.shape, np.int32)
    for v, size in enumerate(sizes):
        cell, own = values[parent[v]] * np.int64(size if v else 0) + values[v], edges[first_edge[v] : first_edge[v + 1]]
        own["count"], own["held"] = (np.bincount(part, minlength=len(own)) for part in (cell[:counted], cell[counted:]))
        route[v] = first_edge[v] + cell
    used = np.array([(len(edges), len(units), len(below), 0, 0.0)], splits.USED)
    return Graph(variables, units, edges, below.astype(np.int32), route, used, float(pseudocount))
