"""A cohort: people, sites, and calls that are read when they are asked for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pccore import InputError
from pcgenomes.formats.records import ABSENT, MANIFEST, MISSING
from pcgenomes.people import SUFFIXES, People, people_from
from pcgenomes.pieces import Calls, Held, Piece, Stretch
from pcgenomes.sites import Sites

# Hiding heterozygotes hides mostly minor alleles, so only a few may be hidden.
MOST_UNPHASED = 0.02
ALL = slice(None)
TILE = 128


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    name: str
    sites: Sites
    people: People
    pieces: tuple[Piece, ...]
    counts: Mapping[str, Any] = field(default_factory=dict)  # What reading the source found, dropped and split.

    def __repr__(self) -> str:
        return (
            f"<Cohort {self.name}: {len(self):,} haplotypes of {len(self.people):,} people, {len(self.sites):,} sites>"
        )

    def __len__(self) -> int:
        return len(self.owner)

    @property
    def samples(self) -> np.ndarray:
        return self.people.names

    @property
    def populations(self) -> np.ndarray | None:
        return self.people.populations

    @cached_property
    def owner(self) -> np.ndarray:
        """For each haplotype, the index of its sample."""
        return np.nonzero(self.people.present)[0]

    @cached_property
    def slot(self) -> np.ndarray:
        """For each haplotype, whether it is its sample's first (0) or second (1)."""
        return np.nonzero(self.people.present)[1]

    def haplotype_names(self, rows: slice = ALL) -> list[str]:
        pairs = zip(self.owner[rows], self.slot[rows], strict=True)
        return [self.samples[owner] + SUFFIXES[slot] for owner, slot in pairs]

    @property
    def unphased(self) -> int:
        """The number of heterozygous calls that have no phase, or one that holds only within a phase set."""
        return int(self.counts.get("unphased", 0))

    @property
    def phasing(self) -> str:
        """The unphased calls, in words."""
        local = self.counts["in_phase_sets"]
        return (
            f"{self.unphased - local:,} unphased heterozygotes"
            + f" and {local:,} that are phased only within a phase set (PS)" * bool(local)
            + f" among {self.counts['heterozygous']:,}, first {self.counts['first_unphased']}"
        )

    @property
    def obstacle(self) -> str | None:
        """Why the calls cannot be read as haplotypes, and what to do about it."""
        if self.unphased > MOST_UNPHASED * self.counts.get("heterozygous", 0):
            return (
                f"{self.name} is not phased enough: it has {self.phasing}. Phase it with Beagle or SHAPEIT, "
                "or make those calls missing with `pccore genomes prepare --unphased missing`."
            )
        if change := self.counts.get("ploidy_change"):
            return (
                f"{self.name} changes ploidy: {change}. A model needs one ploidy for each sample. Keep either part, "
                "such as X without its pseudoautosomal ends, with `pccore genomes prepare --region`."
            )
        return None

    def haplotypes(self, rows: slice | ArrayLike = ALL, sites: slice | ArrayLike = ALL) -> np.ndarray:
        """int8 [haplotype, site]: 0, 1, or -1 for missing. An unphased heterozygote is missing on both haplotypes."""
        if self.obstacle:
            raise InputError(self.obstacle)
        chosen, wanted = _indices(rows, len(self)), _indices(sites, len(self.sites))
        result = np.empty((len(chosen), len(wanted)), np.int8)
        if not result.size:
            return result
        owner = self.owner[chosen]
        people = slice(int(owner.min()), int(owner.max()) + 1)
        columns = 2 * (owner - people.start) + (self.slot[chosen] & self.people.present[owner, 0])
        for places, (genotypes, phased, _) in self._gather(wanted, people):
            if self.unphased:
                genotypes = np.where(lacks_phase(genotypes, phased)[..., None], np.int8(MISSING), genotypes)
            flat = genotypes.reshape(len(places), -1)
            for start in range(0, len(places), TILE):  # A narrow transpose stays in the cache.
                tile = np.maximum(flat[start : start + TILE].take(columns, axis=1), MISSING)
                result[:, _as_slice(places[start : start + TILE])] = tile.T
        return result

    def calls(self) -> Calls:
        """The calls as they are in the file, with their phase and ploidy. `stretch` first to read fewer sites."""
        if len(self.pieces) == 1:
            return self.pieces[0].read(ALL, ALL)
        shape = len(self.sites), len(self.people)
        sets = np.full(shape, MISSING, np.int32) if self.counts.get("in_phase_sets") else None
        calls = Calls(np.empty((*shape, 2), np.int8), np.empty(shape, bool), sets)
        for piece, (start, stop) in zip(self.pieces, pairwise(self._bounds), strict=True):
            calls.genotypes[start:stop], calls.phased[start:stop], sets = piece.read(ALL, ALL)
            if calls.phase_sets is not None and sets is not None:
                calls.phase_sets[start:stop] = sets
        return calls

    def stretches(self, sites: int) -> Iterator[tuple[int, Cohort]]:
        """The whole cohort, so many sites at a time, each with its first site's index."""
        return ((start, self.stretch(start, start + sites)) for start in range(0, len(self.sites), sites))

    def stretch(self, start: int, stop: int) -> Cohort:
        """The same people at the sites from `start` up to `stop`."""
        bounds = self._bounds
        touched = range(np.searchsorted(bounds, start, "right") - 1, np.searchsorted(bounds[:-1], stop))
        pieces = tuple(
            Stretch(self.pieces[i], range(max(start - bounds[i], 0), min(stop, bounds[i + 1]) - bounds[i]))
            for i in touched
        )
        return replace(self, sites=self.sites[start:stop], pieces=pieces)

    @cached_property
    def _bounds(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.pieces)])

    def _gather(self, sites: np.ndarray, people: slice) -> Iterator[tuple[np.ndarray, Calls]]:
        """For each piece that has some of `sites`: their places in `sites`, and their calls."""
        order = np.argsort(sites, kind="stable")
        cuts = np.searchsorted(sites[order], self._bounds)
        for piece in np.flatnonzero(np.diff(cuts)):
            places = order[cuts[piece] : cuts[piece + 1]]
            inner = sites[places] - self._bounds[piece]
            calls = self.pieces[piece].read(slice(int(inner[0]), int(inner[-1]) + 1), people)
            yield places, calls.at(_as_slice(inner - inner[0]), ALL)


def lacks_phase(genotypes: np.ndarray, phased: np.ndarray) -> np.ndarray:
    """The calls whose two alleles differ, in an order that is not known."""
    return ~phased & (genotypes[..., 0] != genotypes[..., 1]) & (genotypes[..., 1] != ABSENT)


def open_cohort(source: str | os.PathLike[str] | Cohort) -> Cohort:
    """Open a store that `prepare` made, or read any file that it reads, with its defaults."""
    if isinstance(source, Cohort):
        return source
    if (Path(source) / MANIFEST).is_file():
        from pcgenomes.formats.store import open_store

        return open_store(Path(source))
    from pcgenomes.preparing.scanning import Filters, Selection, scan

    return scan([Path(source)], Selection(), Filters())[0]


def cohort_from(
    haplotypes: ArrayLike,
    sites: Sites | None = None,
    *,
    samples: Iterable[str] | None = None,
    populations: ArrayLike | None = None,
    ploidy: ArrayLike | None = None,
    name: str = "cohort",
) -> Cohort:
    """A cohort in memory, from [haplotype, site] alleles: 0, 1, or -1 for missing.

    A person's haplotypes are neighbouring rows. By default everybody has two, or one if the rows are odd in number.
    """
    rows = checked_haplotypes(haplotypes)
    sites = Sites.placeholders(rows.shape[1]) if sites is None else sites
    ploidy = np.asarray(2 - len(rows) % 2 if ploidy is None else ploidy)
    count = len(ploidy) if ploidy.ndim else len(rows) // max(int(ploidy), 1)
    people = people_from((f"sample_{i}" for i in range(count)) if samples is None else samples, ploidy, populations)
    if rows.shape != (people.present.sum(), len(sites)):
        raise InputError(
            f"The haplotypes have shape {rows.shape}, but the samples have {people.present.sum():,} haplotypes "
            f"and there are {len(sites):,} sites. Give a row for each haplotype and a column for each site."
        )
    return Cohort(name, sites, people, (Held(as_genotypes(rows, people.ploidy)),))


def checked_haplotypes(haplotypes: ArrayLike) -> np.ndarray:
    rows = np.asarray(haplotypes)
    if rows.ndim != 2 or not rows.size or rows.dtype.kind not in "biuf":
        raise InputError(f"The haplotypes are {rows.dtype} of shape {rows.shape}. Give numbers, [haplotype, site].")
    if rows.dtype.kind == "f" or rows.min() < MISSING or rows.max() > 1:
        for row, site in np.argwhere(~np.isin(rows, (MISSING, 0, 1)))[:1]:
            raise InputError(f"Haplotype {row} has {rows[row, site]} at site {site}. Give 0, 1, or -1 for missing.")
    return rows.astype(np.int8, copy=False)


def as_genotypes(haplotypes: np.ndarray, ploidy: np.ndarray) -> np.ndarray:
    """From [haplotype, site] to [site, person, 2], given each person's ploidy."""
    columns = np.flatnonzero(np.arange(2) < ploidy[:, None])
    genotypes = np.full((haplotypes.shape[1], 2 * len(ploidy)), ABSENT, np.int8)
    for start in range(0, len(columns), TILE):
        genotypes[:, _as_slice(columns[start : start + TILE])] = haplotypes[start : start + TILE].T
    return genotypes.reshape(-1, len(ploidy), 2)


def _indices(chosen: slice | ArrayLike, count: int) -> np.ndarray:
    if isinstance(chosen, slice):
        return np.arange(*chosen.indices(count))
    chosen = np.atleast_1d(chosen)
    return np.arange(count)[chosen] if len(chosen) else np.arange(0)


def _as_slice(indices: np.ndarray) -> slice | np.ndarray:
    """A slice if that says the same, since it copies nothing."""
    return slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices
