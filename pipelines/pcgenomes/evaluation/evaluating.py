"""Every measure of some sets of artificial genomes, beside what real people score."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import pccore as pc
from pcgenomes.cohort import Cohort, open_cohort
from pcgenomes.evaluation import privacy
from pcgenomes.evaluation.bits import Bits, blocks
from pcgenomes.evaluation.populations import Placement, make_atlas
from pcgenomes.evaluation.realism import Comparison, Yardstick
from pcgenomes.evaluation.sets import TILE_ROWS, Reader, Set, match_sites, reference_sites, some
from pcgenomes.sites import Sites

if TYPE_CHECKING:
    from pcgenomes.model import Model

VERSION = 1
MOST_SETS = 8  # Each has its own colour.
LISTED = 5

Source = str | os.PathLike[str] | Cohort


@dataclass(frozen=True)
class Evaluation:
    """`values` is what the JSON file holds. The rest is for the figures."""

    values: dict[str, Any]
    yardstick: Yardstick
    comparisons: list[Comparison]  # The training set's, then each AG set's.
    baseline: privacy.Baseline
    nearness: list[privacy.Nearness]
    placements: list[Placement]  # The training, held-out and AG sets', or none without population labels.
    likelihoods: tuple[np.ndarray, np.ndarray] | None  # Of training and of held-out haplotypes.


def evaluate(
    artificial: Source | Sequence[Source] | Mapping[str, Source],
    train: Source,
    test: Source,
    *,
    model: str | os.PathLike[str] | Model | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Evaluation:
    """Measure one or several sets of AGs, named by a mapping's keys or else by their files.

    `test` holds real people whom the model never saw. With `model`, its likelihood is tested for membership too.
    """
    named = _named(artificial)
    cohorts = [open_cohort(source) for source in (train, test, *named.values())]
    sites = reference_sites(cohorts[0], cohorts[1:])
    names = [_short(cohorts[0].name), _short(cohorts[1].name), *named]
    readers = [Reader(cohort, name, sites, seed) for cohort, name in zip(cohorts, names, strict=True)]
    log_prob = None if model is None else _scorer(model, sites, cohorts[0].name)
    steps, done = sum(math.ceil(len(cohort) / TILE_ROWS) for cohort in cohorts[2:]) + len(cohorts) + 1, 0

    def tick() -> None:
        nonlocal done
        progress(done := done + 1, steps)

    def ticking(reader: Reader) -> Iterator[tuple[np.ndarray, Bits]]:
        for block in reader:
            yield block
            tick()

    real = _baseline(*readers[:2])
    tick()
    nearness = [privacy.measure_nearness(ticking(reader), real) for reader in readers[2:]]
    train_set, test_set, *sets = (reader.set() for reader in readers)
    yardstick = Yardstick(train_set, test_set, sets, sites, seed)
    comparisons = []
    for each in (train_set, *sets):
        comparisons.append(yardstick.compare(each))
        tick()
    atlas = make_atlas(train_set)
    placements = [atlas.place(each) for each in (train_set, test_set, *sets)] if atlas else []
    rng = np.random.default_rng(seed)
    likelihoods = log_prob and (log_prob(real.train, rng), log_prob(real.test, rng))

    size = min(yardstick.equal_size, len(real.train) // 2, privacy.MOST_DRAWN)
    places = [_placed(placement) for placement in placements] or [{}] * len(readers)
    entries = []
    for i, (each, near) in enumerate(zip(sets, nearness, strict=True)):
        leaks = privacy.judge(near, real) | privacy.neighbour_scores(each.sample, real, size, seed)
        leaks["stretch_membership"] = privacy.stretch_membership(each.sample, real, seed)
        leaks["closest"] = _closest(near, cohorts[2 + i], cohorts[0])
        entries.append(_described(each) | comparisons[1 + i].scores | places[2 + i] | {"privacy": leaks})
    attack = likelihoods and _model_attack(*likelihoods)
    values = {
        "format": "pcgenomes-report",
        "version": VERSION,
        "within": entries[0]["within"],
        "between": entries[0]["between"],
        "privacy_passed": all(entry["privacy"]["passed"] for entry in entries),
        "model_privacy_passed": attack and attack["passed"],
        "seed": seed,
        "sites": len(sites),
        "positions_known": sites.known,
        "ld_sites": len(yardstick.pairs.sites),
        "equal_size": yardstick.equal_size,
        "aats_size": size,
        "sets": entries,
        "real": _described(train_set)
        | comparisons[0].scores
        | places[0]
        | {"privacy": _real_privacy(real, size, seed)},
        "test": _described(test_set) | yardstick.profile.diversity | places[1],
        "model": attack,
    }
    progress(steps, steps)
    return Evaluation(_plain(values), yardstick, comparisons, real, nearness, placements, likelihoods)


def _named(artificial: Source | Sequence[Source] | Mapping[str, Source]) -> dict[str, Source]:
    if isinstance(artificial, Mapping):
        named = dict(artificial)
    else:
        sources = [artificial] if isinstance(artificial, str | os.PathLike | Cohort) else list(artificial)
        full = [source.name if isinstance(source, Cohort) else os.fspath(source) for source in sources]
        short = [_short(name) for name in full]
        choices = short, [_short(name, 2) for name in full], [f"{name} ({i})" for i, name in enumerate(short, 1)]
        named = dict(zip(next(names for names in choices if len(set(names)) == len(names)), sources, strict=True))
    if not 1 <= len(named) <= MOST_SETS:
        raise pc.InputError(f"A report compares 1 to {MOST_SETS} sets of AGs, not {len(named)}. Give that many.")
    return named


def _short(name: str, parts: int = 1) -> str:
    """A report is passed on, so it leaves out folders. Bytes that are not text are replaced."""
    return "/".join(Path(name).parts[-parts:]).encode(errors="replace").decode()


def _baseline(train: Reader, test: Reader) -> privacy.Baseline:
    (train_rows, members), (test_rows, held_out) = train.whole(), test.whole()
    real = privacy.measure_baseline(members, held_out)
    # Names alone prove nothing: files without any are numbered alike.
    train_names, test_names = train.cohort.haplotype_names(), test.cohort.haplotype_names()
    place_of = {train_names[row]: place for place, row in enumerate(train_rows)}
    shared = {name: place for place, row in enumerate(test_rows) if (name := test_names[row]) in place_of}
    same = [name for name, place in shared.items() if (held_out.alt[place] == members.alt[place_of[name]]).all()]
    privacy.require_held_out(real, same if len(same) > 0.9 * len(shared) else [], train.cohort.name, test.cohort.name)
    return real


def _scorer(
    source: str | os.PathLike[str] | Model, sites: Sites, train: str
) -> Callable[[Bits, np.random.Generator], np.ndarray]:
    from pcgenomes.runs import load_model  # It loads torch.

    model = load_model(source)
    columns = match_sites(sites, model.sites, train, "the model")

    def log_prob(haplotypes: Bits, rng: np.random.Generator) -> np.ndarray:
        drawn = haplotypes[some(len(haplotypes), privacy.MOST_DRAWN, rng)]
        parts = blocks(len(drawn), drawn.length)
        return np.concatenate([model.log_prob(drawn[rows].alleles().take(columns, axis=1)) for rows in parts])

    return log_prob


def _model_attack(members: np.ndarray, held_out: np.ndarray) -> dict[str, Any]:
    attack = privacy.membership(members, held_out)
    means = {"train_log_likelihood": float(members.mean()), "test_log_likelihood": float(held_out.mean())}
    return {"passed": attack["auc"] <= attack["auc_limit"], "membership": attack, **means}


def _described(each: Set) -> dict[str, Any]:
    missing = 1 - each.counts.sum() / (each.size * len(each.counts))
    sizes = {"haplotypes": each.size, "compared": len(each.sample), "left_out": each.left_out}
    return {"name": each.name, **sizes, "missing_alleles": float(missing)}


def _placed(placement: Placement) -> dict[str, Any]:
    return {"labelled": placement.labelled, "populations": placement.scores}


def _closest(near: privacy.Nearness, cohort: Cohort, train: Cohort) -> list[dict[str, Any]]:
    """The AGs nearest to a training haplotype. One that has a training sample's name goes by its number alone."""
    private, listed = set(train.samples), []
    for place in np.argsort(near.to_train, kind="stable")[:LISTED]:
        owner, slot = int(cohort.owner[near.rows[place]]), int(cohort.slot[near.rows[place]])
        name = None if cohort.samples[owner] in private else cohort.samples[owner]
        listed.append(
            {"sample": name, "number": owner + 1, "haplotype": slot + 1, "distance": int(near.to_train[place])}
        )
    return listed


def _real_privacy(real: privacy.Baseline, size: int, seed: int) -> dict[str, Any]:
    scores = privacy.closeness(real.held_out) | privacy.neighbour_scores(None, real, size, seed)
    return scores | {"closest_real_pair": real.closest}


def _plain(value: Any) -> Any:
    """As JSON holds it: a score that is undefined, or infinite, is None."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
