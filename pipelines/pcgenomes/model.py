"""A trained model: circuits, and the sites and populations that they are about."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

import pccore as pc
from pccore import InputError
from pcgenomes.cohort import checked_haplotypes
from pcgenomes.people import some
from pcgenomes.sites import Sites


class Window(NamedTuple):
    """A circuit over the sites from `start` up to `stop`. With populations, its root has an edge for each, in order."""

    start: int
    stop: int
    circuit: pc.Circuit

    def within(self, population: int) -> pc.Circuit:
        """Population -1 is everybody."""
        if population < 0:
            return self.circuit
        parameters, root = self.circuit.parameters.clone(), self.circuit.root.span
        parameters[root] = torch.arange(root.stop - root.start) == population
        return self.circuit.with_parameters(parameters)


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Haplotypes are [haplotype, site] with 0 for REF, 1 for ALT and -1 for missing. Windows are independent."""

    name: str
    sites: Sites
    windows: tuple[Window, ...]
    populations: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Model {self.name}: {len(self.sites):,} sites, {len(self.populations)} populations>"

    @property
    def fingerprint(self) -> str:
        """Of its sites, populations and circuits."""
        digest = hashlib.sha256(repr([self.populations, *map(self.sites.label, range(len(self.sites)))]).encode())
        for window in self.windows:
            digest.update(window.circuit.structure.fingerprint.encode())
            digest.update(window.circuit.parameters.numpy(force=True).data)
        return digest.hexdigest()[:16]

    @cached_property
    def frequencies(self) -> np.ndarray:
        """Of each site's ALT allele."""
        return self.posteriors(np.full((1, len(self.sites)), -1))[0]

    def log_prob(self, haplotypes: ArrayLike) -> np.ndarray:
        return np.sum([pc.log_prob(circuit, rows).numpy(force=True) for circuit, rows in self._parts(haplotypes)], 0)

    def posteriors(self, haplotypes: ArrayLike) -> np.ndarray:
        """float32 [haplotype, site] The probability of ALT, given the haplotype's other alleles where it is missing."""
        found = [pc.posteriors(circuit, rows)[..., 1].numpy(force=True) for circuit, rows in self._parts(haplotypes)]
        return np.concatenate(found, axis=1, dtype=np.float32)

    def sample(
        self, people: int, *, seed: int, population: str | None = None, given: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """int8 [2 * people, site], and each person's place in `populations`, or -1 if there are none.

        Every haplotype has the alleles of `given` [site] that are not -1. A person's two are of one population.
        """
        random = np.random.default_rng(seed)
        known = None if given is None else self._checked(np.asarray(given)[None])
        labels = self._labels(people, population, known, random)
        out = np.empty((2 * people, len(self.sites)), np.int8)
        for label in np.unique(labels).tolist():
            rows = np.flatnonzero(labels.repeat(2) == label)
            for window in self.windows:
                sites, done = slice(window.start, window.stop), 0
                evidence = None if known is None else known[:, sites]
                draws = int(random.integers(2**63))
                for batch in pc.sample_batches(window.within(label), len(rows), evidence=evidence, seed=draws):
                    out[rows[done : (done := done + len(batch))], sites] = batch.numpy(force=True)
        return out, labels

    def _labels(
        self, people: int, population: str | None, known: np.ndarray | None, random: np.random.Generator
    ) -> np.ndarray:
        if population is not None:
            if population not in self.populations:
                advice = f"Use one of {some(self.populations, 30)}." if self.populations else "Train with labels."
                raise InputError(f"The model has no population {population!r}. {advice}")
            return np.full(people, self.populations.index(population))
        if not self.populations:
            return np.full(people, -1)
        odds = self.windows[0].circuit.root.weights[0].double().log().numpy(force=True)
        for label in range(len(odds)) if known is not None else ():
            scores = (pc.log_prob(w.within(label), known[:, w.start : w.stop]) for w in self.windows)  # type: ignore[index]
            odds[label] += 2 * float(sum(scores))
        if odds.max() == -np.inf:
            raise InputError("The given alleles have probability zero under the model. Give fewer.")
        shares = np.exp(odds - odds.max())
        return random.choice(len(shares), people, p=shares / shares.sum())

    def _parts(self, haplotypes: ArrayLike) -> Iterator[tuple[pc.Circuit, np.ndarray]]:
        rows = self._checked(haplotypes)
        return ((circuit, rows[:, start:stop]) for start, stop, circuit in self.windows)

    def _checked(self, haplotypes: ArrayLike) -> np.ndarray:
        rows = checked_haplotypes(haplotypes)
        if rows.shape[1] != len(self.sites):
            raise InputError(f"The haplotypes have {rows.shape[1]:,} sites. Give the model's {len(self.sites):,}.")
        return rows
