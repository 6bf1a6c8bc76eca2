"""An HMM's parameters, laid out for guidance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pclanguage.constraints.tokens import Vocabulary
from pclanguage.layers import PackedLinear

BLOCK = 32
TYPICAL_LENGTH = 16


class HMM:
    """A belief is the distribution of the state that emits the next token. All of it stays on the tensors' device."""

    def __init__(self, initial: Tensor, transitions: Tensor, emissions: Tensor, vocabulary: Vocabulary) -> None:
        self.initial, self.emissions = initial, emissions.contiguous()
        self.states, self.device = len(initial), initial.device
        self.expected = linear(transitions)  # From values of the next state to their means, given this one.
        self.following = linear(transitions.T)
        beliefs = accumulate(range(TYPICAL_LENGTH), lambda belief, _: belief @ transitions, initial=initial[None])
        self.typical = torch.cat(list(beliefs)).mean(0)
        self._order = vocabulary.alphabetical
        self._blocks = self._sums(self.emissions, self._order, np.arange(vocabulary.size) // BLOCK)

    def belief_after(self, tokens: Sequence[int]) -> Tensor:
        belief = self.initial[None]
        for token in torch.tensor(tokens, dtype=torch.long, device=self.device).split(1) if tokens else ():
            belief = self.advance(belief, token)
        return belief

    def advance(self, beliefs: Tensor, tokens: Tensor) -> Tensor:
        """A token that the HMM holds impossible counts as missing."""
        joint = beliefs * self.emissions.index_select(0, tokens)
        total = joint.sum(1, keepdim=True)
        return self.following(torch.where(total > 0, joint / total, beliefs))

    def masses(self, classes: np.ndarray, count: int) -> Tensor:
        """[class, state]. Tokens that are spelt alike mostly share a class, so most blocks of them are summed once."""
        ordered, starts = classes[self._order], np.arange(0, len(classes), BLOCK)
        whole = np.minimum.reduceat(ordered, starts) == np.maximum.reduceat(ordered, starts)
        loose = ~np.repeat(whole, BLOCK)[: len(classes)]
        blocks = self._sums(self._blocks, np.flatnonzero(whole), ordered[starts[whole]], count)
        return blocks + self._sums(self.emissions, self._order[loose], ordered[loose], count)

    def _sums(self, table: Tensor, rows: np.ndarray, groups: np.ndarray, count: int = 0) -> Tensor:
        sizes = np.bincount(groups, minlength=count)
        members = torch.as_tensor(rows[np.argsort(groups, kind="stable")], device=self.device)
        offsets = torch.as_tensor(np.cumsum(sizes) - sizes, device=self.device)
        return functional.embedding_bag(members, table, offsets, mode="sum")


def linear(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """`vectors @ weight.T`, by the device's fastest product."""
    if weight.device.type == "cpu" and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return PackedLinear(weight, None)
    return partial(functional.linear, weight=weight)
