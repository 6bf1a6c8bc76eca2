"""Linkage disequilibrium (LD): the squared correlation of two sites. Sets here have one row a site."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pcgenomes.evaluation.bits import Bits, r_squared
from pcgenomes.sites import Sites

PAIRS = 4_000_000
BANDS = 40  # The fewest, however many sites there are.
DECAY_BINS = 20


@dataclass(frozen=True)
class Pairs:
    """Pairs of different sites, each standing for `weights` of all such pairs."""

    first: np.ndarray
    second: np.ndarray
    weights: np.ndarray
    sites: np.ndarray  # Those that the pairs are drawn from.

    def linkage(self, by_site: Bits) -> np.ndarray:
        return r_squared(by_site, self.first, self.second)


@dataclass(frozen=True)
class Decay:
    """Pairs on one chromosome, in bins of distance: base pairs, or sites where positions are not known."""

    bins: np.ndarray  # One for each pair; DECAY_BINS for a pair across chromosomes.
    weights: np.ndarray

    def mean(self, values: np.ndarray) -> np.ndarray:
        """For each bin that has a pair."""
        totals, sizes = (
            np.bincount(self.bins, w, DECAY_BINS)[:DECAY_BINS] for w in (self.weights * values, self.weights)
        )
        return totals[sizes > 0] / sizes[sizes > 0]


def bin_by_distance(pairs: Pairs, sites: Sites) -> tuple[Decay, np.ndarray]:
    """The bins, and the mean distance in each."""
    contig = np.unique(sites.contig, return_inverse=True)[1]
    together = contig[pairs.first] == contig[pairs.second]
    distances = np.maximum(np.abs(sites.position[pairs.first] - sites.position[pairs.second]), 1)
    near = distances[together]
    # The first bin takes the closest 200 pairs, so that it is not noise.
    start, stop = (np.partition(near, min(200, len(near) - 1))[:201].max(), near.max()) if len(near) else (1, 1)
    bins = np.searchsorted(np.geomspace(start, stop, DECAY_BINS)[:-1], distances)
    decay = Decay(np.where(together, bins, DECAY_BINS), pairs.weights)
    return decay, decay.mean(distances)


def varying(sets: Iterable[Bits]) -> np.ndarray:
    """The sites that are fixed in none of the sets."""
    return np.flatnonzero(np.all([by_site.counts().all(axis=1) for by_site in sets], axis=0))


def choose_pairs(sites: np.ndarray, rng: np.random.Generator) -> Pairs:
    """All pairs if they are few. Else each site with its neighbours, and one partner from each of ever wider bands."""
    count = len(sites)
    if count * (count - 1) // 2 <= PAIRS:
        first, second = np.triu_indices(count, 1)
        return Pairs(sites[first], sites[second], np.ones(len(first)), sites)
    edges = np.unique(np.geomspace(1, count, max(BANDS, 2 * PAIRS // count)).round().astype(np.int32))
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
