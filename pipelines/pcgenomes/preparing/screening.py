"""Which records become sites. Everything that is dropped or split is counted by its reason."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pccore import InputError
from pcgenomes.cohort import lacks_phase
from pcgenomes.formats.records import MISSING, POLYPLOID, Record, Records, Source
from pcgenomes.pieces import Calls
from pcgenomes.preparing import recoding
from pcgenomes.sites import Sites

BASES = re.compile("[ACGTN]+")
CHOICES = {"multiallelic": ("split", "drop"), "unphased": ("keep", "missing"), "among": ("all", "chosen")}


@dataclass(frozen=True)
class Filters:
    multiallelic: str = "split"
    snps_only: bool = False
    keep_filtered: bool = False
    unphased: str = "keep"
    min_maf: float = 0.0
    max_maf: float = 0.5
    max_missing: float = 1.0
    among: str = "all"  # Whose calls the three above are measured on: the file's samples, or the chosen ones.

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"--{name} is {getattr(self, name)!r}. Choose {' or '.join(choices)}.")
        if not 0 <= self.min_maf <= self.max_maf <= 0.5:
            raise InputError(
                f"The minor allele frequency cannot lie between {self.min_maf} and {self.max_maf}. "
                "Give --min-maf and --max-maf from 0 to 0.5, in that order."
            )
        if not 0 <= self.max_missing <= 1:
            raise InputError(f"--max-missing is {self.max_missing}. Give a share from 0 to 1.")

    @property
    def measures(self) -> bool:
        return (self.min_maf, self.max_maf, self.max_missing) != (0, 0.5, 1)


class Choice(NamedTuple):
    """The people to keep."""

    columns: np.ndarray  # Their places in the file.
    slots: np.ndarray  # The one allele of their calls to keep, or BOTH.

    @classmethod
    def everybody(cls, count: int) -> Choice:
        return cls(np.arange(count), np.full(count, recoding.BOTH))


@dataclass
class Ledger:
    """records + added = the sites kept + those dropped."""

    records: int = 0
    split: int = 0
    added: int = 0  # The sites that splitting made, beyond one for each record.
    dropped: Counter[str] = field(default_factory=Counter)

    def add(self, other: Ledger) -> None:
        self.records += other.records
        self.split += other.split
        self.added += other.added
        self.dropped += other.dropped


def screen(
    source: Source, block: Records, choice: Choice, filters: Filters, ledger: Ledger
) -> tuple[Sites, np.ndarray]:
    """The sites that a block gives, and the plan by which `recode_block` makes their calls."""
    ledger.records += len(block.records)
    rows = [
        (row, allele, len(record.alleles))
        for row, record in enumerate(block.records)
        for allele in _usable_alleles(record, filters, ledger)
    ]
    plan = np.array(rows, np.int64).reshape(-1, 3)
    if filters.measures:
        among = choice if filters.among == "chosen" else Choice.everybody(len(source.people))
        tallies = _recode(block, plan, among, filters)[2]
        plan = plan[_well_measured(tallies, filters, ledger)]
    sites = np.array([_site(block.records[row], allele) for row, allele, _ in plan.tolist()], dtype=object)
    contig, position, ref, alt, names = sites.reshape(-1, 5).T.copy()
    return Sites(contig, position, ref, alt, names), plan


def recode_block(
    source: Source, block: Records, plan: np.ndarray, choice: Choice, filters: Filters
) -> tuple[Calls, np.ndarray, np.ndarray]:
    genotypes, phased, tallies, first_of_ploidy = _recode(block, plan, choice, filters)
    for site in np.flatnonzero(tallies[:, recoding.FAULTY] >= 0)[:1]:
        raise _fault(source, block, plan[site, 0], choice.columns[tallies[site, recoding.FAULTY]])
    if block.phase_sets is None:
        return Calls(genotypes, phased), tallies, first_of_ploidy
    used = np.ix_(plan[:, 0], choice.columns)
    sets = np.where(block.phased[used] & ~phased, block.phase_sets[used], np.int32(MISSING))
    tallies[:, recoding.IN_PHASE_SETS] = ((sets >= 0) & lacks_phase(genotypes, phased)).sum(axis=1)
    return Calls(genotypes, phased, sets), tallies, first_of_ploidy


def _recode(block: Records, plan: np.ndarray, choice: Choice, filters: Filters) -> tuple[np.ndarray, ...]:
    phased = block.phased if block.phase_sets is None else block.phased & (block.phase_sets < 0)
    return recoding.recode(block.genotypes, phased, plan, *choice, filters.unphased == "missing")


def _site(record: Record, allele: int) -> tuple[str, int, str, str, str]:
    return record.contig, record.position, record.alleles[0].upper(), record.alleles[allele].upper(), record.id


def _usable_alleles(record: Record, filters: Filters, ledger: Ledger) -> list[int]:
    if reason := _reason_against_record(record, filters):
        ledger.dropped[reason] += 1
        return []
    ref, *alts = map(str.upper, record.alleles)
    ledger.split += len(alts) > 1
    ledger.added += len(alts) - 1
    usable = []
    for allele, alt in enumerate(alts, 1):
        if reason := _reason_against_allele(ref, alt, filters):
            ledger.dropped[reason] += 1
        else:
            usable.append(allele)
    return usable


def _reason_against_record(record: Record, filters: Filters) -> str | None:
    if not record.typed:
        return "no_genotypes"
    if not (record.passed or filters.keep_filtered):
        return "failed_filter"
    if record.contig.startswith("<"):  # It names a contig of an assembly file, not of the reference.
        return "symbolic"
    if len(record.alleles) < 2:
        return "no_alternative"
    return "multiallelic" if len(record.alleles) > 2 and filters.multiallelic == "drop" else None


def _reason_against_allele(ref: str, alt: str, filters: Filters) -> str | None:
    if not (BASES.fullmatch(ref) and BASES.fullmatch(alt)):
        return "symbolic"
    if ref == alt:
        return "no_alternative"
    return "not_snp" if filters.snps_only and len(ref) + len(alt) > 2 else None


def _well_measured(tallies: np.ndarray, filters: Filters, ledger: Ledger) -> np.ndarray:
    missing, alt, called = tallies[:, [recoding.MISSING_ALLELES, recoding.ALT_ALLELES, recoding.CALLED_ALLELES]].T
    maf = np.minimum(alt, called - alt) / np.maximum(called, 1)
    kept = np.ones(len(tallies), bool)
    for reason, fails in (
        ("too_many_missing", missing / (missing + called) > filters.max_missing),
        ("too_rare", maf < filters.min_maf),
        ("too_common", maf > filters.max_maf),
    ):
        ledger.dropped += Counter({reason: int((kept & fails).sum())})
        kept &= ~fails
    return kept


def _fault(source: Source, block: Records, row: int, column: int) -> InputError:
    record, call = block.records[row], block.genotypes[row, column]
    place = f"{source.path}, record {record.contig}:{record.position}: sample {source.people.names[column]!r}"
    if call[1] == POLYPLOID:
        return InputError(
            f"{place} has a ploidy above 2, and only haploid and diploid calls can be modelled. "
            "Leave the sample out with --exclude-samples, or the record with --region."
        )
    return InputError(f"{place} has allele {call.max()}, but ALT lists only {len(record.alleles) - 1}. Repair it.")
