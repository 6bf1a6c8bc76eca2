"""Writing a cohort in any format, a stretch at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

import pccore as pc
from pcgenomes.cohort import Cohort, open_cohort
from pcgenomes.formats import bgzf, outputs
from pcgenomes.formats.encoding import Variants
from pcgenomes.formats.store import site_chunk, write_store
from pcgenomes.formats.vcf_writer import Encoder, header, require_plain, write_stretches
from pcgenomes.parallel import Mapper, Progress, mapping

STRETCH_CALLS = 2**26


def export(
    cohort: Cohort | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    workers: int | pc.Workers | None = None,
    attributes: Mapping[str, Any] | None = None,
    kind: str = "Sample",
    progress: Progress | None = None,
) -> None:
    """Write .vcf, .vcf.gz or .bcf with an index, .vcz or .zarr, or .hapt with a legend.

    `attributes` go in a VCF's header or a store's attributes, and `kind` in the first column of a .hapt.
    """
    path, suffix = Path(path), outputs.output_suffix(path)
    outputs.require_output(path, overwrite)
    cohort = open_cohort(cohort)
    with mapping(workers, progress) as mapper:
        if suffix in outputs.STORE_SUFFIXES:
            with pc.atomic_path(path, overwrite) as temporary:
                write_store(cohort, temporary, mapper, attributes)
        elif suffix in outputs.HAPT_SUFFIXES:
            _write_hapt(cohort, path, kind, mapper, overwrite)
        else:
            encoder = Encoder.of(path, cohort.sites)
            chunk = site_chunk(len(cohort.people))
            step = ceil(chunk / ceil(chunk * len(cohort.people) / STRETCH_CALLS))  # An equal share of a chunk.
            records = mapper(partial(_encode, encoder), (stretch for _, stretch in cohort.stretches(step)))
            start = header(encoder, cohort.sites, cohort.samples, attributes)
            write_stretches(path, cohort.sites, chain([start], records), overwrite)


def _encode(encoder: Encoder, stretch: Cohort) -> bytes:
    return encoder(Variants(stretch.sites, stretch.calls()))


def _write_hapt(cohort: Cohort, path: Path, kind: str, mapper: Mapper, overwrite: bool) -> None:
    sites, zipped = cohort.sites, path.suffix.lower() == ".gz"
    require_plain([kind, *cohort.samples], "kind or sample", r"\s|^$")
    require_plain([*sites.id, *sites.contigs], "site's ID or contig", r'[\s"]|^$')
    step = max(STRETCH_CALLS // len(sites), 1)
    blocks = [slice(start, start + step) for start in range(0, len(cohort), step)]
    with pc.atomic_path(path, overwrite) as temporary, pc.atomic_path(outputs.legend_path(path), overwrite) as legend:
        with temporary.open("wb") as file:
            file.writelines(mapper(partial(_hapt_lines, cohort, kind, zipped), blocks))
            file.write(bgzf.END * zipped)
        rows = zip(sites.id, sites.position, sites.ref, sites.alt, sites.contig, strict=True)
        legend.write_text(
            "".join(["id position a0 a1 chrom\n", *(" ".join(map(str, row)) + "\n" for row in rows)]), "utf-8"
        )


def _hapt_lines(cohort: Cohort, kind: str, zipped: bool, rows: slice) -> bytes:
    def lines() -> Iterator[bytes]:
        for name, alleles in zip(cohort.haplotype_names(rows), cohort.haplotypes(rows), strict=True):
            yield f"{kind} {name}".encode() + spelled[alleles].tobytes() + b"\n"

    spelled = np.frombuffer(b" 0 1 ?", np.uint16)
    text = b"".join(lines())
    return bgzf.compress(text) if zipped else text
