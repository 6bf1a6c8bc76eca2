"""Letting states of an automaton share rows of the table.

Most states lie inside a keyword that is seldom spelt that way, and go on almost as the state after an ordinary word
does. A Markov chain on the automaton, which costs nothing beside the table, finds them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from pclanguage.constraints.automata import distinct, random_keys
from pclanguage.constraints.tokens import DEAD, TokenAutomaton
from pclanguage.guidance.hmm import HMM

FEW_STATES = 48


class Sharing(NamedTuple):
    owners: np.ndarray  # The states that have a row. The first and the last two do.
    rows: np.ndarray  # [state]
    offsets: np.ndarray  # [tokens left, state]: the log of what a borrowed row is multiplied by.


def shared_rows(hmm: HMM, automaton: TokenAutomaton, masses: Tensor, max_tokens: int, tolerance: float) -> Sharing:
    """A state borrows its likeliest successor's row if that changes P(constraint) by under `tolerance` of itself."""
    moves, states = automaton.moves, np.arange(len(automaton.moves))
    unshared = Sharing(states, states, np.zeros((1, len(states))))
    if not tolerance or len(states) <= FEW_STATES:
        return unshared
    chances = _chances(hmm, moves, masses)
    chain = _chain(chances, moves)
    chain.sum_duplicates()
    # Both are indexed by the tokens left.
    ahead, here, backward = [automaton.accepting * 1.0], [(states == 0) * 1.0], chain.T
    for _ in range(max_tokens):
        ahead.append(chain @ ahead[-1])
        here.insert(0, backward @ here[0])
    values, total = np.stack(ahead, axis=1), ahead[-1][0]
    if not total > 0:
        return unshared

    def borrowed(lenders: np.ndarray) -> np.ndarray:
        """Each state's values, were it to draw its own next token and move as its lender does."""
        return np.column_stack([values[lenders, 0], _chain(chances, moves[lenders]) @ values[:, :-1]])

    live = values.any(1) & (states < len(states) + DEAD)
    likeliest = np.where(live[moves], chances, -1).argmax(1)
    lenders = moves[states, likeliest]
    errors = (np.stack(here, axis=1) * np.abs(borrowed(lenders) - values)).sum(1)
    lenders = _roots(np.where((errors < tolerance * total) & live & live[lenders] & (states > 0), lenders, states))
    own = lenders == states
    with np.errstate(divide="ignore", invalid="ignore"):
        offsets = np.where(own[:, None], 0, np.nan_to_num(np.log(values / borrowed(lenders)), posinf=0, neginf=-np.inf))
    return Sharing(states[own], (np.cumsum(own) - 1)[lenders], offsets.T[:max_tokens])


def _chances(hmm: HMM, moves: np.ndarray, masses: Tensor) -> np.ndarray:
    """[state, class]: the HMM's next token, given only that the last one could have led to the state."""
    entering = np.zeros(moves.shape, dtype=bool)
    entering[moves, np.arange(moves.shape[1])] = entering[0] = True
    first, kinds = distinct(entering @ random_keys(moves.shape[1], 0))
    beliefs = hmm.following(torch.as_tensor(entering[first]).to(masses) @ masses * hmm.typical)
    chances = (beliefs @ masses.T).double()
    return (chances / chances.sum(1, keepdim=True)).nan_to_num(0.0).cpu().numpy()[kinds]


def _chain(chances: np.ndarray, moves: np.ndarray) -> csr_array:
    starts = np.arange(0, moves.size + 1, moves.shape[1])
    return csr_array((chances.flatten(), moves.flatten(), starts), shape=(len(moves),) * 2)


def _roots(lenders: np.ndarray) -> np.ndarray:
    """Follow the lenders to a state that has its own row. Where they go round in a circle, each state on it has."""

    def far(pointers: np.ndarray) -> np.ndarray:
        for _ in range(len(pointers).bit_length()):
            pointers = pointers[pointers]
        return pointers

    circling = far(lenders)
    lenders[circling] = circling
    return far(lenders)
