"""Where blocks of artificial genomes wait for one another, and how they become the output."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import pcgenomes as pg
from pcgenomes.people import People
from pcgenomes.pieces import Calls
from pcgenomes.shelf import Shelf
from pcgenomes.sites import Sites

BLOCK_PEOPLE = 1000  # A store's chunk. Changing it changes the genomes that a seed gives.
PEOPLE_IN_A_BYTE = 4


class InStore:
    """Workers write their chunks straight into the store that becomes the output."""

    def __init__(self, folder: Path, sites: Sites, people: People, attributes: Mapping[str, Any]) -> None:
        self.store = (
            pg.Store(folder) if folder.exists() else pg.create_store(folder, sites, people, attributes=attributes)
        )

    def write(self, first_person: int, haplotypes: np.ndarray) -> None:
        step = 8 * self.store.site_chunk
        for start in range(0, haplotypes.shape[1], step):
            self.store.write(first_person, haplotypes[:, start : start + step], start)

    def finish(self, path: Path, people: People) -> None:
        from pcgenomes.formats.store import open_array, require_whole

        if people.populations is not None:
            open_array(self.store.path, "sample_population")[:] = people.populations
        for file in self.store.path.glob("*/*"):
            if file.suffix == ".partial":  # A chunk that Zarr was writing at a kill.
                file.unlink()
            else:
                # Publishing waits for the disk, and an interruption then loses the store. So wait here instead.
                with file.open("rb") as chunk:
                    os.fsync(chunk.fileno())
        require_whole(self.store.path)
        self.store.path.rename(path)


@dataclass(frozen=True)
class InBits:
    """One bit an allele. It is a piece of a cohort, so `export` can read it by site or by person."""

    shelf: Shelf
    people: int

    @classmethod
    def at(cls, folder: Path, sites: int, people: int) -> InBits:
        columns = -(-people // PEOPLE_IN_A_BYTE)
        return cls(Shelf(folder, (sites, columns), BLOCK_PEOPLE // PEOPLE_IN_A_BYTE, np.dtype(np.uint8)), people)

    def __len__(self) -> int:
        return self.shelf.shape[0]

    def write(self, first_person: int, haplotypes: np.ndarray) -> None:
        self.shelf.write(first_person // PEOPLE_IN_A_BYTE, np.packbits(haplotypes, axis=0).T)

    def read(self, sites: slice, people: slice) -> Calls:
        wanted = range(self.people)[people]
        first, skipped = divmod(wanted.start, PEOPLE_IN_A_BYTE)
        bits = np.unpackbits(self.shelf.read(sites, slice(first, -(-wanted.stop // PEOPLE_IN_A_BYTE))), axis=1)
        genotypes = bits.view(np.int8).reshape(len(bits), -1, 2)[:, skipped : skipped + len(wanted)]
        return Calls(genotypes, np.ones(genotypes.shape[:2], bool))
