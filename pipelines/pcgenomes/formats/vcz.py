"""Reading the records of any VCF Zarr store, whichever tool made it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pccore import InputError
from pcgenomes.formats.records import ABSENT, MANIFEST, POLYPLOID, Record, Records, Region, Source, within
from pcgenomes.formats.store import open_array, read_contigs, read_people, reading_zarr, require_whole

PART_CALLS = 2**26
PART_RECORDS = 2**14


class Vcz(Source):
    def __init__(self, path: Path) -> None:
        self.path = path
        with reading_zarr(path):
            if (path / MANIFEST).is_file():
                require_whole(path)
            elif not (path / "call_genotype").is_dir():
                raise InputError(
                    f"{path} is a folder, but not a VCF Zarr store with call_genotype. Name the VCF files."
                )
            self.people, self.contig_lengths = read_people(path), read_contigs(path)
            genotypes = open_array(path, "call_genotype")
            self.length, self.chunk = genotypes.shape[0], genotypes.chunks[0]
            if genotypes.shape[:-1] != (*open_array(path, "variant_position").shape, len(self.people)):
                raise ValueError("its calls do not match its sites and samples")
            # Zarr leaves out chunks that hold only the fill value. Without one, or with REF, it is likelier a loss.
            if not genotypes.fill_value and genotypes.nchunks_initialized != genotypes.nchunks:
                raise EOFError("call_genotype lacks some of its chunks")

    def parts(self, regions: Sequence[Region]) -> list[slice]:
        most = max(min(PART_CALLS // len(self.people), PART_RECORDS), 1)
        step = most // self.chunk * self.chunk or most
        return [slice(start, start + step) for start in range(0, self.length, step)]

    def read(self, part: slice, regions: Sequence[Region]) -> Iterator[Records]:
        with reading_zarr(self.path):
            records = self._records(part)
            kept = [row for row, record in enumerate(records) if within(regions, record.contig, record.position)]
            if not kept:
                return
            genotypes = open_array(self.path, "call_genotype")[part]
            phased = self._optional("call_genotype_phased", part, np.zeros(genotypes.shape[:2], bool)).astype(bool)
            sets = open_array(self.path, "call_PS")[part].astype(np.int32) if (self.path / "call_PS").is_dir() else None
        for start in range(0, len(kept), self.block):
            rows = kept[start : start + self.block]
            calls = _two_alleles(genotypes[rows]), phased[rows], None if sets is None else sets[rows]
            yield Records([records[row] for row in rows], *calls)

    def _records(self, part: slice) -> list[Record]:
        names = list(self.contig_lengths)
        contig, position, alleles = (
            open_array(self.path, f"variant_{name}")[part].tolist() for name in ("contig", "position", "allele")
        )
        ids = self._optional("variant_id", part, np.full(len(position), ".")).tolist()
        filters = self._optional("variant_filter", part, np.zeros((len(position), 1), bool))
        failed = filters[:, 1:].sum(axis=1)  # PASS is always first.
        return [
            Record(names[number], at, name or ".", [text for text in texts if text not in ("", ".")], not fails)
            for number, at, name, texts, fails in zip(contig, position, ids, alleles, failed, strict=True)
        ]

    def _optional(self, name: str, part: slice, otherwise: np.ndarray) -> np.ndarray:
        return open_array(self.path, name)[part] if (self.path / name).is_dir() else otherwise


def _two_alleles(genotypes: np.ndarray) -> np.ndarray:
    pairs = np.full((*genotypes.shape[:2], 2), ABSENT, np.int16)
    pairs[..., : genotypes.shape[2]] = genotypes[..., :2]
    if genotypes.shape[2] > 2:
        pairs[genotypes[..., 2] != ABSENT, 1] = POLYPLOID
    return pairs
