"""Requests and constraints as JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from functools import reduce
from operator import add
from typing import Any

import pccore as pc
from pclanguage.constraints.logic import Constraint, all_of, any_of, anything
from pclanguage.constraints.patterns import ends_with, infill, regex, starts_with
from pclanguage.constraints.words import ban, keywords, word_count
from pclanguage.generation.requests import Generated, Request
from pclanguage.texts import Source, read_text, split_lines

MOST_DEPTH = 32
REQUEST = ("id", "prompt", "prefix", "max_tokens", "min_tokens")
MANNER = ("inflect", "ordered", "case")
PATTERNS = {"regex": regex, "starts_with": starts_with, "suffix": ends_with, "infill": infill}
GROUPS = {"all": all_of, "any": any_of, "then": lambda parts: reduce(add, parts)}
KEYS = ("keywords", "phrases", "ban", "min_words", "max_words", *PATTERNS, *GROUPS, "not", "constraint", *MANNER)


def read_requests(path: Source, shared: Mapping[str, Any] | None = None) -> list[Request | Generated]:
    """JSON Lines. A row that cannot be read becomes an answer with an error. A row's id defaults to its line."""
    rows: list[Request | Generated] = []
    objects = 0
    for number, line in enumerate(split_lines(read_text(path)), 1):
        if line.strip():
            row: dict[str, Any] = {"id": number}
            try:
                row |= _fields(_parsed(line))
                objects += 1
                rows.append(request_from(row, shared))
            except pc.InputError as error:
                rows.append(Generated(row["id"], error=f"{path}, line {number}: {error}"))
    if not objects:
        raise pc.InputError(
            f'{path} is empty, or is not JSON Lines. Write an object on each line, like {{"keywords": ["dog", "run"]}}.'
        )
    return rows


def request_from(row: Mapping[str, Any], shared: Mapping[str, Any] | None = None) -> Request:
    """`shared` adds its constraints to the row's, and gives defaults for the other keys."""
    common = _fields(shared or {})
    own = {key: value for key, value in common.items() if key in REQUEST + MANNER} | _fields(row)
    specs = [{key: value for key, value in fields.items() if key not in REQUEST} for fields in (own, common)]
    return Request(all_of(map(constraint_from, specs)), **{key: own[key] for key in REQUEST if key in own})


def constraint_from(spec: Mapping[str, Any], depth: int = 0) -> Constraint:
    """All the keys of an object must hold. Objects inside it take its `inflect`, `ordered` and `case`."""
    spec = _fields(spec)
    for key in sorted(spec.keys() - KEYS):
        known = ", ".join(KEYS + REQUEST * (depth == 0))
        raise pc.InputError(f"There is no key {key!r} here. The keys are {known}.")
    if depth > MOST_DEPTH:
        raise pc.InputError(f"The constraint is nested more than {MOST_DEPTH} deep. Flatten it.")
    for key in ("inflect", "ordered"):
        if not isinstance(spec.get(key, False), bool):
            raise pc.InputError(f"`{key}` is {spec[key]!r}. Write true or false, with no quotes.")
    manner = {key: spec[key] for key in MANNER if key in spec}
    inflect, case = spec.get("inflect", True), {"case": spec["case"]} if "case" in spec else {}

    def inner(part: Any) -> Constraint:
        return constraint_from(manner | _fields(part), depth + 1)

    parts = [
        keywords(_words(spec.get("keywords", []), True), inflect, spec.get("ordered", False), **case),
        keywords(spec.get("phrases", []), False, spec.get("ordered", False), **case),
        ban(_words(spec.get("ban", []), False), inflect, **case),
        *(make(spec[key]) for key, make in PATTERNS.items() if key in spec),
        ~inner(spec["not"]) if "not" in spec else anything(),
        inner(spec["constraint"]) if "constraint" in spec else anything(),
    ]
    if spec.keys() & {"min_words", "max_words"}:
        parts.append(word_count(spec.get("min_words", 0), spec.get("max_words")))
    for key in (key for key in GROUPS if key in spec):
        if not isinstance(spec[key], list) or not spec[key]:
            raise pc.InputError(f"`{key}` is {spec[key]!r}. Give a list of one or more objects.")
        parts.append(GROUPS[key]([inner(part) for part in spec[key]]))  # type: ignore[operator]
    return all_of(parts)


def _words(words: Any, alternatives: bool) -> Any:
    """One string is read as on the command line: commas part its entries, and bars their alternatives."""
    if not isinstance(words, str):
        return words
    entries = [entry for entry in re.split("[,;]" if alternatives else "[,;|]", words) if entry.strip()]
    return [entry.split("|") for entry in entries] if alternatives else entries


def _fields(row: Any) -> dict[str, Any]:
    """Keys in any case, and with hyphens. Null is the same as no key."""
    if not isinstance(row, Mapping):
        raise pc.InputError(f'{row!r:.60} is not a JSON object. Write one like {{"keywords": ["dog", "run"]}}.')
    pairs = [(str(key).strip().lower().replace("-", "_"), value) for key, value in row.items() if value is not None]
    return _unrepeated(pairs)


def _unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise pc.InputError(f"An object repeats a key, among {', '.join(found)}. Give each once, or use `all`.")
    return found


def _parsed(line: str) -> Any:
    try:
        return json.loads(line, object_pairs_hook=_unrepeated, parse_constant=lambda _: None)
    except json.JSONDecodeError as error:
        raise pc.InputError(f"This is not JSON: {error.msg} at column {error.colno}. Correct the line.") from None
    except pc.InputError:
        raise
    except (ValueError, RecursionError):
        raise pc.InputError("This JSON is too deep, or has too long a number. Correct the line.") from None
