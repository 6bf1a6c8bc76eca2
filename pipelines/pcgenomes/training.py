"""`train`: from a cohort to a model and its run folder."""

import os
import shutil
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

import pccore as pc
from pccore import InputError
from pcgenomes.cohort import Cohort, open_cohort
from pcgenomes.model import Model, Window
from pcgenomes.models.choice import better_model
from pcgenomes.models.dense import Panel, block_chains
from pcgenomes.models.groups import found_groups
from pcgenomes.models.spread import adapted_trees
from pcgenomes.people import some
from pcgenomes.runs import MANIFEST, describe_run, load_model

# What each model's own options are.
OPTIONS = {
    "blocks": {"least", "epochs"},
    "ancestry": {"states", "epochs", "rounds", "fraction"},
    "independent": set(),
    "markov": {"order"},
    "clt": set(),
    "strudel": set(),
    "hmm": {"states", "epochs", "rounds", "fraction"},
    "hclt": {"states", "epochs", "rounds", "fraction"},
}
MOST_SITES, MOST_POPULATIONS = 200_000, 32
FEWEST_PEOPLE, SMALLEST_POPULATION = 10, 5
_POOLED = "pooled"  # A run within an unfinished `ancestry` run, for the HCLT of everybody.


def train(
    cohort: str | os.PathLike[str] | Cohort,
    out: str | os.PathLike[str] | None = None,
    *,
    model: str | None = None,
    labels: bool = True,
    seed: int = 0,
    workers: int | pc.Workers | None = None,
    overwrite: bool = False,
    callbacks: tuple[Callable[[pc.Report], bool | None], ...] = (),
    stage: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> Model:
    """By default `blocks` for a dense region, and `ancestry` for sites spread over the genome.

    Those two use the cohort's populations, unless `labels` is false. `options` are the model's own, as in `OPTIONS`.
    The same call with the same `out` returns a finished run's model, and resumes `hmm`, `hclt` and `ancestry`.
    """
    options = {name: np.asarray(value).tolist() for name, value in options.items() if value is not None}
    _require_values(seed=seed, **options)
    if out is not None:
        pc.RunFolder(out, overwrite=overwrite).check()
    cohort = open_cohort(cohort)
    _require_size(cohort)
    haplotypes = cohort.haplotypes()
    panel = Panel(haplotypes, cohort.owner, np.zeros(len(cohort), int), cohort.sites.contig)
    stage("Choosing a model")
    name = model.lower() if model else better_model(panel, seed)
    _require_options(name, options, chosen=model is None)
    populations, groups = _populations(cohort) if labels and name in ("blocks", "ancestry") else ((), None)
    checksum = _checksum(cohort, haplotypes, populations, groups)
    recorded = {
        "model": name,
        "seed": int(seed),
        "the model's options": {option: value for option, value in sorted(options.items()) if option != "epochs"},
        "epochs": options.get("epochs"),
        "cohort": checksum,
    }
    run = None if out is None else pc.RunFolder(out, recorded, overwrite, results=(MANIFEST,))
    if run:
        run.check()
        # With a checkpoint it is for `fit` to say whether the run has finished, since more epochs may be asked for.
        if (run.path / MANIFEST).exists() and not run.checkpoint.exists() and not overwrite:
            return load_model(run.path)
    with pc.using_workers(workers) as team:
        rows, history = pc.dataset(haplotypes, leaves=pc.Bernoulli()), pc.History()
        fit: dict[str, Any] = {"workers": team, "callbacks": (history, *callbacks), "seed": seed}
        if name in ("blocks", "ancestry"):
            with run.claim({}) if run else nullcontext():
                if name == "blocks":
                    panel = replace(panel, groups=found_groups(haplotypes, seed) if groups is None else groups)
                    circuit = block_chains(panel, stage=stage, **options, **fit)
                else:
                    pooled = run and pc.RunFolder(run.path / _POOLED, overwrite=overwrite)
                    circuit = adapted_trees(rows, groups, stage=stage, run=pooled, **options, **fit)
                    history[:] = pooled.read_history() if pooled else ()
                if run:
                    run.write_history(history)
                    pc.save(circuit, run.model)
                    shutil.rmtree(run.path / _POOLED, ignore_errors=True)
        else:
            stage("Learning the structure")
            shape: dict[str, Any] = {option: options.pop(option) for option in ("states", "order") if option in options}
            start = pc.Recipe(model=name, shape=shape, schedule={"seed": seed}).circuit(rows)
            stage("Training")
            circuit = pc.fit(start, rows, run=run, **options, **fit)
    trained = Model(name, cohort.sites, (Window(0, len(cohort.sites), circuit.to("cpu")),), populations)
    if run:
        describe_run(run, trained)
    return trained


def _require_size(cohort: Cohort) -> None:
    if len(cohort.sites) > MOST_SITES:
        raise InputError(
            f"{cohort.name} has {len(cohort.sites):,} sites, and one model takes at most {MOST_SITES:,}. "
            "Prepare a shorter --region, or fewer sites with --min-maf."
        )
    if len(cohort.samples) < FEWEST_PEOPLE:
        raise InputError(
            f"{cohort.name} has {len(cohort.samples)} people, and a model of so few would only repeat them. "
            f"Train on {FEWEST_PEOPLE} or more."
        )


def _require_options(name: str, options: dict[str, Any], chosen: bool) -> None:
    if name not in OPTIONS:
        raise InputError(f"There is no model {name!r}. Use one of {', '.join(OPTIONS)}.")
    for option in options:
        if option not in OPTIONS[name]:
            others = ", ".join(other for other, own in OPTIONS.items() if option in own) or "no model"
            raise InputError(
                f"--{option} does not apply to the model {name}{', the default for these sites' * chosen}. "
                f"It applies to {others}. Drop it, or choose a --model."
            )


def _require_values(fraction: float = 0, **counts: int) -> None:
    """Before a run folder is touched."""
    pc.require_counts(**{name: (value, 0 if name in ("seed", "rounds") else 1) for name, value in counts.items()})
    if not 0 <= fraction < 1:
        raise InputError(f"--fraction is {fraction}. Give a share from 0 to below 1, such as 0.75.")


def _populations(cohort: Cohort) -> tuple[tuple[str, ...], np.ndarray | None]:
    if cohort.populations is None:
        return (), None
    names, population, sizes = np.unique(cohort.populations, return_inverse=True, return_counts=True)
    fix = "Choose another --panel-column or some --population in `prepare`, or train with --no-labels."
    if len(names) > MOST_POPULATIONS:
        raise InputError(f"{cohort.name} has {len(names):,} populations; the most is {MOST_POPULATIONS}. {fix}")
    if sizes.min() < SMALLEST_POPULATION:
        raise InputError(
            f"{cohort.name} has fewer than {SMALLEST_POPULATION} people of {some(names[sizes < SMALLEST_POPULATION])}, "
            f"and a model of so few would only repeat them. {fix}"
        )
    return tuple(names), population[cohort.owner]


def _checksum(cohort: Cohort, haplotypes: np.ndarray, populations: tuple[str, ...], groups: np.ndarray | None) -> str:
    value = zlib.crc32(repr((populations, [cohort.sites.label(i) for i in range(len(cohort.sites))])).encode())
    for array in (haplotypes, *([] if groups is None else [groups])):
        value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return f"checksum {value:08x}"
