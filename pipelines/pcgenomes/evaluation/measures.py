"""Single measures, on int8 arrays shaped [haplotype, site] with -1 where an allele is missing."""

import numpy as np

import pccore as pc
from pcgenomes.cohort import checked_haplotypes
from pcgenomes.evaluation.bits import Bits, pack
from pcgenomes.evaluation.components import COMPONENTS, joint_components, plane_distances
from pcgenomes.evaluation.distances import between_counts, nearest, wasserstein, within_counts
from pcgenomes.evaluation.linkage import choose_pairs, linkage_scores, varying
from pcgenomes.evaluation.sets import MOST_ROWS, some


def within_between(artificial: np.ndarray, test: np.ndarray) -> tuple[float, float]:
    """How far the AGs' distances to each other, and to the test set, are from those inside the test set."""
    ours, real = _packed(artificial, test, fewest=2)
    inside = within_counts(real)
    return wasserstein(within_counts(ours), inside), wasserstein(between_counts(ours, real), inside)


def nearest_distances(haplotypes: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Each haplotype's Hamming distance to the nearest training haplotype."""
    return nearest(*_packed(haplotypes, train))[0]


def count_copies(haplotypes: np.ndarray, train: np.ndarray) -> int:
    """How many haplotypes equal a training haplotype at every site that both have."""
    return int((nearest_distances(haplotypes, train) == 0).sum())


def thesis_scores(artificial: np.ndarray, test: np.ndarray, *, seed: int = 0) -> dict[str, float]:
    """A column of the thesis's Table 4.2, and the corrected LD score. For its "Real" column, pass the training set."""
    rng = np.random.default_rng(seed)
    ours, real = (rows[some(len(rows), MOST_ROWS, rng)] for rows in _packed(artificial, test, fewest=COMPONENTS))
    within, between = within_between(ours.alleles(), real.alleles())
    by_site = ours.transposed(), real.transposed()
    pairs = choose_pairs(varying(by_site), rng)
    return {
        **plane_distances(*joint_components(ours, real)),
        "within": within,
        "between": between,
        **linkage_scores(pairs, *map(pairs.linkage, by_site)),
    }


def _packed(first: np.ndarray, second: np.ndarray, fewest: int = 1) -> tuple[Bits, Bits]:
    one, other = pack(checked_haplotypes(first)), pack(checked_haplotypes(second))
    if one.length != other.length:
        raise pc.InputError(f"One set has {one.length:,} sites and the other {other.length:,}. Give the same sites.")
    if min(len(one), len(other)) < fewest:
        raise pc.InputError(f"This measure needs {fewest} haplotypes in each set. Give more.")
    return one, other
