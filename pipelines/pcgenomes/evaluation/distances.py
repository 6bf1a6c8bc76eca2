"""Pairwise and nearest Hamming distances, a block of rows at a time."""

import numpy as np

from pcgenomes.evaluation.bits import Bits, blocks, hamming


def between_counts(first: Bits, second: Bits) -> np.ndarray:
    """For each distance, the pairs of a first and a second row that have it."""
    counts = np.zeros(first.length + 1, np.int64)
    for rows in blocks(len(first), 8 * len(second)):
        counts += np.bincount(hamming(first[rows], second).ravel(), minlength=len(counts))
    return counts


def within_counts(haplotypes: Bits) -> np.ndarray:
    """For each distance, the pairs of different rows that have it."""
    counts = np.zeros(haplotypes.length + 1, np.int64)
    counts[0] = -len(haplotypes)
    for start in range(0, len(haplotypes), 256):
        block, later = haplotypes[start : start + 256], haplotypes[start + 256 :]
        counts += between_counts(block, block) + (2 * between_counts(later, block) if len(later) else 0)
    return counts // 2


def wasserstein(first: np.ndarray, second: np.ndarray) -> float:
    """Between two histograms over the whole numbers."""
    return float(np.abs(np.cumsum(first) / first.sum() - np.cumsum(second) / second.sum()).sum())


def nearest(first: Bits, second: Bits) -> tuple[np.ndarray, np.ndarray]:
    """Each first row's distance to the nearest second row, and the reverse."""
    forth, back = np.empty(len(first), np.int32), np.full(len(second), first.length, np.int32)
    for rows in blocks(len(first), len(second)):
        distances = hamming(first[rows], second)
        forth[rows] = distances.min(axis=1)
        np.minimum(back, distances.min(axis=0), out=back)
    return forth, back


def nearest_other(haplotypes: Bits) -> np.ndarray:
    """Each row's distance to the nearest other row."""
    least = np.empty(len(haplotypes), np.int32)
    for rows in blocks(len(haplotypes), len(haplotypes)):
        distances = hamming(haplotypes[rows], haplotypes)
        np.fill_diagonal(distances[:, rows], haplotypes.length)
        least[rows] = distances.min(axis=1)
    return least
