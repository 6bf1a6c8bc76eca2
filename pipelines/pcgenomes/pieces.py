"""Runs of neighbouring sites, which hold a cohort's calls or know where they are."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np


class Calls(NamedTuple):
    genotypes: np.ndarray  # int8 [site, person, 2]: 0, 1, MISSING, or ABSENT for the second of a haploid call.
    phased: np.ndarray  # bool [site, person]: the order of the alleles holds along the whole contig.
    phase_sets: np.ndarray | None = None  # int32 [site, person]: the set that it holds in instead, or -1.

    def at(self, sites: slice | np.ndarray, people: slice) -> Calls:
        sets = None if self.phase_sets is None else self.phase_sets[sites, people]
        return Calls(self.genotypes[sites, people], self.phased[sites, people], sets)


class Piece(Protocol):
    def __len__(self) -> int: ...

    def read(self, sites: slice, people: slice) -> Calls: ...


@dataclass(frozen=True)
class Held:
    """Phased genotypes in memory."""

    genotypes: np.ndarray

    def __len__(self) -> int:
        return len(self.genotypes)

    def read(self, sites: slice, people: slice) -> Calls:
        genotypes = self.genotypes[sites, people]
        return Calls(genotypes, np.ones(genotypes.shape[:2], bool))


@dataclass(frozen=True)
class Packed:
    """Compressed calls, in memory or in a scratch file."""

    data: bytes | tuple[Path, int, int]  # In a file: its path, the offset and the length.
    shape: tuple[int, int]
    kept: np.ndarray  # The packed sites that are in use.

    @classmethod
    def of(cls, calls: Calls) -> Packed:
        from numcodecs import Blosc

        raw = np.concatenate([array.reshape(-1).view(np.uint8) for array in calls if array is not None])
        sites, people = calls.phased.shape
        return cls(Blosc("lz4", 5, Blosc.BITSHUFFLE).encode(raw), (sites, people), np.arange(sites))

    def spilled(self, path: Path) -> Packed:
        """Move the calls to the end of a file."""
        with path.open("ab") as file:
            return replace(self, data=(path, file.tell(), file.write(self._bytes())))

    def __len__(self) -> int:
        return len(self.kept)

    def read(self, sites: slice, people: slice) -> Calls:
        from numcodecs import Blosc

        raw, size = np.frombuffer(Blosc().decode(self._bytes()), np.int8), self.shape[0] * self.shape[1]
        genotypes, phased, sets = np.split(raw, [2 * size, 3 * size])
        calls = Calls(
            genotypes.reshape(*self.shape, 2),
            phased.view(bool).reshape(self.shape),
            sets.view(np.int32).reshape(self.shape) if len(sets) else None,
        )
        return calls.at(self.kept[sites], people)

    def _bytes(self) -> bytes:
        if isinstance(self.data, bytes):
            return self.data
        path, offset, length = self.data
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)


@dataclass(frozen=True)
class Stretch:
    """Some neighbouring sites of another piece."""

    piece: Piece
    sites: range

    def __len__(self) -> int:
        return len(self.sites)

    def read(self, sites: slice, people: slice) -> Calls:
        inner = self.sites[sites]
        return self.piece.read(slice(inner.start, inner.stop), people)
