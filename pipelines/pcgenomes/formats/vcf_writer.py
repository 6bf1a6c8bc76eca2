"""Writing VCF, bgzipped VCF and BCF, with their indexes."""

from __future__ import annotations

import json
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import pccore as pc
from pcgenomes.formats import bgzf
from pcgenomes.formats.encoding import Variants, bcf_records, vcf_lines
from pcgenomes.formats.outputs import VCF_SUFFIXES, index_paths, output_suffix
from pcgenomes.formats.vcf import FIXED, htslib
from pcgenomes.sites import Sites

TABIX_POSITIONS = 2**29
BATCH_BYTES = 2**22


@dataclass(frozen=True)
class Encoder:
    """Turns sites into a stretch of a file. The stretches that several workers make can be joined."""

    suffix: str
    contigs: Mapping[str, int]

    @classmethod
    def of(cls, path: Path, sites: Sites) -> Encoder:
        return cls(output_suffix(path, VCF_SUFFIXES), {name: number for number, name in enumerate(sites.contigs)})

    def __call__(self, block: Variants) -> bytes:
        records = bcf_records(block, self.contigs) if self.suffix == ".bcf" else vcf_lines(block)
        return b"".join(map(self.packed, _batches(records)))

    def packed(self, data: bytes) -> bytes:
        return data if self.suffix == ".vcf" else bgzf.compress(data)


def header(
    encoder: Encoder,
    sites: Sites,
    samples: np.ndarray,
    attributes: Mapping[str, Any] | None,
    dosages: bool = False,
    info: Mapping[str, tuple[bool, str]] | None = None,
) -> bytes:
    """`info` tells whether each field is a flag, and describes it, in the order that the records have them."""
    require_plain(samples, "sample", r"[\t\r\n\0]|^$")
    require_plain(sites.contigs, "contig", r"""[\s\0,<>"'\\]|^#|^$""")
    require_plain([*sites.id, *sites.ref, *sites.alt], "site's ID or allele", r"[\t\r\n\0]|^$")
    lengths = {name: sites.contig_lengths.get(name) for name in encoder.contigs}
    lines = [
        "##fileformat=VCFv4.2",
        "##source=pccore",
        *[f"##pccore={json.dumps(dict(attributes or {}))}"] * bool(attributes),
        *(f"##contig=<ID={name}{f',length={length}' if length else ''}>" for name, length in lengths.items()),
        '##FILTER=<ID=PASS,Description="All filters passed">',
        '##FORMAT=<ID=GT,Number=1,Type=String,Description="Genotype">',
        *_field_lines(dosages, info or {}),
        "\t".join([*FIXED, *samples]),
    ]
    text = "\n".join([*lines, ""]).encode()
    if encoder.suffix == ".bcf":
        text = b"BCF\2\2" + struct.pack("<I", len(text) + 1) + text + b"\0"
    return encoder.packed(text)


def _field_lines(dosages: bool, info: Mapping[str, tuple[bool, str]]) -> Iterator[str]:
    """BCF's keys count these lines, so INFO always has that of DS before it."""
    if dosages or info:
        yield '##FORMAT=<ID=DS,Number=A,Type=Float,Description="Expected copies of the ALT allele">'
    for name, (flag, description) in info.items():
        kind = "Number=0,Type=Flag" if flag else "Number=1,Type=Float"
        yield f"##INFO=<ID={name},{kind},Description={json.dumps(description)}>"


def write_stretches(path: Path, sites: Sites, stretches: Iterable[bytes], overwrite: bool) -> None:
    """The header and the records of a file, then its index."""
    sites.require_sorted(path)
    indexes = index_paths(path)
    with ExitStack() as outputs:
        # An index is published after its file, since one that is older is not trusted.
        if indexes:
            end = (sites.position + np.fromiter(map(len, sites.ref), int)).max()
            index = indexes[-1] if end > TABIX_POSITIONS else indexes[0]
            new_index = outputs.enter_context(pc.atomic_path(index, overwrite))
        temporary = outputs.enter_context(pc.atomic_path(path, overwrite))
        with temporary.open("wb") as file:
            file.writelines(stretches)
            file.write(bgzf.END if indexes else b"")
        if indexes:
            with htslib() as pysam:
                pysam.tabix_index(str(temporary), preset="vcf", index=str(new_index), csi=index.suffix == ".csi")
            for stale in indexes:
                stale.unlink(missing_ok=True)


def require_plain(texts: Iterable[str], kind: str, forbidden: str) -> None:
    for text in filter(re.compile(forbidden).search, texts):
        raise pc.InputError(f"The {kind} {text!r} is empty or has a character that this format forbids. Rename it.")


def _batches(records: Iterable[bytes]) -> Iterator[bytes]:
    batch = bytearray()
    for record in records:
        batch += record
        if len(batch) >= BATCH_BYTES:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)
