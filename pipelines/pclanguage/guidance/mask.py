"""The tokens that leave a constraint within reach. The guarantee rests on this alone, and on no probability."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pclanguage.constraints.tokens import TokenAutomaton


@dataclass(frozen=True)
class Rows:
    """Texts of one length, as a guide sees them."""

    left: int  # Tokens that may still come.
    states: Tensor  # [row], the automaton's.
    beliefs: Tensor  # [row, hidden state]


class Gains(NamedTuple):
    """What each token adds to a text's score. Without being normalised, they add up to a score of the whole text."""

    values: Tensor  # [row, token]
    exact: Tensor | None  # [row, place]: the tokens whose values are no estimates. None means all.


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
        return self.feasible[rows.left - 1][self.moves[rows.states]].index_select(1, self.classes)

    def scores(self, rows: Rows, log_probs: Tensor, weight: float | None = None, shortlist: int = 0) -> Tensor:
        """[row, token]: the next token's log-probabilities, from the language model's."""
        return self.gains(rows, log_probs, weight, shortlist).values.log_softmax(1)

    def gains(self, rows: Rows, log_probs: Tensor, weight: float | None = None, shortlist: int = 0) -> Gains:
        return Gains(torch.where(self.allowed(rows), log_probs, -torch.inf), None)
