"""The backward pass over the product of an HMM and an automaton."""

from __future__ import annotations

import numba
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
    table, scales = [masses.new_ones(len(moves), hmm.states)], allowed.to(masses.dtype).log()
    for left in range(1, len(allowed)):
        sums, scale = edge_sums(table[-1], scales[left - 1], masses, targets, edges)
        table.append(hmm.expected(sums))
        # A text that has ended is accepted, even by an HMM whose last state leaks.
        table[-1][DONE].fill_(1)
        scales[left, :DONE] += scale[:DONE]
    return table, scales


def edge_sums(values: Tensor, scales: Tensor, masses: Tensor, targets: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    """For each state, the sum over its edges of `masses * values[targets] * exp(scales[targets])`, and its scale."""
    if not values.is_cpu:
        return plain_edge_sums(values, scales, masses, targets, edges)
    found = torch.zeros_like(values), torch.empty_like(scales)
    arrays = (tensor.contiguous().numpy() for tensor in (values, scales, masses, targets, edges, *found))
    _edge_sums(*arrays, torch.finfo(values.dtype).tiny)  # type: ignore[call-arg, arg-type]
    return found


def plain_edge_sums(
    values: Tensor, scales: Tensor, masses: Tensor, targets: Tensor, edges: Tensor
) -> tuple[Tensor, Tensor]:
    terms = values.index_select(0, targets).mul_(masses)
    sizes = terms.sum(1)
    before = torch.where(sizes > torch.finfo(values.dtype).tiny, scales.take(targets), -torch.inf)
    scale = (before + sizes.log()).take(edges).amax(1)
    weights = (before.take(edges) - scale[:, None]).exp().nan_to_num(0.0)
    return functional.embedding_bag(edges, terms, mode="sum", per_sample_weights=weights), scale


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _edge_sums(
    values: np.ndarray,
    scales: np.ndarray,
    masses: np.ndarray,
    targets: np.ndarray,
    edges: np.ndarray,
    sums: np.ndarray,
    scale: np.ndarray,
    tiny: float,
) -> None:
    logs = np.full(len(targets), -np.inf)
    for edge, target in enumerate(targets):
        mass, value, size = masses[edge], values[target], sums.dtype.type(0)
        for hidden in range(len(mass)):
            size += mass[hidden] * value[hidden]
        if size > tiny:
            logs[edge] = scales[target] + np.log(size)
    for state, total in enumerate(sums):
        scale[state] = logs[edges[state]].max()
        for edge in edges[state]:
            if logs[edge] > -np.inf:
                mass, value = masses[edge], values[targets[edge]]
                weight = sums.dtype.type(np.exp(scales[targets[edge]] - scale[state]))
                for hidden in range(len(mass)):
                    total[hidden] += mass[hidden] * value[hidden] * weight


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
