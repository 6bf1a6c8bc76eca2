"""Exact look-ahead in the product of an HMM and an automaton. No step waits for the device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pclanguage.constraints.automata import distinct, random_keys
from pclanguage.constraints.tokens import DEAD, DONE, TokenAutomaton
from pclanguage.guidance.hmm import HMM, linear
from pclanguage.guidance.mask import Mask, Rows

FLOOR = -1e4  # The log-probability of what the automaton allows and the HMM does not.
SMALL_CLASS = 16
PIECE = {"cpu": 1 << 19, "cuda": 1 << 26}  # Numbers gathered at once: what stays in a core's cache, or fills a GPU.


class Guide(Mask):
    """`table[r][s, z] * exp(scales[r, s])` is the probability that the text is accepted, given that the automaton is
    in s, the hidden state z has just emitted, and r tokens are left.

    An edge is a set of token classes and the state that they lead to. States share edges.
    """

    def __init__(self, hmm: HMM, automaton: TokenAutomaton, max_tokens: int, min_tokens: int = 0) -> None:
        super().__init__(automaton, max_tokens, min_tokens, hmm.device)
        self.hmm, kinds = hmm, automaton.moves.shape[1]
        sizes = np.bincount(automaton.classes, minlength=kinds)
        self.edges, self.slots, self.targets, of_edges, sets, self._sizes = (
            torch.as_tensor(array, device=hmm.device) for array in (*_edges(automaton.moves), sizes)
        )
        self._large = {kind: size for kind, size in enumerate(sizes.tolist()) if size > SMALL_CLASS}
        self.masses = (sets.to(hmm.initial.dtype) @ hmm.masses(automaton.classes, kinds))[of_edges]
        self.table, self.scales = self._filled()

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
        return self._by_edge(rows)[0].logsumexp(1).clamp(max=0)

    def scores(self, rows: Rows, log_probs: Tensor, weight: float | None = None, shortlist: int = 0) -> Tensor:
        """Equation 5.1, or with a `weight`, 5.2.

        With a `shortlist`, only that many of the best tokens get a look-ahead of their own. Each other token gets
        the mean one of the tokens that lead to the same state.
        """
        if not 0 < shortlist < log_probs.shape[1]:
            return _combined(log_probs, *self.look_ahead(rows), self.allowed(rows), weight).log_softmax(1)
        joint, marginal, feasible = self._by_edge(rows)
        guess = _floored((joint - marginal) * (1 if weight is None else weight), feasible)
        scores = guess.gather(1, self.slots[rows.states]).index_select(1, self.classes).add_(log_probs)
        tokens = largest(scores, shortlist)
        exact = _combined(log_probs.gather(1, tokens), *self._by_token(rows, tokens), weight)
        return scores.scatter_(1, tokens, exact).log_softmax(1)

    def look_ahead(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """[row, token]: log P(token, constraint | text so far) and log P(token | text so far).

        The tokens of a class lead to one state, so this costs two products with the emissions, whatever the automaton.
        """
        count, piece = len(rows.states), max(PIECE[self.device.type] // self.hmm.states, 1)
        *large, small = self._members
        found = rows.beliefs.new_empty(len(self.classes), 2 * count)
        for kind, members in zip(self._large, large, strict=True):
            following = self.moves[:, kind][rows.states]
            product = linear(torch.cat([rows.beliefs * self.table[rows.left - 1][following], rows.beliefs]))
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

    def _by_edge(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        edges = self.edges[rows.states]
        return self._weighed(rows, functional.embedding(edges, self.masses), self.targets[edges])

    def _by_token(self, rows: Rows, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        following = self.moves[rows.states].gather(1, self.classes[tokens])
        return self._weighed(rows, functional.embedding(tokens, self.hmm.emissions), following)

    def _weighed(self, rows: Rows, emitted: Tensor, following: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For events [row, event, hidden state]: their log-probabilities with the constraint and alone, and whether
        they leave it within reach."""
        left = rows.left - 1
        marginal = emitted.mul_(rows.beliefs[:, None]).sum(2)
        joint = emitted.mul_(functional.embedding(following, self.table[left])).sum(2)
        return joint.log() + self.scales[left][following], marginal.log(), self.feasible[left][following]

    def _filled(self) -> tuple[list[Tensor], Tensor]:
        """Each state has a scale of its own, because five rare keywords together are rarer than float32 can say."""
        real = self.edges > 0
        listed, places = self.edges[real], real.flatten().nonzero()[:, 0]
        offsets = functional.pad(real.sum(1).cumsum(0)[:-1], (1, 0))
        table = [self.masses.new_ones(len(self.moves), self.hmm.states)]
        scales = self.feasible[: self.max_tokens].to(self.masses.dtype).log()
        tiny, terms = torch.finfo(self.masses.dtype).tiny, torch.empty_like(self.masses)
        for left in range(1, self.max_tokens):
            peaks = torch.index_select(table[-1], 0, self.targets, out=terms).mul_(self.masses).amax(1)
            before = torch.where(peaks > tiny, scales[left - 1][self.targets], -torch.inf)
            scale = (before + peaks.log())[self.edges].amax(1)
            weights = (before[self.edges] - scale[:, None]).nan_to_num(-torch.inf).exp().flatten()[places]
            sums = functional.embedding_bag(listed, terms, offsets, mode="sum", per_sample_weights=weights)
            table.append(self.hmm.expected(sums))
            # A text that has ended is accepted, even by an HMM whose last state leaks.
            table[-1][DONE] = 1
            scales[left, :DONE] += scale[:DONE]
        return table, scales


def largest(values: Tensor, count: int, width: int = 16) -> Tensor:
    """The places of each row's `count` largest values, best first. They lie in the groups with the largest maxima."""
    groups, places = values.shape[1] // width, torch.arange(width, device=values.device)
    if groups <= 2 * count:
        return values.topk(min(count, values.shape[1])).indices
    best = values[:, : groups * width].unflatten(1, (width, groups)).amax(1).topk(count, sorted=False).indices
    rest = places[: values.shape[1] % width] + groups * width
    chosen = torch.cat([(best[:, :, None] + places * groups).flatten(1), rest.expand(len(values), -1)], dim=1)
    return chosen.gather(1, values.gather(1, chosen).topk(count).indices)


def _edges(moves: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each state's edges [state, slot], and each class's slot [state, class]; each edge's target and set; and the
    sets [set, class]. Edge 0 is empty, and pads."""
    order = moves.argsort(1)
    ordered = np.take_along_axis(moves, order, 1)
    new = np.diff(ordered, prepend=-1) > 0
    ranks, slots = new.cumsum(1) - 1, np.empty_like(order)
    np.put_along_axis(slots, order, ranks, 1)
    states, targets = new.nonzero()[0], ordered[new]
    hashes = np.add.reduceat(random_keys(moves.shape[1], 0)[order].ravel(), np.flatnonzero(new))
    first, numbers = distinct(hashes + random_keys(len(moves), 1)[targets])
    edges = np.zeros((len(moves), ranks.max() + 1), dtype=np.int64)
    edges[states, ranks[new]] = numbers + 1
    shown, of_edges = distinct(hashes[first])
    sets = np.pad(moves[states[first[shown]]] == targets[first[shown], None], ((1, 0), (0, 0)))
    return edges, slots, np.r_[len(moves) + DEAD, targets[first]], np.r_[0, of_edges + 1], sets


def _combined(log_probs: Tensor, joint: Tensor, marginal: Tensor, feasible: Tensor, weight: float | None) -> Tensor:
    if weight is None:
        return _floored(joint - marginal, feasible).add_(log_probs)
    return _floored(weight * joint, feasible).add_(log_probs, alpha=1 - weight)


def _floored(values: Tensor, feasible: Tensor) -> Tensor:
    """Where the HMM rules out every feasible token, the language model chooses among them."""
    return torch.where(feasible, values.nan_to_num_(FLOOR, FLOOR, FLOOR), -torch.inf)
