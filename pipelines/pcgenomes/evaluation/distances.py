"""Pairwise and nearest Hamming distances, a block of rows at a time."""

from collections.abc import Iterator

import numpy as np

from pcgenomes.evaluation.bits import BLOCK, Bits, blocks, hamming


def triangle(haplotypes: Bits) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of rows, each with its distances to its own and all later rows. That is half of all the work."""
    for rows in blocks(len(haplotypes), max(8 * len(haplotypes), BLOCK // 256)):
        yield rows, hamming(haplotypes[rows], haplotypes[rows.start :])


def between_counts(first: Bits, second: Bits) -> np.ndarray:
    """For each distance, the pairs of a first and a second row that have it."""
    counts = np.zeros(first.length + 1, np.int64)
    for rows in blocks(len(first), 8 * len(second)):
        counts += np.bincount(hamming(first[rows], second).ravel(), minlength=len(counts))
    return counts


def within_counts(haplotypes: Bits) -> np.ndarray:
    """For each distance, the pairs of different rows that have it."""
    counts = np.zeros(haplotypes.length + 1, np.int64)
    for _, distances in triangle(haplotypes):
        later = np.arange(distances.shape[1]) > np.arange(len(distances))[:, None]
        counts += np.bincount(distances[later], minlength=len(counts))
    return counts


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
    least = np.full(len(haplotypes), haplotypes.length, np.int32)
    for rows, distances in triangle(haplotypes):
        np.fill_diagonal(distances, haplotypes.length)
        least[rows] = np.minimum(least[rows], distances.min(axis=1))
        least[rows.start :] = np.minimum(least[rows.start :], distances.min(axis=0))
    return least
