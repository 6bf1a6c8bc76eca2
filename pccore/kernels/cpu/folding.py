"""A wide sum over one binary input has three possible values: for a 0, a 1 and a missing value. They are made once a
call, not once a row, and its flows are added up by those three cases before they are shared out over its edges."""

import numpy as np
from scipy.sparse import csr_array

from pccore.circuit.families import Categorical
from pccore.circuit.structure import Kind, Structure, starts
from pccore.kernels.cpu.jit import in_threads

FROM_EDGES = 48 * 48
_LEAST = 2.0**-80  # A smaller value may have lost some of its terms to underflow.


class Folding:
    """`blocks` has each folded sum's variable, and where its table [case, unit] is in a vector of `size`."""

    def __init__(self, s: Structure, supplied: np.ndarray) -> None:
        untied, binary = np.bincount(s.group + 1)[s.group + 1] == 1, np.zeros(s.blocks, bool)
        binary[s.inputs] = np.array([isinstance(leaf, Categorical) and leaf.width == 2 for leaf in s.leaves])[
            s.family[s.group[s.inputs]]
        ]
        binary[supplied] = False
        one_parent, below = np.bincount(s.child, minlength=s.blocks) == 1, np.arange(s.blocks)
        binary &= untied & one_parent
        wrapped = ((s.kind == Kind.PRODUCT) & (s.arity == 1) & one_parent)[s.parent] & ~s.indexed
        below[s.parent[wrapped]] = s.child[wrapped]  # A product of one block is that block.
        wide = (s.kind == Kind.SUM) & (s.arity == 1) & untied & (s.size * s.fan_in >= FROM_EDGES)
        # A very sparse sum is quicker as it is.
        wide &= 32 * np.diff(s.parameter_start)[s.group] >= s.size * s.fan_in
        links = np.flatnonzero(wide[s.parent] & binary[below[s.child]])
        sums, inputs = s.parent[links], below[s.child[links]]
        offsets = starts(3 * s.size[sums]).tolist()
        self.blocks = dict(zip(sums.tolist(), zip(s.variable[inputs].tolist(), offsets, strict=False), strict=True))
        self.size = offsets[-1]
        self._structure, self._groups = (
            s,
            list(zip(s.group[sums].tolist(), s.group[inputs].tolist(), offsets, strict=False)),
        )

    def tables(self, theta: np.ndarray, threads: int) -> np.ndarray:
        """Empty where these parameters need the guards of the ordinary way."""
        s, tables = self._structure, np.empty(self.size, np.float32)

        def work(thread: int) -> None:
            for group, leaf, offset in self._groups[thread::threads]:
                values = self._weights(theta, group) @ _cases(theta[s.span(leaf)]).T
                tables[offset : offset + values.size] = values.T.ravel()

        in_threads(work, min(threads, len(self._groups)))
        return tables if ((tables >= _LEAST) & (tables < 1 / _LEAST)).all() else tables[:0]

    def unfold(
        self, flows: np.ndarray, tables: np.ndarray, theta: np.ndarray, totals: np.ndarray, threads: int
    ) -> None:
        """Add the `flows` of the cases to `totals`, whose edges lack their weights."""
        s, ratios = self._structure, flows / tables

        def work(thread: int) -> None:
            for group, leaf, offset in self._groups[thread::threads]:
                weights, cases = self._weights(theta, group), _cases(theta[s.span(leaf)])
                ratio = ratios[offset : offset + 3 * weights.shape[0]].reshape(3, -1)
                edges = ratio.T @ cases
                totals[s.span(group)] += edges[s.pattern(group)] if s.sparse[group] else edges.ravel()
                seen = cases[:2] * (weights.T @ ratio[:2].T).T
                totals[s.flow_start[leaf] : s.flow_start[leaf + 1]] += seen.ravel()

        in_threads(work, min(threads, len(self._groups)))

    def _weights(self, theta: np.ndarray, group: int) -> np.ndarray | csr_array:
        s = self._structure
        block, values = s.group_block[group], theta[s.span(group)]
        if not s.sparse[group]:
            return values.reshape(s.size[block], -1)
        rows, columns = s.rows(group), s.column[s.column_start[group] : s.column_start[group + 1]]
        first = (s.row_start[rows.start : rows.stop + 1] - s.row_start[rows.start]).astype(np.int32)
        return csr_array((values, columns, first), (s.size[block], s.fan_in[block]))


def _cases(table: np.ndarray) -> np.ndarray:
    """[case, unit] An input's values."""
    return np.concatenate([table, np.ones(len(table) // 2, np.float32)]).reshape(3, -1)
