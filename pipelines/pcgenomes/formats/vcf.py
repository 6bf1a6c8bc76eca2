"""Reading VCF and BCF. htslib decodes BCF and looks regions up; the lines that result are all parsed here."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import dropwhile, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pccore import InputError
from pcgenomes.formats import bgzf
from pcgenomes.formats.genotype_text import parse_calls, parse_phase_sets
from pcgenomes.formats.records import LAST_POSITION, MISSING, Record, Records, Region, Source, reading, within
from pcgenomes.people import people_from
from pcgenomes.sites import plain_contig

FIXED = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
WINDOW, LONGEST_CONTIG = 2**22, 2**28  # A region is shared out in windows; the last takes all that is left.


class Vcf(Source):
    index_suffixes: tuple[str, ...] = (".tbi", ".csi")

    def __init__(self, path: Path) -> None:
        self.path, self.contig_lengths = path, {}
        with reading(path):
            self._read_header(self._header())
            if bgzf.lacks_end(path):  # Fail now, not after the rest has been read, and at the last whole record.
                deque(self.read(self._spans()[-1], ()), maxlen=0)

    def parts(self, regions: Sequence[Region]) -> list[Any]:
        with reading(self.path):
            return self._fetches(regions) if regions and self._index() else self._spans()

    def read(self, part: bgzf.Span | Region, regions: Sequence[Region]) -> Iterator[Records]:
        if isinstance(part, Region):
            # The index also finds long records that start before the region, perhaps in another one.
            regions = [part._replace(contig=plain_contig(part.contig))]
        pending = self._records(self._lines(part), regions)
        while True:
            genotypes = np.empty((self.block, len(self.people), 2), np.int16)
            phased = np.empty(genotypes.shape[:2], bool)
            records: list[Record] = []
            sets = None
            for record, fields in islice(pending, self.block):
                if record.typed:
                    text = self._parse(record, fields[9], genotypes[len(records)], phased[len(records)])
                    if b"PS" in (keys := fields[8].split(b":")):
                        sets = np.full(phased.shape, MISSING, np.int32) if sets is None else sets
                        parse_phase_sets(text, keys.index(b"PS"), sets[len(records)])
                records.append(record)
            if not records:
                return
            used = slice(len(records))
            yield Records(records, genotypes[used], phased[used], None if sets is None else sets[used])

    def _header(self) -> Iterable[bytes]:
        return bgzf.lines(self.path, bgzf.Span())

    def _spans(self) -> list[Any]:
        return bgzf.spans(self.path)

    def _lines(self, part: bgzf.Span | Region) -> Iterator[bytes]:
        if isinstance(part, bgzf.Span):
            yield from dropwhile(_in_header, bgzf.lines(self.path, part))
            return
        with self._indexed() as file:
            for line in file.fetch(part.contig, max(part.first - 1, 0), part.last):
                yield f"{line}\n".encode()

    @contextmanager
    def _indexed(self) -> Iterator[Any]:
        with htslib() as pysam, pysam.TabixFile(str(self.path.absolute()), index=self._index(), encoding="utf-8") as f:
            yield f

    def _indexed_contigs(self) -> list[str]:
        with self._indexed() as file:
            return list(file.contigs)

    def _index(self) -> str | None:
        """One that is older than the file may describe other contents, and would lose records without a sign."""
        beside = (Path(f"{self.path.absolute()}{suffix}") for suffix in self.index_suffixes)
        return next((str(i) for i in beside if i.is_file() and i.stat().st_mtime >= self.path.stat().st_mtime), None)

    def _fetches(self, regions: Sequence[Region]) -> list[Region]:
        """The regions in file order, under the file's names, and merged where they overlap."""
        merged: list[Region] = []
        for contig in self._indexed_contigs():
            for _, first, last in sorted(region for region in regions if region.contig == plain_contig(contig)):
                if merged and merged[-1].contig == contig and first <= merged[-1].last:
                    merged[-1] = merged[-1]._replace(last=max(last, merged[-1].last))
                else:
                    merged.append(Region(contig, first, last))
        return [window for region in merged for window in self._windows(region)]

    def _windows(self, region: Region) -> list[Region]:
        end = min(region.last, self.contig_lengths.get(region.contig) or LONGEST_CONTIG, LONGEST_CONTIG)
        starts = [region.first, *range(region.first + WINDOW, end, WINDOW), region.last + 1]
        return [Region(region.contig, first, stop - 1) for first, stop in pairwise(starts)]

    def _read_header(self, lines: Iterable[bytes]) -> None:
        line = b""
        for line in (line.removeprefix(BOM_UTF8).rstrip() for line in lines):
            if name := re.match(rb"##contig=<(?:.*,)?ID=([^,>]+)", line):
                length = re.search(rb"[<,]length=(\d{1,18})[,>]", line)
                self.contig_lengths[name[1].decode()] = int(length[1]) if length else None
            if line and not line.startswith(b"##"):
                break
        if b"\r" in line:
            raise InputError(f"{self.path} ends its lines with a carriage return alone. Save it with Unix line breaks.")
        columns = line.decode().split("\t")
        if [name.upper() for name in columns[:9]] not in (FIXED, FIXED[:8]):
            raise InputError(
                f"{self.path} has {_quoted(line)} where a VCF has its header line: {', '.join(FIXED)} and the samples, "
                "separated by tabs. Repair that line."
            )
        if "" in columns:
            raise InputError(f"{self.path}: sample {columns.index('') - 8} of the header has no name. Name it.")
        self.people = people_from(columns[9:], place=self.path)

    def _records(self, lines: Iterator[bytes], regions: Sequence[Region]) -> Iterator[tuple[Record, list[bytes]]]:
        record = None

        def where() -> str:
            return f" after record {record.contig}:{record.position}" if record else ""

        with reading(self.path, ValueError, where=where):
            for line in lines:
                if not line.isspace():
                    fields = line.split(b"\t", 9)
                    record = self._record(fields)
                    if within(regions, record.contig, record.position):
                        yield record, fields

    def _record(self, fields: list[bytes]) -> Record:
        if len(fields) < 10 or not all(fields[:2]) or not all(fields[3:5]) or fields[0].startswith(b"#"):
            raise InputError(
                f"{self.path}: the line {_quoted(b' '.join(fields))} is not a record with all its columns, "
                "separated by tabs. If the file was cut short, fetch it again; or else repair the line."
            )
        contig, position, name, ref, alt, _, filters = (field.decode() for field in fields[:7])
        if not re.fullmatch(r"\+?[0-9]{1,10}", position) or int(position) > LAST_POSITION:
            raise InputError(
                f"{self.path}: a record on {contig} has the position {_quoted(fields[1])}. "
                f"Give a whole number from 0 to {LAST_POSITION:,}."
            )
        keys = fields[8].split(b":")
        if b"GT" in keys[1:]:
            raise InputError(f"{self.path}, record {contig}:{position}: GT is not first in FORMAT. Move it there.")
        alleles = [ref] if alt == "." else [ref, *alt.split(",")]
        return Record(contig, int(position), name or ".", alleles, filters.upper() in ("PASS", "."), keys[0] == b"GT")

    def _parse(self, record: Record, calls: bytes, genotypes: np.ndarray, phased: np.ndarray) -> np.ndarray:
        """Fill in a record's calls, and return the text that they were read from."""
        text = calls.rstrip() + b"\t"
        sample = parse_calls(codes := np.frombuffer(text, np.uint8), genotypes, phased)
        # Cutting "0|1" short leaves "0", which is a call too.
        cut = not calls.endswith(b"\n") and re.search(rb"(^|\t)[0-9.]+\t$", text[-64:])
        if sample < 0 and not cut:
            return codes
        place, columns = f"{self.path}, record {record.contig}:{record.position}", text.split(b"\t")[:-1]
        if len(columns) != len(phased):
            raise InputError(
                f"{place} has calls for {len(columns):,} samples, but the header names {len(phased):,}. "
                "If the file was cut short, fetch it again; or else repair the line."
            )
        if sample < 0:
            raise InputError(f"{place} has no line break, so it may be cut short. If it is whole, add one.")
        raise InputError(
            f"{place}: sample {self.people.names[sample]!r} has the genotype {_quoted(columns[sample])}. "
            "Write it like 0|1, or .|. if it is missing."
        )


class Bcf(Vcf):
    index_suffixes = (".csi",)

    def _header(self) -> Iterable[bytes]:
        with reading(self.path, ValueError), self._indexed() as file:
            return str(file.header).encode().split(b"\n")

    def _spans(self) -> list[Any]:
        return [bgzf.Span()]

    def _lines(self, part: bgzf.Span | Region) -> Iterator[bytes]:
        with self._indexed() as file:
            found = file.fetch(part.contig, max(part.first - 1, 0), part.last) if isinstance(part, Region) else file
            for record in found:
                yield str(record).encode()

    @contextmanager
    def _indexed(self) -> Iterator[Any]:
        with htslib() as pysam, pysam.VariantFile(str(self.path.absolute()), index_filename=self._index()) as file:
            yield file

    def _indexed_contigs(self) -> list[str]:
        with self._indexed() as file:
            return list(file.index)


@contextmanager
def htslib() -> Iterator[Any]:
    """pysam, kept from printing on its own account."""
    import pysam

    verbosity = pysam.set_verbosity(0)
    try:
        yield pysam
    finally:
        pysam.set_verbosity(verbosity)


def _in_header(line: bytes) -> bool:
    return line.isspace() or line.removeprefix(BOM_UTF8).startswith(b"#")


def _quoted(text: bytes) -> str:
    return repr(text[:40].decode(errors="replace").rstrip("\r\n") + "..." * (len(text) > 40))
