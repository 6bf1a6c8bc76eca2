"""Look-ahead in the product of an HMM and an automaton. No step waits for the device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

import pccore as pc
from pclanguage.constraints.tokens import TokenAutomaton
from pclanguage.guidance.dots import PIECE, gathered_dots
from pclanguage.guidance.hmm import HMM, linear
from pclanguage.guidance.mask import Gains, Mask, Rows
from pclanguage.guidance.sharing import shared_rows
from pclanguage.guidance.shortlist import shortlisted
from pclanguage.guidance.table import look_ahead_table

FLOOR = -1e4  # The log-probability of what the automaton allows and the HMM does not.
SMALL_CLASS = 16


class Guide(Mask):
    """With a `tolerance`, states of the automaton may share rows of the table. With none, all is exact."""

    def __init__(
        self, hmm: HMM, automaton: TokenAutomaton, max_tokens: int, min_tokens: int, tolerance: float, limit: int
    ) -> None:
        super().__init__(automaton, max_tokens, min_tokens, hmm.device)
        sizes = np.bincount(automaton.classes, minlength=automaton.moves.shape[1])
        self.hmm, self.masses = hmm, hmm.masses(automaton.classes, len(sizes))
        self._large = {kind: size for kind, size in enumerate(sizes.tolist()) if size > SMALL_CLASS}
        sharing = shared_rows(hmm, automaton, self.masses, max_tokens, tolerance)
        _require_room(len(sharing.owners), max_tokens, hmm, limit)
        owners, self.lines, offsets, self._sizes = (
            torch.as_tensor(part, device=hmm.device) for part in (*sharing, sizes)
        )
        moves = sharing.rows[automaton.moves[sharing.owners]]
        self.table, scales = look_ahead_table(hmm, moves, self.masses, self.feasible[:max_tokens, owners])
        self.scales = scales[:, self.lines] + offsets.to(scales.dtype)

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(layer.nbytes for layer in self.table)

    def start(self, prefix: Sequence[int] = ()) -> Rows:
        return replace(super().start(), beliefs=self.hmm.belief_after(prefix))

    def advance(self, rows: Rows, parents: Tensor, tokens: Tensor) -> Rows:
        rows = super().advance(rows, parents, tokens)
        return replace(rows, beliefs=self.hmm.advance(rows.beliefs, tokens))

    def log_probability(self, rows: Rows) -> Tensor:
        """[row]: log P(constraint | text so far)."""
        return self._by_class(rows)[0].logsumexp(1).clamp(max=0)

    def gains(self, rows: Rows, log_probs: Tensor, weight: float | None = None, shortlist: int = 0) -> Gains:
        """Equation 5.1, or with a `weight`, 5.2, over P(constraint | text so far) to the same power.

        With a `shortlist`, only that many of the best tokens get a look-ahead of their own. Each other token gets
        that of its class as a whole.
        """
        joint, marginal, feasible = self._by_class(rows)
        power = 1 if weight is None else weight
        before = (power * joint.logsumexp(1, keepdim=True)).nan_to_num_(FLOOR, FLOOR, FLOOR)
        if not 0 < shortlist < log_probs.shape[1]:
            return Gains(_combined(log_probs, *self.look_ahead(rows), self.allowed(rows), weight).sub_(before))
        others = _floored(power * (joint - marginal), feasible) - before
        tokens = shortlisted(log_probs, others, self.classes, shortlist)
        exact = _combined(log_probs.gather(1, tokens), *self._by_token(rows, tokens), weight)
        return Gains(exact - before, tokens, others)

    def look_ahead(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """[row, token]: log P(token, constraint | text so far) and log P(token | text so far).

        The tokens of a class lead to one state, so this costs two products with the emissions, whatever the automaton.
        """
        count, piece = len(rows.states), max(PIECE[self.device.type] // self.hmm.states, 1)
        *large, small = self._members
        found = rows.beliefs.new_empty(len(self.classes), 2 * count)
        for kind, members in zip(self._large, large, strict=True):
            following = self.moves[:, kind][rows.states]
            product = linear(torch.cat([rows.beliefs * self.table[rows.left - 1][self.lines[following]], rows.beliefs]))
            sums = torch.cat([product(self.hmm.emissions.index_select(0, part)) for part in members.split(piece)])
            sums.log_()[:, :count] += self.scales[rows.left - 1][following]
            found.index_copy_(0, members, sums)
        for part in small.split(max(piece // count, 1)):
            found.index_copy_(0, part, torch.cat(self._by_token(rows, part.expand(count, -1))[:2]).T)
        return found.T[:count], found.T[count:]

    @cached_property
    def _members(self) -> Sequence[Tensor]:
        """The tokens of each large class, and then all the others."""
        keys = torch.where(self._sizes[self.classes] > SMALL_CLASS, self.classes, len(self._sizes))
        return keys.argsort(stable=True).tensor_split(list(accumulate(self._large.values())))

    def _by_class(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        kinds = torch.arange(len(self.masses), device=self.device).expand(len(rows.states), -1)
        return self._weighed(rows, self.masses, kinds, self.moves[rows.states])

    def _by_token(self, rows: Rows, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        following = self.moves[rows.states].gather(1, self.classes.take(tokens))
        return self._weighed(rows, self.hmm.emissions, tokens, following)

    def _weighed(self, rows: Rows, emitted: Tensor, events: Tensor, following: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[row, event]: log-probabilities with the constraint and alone, and whether it stays within reach."""
        left = rows.left - 1
        joint, alone = gathered_dots(rows.beliefs, emitted, events, self.table[left], self.lines.take(following)).log_()
        return joint + self.scales[left].take(following), alone, self.feasible[left].take(following)


def _require_room(states: int, max_tokens: int, hmm: HMM, limit: int) -> None:
    # The edges' masses and products take about as much as ten more layers.
    need = (max_tokens + 10) * states * hmm.initial.nbytes
    if need > limit:
        raise pc.InputError(
            f"This constraint's table needs {need / 2**30:.3g} GiB ({states:,} automaton states, {max_tokens} tokens, "
            f"{hmm.states:,} hidden states), and the limit is {limit / 2**30:.3g}. "
            "Use fewer keywords or tokens, or raise --memory (memory=)."
        )


def _combined(log_probs: Tensor, joint: Tensor, marginal: Tensor, feasible: Tensor, weight: float | None) -> Tensor:
    if weight is None:
        return _floored(joint - marginal, feasible).add_(log_probs)
    return _floored(weight * joint, feasible).add_(log_probs, alpha=1 - weight)


def _floored(values: Tensor, feasible: Tensor) -> Tensor:
    """Where the HMM rules out every feasible token, the language model chooses among them."""
    return torch.where(feasible, values.nan_to_num_(FLOOR, FLOOR, FLOOR), -torch.inf)
