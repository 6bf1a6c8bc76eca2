"""Building automata from paths over characters, with choices and loops."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby

import numpy as np

from pclanguage.constraints.automata import MOST_STATES, Automaton, minimised, too_large

Ranges = tuple[tuple[int, int], ...]  # Of code points or of bytes, with both ends.
EVERY: Ranges = ((0, sys.maxunicode),)
MOST_WORK = 100 * MOST_STATES
_ENCODABLE = ((0, 0x7F), (0x80, 0x7FF), (0x800, 0xD7FF), (0xE000, 0xFFFF), (0x10000, sys.maxunicode))


class Paths:
    """A nondeterministic automaton. It starts in state 0, and state 1 accepts."""

    def __init__(self) -> None:
        self._edges: list[list[tuple[int, int, int]]] = [[], []]
        self._skips: list[list[int]] = [[], []]
        self._tails: dict[tuple[int, int, int], int] = {}
        self._work = 0

    def state(self) -> int:
        self._spend(25)
        self._edges.append([])
        self._skips.append([])
        return len(self._edges) - 1

    def skip(self, source: int, target: int) -> None:
        self._skips[source].append(target)

    def read(self, source: int, characters: Ranges, target: int | None = None) -> int:
        """A path for any one of `characters`. It ends in `target`, or in a new state, which is returned."""
        target = self.state() if target is None else target
        for first, *rest in _encodings(characters):
            state = target
            for low, high in reversed(rest):
                if (edge := (low, high, state)) not in self._tails:
                    self._tails[edge] = self.state()
                    self._edges[-1].append(edge)
                state = self._tails[edge]
            self._spend(1)
            self._edges[source].append((*first, state))
        return target

    def follow(self, source: int, automaton: Automaton, target: int) -> None:
        """A path for every text that `automaton` accepts."""
        states = [self.state() for _ in range(len(automaton))]
        self.skip(source, states[0])
        for state, row, accepts in zip(states, automaton.moves, automaton.accepting, strict=True):
            low = 0
            for following, run in groupby(row[automaton.classes].tolist()):
                high = low + len(list(run))
                self._edges[state].append((low, high - 1, states[following]))
                low = high
            if accepts:
                self.skip(state, target)

    def automaton(self) -> Automaton:
        """The subset construction."""
        cuts = sorted({0, 256} | {end for edges in self._edges for low, high, _ in edges for end in (low, high + 1)})
        place = {cut: index for index, cut in enumerate(cuts)}
        subsets = [self._closure([0])]
        numbers, moves = {subsets[0]: 0}, []
        for subset in subsets:
            targets: list[tuple[int, ...]] = [()] * (len(cuts) - 1)
            for state in subset:
                for low, high, target in self._edges[state]:
                    for index in range(place[low], place[high + 1]):
                        targets[index] += (target,)
            self._spend(len(targets) + sum(map(len, targets)))
            found = dict.fromkeys(targets, 0)
            for states in found:
                closure = self._closure(states)
                found[states] = numbers.setdefault(closure, len(subsets))
                if found[states] == len(subsets):
                    subsets.append(closure)
            if len(subsets) > MOST_STATES:
                raise too_large()
            moves.append([found[states] for states in targets])
        classes = np.searchsorted(cuts, np.arange(256), side="right") - 1
        return minimised(Automaton(classes, np.array(moves), np.array([1 in subset for subset in subsets])))

    def _closure(self, states: Iterable[int]) -> frozenset[int]:
        reached = list(seen := set(states))
        for state in reached:
            for target in self._skips[state]:
                if target not in seen:
                    seen.add(target)
                    reached.append(target)
        self._spend(len(reached))
        return frozenset(seen)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > MOST_WORK:
            raise too_large()


def ranges_of(characters: Iterable[str]) -> Ranges:
    return tuple((point, point) for point in sorted(set(map(ord, characters))))


def outside(ranges: Ranges) -> Ranges:
    gaps, start = [], 0
    for low, high in sorted(ranges):
        gaps.append((start, low - 1))
        start = max(start, high + 1)
    return tuple((low, high) for low, high in [*gaps, (start, sys.maxunicode)] if low <= high)


@lru_cache(maxsize=1024)
def _encodings(characters: Ranges) -> list[Ranges]:
    """The UTF-8 forms of the characters, as sequences of ranges of bytes."""
    pieces = [(max(low, first), min(high, last)) for low, high in characters for first, last in _ENCODABLE]
    return [sequence for low, high in pieces if low <= high for sequence in _split(low, high)]


def _split(low: int, high: int) -> Iterator[Ranges]:
    """Halve a range until every byte after the first that varies takes all its 64 values."""
    for tail in (0x3F, 0xFFF, 0x3FFFF) if high > 0x7F else ():
        if low | tail != high | tail and (low & tail or ~high & tail):
            middle = low | tail if low & tail else (high & ~tail) - 1
            yield from _split(low, middle)
            yield from _split(middle + 1, high)
            return
    yield tuple(zip(chr(low).encode(), chr(high).encode(), strict=True))
