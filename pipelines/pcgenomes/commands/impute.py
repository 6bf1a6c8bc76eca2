"""`pccore genomes impute`."""

from __future__ import annotations

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import pccore as pc
import pcgenomes as pg
from pccore.cli import Result, note, options, progress_bar
from pccore.cli.output import facts

ADVICE = {
    "swapped": "had REF and ALT exchanged, and were corrected",
    "flipped": "were on the other strand, and were corrected",
    "flipped_and_swapped": "were on the other strand with REF and ALT exchanged, and were corrected",
    "unknown_strand": "are A/T or C/G on a strand that is in doubt, and were imputed instead",
    "other_alleles": "have other alleles than the model's, and were left out",
    "not_in_model": "are not in the model, and were left out",
}


def impute(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder of `pccore genomes train`.")],
    target: Annotated[Path, Argument(metavar="TARGET", help="Phased or haploid calls: VCF, BCF, Zarr or .hapt.")],
    out: Annotated[Path, Option(metavar="FILE", help=".vcf.gz, .bcf or .vcf, with GT, DS and each site's R2.")],
    min_overlap: Annotated[
        float | None, Option(metavar="F", help="Fewer shared sites than this share mean another build. 0.2 by default.")
    ] = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    force: options.Force = False,
) -> Result:
    """Fill in the sites and calls that a target lacks, from a model and without its panel. Repeat it to resume.

    \b
    Example:
      pccore genomes impute runs/genomes datasets/genomes/target.vcf.gz --out runs/imputed.vcf.gz
    """
    began, chosen = time.perf_counter(), options.chosen(min_overlap=min_overlap)
    options.require_output(out, force)
    with (
        pc.start_workers(workers, threads=threads, address=address, device="cpu") as team,
        progress_bar("Reading, imputing, then writing") as bar,
    ):
        done = pg.impute(run, target, out, overwrite=force, workers=team, progress=bar, **chosen)
    _advise(done)
    values = asdict(done) | {"seconds": round(time.perf_counter() - began, 2)}
    counts = {f"target sites: {name}": n for name, n in (done.target_sites | done.dropped).items() if n}
    return Result(values, facts(values | counts))


def _advise(done: pg.Imputation) -> None:
    for fate, text in ADVICE.items():
        if count := done.target_sites[fate]:
            note(f"{count:,} of the target's sites {text}, first {done.first_sites[fate]}.")
    if done.unphased_heterozygotes:
        note(f"{done.unphased_heterozygotes:,} unphased heterozygotes were not used as evidence, and stay unphased.")
    if done.untyped_contigs:
        note(f"The target has no usable site on {', '.join(done.untyped_contigs)}. Expect little of the calls there.")
