"""The posteriors of a block of people."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

import pcgenomes as pg
from pccore import InputError
from pcgenomes.cohort import lacks_phase
from pcgenomes.formats.records import ABSENT, MISSING
from pcgenomes.imputation.matching import Match
from pcgenomes.people import People
from pcgenomes.shelf import Shelf

CALL = np.dtype([("alleles", np.int8, 2), ("phased", bool)])
IMPUTED = np.dtype([("alleles", np.int8, 2), ("phased", bool), ("thousandths", np.uint16)])
STRETCH_CALLS = 2**24


def shelve(target: pg.Cohort, wanted: np.ndarray, shelf: Shelf) -> None:
    """Turn the calls at the `wanted` sites, which files hold by site, into blocks of people."""
    done = 0
    for start, stretch in target.stretches(stretch_length(len(target.people), STRETCH_CALLS)):
        if (kept := wanted[start : start + len(stretch.sites)]).any():
            calls = np.empty((kept.sum(), len(target.people)), CALL)
            calls["alleles"], calls["phased"] = (array[kept] for array in stretch.calls()[:2])
            for block in shelf.blocks:
                shelf.write(block.start, calls[:, block], done)
            done += len(calls)


def stretch_length(people: int, calls: int) -> int:
    return max(calls // people, 1)


@dataclass(frozen=True)
class Imputer:
    model: pg.Model
    people: People
    match: Match  # Of the sites on the shelf.
    typed: Shelf

    def evidence(self, block: slice) -> tuple[np.ndarray, np.ndarray]:
        """The alleles [haplotype, site in use] in the model's coding, and which of them are in an unknown order."""
        calls, held = self.typed.read(slice(None), block)[self.match.used], self._held(block).ravel()
        alleles = np.maximum(calls["alleles"], MISSING)
        alleles ^= self.match.swapped[self.match.used, None, None] & (alleles >= 0)
        unphased = lacks_phase(calls["alleles"], calls["phased"]).repeat(2, axis=1)
        return alleles.reshape(len(calls), -1).T[held], unphased.T[held]

    def posteriors(self, block: slice, known: np.ndarray) -> np.ndarray:
        """float32 [haplotype, site of the model], given the alleles [haplotype, site in use] that are not -1."""
        rows = np.full((len(known), len(self.model.sites)), MISSING, np.int8)
        rows[:, self.match.site[self.match.used]] = known
        found = self.model.posteriors(rows)
        for row in np.flatnonzero(np.isnan(found.sum(axis=1)))[:1]:
            name = self.people.names[block][np.nonzero(self._held(block))[0][row]]
            raise InputError(
                f"A haplotype of {name!r} has probability zero under the model, so nothing can be inferred from it. "
                "Train with a pseudocount above zero."
            )
        return found

    def into(self, imputed: Shelf, block: slice) -> list[list[float]]:
        """Shelve the block's calls, and return each site's sums of the posteriors and of their squares."""
        (alleles, unphased), sites, held = self.evidence(block), self.match.site[self.match.used], self._held(block)
        chances = self.posteriors(block, np.where(unphased, np.int8(MISSING), alleles)).clip(0, 1)
        chances[:, sites] = np.where(alleles >= 0, alleles, chances[:, sites])

        first, diploid = np.cumsum(held.sum(axis=1)) - held.sum(axis=1), held[:, 1]
        one, two = chances[first], chances[first + diploid] * diploid[:, None]
        calls = np.empty((len(self.model.sites), len(held)), IMPUTED)
        calls["alleles"][..., 0] = (one > 0.5).T
        calls["alleles"][..., 1] = np.where(diploid[:, None], two > 0.5, np.int8(ABSENT)).T
        calls["thousandths"] = np.rint(1000 * (one + two)).astype(np.uint16).T
        calls["phased"] = True
        calls["phased"][sites] = ~unphased[first].T
        imputed.write(block.start, calls)
        return [
            chances.sum(axis=0, dtype=float).tolist(),
            np.einsum("hs,hs->s", chances, chances, dtype=float).tolist(),
        ]

    def _held(self, block: slice) -> np.ndarray:
        """bool [person, 2]: the alleles that their calls have."""
        return np.arange(2) < self.people[block].ploidy[:, None]
