"""The tokens that leave a constraint within reach. The guarantee rests on this alone, and on no probability."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pclanguage.constraints.tokens import TokenAutomaton
from pclanguage.guidance.shortlist import shortlisted


@dataclass(frozen=True)
class Rows:
    """Texts of one length, as a guide sees them."""

    left: int  # Tokens that may still come.
    states: Tensor  # [row], the automaton's.
    beliefs: Tensor  # [row, hidden state]


class Gains(NamedTuple):
    """What each token adds to a text's score. Without being normalised, they add up to a score of the whole text."""

    values: Tensor  # [row, place]
    tokens: Tensor | None = None  # [row, place]: a shortlist. None means every token, in order.
    others: Tensor | None = None  # [row, class]: what any other token adds to the language model's log-probability.


class Mask:
    def __init__(self, automaton: TokenAutomaton, max_tokens: int, min_tokens: int, device: torch.device) -> None:
        self.max_tokens, self.device = max_tokens, device
        self.feasible = torch.as_tensor(automaton.feasible(max_tokens, min_tokens), device=device)
        self.classes = torch.as_tensor(automaton.classes, device=device)
        self.moves = torch.as_tensor(automaton.moves, dtype=torch.long, device=device)

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in vars(self).values() if isinstance(value, Tensor))

    def start(self, prefix: Sequence[int] = ()) -> Rows:
        """One row. The automaton has read the prefix already."""
        return Rows(self.max_tokens, self.moves.new_zeros(1), torch.empty(1, 0, device=self.device))

    def advance(self, rows: Rows, parents: Tensor, tokens: Tensor) -> Rows:
        """Each new row is an old one and a token."""
        return Rows(rows.left - 1, self.moves[rows.states[parents], self.classes[tokens]], rows.beliefs[parents])

    def allowed(self, rows: Rows) -> Tensor:
        """[row, token]"""
        return self._allowed_classes(rows).index_select(1, self.classes)

    def scores(self, rows: Rows, log_probs: Tensor, weight: float | None = None, shortlist: int = 0) -> Tensor:
        """[row, token]: the next token's log-probabilities, from the language model's."""
        return self.spread(self.gains(rows, log_probs, weight, shortlist), log_probs).log_softmax(1)

    def gains(self, rows: Rows, log_probs: Tensor, weight: float | None = None, shortlist: int = 0) -> Gains:
        if not 0 < shortlist < log_probs.shape[1]:
            return Gains(torch.where(self.allowed(rows), log_probs, -torch.inf))
        others = self._allowed_classes(rows).to(log_probs).log()
        tokens = shortlisted(log_probs, others, self.classes, shortlist)
        return Gains(log_probs.gather(1, tokens) + others.gather(1, self.classes.take(tokens)), tokens, others)

    def spread(self, gains: Gains, log_probs: Tensor) -> Tensor:
        """[row, token]: the gains of the shortlist, and of all the others."""
        if gains.tokens is None or gains.others is None:
            return gains.values
        return gains.others.index_select(1, self.classes).add_(log_probs).scatter_(1, gains.tokens, gains.values)

    def _allowed_classes(self, rows: Rows) -> Tensor:
        return self.feasible[rows.left - 1][self.moves[rows.states]]
