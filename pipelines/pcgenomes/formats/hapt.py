"""Reading `.hapt`: a line for each haplotype, with a kind, a name and its alleles. A legend describes the sites."""

from __future__ import annotations

import re
import zipfile
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pccore import InputError
from pcgenomes.formats import bgzf
from pcgenomes.formats.records import ABSENT, LAST_POSITION, MISSING, Record, Records, Region, Source, reading, within
from pcgenomes.formats.tables import read_rows
from pcgenomes.people import SUFFIXES, people_from
from pcgenomes.sites import UNKNOWN

ALLELES = {b"0", b"1", b"?", b"."}
LEGEND_COLUMNS = {
    "id": ("id", "rsid"),
    "position": ("position", "pos"),
    "a0": ("a0", "ref", "allele0"),
    "a1": ("a1", "alt", "allele1"),
}


class Hapt(Source):
    """The file is read whole, since it runs haplotype by haplotype. It is held at two bits an allele."""

    def __init__(self, path: Path, legend: Path | None = None) -> None:
        self.path, self.contig_lengths, self.width = path, {}, 0
        rows: dict[str, list[int]] = {}
        bits: list[np.ndarray] = []
        with reading(path, zipfile.BadZipFile, RuntimeError):
            for number, line in enumerate(_lines(path), 1):
                if line := line.removeprefix(BOM_UTF8).strip():
                    name, alleles = self._parse(line, number)
                    person, slot = (name[:-2], SUFFIXES.index(name[-2:])) if name[-2:] in SUFFIXES else (name, 0)
                    if rows.setdefault(person, [-1, -1])[slot] >= 0:
                        raise InputError(f"{path}, line {number}: {name!r} came before. Give each its own name.")
                    rows[person][slot] = len(bits)
                    bits.append(np.packbits([alleles == ord("1"), alleles >> 1 != ord("0") >> 1], axis=1))
        people, self.rows = people_from(rows, place=path), np.array(list(rows.values()))
        self.people, self.bits = replace(people, present=self.rows >= 0), np.stack(bits)
        self.rows[self.rows[:, 0] < 0] = self.rows[self.rows[:, 0] < 0, ::-1]
        legend = legend or legend_beside(path)
        self.records = read_legend(legend) if legend else _placeholders(self.width)
        if len(self.records) != self.width:
            raise InputError(
                f"{path} has {self.width:,} sites, but {legend} describes {len(self.records):,}. "
                "Name the right legend with --legend."
            )

    def read(self, part: None, regions: Sequence[Region]) -> Iterator[Records]:
        step = self.block // 8 * 8
        for start in range(0, self.width, step):
            records = self.records[start : start + step]
            kept = [row for row, record in enumerate(records) if within(regions, record.contig, record.position)]
            if kept:
                packed = np.ascontiguousarray(self.bits[:, :, start // 8 : (start + step) // 8].transpose(1, 2, 0))
                alt, missing = np.unpackbits(packed.take(self.rows, axis=2), axis=1)[:, kept]
                genotypes = np.ascontiguousarray(np.where(missing, np.int16(MISSING), alt))
                genotypes[:, self.rows < 0] = ABSENT
                yield Records([records[row] for row in kept], genotypes, np.ones(genotypes.shape[:2], bool))

    def _parse(self, line: bytes, number: int) -> tuple[str, np.ndarray]:
        place = f"{self.path}, line {number}"
        fields = line.split(None, 2)
        if len(fields) < 3 or set(fields[:2]) <= ALLELES:
            raise InputError(f"{place} is not a haplotype. Write a kind, a name and the alleles, like: Real P1_A 0 1 0")
        text = fields[2][::2]
        if text.translate(None, b"01?.") or fields[2][1::2].translate(None, b" \t"):
            tokens = fields[2].split()
            for site, token in enumerate(tokens, 1):
                if token not in ALLELES:
                    found = token[:20].decode(errors="replace")
                    raise InputError(f"{place}, site {site} is {found!r}. Write 0 or 1, or ? if it is missing.")
            text = b"".join(tokens)
        self.width = self.width or len(text)
        if len(text) != self.width:
            raise InputError(
                f"{place} has {len(text):,} alleles, but the first has {self.width:,}. "
                "If the file was cut short, fetch it again; or else repair the line."
            )
        return fields[1].decode(), np.frombuffer(text, np.uint8)


def legend_beside(path: Path) -> Path | None:
    """x.legend describes x.hapt. It also describes x_real.hapt, as in the published sets of artificial genomes."""
    stem = re.sub(r"\.hapt(\.\w+)?$", "", path.name, flags=re.IGNORECASE)
    ends = [len(stem), *(at for at in reversed(range(1, len(stem))) if stem[at] == "_")]
    names = (path.with_name(stem[:end] + suffix) for end in ends for suffix in (".legend", ".legend.gz"))
    return next(filter(Path.is_file, names), None)


def read_legend(path: Path) -> list[Record]:
    """IMPUTE's legend. The chromosome is in a column of its own, or else starts the id, as in 1:1243896_C_T."""
    (_, header), *rows = read_rows(path)
    header = [name.lower().lstrip("#") for name in header]
    wanted = [next((name for name in names if name in header), None) for names in LEGEND_COLUMNS.values()]
    if None in wanted:
        raise InputError(f"{path} does not start with a legend's header. Name the columns {' '.join(LEGEND_COLUMNS)}.")
    records = []
    for number, cells in rows:
        row = dict(zip(header, cells, strict=False))
        name, position, ref, alt = (row.get(column or "", "") for column in wanted)
        if len(cells) != len(header) or not re.fullmatch("[0-9]{1,10}", position) or int(position) > LAST_POSITION:
            raise InputError(f"{path}, line {number} needs {len(header)} values, with a whole position. Repair it.")
        from_id = re.match(r"(?!rs\d)([^:]+):(\d+)", name)
        contig = row.get("chrom") or row.get("chr") or (from_id and from_id[2] == position and from_id[1])
        if not contig:
            raise InputError(f"{path}, line {number}: the id {name!r} names no chromosome. Add a column named chrom.")
        records.append(Record(contig, int(position), name, [ref, alt]))
    return records


def _placeholders(count: int) -> list[Record]:
    return [Record(UNKNOWN, site + 1, ".", ("A", "C")) for site in range(count)]


def _lines(path: Path) -> Iterator[bytes]:
    if path.suffix.lower() != ".zip":
        yield from bgzf.lines(path, bgzf.Span())
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files. Unpack it, and name the .hapt file.")
        with archive.open(names[0]) as file:
            yield from file
