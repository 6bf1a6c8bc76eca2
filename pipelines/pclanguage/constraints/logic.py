"""What a constraint is, and how constraints combine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

import pccore as pc
from pclanguage.caching import Cache
from pclanguage.constraints.automata import Automaton, product
from pclanguage.constraints.paths import EVERY, Paths

Span = tuple[int, int]
_AUTOMATA = Cache(32 << 20)


class Constraint(ABC):
    """A set of texts. Combine them with `&`, `|` and `~`; `a + b` is a text of `a`, then one of `b`."""

    def holds(self, text: str) -> bool:
        """Decided on the text itself, whatever its tokens were."""
        return self.spans(text) is not None

    @abstractmethod
    def spans(self, text: str) -> list[Span] | None:
        """Where the text has the keywords that are asked for, or None if it breaks the constraint."""

    def automaton(self) -> Automaton:
        """It accepts the UTF-8 forms of the texts, and no other bytes."""
        return _AUTOMATA.get(self, self._compiled)

    @abstractmethod
    def _compiled(self) -> Automaton: ...

    def __and__(self, other: Constraint) -> Constraint:
        return all_of([self, other])

    def __or__(self, other: Constraint) -> Constraint:
        return any_of([self, other])

    def __invert__(self) -> Constraint:
        return Not(self)

    def __add__(self, other: Constraint) -> Constraint:
        return Then(*_checked([self, other]))

    def __bool__(self) -> bool:
        raise TypeError("Combine constraints with &, | and ~. Python's `and`, `or` and `not` would drop one of them.")


@dataclass(frozen=True)
class All(Constraint):
    parts: tuple[Constraint, ...]

    def spans(self, text: str) -> list[Span] | None:
        found = [part.spans(text) for part in self.parts]
        return None if None in found else sorted(span for spans in found for span in spans or ())

    def _compiled(self) -> Automaton:
        if self.parts:
            return _joined(self.parts, np.logical_and)
        paths = Paths()
        paths.skip(paths.read(0, EVERY, 0), 1)
        return paths.automaton()


@dataclass(frozen=True)
class Either(Constraint):
    parts: tuple[Constraint, ...]

    def spans(self, text: str) -> list[Span] | None:
        return next((spans for part in self.parts if (spans := part.spans(text)) is not None), None)

    def _compiled(self) -> Automaton:
        return _joined(self.parts, np.logical_or)


@dataclass(frozen=True)
class Not(Constraint):
    part: Constraint

    def spans(self, text: str) -> list[Span] | None:
        return None if self.part.holds(text) else []

    def _compiled(self) -> Automaton:
        return product(anything().automaton(), self.part.automaton(), np.greater)


@dataclass(frozen=True)
class Then(Constraint):
    first: Constraint
    second: Constraint

    def spans(self, text: str) -> list[Span] | None:
        for cut in range(len(text) + 1):
            if (head := self.first.spans(text[:cut])) is not None and (
                tail := self.second.spans(text[cut:])
            ) is not None:
                return head + [(start + cut, end + cut) for start, end in tail]
        return None

    def _compiled(self) -> Automaton:
        paths = Paths()
        paths.follow(0, self.first.automaton(), middle := paths.state())
        paths.follow(middle, self.second.automaton(), 1)
        return paths.automaton()


def anything() -> Constraint:
    return All(())


def all_of(constraints: Iterable[Constraint]) -> Constraint:
    parts = [inner for part in _checked(constraints) for inner in (part.parts if isinstance(part, All) else [part])]
    return parts[0] if len(parts) == 1 else All(tuple(dict.fromkeys(parts)))


def any_of(constraints: Iterable[Constraint]) -> Constraint:
    parts = [inner for part in _checked(constraints) for inner in (part.parts if isinstance(part, Either) else [part])]
    if not parts:
        raise pc.InputError("No text meets one of no constraints. Give at least one alternative.")
    return parts[0] if len(parts) == 1 else Either(tuple(dict.fromkeys(parts)))


def require_text(text: object, name: str) -> str:
    if not isinstance(text, str):
        raise pc.InputError(f"{name} is {text!r}, which is not text. Put it in quotes.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise pc.InputError(f"{name} is {text!r}, which is not valid Unicode. Give it as UTF-8 text.") from None
    return text


def _checked(constraints: Iterable[Constraint]) -> list[Constraint]:
    for part in (parts := list(constraints)):
        if not isinstance(part, Constraint):
            raise pc.InputError(f"{part!r} is not a constraint. Make one with `keywords`, `ban`, `regex` or the like.")
    return parts


def _joined(parts: tuple[Constraint, ...], rule: np.ufunc) -> Automaton:
    return reduce(lambda left, right: product(left, right, rule), (part.automaton() for part in parts))
