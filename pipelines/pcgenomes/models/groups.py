"""Ancestry groups, and the people held out to learn rates from."""

import numpy as np

import pccore as pc

GROUPS = 4
LEAST = 200  # Haplotypes for each group that is found.
_RAREST = 0.003  # Rarer alleles would make components of single families.
_CELLS = 2**25


def found_groups(haplotypes: np.ndarray, seed: int) -> np.ndarray:
    """Each haplotype's group, by k-means on the first three principal components of the standardised sites."""
    count, alt = min(GROUPS, len(haplotypes) // LEAST), (haplotypes == 1).mean(0)
    sites = np.flatnonzero(np.minimum(alt, 1 - alt) > _RAREST)
    if count < 2 or not len(sites):
        return np.zeros(len(haplotypes), np.int64)
    rows = haplotypes[:, sites[:: -(-len(sites) * len(haplotypes) // _CELLS)]]
    return pc.cluster_rows(rows, count, components=3, standardize=True, seed=seed)


def held_out(owner: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Which haplotypes belong to a random `share` of the people."""
    people, person = np.unique(owner, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(people))[person] < max(1, share * len(people))
