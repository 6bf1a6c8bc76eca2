"""Training the block chains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import pccore as pc
from pcgenomes.models.chains import chains, starting_rates
from pcgenomes.models.contexts import cluster, cut
from pcgenomes.models.groups import held_out
from pcgenomes.models.rates import Gated, RateEM

LEAST = 3  # Haplotypes in a state. With fewer, a state could be one person's.
MOST_STATES = 1500
EPOCHS = 6
_HELD_OUT, _MOST_HELD_OUT = 0.2, 2000
_REFILLS = 2


@dataclass(frozen=True)
class Panel:
    haplotypes: np.ndarray
    owner: np.ndarray
    groups: np.ndarray
    contigs: np.ndarray


def block_chains(
    panel: Panel,
    *,
    least: int | None = None,
    epochs: int = EPOCHS,
    seed: int = 0,
    stage: Callable[[str], None],
    **fit: Any,
) -> pc.Circuit:
    """Rates are learned on some people from chains of the others; then the chains are counted on everybody."""
    rows, groups = panel.haplotypes, panel.groups
    least = min(least or max(LEAST, len(rows) // MOST_STATES), len(rows) // 2)
    complete = _filled(rows, panel.contigs, least, stage)
    cuts, held = cut(complete, panel.contigs), held_out(panel.owner, min(_HELD_OUT, _MOST_HELD_OUT / len(rows)), seed)
    stage("Learning recombination and mutation rates")
    trial, rates = _counted(complete[~held], groups[~held], cuts, least), starting_rates(len(cuts))
    pc.fit(trial.at(rates), rows[held], optimizer=RateEM(model=trial, rates=rates), epochs=epochs, **fit)
    del trial
    stage("Counting everybody")
    return _counted(complete, groups, cuts, least).at(rates)


def _counted(rows: np.ndarray, groups: np.ndarray, cuts: Sequence[slice], least: int) -> Gated:
    return chains(cluster(rows, cuts, least), groups)


def _filled(rows: np.ndarray, contigs: np.ndarray, least: int, stage: Callable[[str], None]) -> np.ndarray:
    """A missing allele is first the commoner one, and then what chains of those guesses find likelier."""
    if rows.min() >= 0:
        return rows
    stage("Filling in missing alleles")
    filled = np.where(rows < 0, (rows == 1).sum(0) > (rows == 0).sum(0), rows).astype(np.int8)
    gaps = np.flatnonzero(rows.min(1) < 0)
    for _ in range(_REFILLS):
        cuts = cut(filled, contigs)
        circuit = _counted(filled, np.zeros(len(rows)), cuts, least).at(starting_rates(len(cuts)))
        for some in np.array_split(gaps, -(-len(gaps) * rows.shape[1] // 2**24)):
            filled[some] = pc.posteriors(circuit, rows[some]).argmax(2).numpy(force=True)
    return filled
