"""Regular expressions, and fixed text at the start, at the end or around gaps."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

import pccore as pc
from pclanguage.constraints.automata import Automaton
from pclanguage.constraints.logic import Constraint, Span, require_text
from pclanguage.constraints.paths import Paths, Ranges

# Python's own parser, so that a pattern means what `re` says it does.
_parser, _compiler = import_module("re._parser"), import_module("re._compiler")
_EDGES = {"AT_BEGINNING": 0, "AT_BEGINNING_STRING": 0, "AT_END": 1, "AT_END_STRING": 1}
_KINDS = re.ASCII | re.UNICODE


@dataclass(frozen=True)
class Pattern(Constraint):
    pattern: str

    def spans(self, text: str) -> list[Span] | None:
        # `re` can take exponential time to reject a text when a group repeats, so the automaton does that.
        if re.search(r"\)\s*[*+{]", self.pattern) and not self.automaton().accepts(text.encode(errors="replace")):
            return None
        return [] if re.fullmatch(self.pattern, text, re.ASCII) else None

    def _compiled(self) -> Automaton:
        paths, parsed = Paths(), _parser.parse(self.pattern, re.ASCII)
        paths.skip(self._add(paths, 0, parsed, parsed.state.flags, (True, True)), 1)
        return paths.automaton()

    def _add(self, paths: Paths, state: int, items: Any, flags: int, edges: tuple[bool, bool]) -> int:
        """The state after `items`. `edges` says whether they begin and end the whole text."""
        for place, (operation, value) in enumerate(items):
            own = (edges[0] and place == 0, edges[1] and place == len(items) - 1)
            match str(operation):
                case "LITERAL" if not flags & re.IGNORECASE:
                    state = paths.read(state, ((value, value),))
                case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                    members = tuple(value) if isinstance(value, list) else value
                    state = paths.read(state, _characters(operation, members, flags))
                case "SUBPATTERN":
                    _, added, removed, inner = value
                    kept = flags & ~_KINDS if added & _KINDS else flags
                    state = self._add(paths, state, inner, (kept | added) & ~removed, own)
                case "BRANCH":
                    source, state = state, paths.state()
                    for inner in value[1]:
                        paths.skip(self._add(paths, source, inner, flags, own), state)
                case "MAX_REPEAT" | "MIN_REPEAT":
                    state = self._repeat(paths, state, flags, *value)
                case "AT" if str(value) in _EDGES and own[_EDGES[str(value)]]:
                    pass
                case _:
                    raise pc.InputError(
                        f"The pattern {self.pattern!r} has a look-around, back-reference, possessive group, \\b or "
                        "inner anchor. Write it without, and use keywords and bans for whole words."
                    )
        return state

    def _repeat(self, paths: Paths, state: int, flags: int, least: int, most: int, items: Any) -> int:
        end, endless = paths.state(), most == _parser.MAXREPEAT
        for count in range(least + 1 if endless else most):
            paths.skip(state, start := paths.state())
            if count >= least:
                paths.skip(start, end)
            state = self._add(paths, start, items, flags, (False, False))
        paths.skip(state, start if endless else end)
        return end


def regex(pattern: str) -> Constraint:
    """The whole text matches, as in `re.fullmatch(pattern, text, re.ASCII)`."""
    try:
        re.compile(require_text(pattern, "The pattern"), re.ASCII)
    except pc.InputError:
        raise
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise pc.InputError(f"The pattern {pattern!r} is not a regular expression: {error}. Correct it.") from None
    return Pattern(pattern)


def starts_with(text: str) -> Constraint:
    return Pattern(f"(?s){re.escape(require_text(text, 'The start'))}.*")


def ends_with(text: str) -> Constraint:
    return Pattern(f"(?s).*{re.escape(require_text(text, 'The suffix'))}")


def infill(fragments: Iterable[str]) -> Constraint:
    """These fragments, with some text in each gap between them. An empty first or last one leaves that end open."""
    given = re.split("_{3,}", fragments) if isinstance(fragments, str) else fragments
    parts = list(given) if isinstance(given, Iterable) else []
    if len(parts) < 2:
        raise pc.InputError(f"{fragments!r} has no gap to fill. Mark each with ___, or give two or more fragments.")
    return Pattern("(?s)" + r"\s*\S.*".join(re.escape(require_text(part, "A fragment")) for part in parts))


@lru_cache(maxsize=1024)
def _characters(operation: Any, value: Any, flags: int) -> Ranges:
    """Ask `re` which characters one item matches."""
    state = _parser.State()
    state.flags = flags
    item = _parser.SubPattern(state, [(operation, value)])
    runs = _compiler.compile(_parser.SubPattern(state, [(_parser.MAX_REPEAT, (1, _parser.MAXREPEAT, item))]), flags)
    return tuple((run.start(), run.end() - 1) for run in runs.finditer(_every_character()))


@cache
def _every_character() -> str:
    return np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
