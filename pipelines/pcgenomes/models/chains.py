"""The circuit for dense regions: a mixture, over ancestry groups, of chains over blocks of sites.

A block's state is one of its finest clusters. It emits one of its members' patterns, and goes on to a state that its
members go on to. At a learned rate it *backs off*, and acts as the coarser cluster around it would: so recombination
mostly joins haplotypes that are alike. Every step keeps the clusters' shares, and so the allele frequencies.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

import pccore as pc
from pcgenomes.models.contexts import RADII, Block
from pcgenomes.models.rates import Gated

# A mutation is likelier the commoner the allele that it leads to. These are the least frequencies of each class.
FREQUENCIES = (0, 1e-9, 0.001, 0.005, 0.05, 0.5, 0.99)
MUTATION = len(RADII)  # The rates' first column for these. Those before are for backing off from each level.


def starting_rates(blocks: int) -> np.ndarray:
    return np.tile([0.25, 0.02] + [1e-4] * (len(FREQUENCIES) - 1) + [0.01], (blocks, 1))


def chains(blocks: Sequence[Block], weights: np.ndarray, shares: np.ndarray) -> Gated:
    """`weights` [group, haplotype] say how much each chain counts each haplotype; `shares` mix the chains."""
    draft, later = _Draft(weights), None
    for number in reversed(range(len(blocks))):
        block = blocks[number]
        draft.first_rate = number * (MUTATION + len(FREQUENCIES))
        states = [emitted := draft.emissions(block)] * len(weights)
        if later is not None:
            states = [
                pc.product(following, emitted) for following in draft.transitions(block, blocks[number + 1], later)
            ]
        later = draft.descents(block, states)
    return Gated.build(pc.sum(*later[0], weights=shares), draft.gates)


class _Draft:
    def __init__(self, weights: np.ndarray) -> None:
        self.weights, self.everybody = weights, np.zeros(weights.shape[1], np.int64)
        self.gates: dict[pc.Node, np.ndarray] = {}
        self.first_rate = 0

    def emissions(self, block: Block) -> pc.Node:
        alt = np.bincount(block.pattern) @ block.patterns / len(block.pattern)
        flipped_to = np.where(block.patterns, 1 - alt, alt)
        rate = self.first_rate + MUTATION + np.searchsorted(FREQUENCIES, flipped_to, "right") - 1
        leaves, half = [], np.full(len(block.patterns), 0.5)
        for offset, site in enumerate(range(block.sites.start, block.sites.stop)):
            leaves.append(pc.inputs(site, pc.Bernoulli(), p=half))
            self.gates[leaves[-1]] = 2 * rate[:, offset] + (block.patterns[:, offset] != [[0], [1]])
        return self._sums(block.levels[-1], block.pattern, [pc.product(*leaves)], np.ones((1, len(block.pattern))))[0]

    def descents(self, block: Block, states: list[pc.Node]) -> list[list[pc.Node]]:
        """[level, group] The rest of a haplotype given its cluster here, from the one cluster of everybody on."""
        values, levels = [states], [self.everybody, *block.levels]
        for level in reversed(range(len(block.levels))):
            values.insert(0, self._sums(levels[level], levels[level + 1], values[0], self.weights))
        return values

    def transitions(self, block: Block, following: Block, later: list[list[pc.Node]]) -> list[pc.Node]:
        coarser, values = self.everybody, later[0]
        for level, (here, there) in enumerate(zip(block.levels, following.levels, strict=True)):
            coarser, values = here, self._sums(here, there, later[level + 1], self.weights, (coarser, values, level))
        return values

    def _sums(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        children: list[pc.Node],
        weights: np.ndarray,
        backing_off: tuple[np.ndarray, list[pc.Node], int] | None = None,
    ) -> list[pc.Node]:
        """For each group, sums with an edge from each haplotype's row to its column, and one more to back off by."""
        own, width, others = len(children[0]), len(children[0]), [[] for _ in children]  # type: ignore[var-annotated]
        if backing_off:
            coarser, nodes, rate = backing_off
            width, others = own + len(nodes[0]), [[node] for node in nodes]
            rows, columns, weights = np.tile(rows, 2), np.append(columns, own + coarser), np.tile(weights, 2)
        cells, cell = np.unique(rows * width + columns, return_inverse=True)
        column, start = cells % width, np.searchsorted(cells, np.arange(rows.max() + 2) * width)
        sums = [
            pc.sum(child, *other, weights=csr_array((np.bincount(cell, each), column, start), (len(start) - 1, width)))
            for child, other, each in zip(children, others, weights, strict=True)
        ]
        if backing_off:
            self.gates |= dict.fromkeys(sums, 2 * (self.first_rate + rate) + (column >= own))
        return sums
