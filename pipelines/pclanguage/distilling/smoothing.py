"""Stepwise EM with the smoothing that a vocabulary needs."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

import pccore as pc


@dataclass(frozen=True, kw_only=True)
class LanguageEM(pc.StepwiseEM):
    """Most tokens are rare, and a state that has emitted rare ones is likely to emit others.

    So each state's counts gain as many tokens as it has emitted rare ones, shared among the vocabulary by `prior`.
    That leaves out EOS, which only the last state emits.
    """

    rarity: Tensor = field(repr=False)  # [token] What each of its occurrences adds to its state's gain.
    prior: Tensor = field(repr=False)  # [token]

    def update(self, circuit: pc.Circuit, step: pc.Step, memory: Tensor | None) -> tuple[pc.Circuit, Tensor | None]:
        emissions = pc.chain_tables(circuit, step.flows).emissions
        gains = self.rarity.to(emissions) @ emissions + 0.01 / step.scale
        emissions.addr_(self.prior.to(emissions), gains)
        return super().update(circuit, step, memory)


def language_em(
    tokens: np.ndarray, vocabulary: int, eos: int, *, batch_size: int, step: float, smoothing: float
) -> LanguageEM:
    counts = torch.bincount(torch.from_numpy(tokens).flatten(), minlength=vocabulary).double()
    rarity, prior = smoothing / counts.clamp(min=1), (counts + 0.1) ** 0.5
    prior[eos] = 0
    return LanguageEM(
        batch_size=batch_size,
        step=step,
        pseudocount=smoothing,
        leaf_pseudocount=0,
        rarity=rarity,
        prior=prior / prior.sum(),
    )
