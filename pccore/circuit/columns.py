"""How a circuit's variables appear in the user's tables."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pccore.circuit.families import BUILT_IN
from pccore.circuit.leaf import Leaf
from pccore.errors import InputError

Label = str | int | float | bool


@dataclass(frozen=True)
class Column:
    """One variable. Circuits see the code i where the table has `labels[i]`; without labels, the table's number."""

    leaf: Leaf
    name: str | None = None
    labels: tuple[Label, ...] | None = None
    whole: bool = False  # A continuous leaf models whole numbers, so written values are rounded.

    @property
    def numbers(self) -> tuple[Label, ...] | None:
        """The labels, if they are numbers."""
        return self.labels if self.labels and not isinstance(self.labels[0], str | bool) else None


def leaf_to_json(leaf: Leaf) -> dict[str, Any]:
    return {"family": type(leaf).__name__, "settings": leaf.settings}


def leaf_from_json(stored: dict[str, Any], leaves: Iterable[type[Leaf] | Leaf] = ()) -> Leaf:
    """Only the built-in families and those in `leaves` are ever constructed."""
    classes = [*BUILT_IN, *(leaf if isinstance(leaf, type) else type(leaf) for leaf in leaves)]
    known = {family.__name__: family for family in classes}
    if stored["family"] not in known:
        raise InputError(
            f"it uses the leaf family {stored['family']!r}, which is not built in. "
            "Open it from Python, and pass the class in `leaves=[...]`."
        )
    try:
        return known[stored["family"]](**stored["settings"])
    except TypeError as error:
        raise InputError(
            f"the leaf family {stored['family']!r} does not take its saved attributes ({error}). "
            "Its constructor must accept each of them by name."
        ) from None


def columns_to_json(columns: Iterable[Column]) -> list[dict[str, Any]]:
    """Equal neighbours are stored once, with their count."""
    stored: list[dict[str, Any]] = []
    previous = None
    for column in columns:
        if previous is None or column != previous or column.numbers != previous.numbers:  # True equals 1.
            stored.append({**vars(column), "leaf": leaf_to_json(column.leaf), "count": 0})
        stored[-1]["count"] += 1
        previous = column
    return stored


def columns_from_json(stored: list[dict[str, Any]], leaves: Iterable[type[Leaf] | Leaf] = ()) -> tuple[Column, ...]:
    leaves = list(leaves)
    columns: list[Column] = []
    for entry in stored:
        labels = None if entry["labels"] is None else tuple(entry["labels"])
        column = Column(leaf_from_json(entry["leaf"], leaves), entry["name"], labels, entry["whole"])
        columns += [column] * entry["count"]
    return tuple(columns)
