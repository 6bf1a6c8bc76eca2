"""Which of the model's sites each of a target's is, and whether the two can be of one build."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from pccore import InputError
from pcgenomes.people import some
from pcgenomes.sites import Sites, plain_contig

COMPLEMENT = {"A": "T", "C": "G", "G": "C", "T": "A"}
# By chance, about half of the SNPs that share a position fit, as written or after a swap or a flip.
MOST_CONFLICTS, FEW_CONFLICTS = 0.2, 2

Place = tuple[str, int]


class Fate(IntEnum):
    """What becomes of a target's site. The first four are used."""

    MATCHED = 0
    SWAPPED = 1
    FLIPPED = 2
    FLIPPED_AND_SWAPPED = 3
    UNKNOWN_STRAND = 4
    OTHER_ALLELES = 5
    NOT_IN_MODEL = 6


@dataclass(frozen=True)
class Match:
    """For each of the target's sites."""

    fate: np.ndarray
    site: np.ndarray  # Its index in the model, where it has one.
    palindromic: np.ndarray  # A/T or C/G, whose letters cannot tell a swap from a flip. These start as never flipped.

    @property
    def used(self) -> np.ndarray:
        return self.fate < Fate.UNKNOWN_STRAND

    @property
    def swapped(self) -> np.ndarray:
        """Where the target's allele 0 is the model's 1."""
        return np.isin(self.fate, (Fate.SWAPPED, Fate.FLIPPED_AND_SWAPPED))

    @property
    def flipped(self) -> np.ndarray:
        return np.isin(self.fate, (Fate.FLIPPED, Fate.FLIPPED_AND_SWAPPED))


def match_sites(model: Sites, target: Sites, name: str, min_overlap: float) -> Match:
    """Raises InputError, naming the likely cause, if too few sites fit."""
    _require_comparable(model, target, name)
    places, at = _places(target), defaultdict(list)
    for site, place in enumerate(_places(model)):
        at[place].append(site)
    shared = [row for row, place in enumerate(places) if place in at]
    crowd = Counter(places[row] for row in shared)
    match = Match(np.full(len(target), Fate.NOT_IN_MODEL), np.full(len(target), -1), np.zeros(len(target), bool))
    for row in shared:
        ref, alt = target.ref[row], target.alt[row]
        known = {(model.ref[site], model.alt[site]): site for site in at[places[row]]}
        # Allele 0 of a split record stands for several alleles, and a swapped indel is another variant.
        readings = _readings(ref, alt) if crowd[places[row]] == 1 else [(ref, alt)]
        found = ((fate, known[alleles]) for fate, alleles in enumerate(readings) if alleles in known)
        match.fate[row], match.site[row] = next(found, (Fate.OTHER_ALLELES, -1))
        match.palindromic[row] = len(readings) > 1 and COMPLEMENT[ref] == alt

    fitting = {places[row] for row in np.flatnonzero(match.used)}
    conflicts = list({places[row]: row for row in shared if places[row] not in fitting}.values())
    if len(conflicts) > max(MOST_CONFLICTS * len(crowd), FEW_CONFLICTS):
        row = conflicts[0]
        raise InputError(
            f"{name} has other alleles than the model at {len(conflicts):,} of the {len(crowd):,} positions that they "
            f"share, first {target.label(row)} against {model.label(at[places[row]][0])}. {_diagnosis(model, target)}"
        )
    _require_overlap(model, target, int(match.used.sum()), name, min_overlap)
    return match


def _readings(ref: str, alt: str) -> list[tuple[str, str]]:
    """What the alleles may be in the model, in the order of `Fate`."""
    if ref not in COMPLEMENT or alt not in COMPLEMENT:
        return [(ref, alt)]
    return [(ref, alt), (alt, ref), (COMPLEMENT[ref], COMPLEMENT[alt]), (COMPLEMENT[alt], COMPLEMENT[ref])]


def _places(sites: Sites) -> list[Place]:
    plain = {name: plain_contig(name) for name in sites.contigs}
    return list(zip(map(plain.__getitem__, sites.contig), sites.position.tolist(), strict=True))


def _spans(sites: Sites) -> dict[str, np.ndarray]:
    """Each contig's positions."""
    starts = np.flatnonzero(np.append(True, sites.contig[1:] != sites.contig[:-1]))
    return dict(zip(map(plain_contig, sites.contig[starts]), np.split(sites.position, starts[1:]), strict=True))


def _require_comparable(model: Sites, target: Sites, name: str) -> None:
    if not (model.known and target.known):
        if model.known or target.known or len(model) != len(target):
            raise InputError(
                f"{name if model.known else 'The model'} comes from a .hapt without a legend, so sites cannot be "
                "matched by position. Make its cohort with `pccore genomes prepare --legend`."
            )
    elif not set(map(plain_contig, model.contigs)) & set(map(plain_contig, target.contigs)):
        raise InputError(
            f"{name} has sites on {some(target.contigs)}, but the model is of {some(model.contigs)}. Give a target of "
            "the same chromosomes; if only the names differ, change them with `bcftools annotate --rename-chrs`."
        )


def _require_overlap(model: Sites, target: Sites, matched: int, name: str, least: float) -> None:
    """Of two lists of sites in one build, the sparser is mostly in the other, where their spans meet."""
    ours, theirs = _spans(model), _spans(target)
    contigs = [contig for contig in ours if contig in theirs]
    possible = sum(
        min(len(ours[c]), int(((ours[c][0] <= theirs[c]) & (theirs[c] <= ours[c][-1])).sum())) for c in contigs
    )
    if not possible:
        here, there = (f"{contigs[0]}:{span[contigs[0]][0]}-{span[contigs[0]][-1]}" for span in (ours, theirs))
        raise InputError(
            f"{name} has no site within the model's {here}; its sites span {there}. It is of another region, or "
            f"another genome build{_sign_of_build(model, target)}. Give a target of the model's region and build."
        )
    if not matched or matched < least * possible:
        raise InputError(
            f"Only {matched:,} sites of {name} are in the model, of {possible:,} that could be. "
            f"{_diagnosis(model, target)}" + " If the builds are the same, lower --min-overlap." * bool(matched)
        )


def _diagnosis(model: Sites, target: Sites) -> str:
    ours = set(zip(_places(model), model.ref, model.alt, strict=True))
    theirs = list(zip(_places(target), target.ref, target.alt, strict=True))
    for shift in (1, -1):
        if 2 * sum(((c, p + shift), ref, alt) in ours for (c, p), ref, alt in theirs) > min(len(ours), len(theirs)):
            return f"The sites fit if the target's positions are moved by {shift:+}: VCF counts from 1. Correct them."
    return f"It is probably on another genome build{_sign_of_build(model, target)}. Lift it over to the model's."


def _sign_of_build(model: Sites, target: Sites) -> str:
    positions = {name: position for name, position in zip(model.id, model.position, strict=True) if name != "."}
    for name, position in zip(target.id, target.position, strict=True):
        if positions.get(name, position) != position:
            return f" ({name!r} is at {position}, and in the model at {positions[name]})"
    lengths = {plain_contig(name): length for name, length in model.contig_lengths.items() if length}
    for name, length in target.contig_lengths.items():
        if length and (other := lengths.get(plain_contig(name), length)) != length:
            return f" (its contig {name!r} is {length:,} bases long, and the model's {other:,})"
    return ""
