"""Who is in a cohort."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pccore import InputError

SUFFIXES = ("_A", "_B")  # They name a person's first and second haplotype.


@dataclass(frozen=True, eq=False)
class People:
    names: np.ndarray
    # bool [person, 2]: which of the two haplotypes are held. Where there is one, the calls are haploid.
    present: np.ndarray
    populations: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, chosen: slice | np.ndarray) -> People:
        labels = None if self.populations is None else self.populations[chosen]
        return People(self.names[chosen], self.present[chosen], labels)

    @property
    def ploidy(self) -> np.ndarray:
        return self.present.sum(axis=1)


def people_from(
    names: Iterable[str], ploidy: ArrayLike = 2, populations: ArrayLike | None = None, place: object = "The cohort"
) -> People:
    """`ploidy` is 1 or 2, for everybody or for each."""
    samples, ploidy = _texts(names), np.asarray(ploidy)
    labels = None if populations is None else _texts(np.asarray(populations, dtype=object).ravel())
    if not len(samples):
        raise InputError(f"{place} has no samples, so there are no genotypes to model. Use a file with genotypes.")
    name, times = Counter(samples).most_common(1)[0]
    if times > 1:
        raise InputError(f"{place} has {times} samples named {name!r}. Give each its own name.")
    if ploidy.shape not in ((), samples.shape) or not np.isin(ploidy, (1, 2)).all():
        raise InputError(f"{place} needs a ploidy of 1 or 2, for all samples or for each of the {len(samples):,}.")
    if labels is not None and len(labels) != len(samples):
        raise InputError(f"{place} has {len(samples):,} samples and {len(labels):,} populations. Give one for each.")
    return People(samples, np.arange(2) < np.broadcast_to(ploidy, len(samples))[:, None], labels)


def some(names: Iterable[str], most: int = 3) -> str:
    """The first few of `names`, for a message."""
    listed = list(names)
    return ", ".join(map(repr, listed[:most])) + f" and {len(listed) - most:,} more" * (len(listed) > most)


def _texts(values: Iterable[object]) -> np.ndarray:
    return np.array([str(value) for value in values], dtype=object)
