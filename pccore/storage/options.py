"""The user's choices about columns: `leaves` and `drop`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pccore.circuit.families import Bernoulli, Binomial, Categorical, DiscretizedLogistic, Gaussian
from pccore.circuit.leaf import Leaf
from pccore.errors import InputError
from pccore.storage.source import Source, listing, position_name

Leaves = Leaf | str | Mapping[Any, Leaf | str] | None
Drop = Iterable[str | int] | str | int
Choice = Leaf | type[Leaf]  # A class leaves its size to the data.

_SIZED = {"categorical": Categorical, "binomial": Binomial, "logistic": DiscretizedLogistic}
_UNSIZED = {"bernoulli": Bernoulli, "gaussian": Gaussian}


@dataclass(frozen=True)
class Choices:
    named: dict[int, Choice]
    others: Choice | None

    def of(self, position: int) -> Choice | None:
        return self.named.get(position, self.others)


def choices(source: Source, leaves: Leaves) -> Choices:
    given = {key: _choice(leaf) for key, leaf in _mapping(leaves).items()}
    others = given.pop("*", None)
    return Choices(dict(zip(positions(source, given, "--leaf"), given.values(), strict=True)), others)


def leaf_objects(leaves: Leaves) -> list[Leaf]:
    return [leaf for leaf in _mapping(leaves).values() if isinstance(leaf, Leaf)]


def keys(drop: Drop) -> list[str | int]:
    return [drop] if isinstance(drop, str | int) else list(drop)


def positions(source: Source, wanted: Iterable[str | int], option: str) -> list[int]:
    index = name_index(source.names or map(position_name, range(source.width))) if wanted else {}
    found = []
    for key in wanted:
        position = find(key, index, source.width)
        if position is None:
            known = f"one of {listing(source.names)}" if source.names else f"a position from 0 to {source.width - 1}"
            raise InputError(f"{source.name} has no column {key!r}, which {option} names. Give {known}.")
        found.append(position)
    return found


def name_index(names: Iterable[str | int | None]) -> dict[str, int]:
    exact = {str(name): position for position, name in enumerate(names) if name is not None}
    return {_loose(name): position for name, position in exact.items()} | exact


def find(key: str | int, index: Mapping[str, int], width: int = 0) -> int | None:
    """By name, then by name in any letter case, then as a position below `width`."""
    if isinstance(key, str):
        position = index.get(key, index.get(_loose(key)))
        if position is not None or not re.fullmatch(r"[0-9]{1,9}", key):
            return position
    return int(key) if 0 <= int(key) < width else None


def _loose(name: str) -> str:
    return " ".join(name.casefold().split())


def _mapping(leaves: Leaves) -> Mapping[Any, Leaf | str]:
    return {} if leaves is None else leaves if isinstance(leaves, Mapping) else {"*": leaves}


def _choice(leaf: Leaf | str) -> Choice:
    if isinstance(leaf, Leaf):
        return leaf
    family, colon, size = (part.strip() for part in str(leaf).lower().partition(":"))
    if family in _UNSIZED and not colon:
        return _UNSIZED[family]()
    if family in _SIZED and (not colon or re.fullmatch(r"[0-9]{1,18}", size)):
        return _SIZED[family](int(size)) if colon else _SIZED[family]
    raise InputError(
        f"{leaf!r} is not a leaf. Give categorical[:N], bernoulli, binomial[:N], logistic[:N] or gaussian; "
        "or in Python an instance of a leaf family, such as Gaussian()."
    )
