"""The accuracy of imputation, by minor allele frequency."""

from itertools import pairwise

import numpy as np

BOUNDS = (0, 0.001, 0.005, 0.01, 0.05, 0.5)
BINS = ("<= 0.1%", "0.1-0.5%", "0.5-1%", "1-5%", "> 5%")


def sites_by_bin(frequencies: np.ndarray) -> list[np.ndarray]:
    """A mask for each bin. Sites that do not vary in the reference are in none."""
    minor = np.minimum(frequencies, 1 - frequencies)
    return [(low < minor) & (minor <= high) for low, high in pairwise(BOUNDS)]


def pooled_r2(dosages: np.ndarray, truth: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """For each bin, the squared correlation of imputed and true copies of the minor allele, over all its calls.

    `dosages` and `truth` are [person, hidden site] copies of ALT, from 0 to 2. `frequencies` are the reference's.
    """
    guess, real = (np.where(frequencies > 0.5, 2 - copies, copies) for copies in (dosages, truth))
    return np.array(
        [np.corrcoef(guess[:, s].ravel(), real[:, s].ravel())[0, 1] ** 2 for s in sites_by_bin(frequencies)]
    )
