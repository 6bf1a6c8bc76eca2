"""Cutting sites into blocks, and grouping haplotypes in each by how far they agree to either side of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np

MOST_SITES = 64
MOST_PATTERNS = 24
RADIUS = 32  # Blocks to either side that states are told apart by.


@dataclass(frozen=True)
class Block:
    sites: slice
    patterns: np.ndarray  # [pattern, site] The distinct rows.
    pattern: np.ndarray  # [haplotype]
    kind: np.ndarray  # [haplotype] Its pattern, or if that is rare, the nearest common one.
    state: np.ndarray  # [haplotype] Those of a state are of one kind, and agree for as far as enough of them do.


def cut(haplotypes: np.ndarray, contigs: np.ndarray) -> list[slice]:
    """Blocks are short where haplotypes are diverse, and end where a contig does."""
    blocks, start, pattern = [], 0, np.zeros(len(haplotypes), np.int64)
    for site, alleles in enumerate(np.ascontiguousarray(haplotypes.T)):
        pattern = renumbered(2 * pattern + alleles)
        if pattern.max() >= MOST_PATTERNS or site - start >= MOST_SITES or contigs[site] != contigs[start]:
            blocks.append(slice(start, site))
            start, pattern = site, renumbered(alleles)
    return [*blocks, slice(start, haplotypes.shape[1])]


def cluster(haplotypes: np.ndarray, cuts: Sequence[slice], least: int) -> list[Block]:
    """No kind or state has fewer than `least` haplotypes."""
    found = [_distinct(haplotypes[:, sites]) for sites in cuts]
    kinds = [_kinds(patterns, pattern, least) for patterns, pattern in found]
    blocks = []
    for here, sites in enumerate(cuts):
        state = kinds[here]
        for radius in range(1, RADIUS + 1):
            for other in (here - radius, here + radius):
                if 0 <= other < len(cuts):
                    state = _split(state, kinds[other], least)
        blocks.append(Block(sites, *found[here], kinds[here], state))
    return blocks


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    packed = np.packbits(rows, axis=1).copy(order="C")
    _, first, pattern = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    return rows[first], pattern


def _kinds(patterns: np.ndarray, pattern: np.ndarray, least: int) -> np.ndarray:
    """A pattern that too few have counts as the nearest that enough do."""
    counts = np.bincount(pattern)
    common = np.argsort(-counts, kind="stable")[: max(1, (counts >= least).sum())]
    return (patterns[:, None] != patterns[common]).sum(2).argmin(1)[pattern]


@numba.njit(cache=True, nogil=True)
def _split(labels: np.ndarray, kinds: np.ndarray, least: int) -> np.ndarray:
    """Parts that are too small stay together, and if they are still too few, with the largest."""
    counts = np.zeros((labels.max() + 1, kinds.max() + 1), np.int32)
    for row in range(len(labels)):
        counts[labels[row], kinds[row]] += 1
    made = 0
    for parts in counts:  # Each count is replaced by its part's new label.
        largest, small = parts.argmax(), 0
        for count in parts:
            small += count if count < least else 0
        home = made
        rest = home + (small >= least and parts[largest] >= least)
        made = rest + 1
        for kind in range(len(parts)):
            if parts[kind] < least:
                parts[kind] = rest
            elif kind == largest:
                parts[kind] = home
            else:
                parts[kind], made = made, made + 1
    return np.array([counts[labels[row], kinds[row]] for row in range(len(labels))], np.int64)


def renumbered(labels: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(np.bincount(labels) > 0)
    number = np.empty(used[-1] + 1, np.int64)
    number[used] = np.arange(len(used))
    return number[labels]
