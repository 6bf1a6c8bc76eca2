"""The compiled loop over the sample columns of a VCF line."""

import numba
import numpy as np

from pcgenomes.formats.records import ABSENT, LAST_POSITION, MISSING, POLYPLOID

TAB, COLON, BAR, SLASH, DOT, ZERO = b"\t:|/.0"
LARGEST_ALLELE = 2**15 - 1


@numba.njit(cache=True, nogil=True)
def parse_calls(text: np.ndarray, genotypes: np.ndarray, phased: np.ndarray) -> int:
    """Fill one record's calls from `text`, which ends with a tab.

    Returns -1, or the first sample whose call is absent or malformed, or the number of samples if text is left over.
    """
    at, end = 0, len(text)
    for sample in range(len(phased)):
        if at + 3 < end and text[at + 3] == TAB and text[at + 1] == BAR:
            first, second = int(text[at]) - ZERO, int(text[at + 2]) - ZERO
            if 0 <= first <= 9 and 0 <= second <= 9:
                genotypes[sample, 0], genotypes[sample, 1], phased[sample] = first, second, True
                at += 4
                continue
        if at == end:
            return sample
        # Since VCF 4.4 a mark may stand before the first allele too.
        marked = text[at] == BAR or text[at] == SLASH
        genotypes[sample, 1], phased[sample], ploidy = ABSENT, True, 0
        while marked or ploidy == 0:
            if marked:
                phased[sample] &= text[at] == BAR
                at += 1
            start, allele = at, 0
            while ZERO <= text[at] <= ZERO + 9:
                allele = min(10 * allele + (int(text[at]) - ZERO), LARGEST_ALLELE)
                at += 1
            if at == start:
                if text[at] != DOT:
                    return sample
                allele, at = MISSING, at + 1
            genotypes[sample, min(ploidy, 1)] = allele if ploidy < 2 else POLYPLOID
            marked, ploidy = text[at] == BAR or text[at] == SLASH, ploidy + 1
        if text[at] != TAB and text[at] != COLON:
            return sample
        while text[at] != TAB:
            at += 1
        at += 1
    return -1 if at == end else len(phased)


@numba.njit(cache=True, nogil=True)
def parse_phase_sets(text: np.ndarray, place: int, sets: np.ndarray) -> None:
    """Fill in the PS values, which are at `place` in FORMAT, of calls that `parse_calls` accepted."""
    sample = key = 0
    for byte in text:
        if byte == TAB:
            sample, key = sample + 1, 0
        elif byte == COLON:
            key += 1
        elif key == place and byte != DOT:
            digit = int(byte) - ZERO if ZERO <= byte <= ZERO + 9 else 0
            sets[sample] = min(10 * max(int(sets[sample]), 0) + digit, LAST_POSITION)
