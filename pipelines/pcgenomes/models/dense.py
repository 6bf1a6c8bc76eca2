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

# Haplotypes in a state. With under three it could be one person's. Where there are few blocks or few haplotypes, an
# artificial genome is made of few pieces, and would give their owners away unless the states are larger.
LEAST, LEAST_IF_FEW = 3, 8
_FEW_BLOCKS, _FEW_HAPLOTYPES = 400, 2000
MOST_STATES = 1500
EPOCHS = 6
_HELD_OUT, _MOST_HELD_OUT = 0.2, 2000
_HMM_EPOCHS, _REFILLS = 6, 2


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
    complete = _filled(rows, panel.contigs, max(LEAST, len(rows) // MOST_STATES), stage)
    cuts, held = cut(complete, panel.contigs), held_out(panel.owner, min(_HELD_OUT, _MOST_HELD_OUT / len(rows)), seed)
    few = len(cuts) < _FEW_BLOCKS or len(rows) < _FEW_HAPLOTYPES
    least = min(least or max(LEAST_IF_FEW if few else LEAST, len(rows) // MOST_STATES), len(rows) // 2)
    stage("Learning recombination and mutation rates")
    trial, rates = _counted(complete[~held], groups[~held], cuts, least), starting_rates(len(cuts))
    pc.fit(trial.at(rates), rows[held], optimizer=RateEM(model=trial, rates=rates), epochs=epochs, **fit)
    del trial
    stage("Counting everybody")
    return _counted(complete, groups, cuts, least).at(rates)


def _counted(rows: np.ndarray, groups: np.ndarray, cuts: Sequence[slice], least: int) -> Gated:
    return chains(cluster(rows, cuts, least), groups)


def _filled(rows: np.ndarray, contigs: np.ndarray, least: int, stage: Callable[[str], None]) -> np.ndarray:
    """A missing allele is first what an HMM finds likelier, and then what chains of those guesses do."""
    if rows.min() >= 0:
        return rows
    stage("Filling in missing alleles")
    data, filled, gaps = pc.dataset(rows, leaves=pc.Bernoulli()), rows.copy(), np.flatnonzero(rows.min(1) < 0)
    circuit = pc.fit(pc.hmm(data, 32), data, optimizer=pc.StepwiseEM(pseudocount=0.05), epochs=_HMM_EPOCHS, workers=1)
    for refill in range(1 + _REFILLS):
        if refill:
            cuts = cut(filled, contigs)
            circuit = _counted(filled, np.zeros(len(rows)), cuts, least).at(starting_rates(len(cuts)))
        for some in np.array_split(gaps, -(-len(gaps) * rows.shape[1] // 2**24)):
            filled[some] = pc.posteriors(circuit, rows[some]).argmax(2).numpy(force=True)
    return filled
