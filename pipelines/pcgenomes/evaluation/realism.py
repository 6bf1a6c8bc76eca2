"""Statistics of one set, and how they compare with the held-out set's."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement
from typing import Any

import allel
import numpy as np

from pcgenomes.evaluation.bits import Bits, ones, r_squared
from pcgenomes.evaluation.components import joint_components, plane_distances
from pcgenomes.evaluation.distances import between_counts, wasserstein, within_counts
from pcgenomes.evaluation.linkage import bin_by_distance, choose_pairs, linkage_scores, varying
from pcgenomes.evaluation.sets import Set, some
from pcgenomes.sites import Sites

GAPS = (1, 4, 16, 64, 256, 512, 1024)
TRIPLETS = 1000
LOW_FREQUENCY = 0.2
MATRIX_SITES = 300
PLOTTED_PAIRS = 200_000
GROUPS = 8


@dataclass(frozen=True)
class Profile:
    """What the figures show of a set."""

    frequencies: np.ndarray
    spectrum: np.ndarray  # Sites by minor allele count, in doubling bins, in a draw of one size from every set.
    varies: np.ndarray  # For each site, in that draw.
    diversity: dict[str, float]
    decay: np.ndarray
    linkage: np.ndarray  # Of the same random pairs in every set.
    matrix: np.ndarray
    three_point: dict[str, np.ndarray]


@dataclass(frozen=True)
class Comparison:
    scores: dict[str, Any]
    profile: Profile
    within: np.ndarray
    between: np.ndarray
    components: tuple[np.ndarray, np.ndarray]  # Of the set and of the held-out set, in one PCA.


class Yardstick:
    """The held-out set, and the sites, pairs and triplets on which every set is measured against it."""

    def __init__(self, train: Set, test: Set, artificial: list[Set], sites: Sites, seed: int) -> None:
        self.train, self.test, self._seed = train, test, seed
        sets, rng = [train, test, *artificial], np.random.default_rng(seed)
        self.equal_size = min(len(each.sample) for each in sets)
        self.minor_counts = np.append(0, 2 ** np.arange((self.equal_size // 2).bit_length()))
        self.pairs = choose_pairs(varying(each.sample.transposed() for each in sets), rng)
        self._decay, self.distances = bin_by_distance(self.pairs, sites)
        weights = self.pairs.weights
        few = len(weights) <= PLOTTED_PAIRS
        self._plotted = slice(None) if few else rng.choice(len(weights), PLOTTED_PAIRS, p=weights / weights.sum())
        self.matrix_sites = _matrix_sites(self.pairs.sites, test.counts)
        self._triplets = choose_triplets(len(sites), rng)
        self.profile, self._linkage = self._describe(test)
        self.within = within_counts(test.sample)

    def compare(self, ours: Set) -> Comparison:
        profile, linkage = self._describe(ours)
        real, rng = self.profile, np.random.default_rng(self._seed)
        within, between, distance_scores = _distances(ours.sample, self.test.sample, self.within, rng)
        components = joint_components(ours.sample, self.test.sample)
        low = real.frequencies <= LOW_FREQUENCY
        apart, total = allel.hudson_fst(ours.counts, self.test.counts)
        in_train, in_ours = self.train.counts.all(axis=1), ours.counts.all(axis=1)
        scores = {
            **plane_distances(*components),
            **distance_scores,
            **linkage_scores(self.pairs, linkage, self._linkage),
            "ld_decay_error": float(np.abs(profile.decay - real.decay).mean()) if len(real.decay) else np.nan,
            "frequency_r": _correlation(profile.frequencies, real.frequencies),
            "low_frequency_r": _correlation(profile.frequencies[low], real.frequencies[low]),
            "fst": _ratio(np.nansum(apart), np.nansum(total)),
            "spectrum_distance": float(np.abs(profile.spectrum - real.spectrum).sum() / real.spectrum.sum() / 2),
            **profile.diversity,
            "lost_sites_at_equal_size": int((real.varies & ~profile.varies).sum()),
            "lost_sites": int((in_train & ~in_ours).sum()),
            "new_sites": int((in_ours & ~in_train).sum()),
            "three_point_r": {gap: _cosine(real.three_point[gap], each) for gap, each in profile.three_point.items()},
        }
        return Comparison(scores, profile, within, between, components)

    def _describe(self, ours: Set) -> tuple[Profile, np.ndarray]:
        by_site = ours.sample.transposed()
        linkage = self.pairs.linkage(by_site)
        drawn = some(len(ours.sample), self.equal_size, np.random.default_rng(self._seed))
        counts = allel.AlleleCountsArray(ours.sample[drawn].transposed().counts())
        first, second = np.meshgrid(self.matrix_sites, self.matrix_sites)
        profile = Profile(
            frequencies=allel.AlleleCountsArray(ours.counts).to_frequencies()[:, 1],
            spectrum=np.add.reduceat(allel.sfs_folded(counts, self.equal_size), self.minor_counts),
            varies=counts.is_segregating(),
            diversity={
                "varying_sites": int(counts.count_segregating()),
                "mean_pairwise_difference": float(allel.mean_pairwise_difference(counts, fill=0).sum()),
                "tajima_d": float(allel.tajima_d(counts)),
            },
            decay=self._decay.mean(linkage),
            linkage=linkage[self._plotted],
            matrix=r_squared(by_site, first.ravel(), second.ravel()).reshape(first.shape).astype(np.float32),
            three_point={gap: three_point(by_site, triplets) for gap, triplets in self._triplets.items()},
        )
        return profile, linkage


def choose_triplets(sites: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """[3, triplet] for each gap that fits, a gap being the number of sites between two of the three."""
    steps = {str(gap): gap + 1 for gap in GAPS if 2 * (gap + 1) < sites}
    spaced = {gap: rng.integers(sites - 2 * step, size=TRIPLETS) + step * np.c_[:3] for gap, step in steps.items()}
    if sites >= 3:
        spaced["random"] = np.transpose([rng.choice(sites, 3, replace=False) for _ in range(TRIPLETS)])
    return spaced


def three_point(by_site: Bits, triplets: np.ndarray) -> np.ndarray:
    """The connected correlation of three ALT alleles. The seven other combinations differ only in sign."""
    parts = [by_site[sites] for sites in triplets]
    known = parts[0].called & parts[1].called & parts[2].called
    a, b, c = (part.alt & known for part in parts)
    fa, fb, fc, fab, fbc, fac, fabc = ones(np.stack([a, b, c, a & b, b & c, a & c, a & b & c])) / ones(known).clip(1)
    return fabc - fab * fc - fbc * fa - fac * fb + 2 * fa * fb * fc


def _distances(
    ours: Bits, test: Bits, inside: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
    """The histograms, their scores, and standard errors: the spread of each score over halves of the set."""
    group_of = (rng.permutation((len(ours) + 1) // 2) % GROUPS).repeat(2)[: len(ours)]
    groups = [ours[group_of == group] for group in range(GROUPS)]
    to_test = [between_counts(group, test) for group in groups]
    among = {
        (i, j): within_counts(groups[i]) if i == j else between_counts(groups[i], groups[j])
        for i, j in combinations_with_replacement(range(GROUPS), 2)
    }

    def histograms(chosen: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        pairs = combinations_with_replacement(chosen, 2)
        return np.sum([among[pair] for pair in pairs], axis=0), np.sum([to_test[i] for i in chosen], axis=0)

    halves = [[wasserstein(each, inside) for each in histograms(half)] for half in combinations(range(GROUPS), 4)]
    within, between = histograms(tuple(range(GROUPS)))
    within_error, between_error = np.std(halves, axis=0).tolist()
    scores = {"within": wasserstein(within, inside), "between": wasserstein(between, inside)}
    return within, between, scores | {"within_error": within_error, "between_error": between_error}


def _matrix_sites(sites: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Neighbours in the middle of the data; common ones if there are enough, since rare ones show little LD."""
    common = sites[counts[sites].min(axis=1) >= 0.05 * counts[sites].sum(axis=1)]
    chosen = common if len(common) >= 50 else sites
    return chosen[max(0, (len(chosen) - MATRIX_SITES) // 2) :][:MATRIX_SITES]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    both = np.isfinite(first + second)
    return _cosine(first[both] - first[both].mean(), second[both] - second[both].mean()) if both.any() else np.nan


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return _ratio(first @ second, np.sqrt((first @ first) * (second @ second)))


def _ratio(top: float, bottom: float) -> float:
    return float(top / bottom) if bottom > 1e-20 else np.nan
