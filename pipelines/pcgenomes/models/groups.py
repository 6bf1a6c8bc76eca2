"""Ancestry groups, and the people held out to learn rates from."""

import numpy as np

import pccore as pc

GROUPS = 4
LEAST = 200  # Haplotypes for each group that is found.
_SITES = 4000  # Enough to find ancestry from.


def found_groups(haplotypes: np.ndarray, seed: int) -> np.ndarray:
    """Each haplotype's group, by k-means on the first two principal components."""
    count, step = min(GROUPS, max(1, len(haplotypes) // LEAST)), -(-haplotypes.shape[1] // _SITES)
    return np.unique(pc.cluster_rows(haplotypes[:, ::step], count, components=2, seed=seed), return_inverse=True)[1]


def held_out(owner: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Which haplotypes belong to a random `share` of the people."""
    people, person = np.unique(owner, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(people))[person] < max(1, share * len(people))
