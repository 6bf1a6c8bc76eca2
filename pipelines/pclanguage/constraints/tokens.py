"""Lifting an automaton over bytes to one over classes of tokens."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import pccore as pc
from pclanguage.constraints.automata import Automaton, distinct, levels, random_keys, too_large
from pclanguage.constraints.words import LETTERS

MOST_MOVES = 100_000_000
DEAD, DONE = -2, -1  # A token automaton's last two states.
_STARTS_WORD = np.isin(np.arange(256), [chr(point).encode()[0] for a, b in LETTERS for point in range(a, b + 1)])


class Impossible(pc.InputError):
    """No text within the budget meets the constraint."""


class Vocabulary:
    """The tokens' bytes, as a trie. A token with none is never generated, unless it is `eos`."""

    def __init__(self, token_bytes: Sequence[bytes], eos: int) -> None:
        self.size, self.eos = len(token_bytes), eos
        spelt = [b"" if token == eos else piece for token, piece in enumerate(token_bytes)]
        nodes = sorted({b""} | {piece[: end + 1] for piece in spelt for end in range(len(piece))}, key=len)
        numbers = {node: number for number, node in enumerate(nodes)}
        self.parents = np.array([numbers[node[:-1]] for node in nodes])
        self.last_bytes = np.array([node[-1] if node else 0 for node in nodes])
        self.depths = np.cumsum(np.bincount([len(node) for node in nodes]))
        self.nodes = np.array([numbers[piece] for piece in spelt])
        self.alphabetical = np.array(sorted(range(self.size), key=spelt.__getitem__))


@dataclass(frozen=True, eq=False)
class TokenAutomaton:
    """It starts in state 0. EOS leads to DONE from an accepting state, and to DEAD from any other."""

    classes: np.ndarray  # [token]
    moves: np.ndarray  # [state, class]
    accepting: np.ndarray  # [state]
    least: int | None  # The fewest tokens that it accepts.

    def feasible(self, max_tokens: int, min_tokens: int = 0) -> np.ndarray:
        """[tokens left, state]: whether the text can still be accepted. One that never can is refused."""
        if self.least is None:
            raise Impossible(
                "No text meets this constraint, at any length. Remove what contradicts the rest, or the prefix."
            )
        if self.least > max_tokens:
            raise Impossible(
                f"This constraint needs at least {self.least} tokens, and max_tokens is {max_tokens}. "
                f"Raise it to {self.least} or more."
            )
        table = np.empty((max_tokens + 1, len(self.moves)), dtype=bool)
        for left in range(max_tokens + 1):
            if left > 1 and np.array_equal(table[left - 1], table[left - 2]):
                table[left] = table[left - 1]
            else:
                table[left] = table[left - 1].take(self.moves).any(1) if left else self.accepting
            table[left, DONE] = max_tokens - left > min_tokens
        if not table[max_tokens, 0]:
            raise Impossible(
                f"No text of {min_tokens} to {max_tokens} tokens meets this constraint, and the shortest that does "
                f"has {self.least}. Lower min_tokens to {self.least}."
            )
        return table


def opened(automaton: Automaton, new_word: bool = False) -> Automaton:
    """One space at the start is no part of the text. With `new_word`, the text may not go on with a word before it."""
    space = np.arange(256) == ord(" ")
    bytes_, classes = distinct(automaton.classes * 4 + _STARTS_WORD * 2 + space)
    moves, dead = automaton.moves[:, automaton.classes[bytes_]] + 1, len(automaton) + 1
    first = np.where(space[bytes_], 1, np.where(new_word & _STARTS_WORD[bytes_], dead, moves[0]))
    accepting = np.r_[automaton.accepting[0], automaton.accepting, False]
    return Automaton(classes, np.vstack([first, moves, np.full_like(first, dead)]).astype(np.int32), accepting)


def lifted(automaton: Automaton, vocabulary: Vocabulary, start: int = 0) -> TokenAutomaton:
    """A token's class is what it does to every state, so the automaton holds under every tokenisation."""
    effects, of_nodes = _effects(automaton, vocabulary)
    of_tokens = of_nodes[vocabulary.nodes]
    of_tokens[vocabulary.nodes == 0] = len(effects)
    of_tokens[vocabulary.eos] = len(effects) + 1
    used = np.bincount(of_tokens, minlength=len(effects) + 2) > 0
    used[-2] = True
    moves = np.stack([effects[effect] for effect in np.flatnonzero(used[:-2])], axis=1)

    found = levels(moves.__getitem__, start)
    least = next((count for count, states in enumerate(found) if automaton.accepting[states].any()), None)
    states = np.concatenate(found)
    numbers, dead, done = np.zeros(len(moves), dtype=np.int32), len(states), len(states) + 1
    numbers[states] = np.arange(len(states))
    accepting = automaton.accepting[states]
    moves = np.column_stack([numbers[moves[states]], np.full(dead, dead), np.where(accepting, done, dead)])
    moves = np.vstack([moves, np.full_like(moves[0], dead), np.full_like(moves[0], done)])

    keys = random_keys(len(moves), 0)
    columns, merged = distinct(keys @ keys[moves])
    classes = merged[np.cumsum(used) - 1][of_tokens]
    return TokenAutomaton(classes, np.ascontiguousarray(moves[:, columns]), np.r_[accepting, False, True], least)


def _effects(automaton: Automaton, vocabulary: Vocabulary) -> tuple[list[np.ndarray], np.ndarray]:
    """The distinct maps from states to states, and each node's. A node's follows from its parent's and one byte."""
    by_class = np.ascontiguousarray(automaton.moves.T, dtype=np.uint16)
    width, kinds = len(by_class), automaton.classes[vocabulary.last_bytes]
    effects = [np.arange(len(automaton), dtype=np.uint16)]
    numbers = {effects[0].tobytes(): 0}
    of_nodes, known = np.zeros(len(kinds), dtype=np.int64), np.full(width, -1)
    for start, stop in zip(vocabulary.depths, vocabulary.depths[1:], strict=False):
        steps = of_nodes[vocabulary.parents[start:stop]] * width + kinds[start:stop]
        for step in set(steps[known[steps] < 0].tolist()):
            effect = by_class[step % width].take(effects[step // width]).tobytes()
            known[step] = numbers.setdefault(effect, len(effects))
            if known[step] == len(effects):
                effects.append(np.frombuffer(effect, dtype=np.uint16))
                if len(effects) * len(automaton) > MOST_MOVES:
                    raise too_large()
        of_nodes[start:stop] = known[steps]
        if len(known) < len(effects) * width:
            known = np.r_[known, np.full(len(effects) * width, -1)]
    return effects, of_nodes
