"""A structure's arrays as one argument, for kernels that walk it unit by unit."""

from typing import NamedTuple

import numpy as np

from pccore.circuit.families import Categorical, Indicator
from pccore.circuit.structure import Structure, starts

SUMS, INDICATORS, OTHER_LEAVES = 0, -1, -2
DENSE = np.iinfo(np.int64).max


class Graph(NamedTuple):
    kind: np.ndarray
    variable: np.ndarray
    group: np.ndarray
    unit_start: np.ndarray
    child_start: np.ndarray
    child: np.ndarray
    index_at: np.ndarray  # [link] -1 without an index
    link_start: np.ndarray  # [link] the child units of all earlier links
    picks: np.ndarray
    categories: np.ndarray  # [group] the height of a table, or SUMS, INDICATORS or OTHER_LEAVES
    group_row: np.ndarray
    parameter_start: np.ndarray
    flow_start: np.ndarray
    column_at: np.ndarray  # [group] what to add to an edge's number to find its column, or DENSE
    row_start: np.ndarray
    column: np.ndarray


def graph_of(s: Structure) -> Graph:
    def make() -> Graph:
        heights = [
            leaf.width if isinstance(leaf, Categorical) else INDICATORS if isinstance(leaf, Indicator) else OTHER_LEAVES
            for leaf in s.leaves
        ]
        return Graph(
            *(s.kind, s.variable, s.group, s.unit_start, s.child_start, s.child),
            *(np.where(s.indexed, s.index_start[:-1], -1), starts(s.size[s.child]), s.index),
            *(np.array([*heights, SUMS])[s.family], s.group_row, s.parameter_start, s.flow_start),
            *(np.where(s.sparse, s.column_start[:-1] - s.parameter_start[:-1], DENSE), s.row_start, s.column),
        )

    return s.cached("graph", make)
