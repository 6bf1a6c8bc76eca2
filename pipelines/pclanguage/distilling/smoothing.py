"""Stepwise EM with the smoothing that a vocabulary needs. Its numbers were chosen on held-out samples."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

import pccore as pc
from pclanguage.samples import Samples

DISCOUNT = 0.7  # Occurrences that each token gives up.
TRANSITIONS = 10.0  # The pseudocount of a row of transitions.
LEAST_GAIN = 0.01  # Keeps a state that is never used a distribution.


@dataclass(frozen=True, kw_only=True)
class LanguageEM(pc.StepwiseEM):
    """A state that has emitted rare tokens is likely to emit others.

    So each token is shared among the states that emitted it, and a state's counts gain `strength` times its shares,
    spread over the vocabulary by `prior`. That leaves out EOS, which only the last state emits.
    """

    strength: float
    rarity: Tensor = field(repr=False)  # [token] One over its occurrences.
    prior: Tensor = field(repr=False)  # [token]

    def update(self, circuit: pc.Circuit, step: pc.Step, memory: Tensor | None) -> tuple[pc.Circuit, Tensor | None]:
        emissions = pc.chain_tables(circuit, step.flows).emissions
        rarity = self.rarity.to(emissions)
        gains = self.strength * (rarity @ emissions + LEAST_GAIN / step.scale)
        emissions.mul_(1 - DISCOUNT * min(self.strength, 1) * rarity[:, None]).addr_(self.prior.to(emissions), gains)
        return super().update(circuit, step, memory)


def language_em(
    tokens: np.ndarray,
    samples: Samples,
    *,
    states: int,
    epochs: int,
    fresh: int | None,
    batch_size: int | None,
    step: float,
    smoothing: float,
) -> LanguageEM:
    """Large steps on small batches forget, which keeps EM from fitting noise. The last ones remember half an epoch."""
    if not 1e-3 <= smoothing <= 1e3:
        raise pc.InputError(f"`smoothing` must be from 0.001 to 1000; got {smoothing}.")
    if not 0 < step <= 1:
        raise pc.InputError(f"`step` must be above 0 and at most 1; got {step}.")
    rows = fresh or len(tokens)
    batch_size = batch_size or max(64, min(rows // 32, 16 * states))
    last = min(step, 2 * batch_size / rows)
    counts = torch.bincount(torch.from_numpy(tokens).flatten(), minlength=samples.vocabulary).double() + 0.03
    prior = counts**0.3
    prior[samples.eos] = 0
    return LanguageEM(
        batch_size=batch_size,
        step=last if epochs == 1 else step,
        final_step=last,
        pseudocount=TRANSITIONS * smoothing,
        leaf_pseudocount=0,
        strength=smoothing,
        rarity=1 / (counts * rows / len(tokens)).clamp(min=1),
        prior=prior / prior.sum(),
    )
