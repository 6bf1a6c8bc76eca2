"""Cutting sites into blocks, and grouping haplotypes in each by how far they agree to either side of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MOST_SITES = 64
MOST_PATTERNS = 24
RADII = (0, 32)  # Blocks to either side that each level's clusters are told apart by.


@dataclass(frozen=True)
class Block:
    sites: slice
    patterns: np.ndarray  # [pattern, site] The distinct rows.
    pattern: np.ndarray  # [haplotype]
    levels: list[np.ndarray]  # [haplotype] Clusters, from coarse to fine. Each lies within one of the level before.


def cut(haplotypes: np.ndarray, contigs: np.ndarray) -> list[slice]:
    """Blocks are short where haplotypes are diverse, and end where a contig does."""
    blocks, start, pattern = [], 0, np.zeros(len(haplotypes), np.int64)
    for site, alleles in enumerate(np.ascontiguousarray(haplotypes.T)):
        pattern = _renumbered(2 * pattern + alleles)
        if pattern.max() >= MOST_PATTERNS or site - start >= MOST_SITES or contigs[site] != contigs[start]:
            blocks.append(slice(start, site))
            start, pattern = site, _renumbered(alleles)
    return [*blocks, slice(start, haplotypes.shape[1])]


def cluster(haplotypes: np.ndarray, cuts: Sequence[slice], least: int) -> list[Block]:
    """No cluster has fewer than `least` haplotypes."""
    found = [_distinct(haplotypes[:, sites]) for sites in cuts]
    kinds = [_kinds(patterns, pattern, least) for patterns, pattern in found]
    blocks = []
    for here, sites in enumerate(cuts):
        labels, levels = kinds[here], []
        for radius in range(RADII[-1] + 1):
            for other in (here - radius, here + radius) if radius else ():
                if 0 <= other < len(cuts):
                    labels = _split(labels, kinds[other], least)
            if radius in RADII:
                levels.append(labels)
        blocks.append(Block(sites, *found[here], levels))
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


def _split(labels: np.ndarray, kinds: np.ndarray, least: int) -> np.ndarray:
    """Parts that are too small stay together, and if they are still too few, with the largest."""
    width = kinds.max() + 2
    counts = np.bincount(labels * width + kinds, minlength=(labels.max() + 1) * width)
    cells = np.flatnonzero(counts)
    cluster, sizes = cells // width, counts[cells]
    small = sizes < least
    largest = counts.reshape(-1, width).argmax(1)
    rest = np.where(np.bincount(cluster, sizes * small) >= least, width - 1, largest)
    counts[cells] = _renumbered(np.where(small, cluster * width + rest[cluster], cells))
    return counts[labels * width + kinds]


def _renumbered(labels: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(np.bincount(labels) > 0)
    number = np.empty(used[-1] + 1, np.int64)
    number[used] = np.arange(len(used))
    return number[labels]
