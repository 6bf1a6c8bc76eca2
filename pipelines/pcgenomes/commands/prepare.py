"""`pccore genomes prepare`."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import pccore as pc
import pcgenomes as pg
from pccore.cli import Result, note, options, progress_bar
from pccore.cli.options import chosen, refuse
from pccore.cli.output import facts


def prepare(
    sources: Annotated[
        list[Path], Argument(metavar="SRC...", help="VCF, BCF, .hapt or VCF Zarr. Several hold the same people.")
    ],
    out: Annotated[Path, Option(metavar="COHORT", help="The VCF Zarr folder to make.")],
    region: Annotated[list[str] | None, Option(metavar="R", help="Keep 15, or 15:1000-2000. Repeatable.")] = None,
    samples: Annotated[
        Path | None, Option(metavar="FILE", help="Keep these samples, or haplotypes (NAME_A, NAME_B): one a line.")
    ] = None,
    exclude_samples: Annotated[Path | None, Option(metavar="FILE", help="Leave out these.")] = None,
    panel: Annotated[Path | None, Option(metavar="FILE", help="A table with each sample's population.")] = None,
    panel_column: Annotated[
        str | None, Option(metavar="NAME", help="Its column of labels. By default super_pop, or else pop.")
    ] = None,
    population: Annotated[list[str] | None, Option(metavar="NAME", help="Keep this population. Repeatable.")] = None,
    test_out: Annotated[Path | None, Option(metavar="COHORT", help="A second store, for held-out people.")] = None,
    test_fraction: Annotated[float | None, Option(metavar="F", help="Hold out this share of each population.")] = None,
    test_samples: Annotated[Path | None, Option(metavar="FILE", help="Hold out these samples or haplotypes.")] = None,
    seed: options.Seed = None,
    min_maf: Annotated[float | None, Option(metavar="F", help="The lowest minor allele frequency to keep.")] = None,
    max_maf: Annotated[float | None, Option(metavar="F", help="The highest.")] = None,
    max_missing: Annotated[float | None, Option(metavar="F", help="The most missing alleles, as a share.")] = None,
    among: Annotated[
        str | None, Option(metavar="WHO", help="Measure those three on all samples (the default), or the chosen.")
    ] = None,
    snps_only: Annotated[bool, Option("--snps-only", help="Drop indels and longer alleles.")] = False,
    multiallelic: Annotated[str | None, Option(metavar="HOW", help="split (the default) or drop.")] = None,
    keep_filtered: Annotated[bool, Option("--keep-filtered", help="Keep records that failed a FILTER.")] = False,
    unphased: Annotated[
        str | None,
        Option(metavar="HOW", help="keep unphased heterozygotes as such (the default), or make them missing."),
    ] = None,
    legend: Annotated[Path | None, Option(metavar="FILE", help="The sites of a .hapt, if not beside it.")] = None,
    workers: options.Workers = None,
    threads: options.Threads = None,
    address: options.Address = None,
    force: options.Force = False,
) -> Result:
    """Read phased genotypes into a cohort: a VCF Zarr store.

    \b
    Example:
      pccore genomes prepare datasets/genomes/cohort.vcf.gz --panel datasets/genomes/populations.tsv \\
        --out runs/train.vcz --test-out runs/test.vcz --test-fraction 0.2
    """
    began, measures = time.perf_counter(), chosen(min_maf=min_maf, max_maf=max_maf, max_missing=max_missing)
    if test_fraction is None:
        refuse({"seed": seed}, "draws the people of --test-fraction. Add that, or drop it.")
    if not measures:
        refuse({"among": among}, "applies to --min-maf, --max-maf and --max-missing. Add one, or drop it.")
    selection = pg.Selection(
        samples, exclude_samples, panel, panel_column, population or (), test_samples, test_fraction, seed or 0
    )
    filters = pg.Filters(
        snps_only=snps_only,
        keep_filtered=keep_filtered,
        **measures,
        **chosen(multiallelic=multiallelic, unphased=unphased, among=among),
    )
    with ExitStack() as stack:
        parallel = chosen(workers=workers, threads=threads, address=address)
        team = stack.enter_context(pc.start_workers(**parallel, device="cpu")) if parallel else None
        cohort = pg.prepare(
            sources,
            out,
            test_out=test_out,
            regions=region or (),
            selection=selection,
            filters=filters,
            legend=legend,
            overwrite=force,
            workers=team,
            progress=stack.enter_context(progress_bar("Reading, then writing")),
        )
    test = pg.open_cohort(test_out) if test_out else None
    for made in filter(None, (cohort, test)):
        _advise(made)
    counts = cohort.counts
    values = {
        **_sizes(cohort),
        "variants": len(cohort.sites),
        **{key: counts[key] for key in ("records", "split", "added", "dropped")},
        **({} if test is None else {f"test_{key}": value for key, value in _sizes(test).items()}),
        "seconds": round(time.perf_counter() - began, 2),
        "out": out,
        "test_out": test_out,
    }
    return Result(values, facts(dict(_flat(values))))


def _flat(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        yield from ((f"{key}: {name}", n) for name, n in value.items()) if isinstance(value, dict) else [(key, value)]


def _sizes(cohort: pg.Cohort) -> dict[str, Any]:
    labels = [] if cohort.populations is None else sorted(cohort.populations)
    return {
        "samples": len(cohort.samples),
        "haplotypes": len(cohort),
        "populations": dict(Counter(labels)),
        "missing_alleles": cohort.counts["missing"],
        "unphased_heterozygotes": cohort.unphased - cohort.counts["in_phase_sets"],
        "heterozygotes_in_phase_sets": cohort.counts["in_phase_sets"],
        "heterozygotes_made_missing": cohort.counts["made_missing"],
    }


def _advise(cohort: pg.Cohort) -> None:
    if cohort.obstacle:
        note(f"The calls are stored, but cannot be modelled as they are. {cohort.obstacle}")
    elif cohort.unphased:
        note(f"{cohort.name} has {cohort.phasing}. Models read both alleles of those calls as missing.")
    if not cohort.sites.known:
        note("No legend was found, so the sites have made-up positions and alleles. Name one with --legend.")
