"""Linkage disequilibrium (LD): the squared correlation of two sites. Sets here have one row a site."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pcgenomes.evaluation.bits import Bits, r_squared

PAIRS = 2_000_000
LAGS = 40  # The fewest, however many sites there are.


@dataclass(frozen=True)
class Pairs:
    """Pairs of different sites, each standing for `weights` of all such pairs."""

    first: np.ndarray
    second: np.ndarray
    weights: np.ndarray
    sites: np.ndarray  # Those that the pairs are drawn from.

    def linkage(self, by_site: Bits) -> np.ndarray:
        return r_squared(by_site, self.first, self.second)


def varying(sets: Sequence[Bits]) -> np.ndarray:
    """The sites that are fixed in none of the sets."""
    return np.flatnonzero(np.all([by_site.counts().all(axis=1) for by_site in sets], axis=0))


def choose_pairs(sites: np.ndarray, rng: np.random.Generator) -> Pairs:
    """All pairs if they are few. Else each site with its neighbours, and one partner from each of ever wider bands."""
    count = len(sites)
    if count * (count - 1) // 2 <= PAIRS:
        first, second = np.triu_indices(count, 1)
        return Pairs(sites[first], sites[second], np.ones(len(first)), sites)
    edges = np.unique(np.geomspace(1, count, max(LAGS, 2 * PAIRS // count)).round().astype(np.int32))
    widths = np.diff(edges)
    partners = rng.integers(edges[:-1], edges[1:], (count, len(widths)), np.int32)
    partners += np.arange(count, dtype=np.int32)[:, None]
    first, band = np.nonzero(partners < count)
    return Pairs(sites[first], sites[partners[first, band]], widths[band].astype(np.float64), sites)


def linkage_scores(pairs: Pairs, artificial: np.ndarray, test: np.ndarray) -> dict[str, float]:
    """Pearson's r between two sets' LD. The thesis also counts each site with itself, where both are always 1."""
    a, b = pairs.weights * artificial, pairs.weights * test
    moments = np.array([pairs.weights.sum(), a.sum(), b.sum(), a @ artificial, b @ test, a @ test])
    return {"ld_thesis": _pearson(moments + len(pairs.sites)), "ld": _pearson(moments)}


def _pearson(moments: np.ndarray) -> float:
    n, x, y, xx, yy, xy = moments
    spread = (n * xx - x * x) * (n * yy - y * y)
    return float((n * xy - x * y) / np.sqrt(spread)) if spread > 0 else np.nan
