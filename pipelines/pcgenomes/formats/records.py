"""What every reader yields: a file's records as they are, before any is dropped or split."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from zlib_ng import zlib_ng

from pccore import InputError
from pcgenomes.people import People
from pcgenomes.sites import plain_contig

MISSING, ABSENT = -1, -2  # As in VCF Zarr: an allele that was not called, and the second of a haploid call.
POLYPLOID = -3  # Stands for the second allele of a call that has more than two.
MANIFEST = "_pccore.json"  # Marks a folder as pccore's own, which --force may replace.
LAST_POSITION = 2**31 - 1
BLOCK_CALLS, BLOCK_RECORDS = 2**21, 4096


class Region(NamedTuple):
    """Both ends are included. A record is in the region if its POS is."""

    contig: str
    first: int = 0
    last: int = LAST_POSITION

    def __str__(self) -> str:
        last = "" if self.last == LAST_POSITION else self.last
        return f"{self.contig}:{self.first}-{last}" if self.first or last else self.contig

    @classmethod
    def parse(cls, text: str) -> Region:
        match = re.fullmatch(r"([^\s:]+)(?::(\d+)(-(\d*))?)?", re.sub(r"(?<=\d)[,_](?=\d{3}\b)", "", text.strip()))
        if not match:
            raise InputError(f"Cannot read the region {text!r}. Write it like 15, 15:1000-2000 or 15:1000-.")
        contig, first, dash, last = match.groups()
        region = cls(plain_contig(contig), int(first or 0), int((last if dash else first) or LAST_POSITION))
        if region.first > region.last:
            raise InputError(f"The region {text!r} ends before it starts. Give the smaller position first.")
        return region._replace(last=min(region.last, LAST_POSITION))


def within(regions: Sequence[Region], contig: str, position: int) -> bool:
    """No regions means everywhere."""
    return not regions or any(r.first <= position <= r.last and r.contig == plain_contig(contig) for r in regions)


class Record(NamedTuple):
    contig: str
    position: int
    id: str
    alleles: Sequence[str]  # REF first.
    passed: bool = True  # No filter failed.
    typed: bool = True  # It has genotypes.


@dataclass(frozen=True)
class Records:
    records: list[Record]
    genotypes: np.ndarray  # int16 [record, sample, 2]: indices into the alleles, or one of the marks above.
    phased: np.ndarray  # bool [record, sample]
    phase_sets: np.ndarray | None = None  # int32 [record, sample]: FORMAT's PS, or -1.


class Source(ABC):
    """A file of genotypes, read in parts. It can be pickled, and so can its parts."""

    path: Path
    people: People  # A VCF's header does not tell ploidy: there, everybody has two haplotypes until the calls are read.
    contig_lengths: dict[str, int | None]

    def parts(self, regions: Sequence[Region]) -> list[Any]:
        """Shares of the work, in file order. They depend on the file alone, never on the number of workers."""
        return [None]

    @abstractmethod
    def read(self, part: Any, regions: Sequence[Region]) -> Iterator[Records]:
        """The records of one part that lie in the regions."""

    @property
    def block(self) -> int:
        """How many records to hold at a time."""
        return min(max(BLOCK_CALLS // len(self.people), 8), BLOCK_RECORDS)


@contextmanager
def reading(path: Path, *faults: type[Exception], where: Callable[[], str] = str) -> Iterator[None]:
    """Turn the errors of reading a damaged or absent file into a message."""
    damage: tuple[Any, ...] = (OSError, EOFError, zlib_ng.error, *faults)  # type: ignore[arg-type]  # zlib-ng's stub mistypes its error.
    try:
        yield
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} has text that is not UTF-8. Save it as UTF-8.") from error
    except damage as error:
        raise InputError(f"{path} is cut short or corrupt{where()} ({error}). Download or make it again.") from error
