"""The sites that a cohort or a model is about."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pccore import InputError

if TYPE_CHECKING:
    import pyarrow as pa

COLUMNS = {"contig": object, "position": np.int64, "ref": object, "alt": object, "id": object}
UNKNOWN = "unknown"  # The contig of sites that a file does not describe.


def plain_contig(name: str) -> str:
    """One spelling for the names that references give to the same chromosome."""
    plain = name.upper().removeprefix("CHR")
    return "MT" if plain == "M" else plain


@dataclass(frozen=True, eq=False)
class Sites:
    """Biallelic sites in file order. Allele 0 is REF, and positions count from 1."""

    contig: np.ndarray
    position: np.ndarray
    ref: np.ndarray
    alt: np.ndarray
    id: np.ndarray
    contig_lengths: dict[str, int | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, kind in COLUMNS.items():
            column = np.asarray(getattr(self, name), dtype=kind)
            if column.shape != (len(self.position),):
                raise InputError(f"There are {len(self.position)} positions, but {name} has shape {column.shape}.")
            object.__setattr__(self, name, column)

    @classmethod
    def placeholders(cls, count: int) -> Sites:
        contig, ref, alt, names = (np.full(count, text, dtype=object) for text in (UNKNOWN, "A", "C", "."))
        return cls(contig, np.arange(1, count + 1), ref, alt, names)

    @classmethod
    def join(cls, parts: Sequence[Sites], contig_lengths: dict[str, int | None]) -> Sites:
        columns = {name: np.concatenate([getattr(part, name) for part in parts]) for name in COLUMNS}
        return cls(**columns, contig_lengths=contig_lengths)

    @property
    def known(self) -> bool:
        """False for placeholders."""
        return not (len(self) and self.contig[0] == UNKNOWN)

    @property
    def contigs(self) -> list[str]:
        """Those that have a site, in order."""
        return list(dict.fromkeys(self.contig))

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, chosen: slice | np.ndarray) -> Sites:
        return Sites(**{name: getattr(self, name)[chosen] for name in COLUMNS}, contig_lengths=self.contig_lengths)

    def label(self, site: int) -> str:
        return f"{self.contig[site]}:{self.position[site]}:{self.ref[site]}:{self.alt[site]}"

    def find(self, other: Sites) -> np.ndarray:
        """For each of `other`'s sites, its index here or -1."""
        index = {key: site for site, key in enumerate(self._keys())}
        return np.fromiter((index.get(key, -1) for key in other._keys()), np.int64, len(other))

    def first_out_of_order(self) -> int | None:
        """Sites are in order if each contig's stand together, by position."""
        same = self.contig[1:] == self.contig[:-1]
        faults = np.flatnonzero(same & (np.diff(self.position) < 0))[:1].tolist()
        seen = set(self.contig[:1])
        for site in np.flatnonzero(~same).tolist():
            if self.contig[site + 1] in seen:
                faults.append(site)
            seen.add(self.contig[site + 1])
        return min(faults) + 1 if faults else None

    def require_sorted(self, place: object) -> None:
        if not len(self):
            raise InputError(f"There are no sites for {place}. Give at least one.")
        if site := self.first_out_of_order():
            raise InputError(
                f"{place}: site {self.label(site)} comes after {self.label(site - 1)}. Keep each chromosome together, "
                "by position: sort with `bcftools sort`, and list several files in order."
            )

    def repeats(self) -> np.ndarray:
        """Which of these sorted sites are the same as an earlier one."""
        shared = np.diff(self.position) == 0
        candidates = np.flatnonzero(np.append(shared, False) | np.append(False, shared))
        first: dict[tuple[str, int, str, str], int] = {}
        repeated = np.zeros(len(self), bool)
        for site, key in zip(candidates.tolist(), self[candidates]._keys(), strict=True):
            repeated[site] = first.setdefault(key, site) != site
        return repeated

    def to_arrow(self) -> pa.Table:
        import pyarrow as pa

        columns = {
            name: pa.array(getattr(self, name), pa.string() if kind is object else pa.int64())
            for name, kind in COLUMNS.items()
        }
        return pa.table(columns, metadata={"contig_lengths": json.dumps(self.contig_lengths)})

    @classmethod
    def from_arrow(cls, table: pa.Table) -> Sites:
        lengths = json.loads((table.schema.metadata or {}).get(b"contig_lengths", "{}"))
        return cls(**{name: table[name].to_pylist() for name in COLUMNS}, contig_lengths=lengths)

    def _keys(self) -> Iterator[tuple[str, int, str, str]]:
        plain = {name: plain_contig(name) for name in self.contigs}
        return zip(map(plain.__getitem__, self.contig), self.position.tolist(), self.ref, self.alt, strict=True)
