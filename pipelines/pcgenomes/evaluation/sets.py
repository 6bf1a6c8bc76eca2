"""Reading cohorts at the training set's sites, a tile at a time."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

import pccore as pc
from pcgenomes.cohort import Cohort
from pcgenomes.evaluation.bits import Bits, pack, stack
from pcgenomes.sites import Sites

MOST_ROWS = 5000  # Of a set, in measures that compare every haplotype with every other. The thesis has the same cap.
FEWEST_ROWS = 20
LEAST_CALLED = 0.2  # With a smaller share of its alleles, a haplotype's distances are noise.
TILE_ROWS, TILE_SITES = 4000, 64 * 160


@dataclass(frozen=True)
class Set:
    """What the measures of realism need of a cohort."""

    name: str
    size: int  # Haplotypes, without those left out.
    left_out: int
    counts: np.ndarray  # [site, 2]: REF and ALT alleles, in all of the haplotypes.
    sample: Bits  # At most MOST_ROWS of the haplotypes.
    populations: np.ndarray | None  # One for each row of the sample.


class Reader:
    """Iterating yields blocks of haplotypes, with their rows in the cohort. After that, `set()` describes it."""

    def __init__(self, cohort: Cohort, name: str, sites: Sites, seed: int) -> None:
        if cohort.obstacle:
            raise pc.InputError(cohort.obstacle)
        self.cohort, self.name = cohort, name
        self._columns = match_sites(cohort.sites, sites, cohort.name)
        self._require_enough(len(cohort))
        self._drawn = some(len(cohort), MOST_ROWS, np.random.default_rng(seed))
        self._counts = np.zeros((len(sites), 2), np.int64)
        self._kept: list[tuple[np.ndarray, Bits]] = []
        self._size = 0

    def __iter__(self) -> Iterator[tuple[np.ndarray, Bits]]:
        stretches = np.split(self._columns, range(TILE_SITES, len(self._columns), TILE_SITES))
        for start in range(0, len(self.cohort), TILE_ROWS):
            block = stack([pack(self.cohort.haplotypes(slice(start, start + TILE_ROWS), at)) for at in stretches], 1)
            usable = np.flatnonzero(block.counts().sum(axis=1) >= LEAST_CALLED * block.length)
            if len(usable):
                rows, block = start + usable, block[usable]
                drawn = np.isin(rows, self._drawn)
                self._kept.append((rows[drawn], block[drawn]))
                self._counts += block.transposed().counts()
                self._size += len(rows)
                yield rows, block
        self._require_enough(sum(len(rows) for rows, _ in self._kept))
        if left_out := len(self.cohort) - self._size:
            warnings.warn(
                f"{left_out:,} haplotypes of {self.cohort.name} lack over {1 - LEAST_CALLED:.0%} of their alleles, "
                "and are left out of every measure, privacy included.",
                stacklevel=2,
            )

    def whole(self) -> tuple[np.ndarray, Bits]:
        rows, parts = zip(*self, strict=True)
        return np.concatenate(rows), stack(parts)

    def set(self) -> Set:
        rows, parts = zip(*self._kept, strict=True)
        labels = self.cohort.populations
        labels = None if labels is None else labels[self.cohort.owner[np.concatenate(rows)]]
        return Set(self.name, self._size, len(self.cohort) - self._size, self._counts, stack(parts), labels)

    def _require_enough(self, count: int) -> None:
        if count < FEWEST_ROWS:
            which = "" if count == len(self.cohort) else f" with {LEAST_CALLED:.0%} or more of their alleles"
            raise pc.InputError(
                f"{self.cohort.name} has {count} haplotypes{which}, too few to measure. Give {FEWEST_ROWS} or more."
            )


def some(count: int, most: int, rng: np.random.Generator) -> np.ndarray:
    """At most `most` of `count` indices, at random and in order. Files are often sorted by population."""
    return np.sort(rng.choice(count, min(count, most), replace=False))


def reference_sites(train: Cohort, others: Sequence[Cohort]) -> Sites:
    """The training set's sites. If its file does not describe them, another's may."""
    described = (cohort.sites for cohort in (train, *others) if cohort.sites.known)
    return next((sites for sites in described if len(sites) == len(train.sites)), train.sites)


def match_sites(own: Sites, wanted: Sites, name: str, whose: str = "the training set") -> np.ndarray:
    """For each of the wanted sites, its column in `own`."""
    if not (own.known and wanted.known):
        if len(own) != len(wanted):
            raise pc.InputError(
                f"{name} has {len(own):,} sites and {whose} has {len(wanted):,}. One has no positions, so sites are "
                "matched by their order. Give the same sites, or give the .hapt file its legend."
            )
        if wanted.known:
            warnings.warn(f"{name} has no positions, so its sites are matched by their order.", stacklevel=2)
        return np.arange(len(own))
    columns = own.find(wanted)
    if len(lacking := np.flatnonzero(columns < 0)):
        raise pc.InputError(
            f"{name} lacks {len(lacking):,} of {whose}'s {len(wanted):,} sites, first {wanted.label(lacking[0])}. "
            + _remedy(own, wanted[lacking], len(lacking) == len(wanted))
        )
    if len(own) == len(wanted) and (columns == wanted.find(wanted)).all():
        return np.arange(len(own))  # Repeated records then keep their own columns.
    if len(own) > len(wanted):
        warnings.warn(f"{len(own) - len(wanted):,} sites of {name} are not {whose}'s, and are ignored.", stacklevel=2)
    return columns


def _remedy(own: Sites, lacking: Sites, none_match: bool) -> str:
    swapped = own.find(Sites(lacking.contig, lacking.position, lacking.alt, lacking.ref, lacking.id))
    if (swapped >= 0).any():
        return (
            f"It has {(swapped >= 0).sum():,} of them with REF and ALT swapped. "
            "Align it with the same reference, as `bcftools norm --check-ref s` does."
        )
    if none_match:
        return f"Its own first site is {own.label(0)}. Check that both cover one region of one genome build."
    return "Prepare all sets with the same region and filters, so that they have the same sites."
