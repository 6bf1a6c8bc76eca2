"""`impute`: from a model and a target to a file of genotypes and dosages."""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import pccore as pc
import pcgenomes as pg
from pcgenomes.formats import outputs
from pcgenomes.formats.encoding import Variants
from pcgenomes.formats.records import MANIFEST, MISSING
from pcgenomes.formats.vcf_writer import Encoder, header, write_stretches
from pcgenomes.imputation.blocks import CALL, IMPUTED, Imputer, shelve, stretch_length
from pcgenomes.imputation.matching import Fate, Match, match_sites
from pcgenomes.imputation.strands import settle_strands
from pcgenomes.parallel import Mapper, Progress, mapping
from pcgenomes.pieces import Calls
from pcgenomes.preparing.scanning import scan
from pcgenomes.shelf import Shelf

BLOCK_PEOPLE, BLOCK_CALLS, WRITE_CALLS = 256, 2**23, 2**22
STRAND_PEOPLE = 32
INFO = {  # Whether each is a flag, and its description.
    "AF": (False, "ALT frequency in the target: the mean posterior of its haplotypes"),
    "R2": (False, "Estimated squared correlation with the true alleles: variance of the posteriors / (AF (1 - AF))"),
    "TYPED": (True, "The target's calls were used"),
    "IMPUTED": (True, "No call of the target was used"),
    "SWAPPED": (True, "The target had REF and ALT exchanged"),
    "FLIPPED": (True, "The target had the other strand"),
}


@dataclass(frozen=True)
class Imputation:
    samples: int
    haplotypes: int
    variants: int  # The model's sites, which are all written: `typed` and `imputed` ones.
    typed: int
    imputed: int
    target_sites: dict[str, int]  # The target's sites, by fate.
    first_sites: dict[str, str]  # The first of each fate.
    dropped: dict[str, int]  # The target's records and alleles that gave no site, by reason.
    unphased_heterozygotes: int
    untyped_contigs: list[str]
    mean_r2: float | None  # Of the imputed sites.
    out: Path


def impute(
    model: pg.Model | str | os.PathLike[str],
    target: pg.Cohort | str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    min_overlap: float = 0.2,
    overwrite: bool = False,
    workers: int | pc.Workers | None = None,
    progress: Progress | None = None,
) -> Imputation:
    """Write every site of the model for each phased or haploid sample of `target`, as .vcf, .vcf.gz or .bcf.

    A target that shares less than `min_overlap` of the sites that it could is taken to be of another build.
    If it is stopped, the same call goes on from the people who were finished.
    """
    out = Path(out)
    _require_usable(target, out, min_overlap, overwrite)
    with ExitStack() as stack:
        work = stack.enter_context(pc.Unfinished(out.absolute(), overwrite, results=["calls"]))
        mapper = stack.enter_context(mapping(workers, progress))
        model = pg.load_model(model)
        out.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix=".partial-", dir=out.absolute().parent)))
        cohort = _open_target(target, scratch, mapper)
        match = match_sites(model.sites, cohort.sites, cohort.name, min_overlap)
        imputer = _with_strands(_shelved(model, cohort, match, scratch))
        match.fate[match.used] = imputer.match.fate

        stack.enter_context(work.claim({"model": model.fingerprint, "target": _checksum(imputer)}))
        shape = len(model.sites), len(cohort.people)
        imputed = Shelf(work.path / "calls", shape, imputer.typed.width, IMPUTED)
        blocks = mapper(partial(imputer.into, imputed), imputed.blocks, done=work.checkpoints)
        sums = sum(map(np.array, blocks), np.zeros((2, len(model.sites))))
        info = _info(sums / len(cohort), match)

        encoder, step = Encoder.of(out, model.sites), stretch_length(len(cohort.people), WRITE_CALLS)
        stretches = (slice(start, start + step) for start in range(0, len(model.sites), step))
        records = mapper(partial(_encode, encoder, model.sites, info, imputed), stretches)
        start = header(encoder, model.sites, cohort.samples, None, True, INFO)
        write_stretches(out, model.sites, chain([start], records), overwrite)
    return _summary(model.sites, cohort, match, info, out)


def _require_usable(target: object, out: Path, min_overlap: float, overwrite: bool) -> None:
    outputs.output_suffix(out, outputs.VCF_SUFFIXES)
    if isinstance(target, str | os.PathLike) and Path(target).resolve() == out.resolve():
        raise pc.InputError(f"{out} is the target, whose calls would be lost. Choose another name.")
    outputs.require_output(out, overwrite)
    if not 0 <= min_overlap <= 1:
        raise pc.InputError(f"--min-overlap is {min_overlap}. Give a share from 0 to 1.")


def _open_target(target: pg.Cohort | str | os.PathLike[str], scratch: Path, mapper: Mapper) -> pg.Cohort:
    if isinstance(target, pg.Cohort) or (Path(target) / MANIFEST).is_file():
        cohort = pg.open_cohort(target)
    else:
        (cohort,) = scan([Path(target)], pg.Selection(), pg.Filters(), mapper=mapper, scratch=scratch)
    if cohort.obstacle:
        raise pc.InputError(cohort.obstacle)
    cohort.sites.require_sorted(cohort.name)
    return cohort


def _shelved(model: pg.Model, target: pg.Cohort, match: Match, scratch: Path) -> Imputer:
    used, width = match.used, min(max(BLOCK_CALLS // len(model.sites), STRAND_PEOPLE), BLOCK_PEOPLE)
    typed = Shelf(scratch / "typed", (int(used.sum()), len(target.people)), width, CALL)
    shelve(target, used, typed)
    return Imputer(model, target.people, Match(match.fate[used], match.site[used], match.palindromic[used]), typed)


def _with_strands(imputer: Imputer) -> Imputer:
    match, block = imputer.match, slice(0, STRAND_PEOPLE)
    if not match.palindromic.any():
        return imputer
    alleles, unphased = imputer.evidence(block)
    alleles[unphased] = MISSING
    predicted = imputer.posteriors(block, np.where(match.palindromic, np.int8(MISSING), alleles))
    match = settle_strands(match, alleles[:, match.palindromic], predicted[:, match.site[match.palindromic]])
    if not match.used.any():
        raise pc.InputError(
            "The target shares only A/T and C/G sites with the model, and their strand cannot be told. "
            "Put it on the forward strand with `bcftools +fixref`, or give more sites."
        )
    return replace(imputer, match=match)


def _checksum(imputer: Imputer) -> str:
    """Of all that the imputed calls depend on, but the model."""
    value, match, typed = 0, imputer.match, imputer.typed
    calls = (typed.read(slice(None), block) for block in typed.blocks)
    for array in chain([match.fate, match.site, imputer.people.ploidy], calls):
        value = zlib.crc32(array.tobytes(), value)
    return f"checksum {value:08x}"


def _info(moments: np.ndarray, match: Match) -> dict[str, np.ndarray]:
    mean, square = moments
    spread = mean * (1 - mean)
    r2 = np.divide(square - mean**2, spread, out=np.zeros_like(mean), where=spread > 0).clip(0, 1)
    typed, swapped, flipped = (
        np.isin(np.arange(len(mean)), match.site[which]) for which in (match.used, match.swapped, match.flipped)
    )
    return dict(zip(INFO, (mean, r2.round(4), typed, ~typed, swapped, flipped), strict=True))


def _encode(encoder: Encoder, sites: pg.Sites, info: Mapping[str, np.ndarray], imputed: Shelf, part: slice) -> bytes:
    calls, stated = imputed.read(part, slice(None)), {name: values[part] for name, values in info.items()}
    dosages = calls["thousandths"] / np.float32(1000)
    return encoder(Variants(sites[part], Calls(calls["alleles"], calls["phased"]), dosages, stated))


def _summary(sites: pg.Sites, target: pg.Cohort, match: Match, info: Mapping[str, np.ndarray], out: Path) -> Imputation:
    rows, typed = {fate.name.lower(): np.flatnonzero(match.fate == fate) for fate in Fate}, info["TYPED"]
    informed = set(sites.contig[typed])
    return Imputation(
        samples=len(target.people),
        haplotypes=len(target),
        variants=len(sites),
        typed=int(typed.sum()),
        imputed=int((~typed).sum()),
        target_sites={fate: len(found) for fate, found in rows.items()},
        first_sites={fate: target.sites.label(found[0]) for fate, found in rows.items() if len(found)},
        dropped=dict(target.counts.get("dropped", {})),
        unphased_heterozygotes=target.unphased,
        untyped_contigs=[contig for contig in sites.contigs if contig not in informed],
        mean_r2=None if typed.all() else float(info["R2"][~typed].mean()),
        out=out,
    )
