"""A block of sites as VCF lines or BCF records."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numba
import numpy as np

from pcgenomes.formats.genotype_text import BAR, COLON, DOT, SLASH, TAB, ZERO
from pcgenomes.formats.records import ABSENT
from pcgenomes.pieces import Calls
from pcgenomes.sites import Sites

NEWLINE = ord("\n")
INT8, INT32, FLOAT, CHAR = 1, 3, 5, 7  # BCF's types.
MISSING_FLOAT, END_OF_VECTOR = 0x7F800001, 0x81
KEYS = ["PASS", "GT", "DS"]  # BCF names filters and fields by their place in the header. The INFO fields follow.


@dataclass(frozen=True)
class Variants:
    sites: Sites
    calls: Calls
    dosages: np.ndarray | None = None  # float32 [site, sample]. NaN is missing.
    info: Mapping[str, np.ndarray] = field(default_factory=dict)  # A float or a flag for each site.

    def stated(self, site: int) -> Iterator[tuple[int, str, float | None]]:
        """The INFO fields of a site: key in BCF, name, and value, which a flag lacks."""
        for key, (name, values) in enumerate(self.info.items(), len(KEYS)):
            if values.dtype == bool:
                if values[site]:
                    yield key, name, None
            elif not np.isnan(values[site]):
                yield key, name, float(values[site])


def vcf_lines(block: Variants) -> Iterator[bytes]:
    sites, genotypes, phased = block.sites, *map(np.ascontiguousarray, block.calls[:2])
    dosages = np.empty((len(sites), 0), np.float32) if block.dosages is None else block.dosages
    keys, text = "GT" if block.dosages is None else "GT:DS", np.empty(10 * phased.shape[1], np.uint8)
    rows = zip(sites.contig, sites.position.tolist(), sites.id, sites.ref, sites.alt, strict=True)
    for site, (contig, position, name, ref, alt) in enumerate(rows):
        info = ";".join(key if value is None else f"{key}={value:.4g}" for _, key, value in block.stated(site))
        length = _format_calls(genotypes[site], phased[site], dosages[site], text)
        yield f"{contig}\t{position}\t{name}\t{ref}\t{alt}\t.\t.\t{info or '.'}\t{keys}\t".encode() + text[:length].data


@numba.njit(cache=True, nogil=True)
def _format_calls(genotypes: np.ndarray, phased: np.ndarray, dosages: np.ndarray, text: np.ndarray) -> int:
    at = 0
    for sample in range(len(phased)):
        first, second = genotypes[sample, 0], genotypes[sample, 1]
        text[at] = ZERO + first if first >= 0 else DOT
        text[at + 1] = BAR if phased[sample] else SLASH
        text[at + 2] = ZERO + second if second >= 0 else DOT
        at += 1 if second == ABSENT else 3
        if len(dosages):
            text[at], text[at + 1] = COLON, DOT
            at += 2
            if not np.isnan(dosages[sample]):
                rest, unit = int(dosages[sample] * 1000 + 0.5), 100
                text[at - 1], text[at], rest = ZERO + rest // 1000, DOT, rest % 1000
                at += rest > 0
                while rest:
                    text[at], rest, unit = ZERO + rest // unit, rest % unit, unit // 10
                    at += 1
        text[at] = TAB
        at += 1
    text[at - 1] = NEWLINE
    return at


def bcf_records(block: Variants, contigs: Mapping[str, int]) -> Iterator[bytes]:
    """As in section 6.3 of the VCF 4.3 specification."""
    sites, (genotypes, phased, _) = block.sites, block.calls
    rows = zip(sites.contig, sites.position.tolist(), sites.id, sites.ref, sites.alt, strict=True)
    for site, (contig, position, name, ref, alt) in enumerate(rows):
        calls = [_key(KEYS.index("GT")) + _typed(INT8, 2) + _bcf_calls(genotypes[site], phased[site]).tobytes()]
        if block.dosages is not None:
            dosages = np.round(block.dosages[site], 3).astype("<f4")
            dosages.view("<u4")[np.isnan(dosages)] = MISSING_FLOAT
            calls.append(_key(KEYS.index("DS")) + _typed(FLOAT, 1) + dosages.tobytes())
        info = [
            _key(key) + (b"\0" if value is None else _typed(FLOAT, 1) + struct.pack("<f", value))
            for key, _, value in block.stated(site)
        ]
        counts = len(info), 2, len(calls) << 24 | phased.shape[1]
        fixed = struct.pack("<iiiIHHI", contigs[contig], position - 1, len(ref), MISSING_FLOAT, *counts)
        shared = b"".join([fixed, _text("" if name == "." else name), _text(ref), _text(alt), b"\0", *info])
        yield b"".join([struct.pack("<II", len(shared), sum(map(len, calls))), shared, *calls])


@numba.njit(cache=True, nogil=True)
def _bcf_calls(genotypes: np.ndarray, phased: np.ndarray) -> np.ndarray:
    coded = np.empty((len(phased), 2), np.uint8)
    for sample in range(len(phased)):
        first, second = genotypes[sample, 0], genotypes[sample, 1]
        coded[sample, 0] = max(first + 1, 0) << 1
        coded[sample, 1] = END_OF_VECTOR if second == ABSENT else (second + 1) << 1 | phased[sample]
    return coded


def _typed(kind: int, count: int) -> bytes:
    return bytes([count << 4 | kind]) if count < 15 else struct.pack("<BBi", 0xF0 | kind, 0x10 | INT32, count)


def _key(number: int) -> bytes:
    return _typed(INT8, 1) + struct.pack("b", number)


def _text(text: str) -> bytes:
    return _typed(CHAR, len(text.encode())) + text.encode()
