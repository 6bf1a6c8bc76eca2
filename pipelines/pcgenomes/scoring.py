"""`score`: each haplotype's log-likelihood."""

import os
from collections.abc import Callable
from functools import partial

import numpy as np

import pccore as pc
from pccore import InputError
from pcgenomes.cohort import Cohort, open_cohort
from pcgenomes.model import Model
from pcgenomes.runs import load_model

_CELLS = 2**25


def score(
    model: str | os.PathLike[str] | Model,
    cohort: str | os.PathLike[str] | Cohort,
    *,
    workers: int | pc.Workers | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> pc.Evaluation:
    """The cohort must have all the model's sites, and its others are left out. Missing alleles are summed out."""
    model, cohort = load_model(model), open_cohort(cohort)
    sites, log_probs, done = _sites(model, cohort), np.empty(len(cohort)), 0
    with pc.using_workers(workers) as team:
        step = max(1, min(-(-len(cohort) // team.count), _CELLS // len(sites)))
        blocks = (slice(start, start + step) for start in range(0, len(cohort), step))
        for scores in team.map(partial(_log_probs, model, cohort, sites), blocks):
            log_probs[done : (done := done + len(scores))] = scores
            if progress:
                progress(done, len(cohort))
    return pc.Evaluation(log_probs, np.ones(len(cohort)), len(sites))


def _log_probs(model: Model, cohort: Cohort, sites: np.ndarray, rows: slice) -> np.ndarray:
    return model.log_prob(cohort.haplotypes(rows, sites))


def _sites(model: Model, cohort: Cohort) -> np.ndarray:
    if not (model.sites.known and cohort.sites.known):
        if len(model.sites) != len(cohort.sites):
            raise InputError(
                f"{cohort.name} has {len(cohort.sites):,} sites and the model {len(model.sites):,}. Without a legend "
                "they can be matched only in order: put the .hapt's legend beside it."
            )
        return np.arange(len(model.sites))
    found = cohort.sites.find(model.sites)
    if len(lacking := np.flatnonzero(found < 0)):
        raise InputError(
            f"{cohort.name} lacks {len(lacking):,} of the model's {len(found):,} sites, first "
            f"{model.sites.label(lacking[0])}. Prepare it from the same source, with the same region and filters."
        )
    return found
