"""Deterministic automata over bytes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import pccore as pc

MOST_STATES = 50_000
MOST_ROUNDS = 200


@dataclass(frozen=True, eq=False)
class Automaton:
    """It starts in state 0. Bytes that it cannot tell apart share a class."""

    classes: np.ndarray  # [byte]
    moves: np.ndarray  # [state, class]
    accepting: np.ndarray  # [state]

    def __len__(self) -> int:
        return len(self.moves)

    @property
    def nbytes(self) -> int:
        return self.classes.nbytes + self.moves.nbytes + self.accepting.nbytes

    def read(self, data: bytes, state: int = 0) -> int:
        for byte in data:
            state = int(self.moves[state, self.classes[byte]])
        return state

    def accepts(self, data: bytes) -> bool:
        return bool(self.accepting[self.read(data)])


def too_large() -> pc.InputError:
    return pc.InputError(
        f"The constraint's automaton is too large: the limit is {MOST_STATES:,} states. Each keyword that may come in "
        "any order doubles them. Use fewer keywords, give their order, or shorten the counts and patterns."
    )


def product(left: Automaton, right: Automaton, rule: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Automaton:
    """Run both at once, and accept where `rule` does. Only pairs of states that can be reached are made."""
    _, bytes_, classes = np.unique(left.classes * 256 + right.classes, return_index=True, return_inverse=True)
    first = left.moves[:, left.classes[bytes_]].astype(np.int64) * len(right)
    second = right.moves[:, right.classes[bytes_]]

    def successors(pairs: np.ndarray) -> np.ndarray:
        return first[pairs // len(right)] + second[pairs % len(right)]

    pairs = np.sort(np.concatenate(levels(successors, 0)))
    accepting = rule(left.accepting[pairs // len(right)], right.accepting[pairs % len(right)])
    return minimised(Automaton(classes, np.searchsorted(pairs, successors(pairs)), accepting))


def levels(successors: Callable[[np.ndarray], np.ndarray], start: int) -> list[np.ndarray]:
    """The states that are first reached after 0, 1, 2, ... moves."""
    found, seen = [np.array([start])], {start}
    while True:
        reached = np.sort(successors(found[-1]), axis=None)
        if not (new := {int(reached[0]), *reached[1:][reached[1:] > reached[:-1]].tolist()} - seen):
            return found
        seen |= new
        if len(seen) > MOST_STATES:
            raise too_large()
        found.append(np.array(sorted(new)))


def minimised(automaton: Automaton) -> Automaton:
    """Moore's refinement. A chain too long for it to finish quickly keeps its states, which is only larger."""
    moves, accepting = automaton.moves, automaton.accepting
    keys, weights = random_keys(len(moves) + 1, 0), random_keys(moves.shape[1], 1)
    kept, labels = distinct(accepting)
    for _ in range(MOST_ROUNDS):
        count, own = len(kept), keys[labels]
        kept, labels = distinct(own + own[moves] @ weights)
        if len(kept) == count:
            moves, accepting = labels[moves[kept]], accepting[kept]
            break
    columns, merged = distinct(keys[: len(moves)] @ keys[moves])
    return Automaton(merged[automaton.classes], np.ascontiguousarray(moves[:, columns], np.int32), accepting)


def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct value first comes, in order, and each value's rank among those."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.sort(first), np.argsort(np.argsort(first))[inverse]


def random_keys(count: int, seed: int) -> np.ndarray:
    """Sums and products of these hash sets and rows to 64 bits."""
    return np.random.PCG64(seed).random_raw(count)
