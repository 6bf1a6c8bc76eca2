"""The circuit for dense regions: a mixture, over ancestry groups, of chains over blocks of sites.

A block's state is a cluster of haplotypes. It emits one of its members' patterns, and goes on to a state that its
members go on to. At a learned rate it *backs off*, and goes on as all of its kind would, or as everybody would: so
recombination mostly joins haplotypes that are alike. Backing off keeps the states' shares, and the allele frequencies.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

import pccore as pc
from pcgenomes.models.contexts import Block, renumbered
from pcgenomes.models.rates import Gated

# The shares of a group's transitions and emissions that are everybody's. More would blur the groups.
POOLED_TRANSITIONS, POOLED_EMISSIONS = 0.02, 0.2
# A mutation is likelier the commoner the allele that it leads to. These are the least frequencies of each class.
FREQUENCIES = (0, 1e-9, 0.001, 0.005, 0.05, 0.5, 0.99)
TO_EVERYBODY, TO_KIND, MUTATION = range(3)  # A block's rates. Each class of mutations has one.
_START = (0.25, 0.02, *[1e-4] * (len(FREQUENCIES) - 1), 0.01)


def starting_rates(blocks: int) -> np.ndarray:
    return np.tile(_START, (blocks, 1))


def chains(blocks: Sequence[Block], groups: np.ndarray) -> Gated:
    """The root has an edge for each of the haplotypes' `groups`, in order."""
    gates: dict[pc.Node, np.ndarray] = {}
    patterns = [_patterns(block, number * len(_START) + MUTATION, gates) for number, block in enumerate(blocks)]
    members = groups == np.unique(groups)[:, None]
    roots = [_chain(blocks, patterns, own, gates) for own in members]
    return Gated.build(pc.sum(*roots, weights=members.mean(1)), gates)


def _patterns(block: Block, first_rate: int, gates: dict[pc.Node, np.ndarray]) -> pc.Node:
    """A unit for each pattern, which any of its sites may mutate away from."""
    alt = np.bincount(block.pattern) @ block.patterns / len(block.pattern)
    rate = first_rate + np.searchsorted(FREQUENCIES, np.where(block.patterns, 1 - alt, alt), "right") - 1
    leaves, half = [], np.full(len(block.patterns), 0.5)
    for offset, site in enumerate(range(block.sites.start, block.sites.stop)):
        leaves.append(pc.inputs(site, pc.Bernoulli(), p=half))
        gates[leaves[-1]] = 2 * rate[:, offset] + (block.patterns[:, offset] != [[0], [1]])
    return pc.product(*leaves)


def _chain(
    blocks: Sequence[Block], patterns: list[pc.Node], own: np.ndarray, gates: dict[pc.Node, np.ndarray]
) -> pc.Node:
    """From the last block back. Each of `later` is a level's labels, and the rest of a haplotype given its label."""
    moving, emitting = (
        (1 - share) * own / own.sum() + share / len(own) for share in (POOLED_TRANSITIONS, POOLED_EMISSIONS)
    )
    everybody = np.zeros(len(own), np.int64)
    later: list[tuple[np.ndarray, pc.Node]] = []
    for number, block in reversed(list(enumerate(blocks))):
        # States with no member in this group are seldom reached, so those of a kind are merged.
        shared = np.bincount(block.state, own)[block.state] > 0
        state = renumbered(np.where(shared, block.state + len(block.patterns), block.kind))
        rest = _sums(state, block.pattern, patterns[number], emitting)
        if later:
            coarser, onward = later[0]
            for rate, here, (there, given) in zip((TO_EVERYBODY, TO_KIND), (block.kind, state), later[1:], strict=True):
                onward, backs_off = _gated_sums(here, there, given, coarser, onward, moving)
                gates[onward], coarser = 2 * (number * len(_START) + rate) + backs_off, here
            rest = pc.product(onward, rest)
        by_kind = _sums(block.kind, state, rest, moving)
        later = [(everybody, _sums(everybody, block.kind, by_kind, moving)), (block.kind, by_kind), (state, rest)]
    return later[0][1]


def _sums(rows: np.ndarray, columns: np.ndarray, child: pc.Node, weights: np.ndarray) -> pc.Node:
    """Each haplotype adds its weight to the edge from its row to its column."""
    return pc.sum(child, weights=_counts(rows, columns, weights, len(child)))


def _gated_sums(
    rows: np.ndarray, columns: np.ndarray, child: pc.Node, coarser: np.ndarray, other: pc.Node, weights: np.ndarray
) -> tuple[pc.Node, np.ndarray]:
    """As `_sums`, with half of each row's weight on its `coarser` unit of `other`; and which edges those are."""
    both = np.append(columns, len(child) + coarser)
    counts = _counts(np.tile(rows, 2), both, np.tile(weights, 2), len(child) + len(other))
    return pc.sum(child, other, weights=counts), counts.indices >= len(child)


def _counts(rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, width: int) -> csr_array:
    return csr_array((weights, (rows, columns)), (rows.max() + 1, width))
