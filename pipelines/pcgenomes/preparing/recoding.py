"""The compiled loop that turns records into biallelic sites for the chosen haplotypes, and tallies what it meets."""

import numba
import numpy as np

from pcgenomes.formats.records import ABSENT, MISSING, POLYPLOID

BOTH = -1  # In place of a slot: keep the whole call.
HETEROZYGOUS, UNPHASED, MADE_MISSING, MISSING_ALLELES, ALT_ALLELES, CALLED_ALLELES = range(6)
FIRST_UNPHASED, FAULTY, IN_PHASE_SETS, TALLIES = range(6, 10)


@numba.njit(cache=True, nogil=True)
def recode(
    raw: np.ndarray,
    raw_phased: np.ndarray,
    plan: np.ndarray,
    columns: np.ndarray,
    slots: np.ndarray,
    hide_unphased: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`plan` has a row for each site: its record, the allele that becomes 1, and the record's number of alleles.

    Returns genotypes, phase, each site's tallies, and for each person the first site with a haploid and with a diploid
    call, or -1. FIRST_UNPHASED and FAULTY are people, or -1. Other alternative alleles become 0, as in `bcftools norm`.
    """
    genotypes = np.empty((len(plan), len(columns), 2), np.int8)
    phased = np.empty((len(plan), len(columns)), np.bool_)
    tallies = np.empty((len(plan), TALLIES), np.int64)
    first_of_ploidy = np.full((len(columns), 2), -1, np.int64)
    settled = np.zeros(len(columns), np.bool_)  # Kept whole, and already seen to be diploid.
    for site in range(len(plan)):
        record, allele, alleles = plan[site]
        heterozygous = unphased = made_missing = missing = alt = called = 0
        first_unphased = faulty = -1
        calls, marks, out, out_phased = raw[record], raw_phased[record], genotypes[site], phased[site]
        for person in range(len(columns)):
            column = np.uint64(columns[person])  # Unsigned, so that Numba does not test for a negative index.
            a, b = int(calls[column, 0]), int(calls[column, 1])
            if (a | b) >> 1 == 0 and allele == 1 and marks[column] and settled[person]:  # Nearly every call.
                out[person, 0], out[person, 1], out_phased[person] = a, b, True
                heterozygous, alt, called = heterozygous + (a ^ b), alt + a + b, called + 2
                continue
            if max(a, b) >= alleles or b == POLYPLOID:
                faulty = person
            if max(a, b) >= 0 and first_of_ploidy[person, int(b != ABSENT)] < 0:
                first_of_ploidy[person, int(b != ABSENT)] = site
                settled[person] = first_of_ploidy[person, 1] >= 0 and slots[person] == BOTH
            a = int(a == allele) if a >= 0 else MISSING
            b = int(b == allele) if b >= 0 else b
            known = marks[column] or b == ABSENT
            heterozygous += a != b and b != ABSENT
            if not known and a != b:
                if hide_unphased or slots[person] != BOTH:
                    a, b, made_missing = MISSING, MISSING, made_missing + 1
                else:
                    first_unphased, unphased = first_unphased if unphased else person, unphased + 1
            if slots[person] != BOTH:
                a, b, known = max(b if slots[person] else a, MISSING), ABSENT, True
            out[person, 0], out[person, 1], out_phased[person] = a, b, known
            missing += int(a == MISSING) + int(b == MISSING)
            alt += int(a == 1) + int(b == 1)
            called += int(a >= 0) + int(b >= 0)
        tallies[site] = heterozygous, unphased, made_missing, missing, alt, called, first_unphased, faulty, 0
    return genotypes, phased, tallies, first_of_ploidy
