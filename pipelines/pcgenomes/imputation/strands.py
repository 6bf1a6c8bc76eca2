"""The strand of A/T and C/G sites, from how well their calls fit what the other sites predict."""

from dataclasses import replace

import numpy as np

from pcgenomes.imputation.matching import Fate, Match

SURE = 0.9  # Only predictions at least this likely are counted.
LEAST_VOTES, MAJORITY = 10, 0.8


def settle_strands(match: Match, alleles: np.ndarray, predicted: np.ndarray) -> Match:
    """`alleles` and `predicted` are [haplotype, palindromic site in use]: the calls as their letters read, in the
    model's coding, and P(ALT) given the sites that are not palindromic.
    """
    votes = (alleles >= 0) & (np.maximum(predicted, 1 - predicted) >= SURE)
    total, agreeing = votes.sum(axis=0), (votes & (alleles == (predicted > 0.5))).sum(axis=0)
    confirmed, contradicted = ((total >= LEAST_VOTES) & (n >= MAJORITY * total) for n in (agreeing, total - agreeing))

    doubtful = match.palindromic & match.used
    swapped = match.swapped[doubtful]
    # Letters are believed where the other sites show no fault that could have produced them.
    trusted = ~match.flipped.any() & (~swapped | match.swapped[~doubtful].any())
    fate = match.fate.copy()
    fate[doubtful] = np.select(
        [confirmed | (trusted & ~contradicted), contradicted & ~trusted],
        # Reading a palindrome from the other strand also exchanges its alleles.
        [fate[doubtful], np.where(swapped, Fate.FLIPPED, Fate.FLIPPED_AND_SWAPPED)],
        Fate.UNKNOWN_STRAND,
    )
    return replace(match, fate=fate)
