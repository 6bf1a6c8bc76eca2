"""What artificial genomes are conditioned on: populations and alleles."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from pccore import InputError
from pcgenomes.formats.records import MISSING
from pcgenomes.formats.tables import read_rows
from pcgenomes.people import some
from pcgenomes.sites import Sites, plain_contig

Given = Mapping[str, str | int] | str | os.PathLike[str]
ALLELE = re.compile(r"[ACGTN]+|\d+|.*[|/].*", re.IGNORECASE)  # What a header's last cell is not.


def chosen_populations(known: Sequence[str], wanted: str | Sequence[str] | None) -> tuple[str, ...]:
    names = tuple(dict.fromkeys([wanted] if isinstance(wanted, str) else wanted or ()))
    if names and not known:
        raise InputError(
            "The model was trained without population labels. Leave out --population, or train on a cohort that "
            "was prepared with --panel."
        )
    if absent := [name for name in names if name not in known]:
        raise InputError(f"The model has no population {some(absent)}. Choose among {some(known, 30)}.")
    return names


def given_alleles(sites: Sites, given: Given | Sequence[Given] | None) -> np.ndarray:
    """int8 [site]: the allele that every haplotype must carry, or -1."""
    alleles = np.full(len(sites), MISSING, np.int8)
    sources = [given] if isinstance(given, Mapping | str | os.PathLike) else given or ()
    entries = [entry for source in sources for entry in _entries(source)]
    index = _index(sites) if entries else {}
    for place, name, allele in entries:
        found = index.get(name.upper()) or index.get(_plain(name))
        if not found:
            raise InputError(
                f"{place}: the model has no site {name!r}. Name one by its ID, by CHROM:POS, or like {sites.label(0)}, "
                "in the model's build. Only its allele may follow it."
            )
        values = _values(sites[np.array(found)], allele.upper(), f"{place}: {name!r}")
        if ((alleles[found] != MISSING) & (alleles[found] != values)).any():
            raise InputError(f"{place}: {name!r} was given another allele before. Keep one.")
        alleles[found] = values
    return alleles


def _entries(source: Given) -> Iterator[tuple[str, str, str]]:
    """Where each allele was given, its site's name, and the allele."""
    if isinstance(source, Mapping):
        yield from (("--given", str(name).strip(), str(allele).strip()) for name, allele in source.items())
        return
    filled = ((number, list(filter(None, cells))) for number, cells in read_rows(Path(source)))
    rows = [(number, cells) for number, cells in filled if cells and not cells[0].startswith("#")]
    if rows and len(rows[0][1]) > 1 and not ALLELE.fullmatch(rows[0][1][-1]) and not re.search(r"\d", str(rows[0][1])):
        del rows[0]
    if not rows:
        raise InputError(f"{source} gives no alleles. Add a line for each, like: 15:27379592 T")
    for number, cells in rows:
        *site, allele = cells[0].split("=") if len(cells) == 1 else cells
        if not site:
            raise InputError(f"{source}, line {number} needs a site and then an allele, like: 15:27379592 T")
        yield f"{source}, line {number}", ":".join(site), allele


def _index(sites: Sites) -> dict[str, list[int]]:
    """The sites that each name stands for. Those split from one record share an ID and a position."""
    index = defaultdict(list)
    for site in range(len(sites)):
        label = _plain(sites.label(site))
        for name in {*sites.id[site].upper().split(";"), label, label.rsplit(":", 2)[0]} - {"."}:
            index[name].append(site)
    return index


def _plain(name: str) -> str:
    contig, colon, rest = name.partition(":")
    return plain_contig(contig) + colon + rest.upper()


def _values(named: Sites, allele: str, subject: str) -> np.ndarray:
    """The alleles of the sites of one record, on a haplotype that has `allele`."""
    coded = allele in ("0", "1")
    if len(named) > 1 and (allele == "1" or len(set(zip(named.contig, named.position, named.ref, strict=True))) > 1):
        raise InputError(f"{subject} could be {some(map(named.label, range(len(named))))}. Name one of them in full.")
    if coded or allele == named.ref[0]:
        return np.full(len(named), allele == "1")
    if allele in named.alt:
        return named.alt == allele
    raise InputError(
        f"{subject} has the alleles {some([named.ref[0], *named.alt], 5)}, not {allele!r}. Give one allele, which "
        "every haplotype will carry: its bases on the forward strand, or 0 for REF and 1 for ALT."
    )
