"""The backward pass over the product of an HMM and an automaton."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pclanguage.constraints.automata import distinct, random_keys
from pclanguage.constraints.tokens import DEAD, DONE
from pclanguage.guidance.hmm import HMM


def look_ahead_table(hmm: HMM, moves: np.ndarray, class_masses: Tensor, allowed: Tensor) -> tuple[list[Tensor], Tensor]:
    """`table[r][s, z] * exp(scales[r, s])` is the probability that the text is accepted, given that the automaton is
    in s, the hidden state z has just emitted, and r tokens are left. It is 0 where `allowed[r, s]` is false.

    Each state has a scale of its own, because five rare keywords together are rarer than float32 can say.
    """
    edges, targets, of_edges, sets = (torch.as_tensor(array, device=hmm.device) for array in _edges(moves))
    masses = (sets.to(class_masses.dtype) @ class_masses)[of_edges]
    real = edges > 0
    listed, places = edges[real], real.flatten().nonzero()[:, 0]
    offsets = functional.pad(real.sum(1).cumsum(0)[:-1], (1, 0))
    table, scales = [masses.new_ones(len(moves), hmm.states)], allowed.to(masses.dtype).log()
    tiny, terms = torch.finfo(masses.dtype).tiny, torch.empty_like(masses)
    for left in range(1, len(allowed)):
        peaks = torch.index_select(table[-1], 0, targets, out=terms).mul_(masses).amax(1)
        before = torch.where(peaks > tiny, scales[left - 1].take(targets), -torch.inf)
        scale = (before + peaks.log()).take(edges).amax(1)
        weights = (before.take(edges) - scale[:, None]).take(places).exp().nan_to_num(0.0)
        sums = functional.embedding_bag(listed, terms, offsets, mode="sum", per_sample_weights=weights)
        table.append(hmm.expected(sums))
        # A text that has ended is accepted, even by an HMM whose last state leaks.
        table[-1][DONE].fill_(1)
        scales[left, :DONE] += scale[:DONE]
    return table, scales


def _edges(moves: np.ndarray) -> tuple[np.ndarray, ...]:
    """An edge is a set of classes and the state that they lead to. States share edges, and edges share sets.

    Returns each state's edges, padded with the empty edge 0; each edge's target and set; and the sets [set, class].
    """
    order = moves.argsort(1)
    ordered = np.take_along_axis(moves, order, 1)
    new = np.diff(ordered, prepend=-1) > 0
    ranks, states, targets = new.cumsum(1) - 1, new.nonzero()[0], ordered[new]
    hashes = np.add.reduceat(random_keys(moves.shape[1], 0)[order].ravel(), np.flatnonzero(new))
    first, numbers = distinct(hashes + random_keys(len(moves), 1)[targets])
    edges = np.zeros((len(moves), ranks.max() + 1), dtype=np.int64)
    edges[states, ranks[new]] = numbers + 1
    shown, of_edges = distinct(hashes[first])
    sets = np.pad(moves[states[first[shown]]] == targets[first[shown], None], ((1, 0), (0, 0)))
    return edges, np.r_[len(moves) + DEAD, targets[first]].astype(np.int64), np.r_[0, of_edges + 1], sets
