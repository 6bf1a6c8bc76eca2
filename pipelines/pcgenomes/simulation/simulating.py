"""`simulate`: from a model to a file of artificial genomes."""

from __future__ import annotations

import csv
import hashlib
import os
import re
import secrets
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from numbers import Integral
from pathlib import Path

import numpy as np

import pccore as pc
import pcgenomes as pg
from pcgenomes.formats import outputs
from pcgenomes.parallel import Progress
from pcgenomes.people import People, people_from
from pcgenomes.simulation.conditions import Given, chosen_populations, given_alleles
from pcgenomes.simulation.holders import BLOCK_PEOPLE, InBits, InStore
from pcgenomes.simulation.unfinished import Unfinished

SEED_BITS = 48  # Among 10,000 batches, two share a drawn seed once in 5 million times. JSON keeps it exact.
MOST_PEOPLE = 10**7


@dataclass(frozen=True)
class Simulation:
    people: int
    haplotypes: int
    variants: int
    seed: int
    populations: dict[str, int]  # People in each. Empty for a model without labels.
    given: int  # Sites.
    resumed_blocks: int
    out: Path
    populations_file: Path | None


@dataclass(frozen=True)
class Draw:
    """All that decides the genomes."""

    model: pg.Model
    people: int
    populations: tuple[str, ...]
    given: np.ndarray
    seed: int

    def shares(self, block: range) -> list[tuple[str | None, range]]:
        """The people of a block by the population that they were asked to have. Each gets an equal share of all."""
        names = self.populations or (None,)
        bounds = [-(-self.people * part // len(names)) for part in range(len(names) + 1)]
        runs = (range(max(a, block.start), min(b, block.stop)) for a, b in pairwise(bounds))
        return [(name, run) for name, run in zip(names, runs, strict=True) if run]

    def names(self) -> list[str]:
        """They hold the seed and the population, so that batches can be merged."""
        shares = self.shares(range(self.people))
        tags = [re.sub(r"[^A-Za-z0-9]+", "-", f" {name}") if name else "" for name, _ in shares]
        return [
            f"AG{self.seed}{tag}_{person + 1}" for tag, (_, run) in zip(tags, shares, strict=True) for person in run
        ]

    def into(self, holder: InStore | InBits, first_person: int) -> list[int]:
        """Draw one block, and return its people's populations."""
        given, parts = self.given if (self.given >= 0).any() else None, []
        for name, run in self.shares(range(first_person, min(first_person + BLOCK_PEOPLE, self.people))):
            key = run.start, 0 if name is None else 1 + self.model.populations.index(name)
            seed = int(np.random.SeedSequence(self.seed, spawn_key=key).generate_state(1, np.uint64)[0] >> 1)
            parts.append(self.model.sample(len(run), seed=seed, population=name, given=given))
        haplotypes, labels = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        holder.write(first_person, haplotypes)
        return labels.tolist()


def simulate(
    model: pg.Model | str | os.PathLike[str],
    people: int,
    out: str | os.PathLike[str],
    *,
    population: str | Sequence[str] | None = None,
    given: Given | Sequence[Given] | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    workers: int | pc.Workers | None = None,
    progress: Progress | None = None,
) -> Simulation:
    """Write `people` artificial genomes as .vcf, .vcf.gz, .bcf, .vcz, .zarr or .hapt. Call it again to resume.

    Several populations share the people equally. `given` maps sites to the allele that every haplotype carries, or is
    a file of those, or a list of both kinds. Without a `seed`, a fresh one is drawn.
    """
    out, people = Path(out), _whole("people", people, 1, MOST_PEOPLE)
    seed = None if seed is None else _whole("seed", seed, 0, 2**SEED_BITS - 1)
    to_store, table = outputs.output_suffix(out) in outputs.STORE_SUFFIXES, Path(f"{out}.populations.tsv")
    outputs.require_output(out, overwrite)
    pc.require_free(table, overwrite)
    with nullcontext(workers) if isinstance(workers, pc.Workers) else pc.start_workers(workers, device="cpu") as team:
        model = pg.load_model(model)
        populations, alleles = chosen_populations(model.populations, population), given_alleles(model.sites, given)
        record = {"model": model.fingerprint, "people": people, "population": list(populations)}
        record["given"] = hashlib.sha256(alleles.data).hexdigest()[:16] if (alleles >= 0).any() else None
        work, fresh = Unfinished(out), secrets.randbits(SEED_BITS)
        with work.claim(record | {"seed": seed}, fresh if seed is None else seed, overwrite) as seed:
            draw, resumed = Draw(model, people, populations, alleles, seed), work.finished_blocks
            made = _make(draw, work, to_store, {"simulation": record | {"seed": seed}}, team, progress)
            listed = made.populations is not None and not to_store
            if listed:
                _write_populations(work.outputs / table.name, made)
            work.publish([table, *outputs.index_paths(out)], overwrite)
    counts = dict(sorted(Counter([] if made.populations is None else made.populations).items()))
    fixed = int((alleles >= 0).sum())
    return Simulation(
        people, 2 * people, len(model.sites), seed, counts, fixed, resumed, out, table if listed else None
    )


def _make(
    draw: Draw, work: Unfinished, to_store: bool, attributes: dict, team: pc.Workers, progress: Progress | None
) -> People:
    """Draw the blocks that are not yet done, and leave the output among the work's."""
    sites, labels = draw.model.sites, np.array(draw.model.populations, dtype=object)
    people = people_from(draw.names(), populations=[""] * draw.people if len(labels) else None)
    holder = (
        InStore(work.calls, sites, people, attributes) if to_store else InBits.at(work.calls, len(sites), len(people))
    )
    drawn: list[int] = []
    for block in team.map(partial(draw.into, holder), range(0, draw.people, BLOCK_PEOPLE), done=work.done):
        drawn += block
        if progress:
            progress(len(drawn), draw.people)
    people, path = replace(people, populations=labels[drawn] if len(labels) else None), work.outputs / work.out.name
    if isinstance(holder, InStore):
        holder.finish(path, people)
    else:
        cohort = pg.Cohort(path.name, sites, people, (holder,))
        pg.export(cohort, path, workers=team, attributes=attributes, kind="AG", progress=progress)
    return people


def _write_populations(path: Path, people: People) -> None:
    """In the form that `prepare --panel` reads."""
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = zip(people.names, [] if people.populations is None else people.populations, strict=True)
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows([("sample", "population"), *rows])


def _whole(name: str, value: int, least: int, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= value <= most:
        raise pc.InputError(f"--{name} is {value!r}. Give a whole number from {least} to {most:,}.")
    return int(value)
