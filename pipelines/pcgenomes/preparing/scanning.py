"""One pass over the files, part by part, which leaves the chosen calls compressed in memory or in a scratch folder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from pccore import InputError
from pcgenomes.cohort import MOST_UNPHASED, Cohort
from pcgenomes.formats.records import Region, Source
from pcgenomes.formats.sources import open_source
from pcgenomes.parallel import Mapper
from pcgenomes.people import SUFFIXES, People, some
from pcgenomes.pieces import Packed
from pcgenomes.preparing import recoding
from pcgenomes.preparing.screening import Choice, Filters, Ledger, recode_block, screen
from pcgenomes.preparing.selection import Selection
from pcgenomes.sites import Sites, plain_contig


@dataclass(frozen=True)
class Task:
    source: Source
    part: Any
    regions: Sequence[Region]
    filters: Filters
    choices: list[Choice]  # One for each cohort.
    scratch: Path | None  # What the names of its scratch files start with.


@dataclass
class Harvest:
    """What has been read for one cohort."""

    first_of_ploidy: np.ndarray  # [person, 2]: the site of their first haploid and first diploid call, or None.
    pieces: list[Packed] = field(default_factory=list)
    tallies: list[np.ndarray] = field(default_factory=list)

    def extend(self, later: Harvest) -> None:
        self.first_of_ploidy = np.where(self.first_of_ploidy.astype(bool), self.first_of_ploidy, later.first_of_ploidy)
        self.pieces += later.pieces
        self.tallies += later.tallies


@dataclass
class Reading:
    """What has been read of one part or of all."""

    harvests: list[Harvest]
    sites: list[Sites] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)

    @classmethod
    def empty(cls, choices: Sequence[Choice]) -> Reading:
        return cls([Harvest(np.full((len(choice.columns), 2), None)) for choice in choices])

    def extend(self, later: Reading) -> None:
        for mine, theirs in zip(self.harvests, later.harvests, strict=True):
            mine.extend(theirs)
        self.sites += later.sites
        self.ledger.add(later.ledger)


def scan(
    paths: Sequence[Path],
    selection: Selection,
    filters: Filters,
    regions: Sequence[Region] = (),
    *,
    legend: Path | None = None,
    mapper: Mapper = map,
    scratch: Path | None = None,
) -> list[Cohort]:
    """The cohort, and then the test cohort if `selection` splits. They have the same sites."""
    sources = [open_source(path.absolute(), legend) for path in paths]
    first = sources[0]
    groups = selection.cohorts(first.people, first.path)
    tasks: list[Task] = []
    for source in sources:
        if selection.samples is None:
            _require_samples(source.people.names, source, first)
        choices = [_choice(group, first, source) for group in groups]
        for part in source.parts(regions):
            tasks.append(Task(source, part, regions, filters, choices, scratch and scratch / str(len(tasks))))

    whole, contigs = Reading.empty(choices), Sites.placeholders(0)
    for task, part in zip(tasks, mapper(_read_part, tasks), strict=True):
        for sites in part.sites:
            # The last site of each contig so far is all that the order of the next ones depends on.
            contigs = Sites.join([contigs, sites], {})
            contigs.require_sorted(task.source.path)
            contigs = contigs[np.append(contigs.contig[1:] != contigs.contig[:-1], True)]
        whole.extend(part)
    lengths = {name: length for source in sources for name, length in source.contig_lengths.items() if length}
    sites = Sites.join([Sites.placeholders(0), *whole.sites], {name: lengths.get(name) for name in contigs.contig})
    _require_sites(sites, sources, regions, whole.ledger)

    kept = ~sites.repeats()
    whole.ledger.dropped += Counter(duplicate=int((~kept).sum()))
    cohorts = [_cohort(first, *pair, sites, kept, whole.ledger) for pair in zip(groups, whole.harvests, strict=True)]
    for counts in (cohort.counts for cohort in cohorts if filters.unphased == "keep"):
        if counts["made_missing"] > MOST_UNPHASED * counts["heterozygous"]:
            raise InputError(
                f"{first.path} has {counts['made_missing']:,} unphased heterozygotes in people whose haplotypes the "
                "list separates. Phase it with Beagle or SHAPEIT, or make those calls missing with --unphased missing."
            )
    return cohorts


def _read_part(task: Task) -> Reading:
    reading = Reading.empty(task.choices)
    for block in task.source.read(task.part, task.regions):
        sites, plan = screen(task.source, block, task.choices[0], task.filters, reading.ledger)
        if not len(sites):
            continue
        sites.require_sorted(task.source.path)
        reading.sites.append(sites)
        for number, (choice, harvest) in enumerate(zip(task.choices, reading.harvests, strict=True)):
            calls, tallies, first = recode_block(task.source, block, plan, choice, task.filters)
            piece = Packed.of(calls)
            harvest.pieces.append(piece.spilled(Path(f"{task.scratch}-{number}")) if task.scratch else piece)
            harvest.tallies.append(tallies)
            new = (first >= 0) & ~harvest.first_of_ploidy.astype(bool)
            used, which = np.unique(first[new], return_inverse=True)
            harvest.first_of_ploidy[new] = np.array([sites.label(site) for site in used], dtype=object)[which]
    return reading


def _choice(group: People, first: Source, source: Source) -> Choice:
    """Where the group's haplotypes are in `source`, whose samples may be in another order than the first file's."""
    index = {name: column for column, name in enumerate(source.people.names)}
    chosen = group.present.any(axis=1)
    _require_samples(group.names[chosen], first, source)
    columns = np.array([index[name] for name in group.names[chosen]])
    held, wanted = source.people.present[columns], group.present[chosen]
    if (held != first.people.present[chosen]).any():
        raise InputError(f"{source.path} and {first.path} hold different haplotypes. Prepare them with the same lists.")
    return Choice(columns, np.where((wanted == held).all(axis=1), recoding.BOTH, wanted.argmax(axis=1)))


def _require_samples(names: np.ndarray, origin: Source, source: Source) -> None:
    if absent := sorted(set(names) - set(source.people.names)):
        raise InputError(
            f"{source.path} lacks the samples {some(absent)} of {origin.path}. The files must hold other sites of the "
            "same people: choose the shared ones with --samples, or join other people with `bcftools merge`."
        )


def _require_sites(sites: Sites, sources: Sequence[Source], regions: Sequence[Region], ledger: Ledger) -> None:
    place = f"{sources[0].path}" + f" and {len(sources) - 1} more files" * (len(sources) > 1)
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in ledger.dropped.items())
    if ledger.records and not len(sites):
        raise InputError(
            f"All {ledger.records:,} records of {place} were dropped ({reasons}). A model needs sites with genotypes "
            "and an ALT allele of bases. Relax the filters (see --keep-filtered), or use another file."
        )
    plain = np.array(list(map(plain_contig, sites.contig if regions else [])), dtype=object)
    for region in regions:
        if not ((plain == region.contig) & (region.first <= sites.position) & (sites.position <= region.last)).any():
            declared = dict.fromkeys(name for source in sources for name in source.contig_lengths)
            known = f"its contigs are {some(declared, 24)}. " if declared else "it names no contigs. "
            raise InputError(f"{place} has no usable site in the region {region}; {known}Check the region and build.")
    if not len(sites):
        raise InputError(f"{place} has a header but no records, so there is nothing to model. Use another file.")


def _cohort(source: Source, group: People, harvest: Harvest, sites: Sites, kept: np.ndarray, ledger: Ledger) -> Cohort:
    chosen = np.flatnonzero(group.ploidy)
    people, tallies, sites = group[chosen], np.concatenate(harvest.tallies)[kept], sites[kept]
    haploid, diploid = harvest.first_of_ploidy.astype(bool).T
    single = haploid & ~diploid & source.people.present[chosen].all(axis=1)
    for name in people.names[single & ~people.present[:, 0]][:1]:
        raise InputError(
            f"{source.path}: {name!r} is haploid, so it has no haplotype {name}{SUFFIXES[1]}. List it by its own name."
        )
    people.present[single, 1] = False

    heterozygous, unphased, made_missing, missing = tallies[:, : recoding.MISSING_ALLELES + 1].T
    counts = {
        "records": ledger.records,
        "split": {"multiallelic": ledger.split} if ledger.split else {},
        "added": ledger.added,
        "dropped": dict(sorted(ledger.dropped.items())),
        "missing": int(missing.sum()),
        "heterozygous": int(heterozygous.sum()),
        "unphased": int(unphased.sum()),
        "in_phase_sets": int(tallies[:, recoding.IN_PHASE_SETS].sum()),
        "made_missing": int(made_missing.sum()),
    }
    if counts["unphased"]:
        site = int(np.argmax(unphased > 0))
        counts["first_unphased"] = f"{people.names[tallies[site, recoding.FIRST_UNPHASED]]!r} at {sites.label(site)}"
    for person in np.flatnonzero(haploid & diploid)[:1]:
        one, two = harvest.first_of_ploidy[person]
        counts["ploidy_change"] = f"sample {people.names[person]!r} is haploid at {one} and diploid at {two}"

    masks = np.split(kept, np.cumsum([len(piece) for piece in harvest.pieces])[:-1])
    pieces = [replace(piece, kept=np.flatnonzero(mask)) for piece, mask in zip(harvest.pieces, masks, strict=True)]
    return Cohort(source.path.name, sites, people, tuple(filter(len, pieces)), counts)
