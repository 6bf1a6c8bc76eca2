"""Principal components, and the transport distance between two clouds of points."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from pcgenomes.evaluation.bits import Bits, blocks, hamming, stack
from pcgenomes.evaluation.distances import triangle

COMPONENTS = 6
PLANES = {"pca_1_2": (0, 1), "pca_3_4": (2, 3), "pca_5_6": (4, 5)}
REGULARISATION = 1e-3
CELLS = 64  # Across a plane. A cell is half as wide as the blur that the regularisation adds anyway.


@dataclass(frozen=True)
class Components:
    """Centred, unscaled PCA. Hamming distances are squared Euclidean ones, so it needs nothing else.

    Memory therefore does not grow with the sites, and missing alleles need no filling in.
    """

    fitted: Bits
    scores: np.ndarray  # [fitted row, component]
    mean_distances: np.ndarray

    def project(self, haplotypes: Bits) -> np.ndarray:
        axes = self.scores / np.maximum((self.scores**2).sum(axis=0), 1e-6) / 2
        parts = blocks(len(haplotypes), len(self.fitted))
        return np.concatenate([(self.mean_distances - hamming(haplotypes[rows], self.fitted)) @ axes for rows in parts])


def fit_components(haplotypes: Bits) -> Components:
    count = len(haplotypes)
    gram = np.empty((count, count), np.float32)
    for rows, distances in triangle(haplotypes):
        gram[rows, rows.start :], gram[rows.start :, rows] = distances, distances.T
    means = gram.mean(axis=1, dtype=np.float64)
    if not means.any():
        return Components(haplotypes, np.zeros((count, COMPONENTS)), means)
    gram -= means.astype(np.float32)
    gram -= (means - means.mean()).astype(np.float32)[:, None]
    operator = LinearOperator(gram.shape, lambda vector: gram @ vector.astype(np.float32) / -2, dtype=np.float64)
    values, vectors = eigsh(operator, COMPONENTS, which="LA", v0=np.random.default_rng(0).random(count), tol=1e-5)
    values, vectors = np.where(values > 1e-6 * values[-1], values, 0)[::-1], vectors[:, ::-1]
    scores = vectors * np.sqrt(values) * np.sign((vectors**3).sum(axis=0))
    return Components(haplotypes, scores, means)


def joint_components(artificial: Bits, test: Bits) -> tuple[np.ndarray, np.ndarray]:
    """The two sets' scores in one PCA of both."""
    scores = fit_components(stack([artificial, test])).scores
    return scores[: len(artificial)], scores[len(artificial) :]


def plane_distances(artificial: np.ndarray, test: np.ndarray) -> dict[str, float]:
    return {name: transport(test[:, plane], artificial[:, plane]) for name, plane in PLANES.items()}


def transport(first: np.ndarray, second: np.ndarray) -> float:
    """Sinkhorn's cost between two clouds, with squared distances divided by the largest, as in the thesis."""
    import ot  # It takes seconds to load.

    largest = max(ot.dist(first[rows], second).max() for rows in blocks(len(first), 8 * len(second)))
    if largest < 1e-9:
        return 0.0
    (a, here), (b, there) = (_cells(points / np.sqrt(largest)) for points in (first, second))
    costs = ot.dist(here, there)
    try:
        with warnings.catch_warnings(action="error", category=UserWarning), np.errstate(all="ignore"):
            return float(ot.sinkhorn2(a, b, costs, REGULARISATION, warn=False))
    except UserWarning:
        # Far-apart clouds underflow, and POT would then return nearly 0. So far apart, regularising hardly matters.
        return float(ot.emd2(a, b, costs))


def _cells(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of the points in each occupied cell of a grid, and their centre."""
    _, cell, sizes = np.unique(np.floor(points * CELLS) @ [1, 1j], return_inverse=True, return_counts=True)
    return sizes / len(points), np.stack([np.bincount(cell, axis) / sizes for axis in points.T], axis=1)
