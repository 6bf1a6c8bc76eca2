"""Choosing a leaf family, and labels, for each column of a table."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from pccore.circuit.columns import Column, Label
from pccore.circuit.families import Binomial, Categorical, DiscretizedLogistic, Gaussian
from pccore.circuit.leaf import Leaf
from pccore.errors import InputError
from pccore.storage import options, screening
from pccore.storage.options import Choice, Choices, Drop, Leaves
from pccore.storage.source import Source, listing, position_name
from pccore.storage.spelling import TRUTH, as_number, plain
from pccore.storage.survey import MAX_LABELS, Survey, count_values, survey

SMALL = 256  # Whole numbers below this are codes, or counts.
MAX_TOKENS = 2**17
FEW = 32  # The most distinct numbers that are taken for categories.
NARROW = 64  # Images and genotypes have more columns.
RARE = 5  # A value seen less often suggests that others were not seen at all.


def infer_columns(source: Source, leaves: Leaves, drop: Drop) -> tuple[tuple[Column, ...], list[int]]:
    """The columns, and the position of each in `source`. Advice is added to `source.notes`."""
    chosen = options.choices(source, leaves)
    dropped = set(options.positions(source, options.keys(drop), "--drop"))
    kept = [position for position in range(source.width) if position not in dropped]
    found = survey(source)
    suspects = [p for p in kept if p in found.text or screening.may_be_identifier(source, found, p)]
    count_values(source, found, suspects)
    if source.columns is None:
        kept = _screen(source, found, kept, chosen)
    if not kept:
        raise InputError(" ".join([f"{source.name} has no columns left to model. Keep at least one.", *source.notes]))
    shared = _shared_categories(source, found, kept, chosen)
    if shared is None:
        count_values(source, found, [p for p in kept if _may_have_labels(found, p, chosen.of(p))])
    columns = []
    distinct: dict[Leaf, Leaf] = {}  # Equal leaves are one object, to pickle and compare quickly.
    for position, name in zip(kept, _names(source, kept), strict=True):
        column = _column(source, found, position, chosen.of(position), shared)
        columns.append(replace(column, name=name, leaf=distinct.setdefault(column.leaf, column.leaf)))
    _note_minus_one(source, found, kept, columns)
    return tuple(columns), kept


def _screen(source: Source, found: Survey, kept: list[int], chosen: Choices) -> list[int]:
    """An array keeps its shape, and a table of codes its empty columns."""
    reasons = {
        position: reason
        for position in kept
        if (position not in chosen.named or position in source.nested)
        and (reason := screening.objection(source, found, position))
    }
    codes = _holds_codes(source, found, [position for position in kept if position not in reasons])
    left_out = set()
    for position, reason in reasons.items():
        unnamed = source.key(position) == position_name(position)
        site = codes and not (found.present[position] or unnamed or position in source.nested)
        if source.array is None and not site:
            left_out.add(position)
        if position in left_out or found.present[position]:
            source.notes.append(screening.advice(source, position, reason, position in left_out))
    return [position for position in kept if position not in left_out]


def _holds_codes(source: Source, found: Survey, kept: list[int]) -> bool:
    if not found.text.isdisjoint(kept) or not found.whole[kept].all():
        return False
    low, high = found.low[kept].min(initial=np.inf), found.high[kept].max(initial=0)
    if low < 0 and (low < -1 or source.names is not None or (high == 1 and not found.has_zero)):
        return False
    if high < SMALL:
        # A survey's age and sex are not pixels, and a shared size would let it sample a sex of 44.
        varying = found.high[kept][found.high[kept] > found.low[kept]]
        survey_like = source.names is not None and len(kept) <= NARROW and high >= 16 and (varying < high / 4).any()
        return not survey_like
    alike = len(kept) > 1 and np.median(found.high[kept]) > high / 2 and np.median(found.low[kept]) < high / 10
    return bool(source.names is None and alike and high < MAX_TOKENS)


def _shared_categories(source: Source, found: Survey, kept: list[int], chosen: Choices) -> int | None:
    if not _holds_codes(source, found, kept):
        return None
    unsized = [position for position in kept if not isinstance(chosen.of(position), Leaf)]
    before = [source.columns[position].leaf.cardinality or 0 for position in unsized] if source.columns else []
    return max(source.categories, int(found.high[unsized].max(initial=0)) + 1, *before)


def _may_have_labels(found: Survey, position: int, choice: Choice | None) -> bool:
    return bool(found.whole[position]) if choice is None else choice is Categorical or isinstance(choice, Categorical)


def _names(source: Source, kept: list[int]) -> Iterable[str | None]:
    """Unnamed columns that are not all kept are named by position, to be found again in the next table."""
    if source.names is not None:
        return [str(source.names[position]) for position in kept]
    return [None] * len(kept) if len(kept) == source.width else map(position_name, kept)


def _column(source: Source, found: Survey, position: int, choice: Choice | None, shared: int | None) -> Column:
    if choice is None and source.columns is not None:
        return source.columns[position]
    if position in found.text and _is_label_family(choice, found.counts[position]):
        source.notes += screening.text_advice(source, found, position)
        return _labelled(source, position, found.counts[position], choice)
    whole, low, high = _range(found, position)
    if isinstance(choice, Leaf):
        if choice.cardinality is None:
            return Column(choice, whole=whole and bool(found.present[position]))
        fits = whole and low >= 0 and high < choice.cardinality
        own = source.names is not None or (low == -1 and not found.has_zero and high == 1)
        if not fits and own and len(found.counts.get(position, ())) == choice.cardinality:
            return _labelled(source, position, found.counts[position], choice)
        return Column(choice)
    if choice is Binomial:
        return Column(Binomial(shared - 1 if shared else int(max(1, high if whole else 1))))
    if choice is DiscretizedLogistic:
        return Column(DiscretizedLogistic(shared or _headroom(high if whole else 0)))
    if shared:
        return Column(Categorical(shared))
    counts = found.counts.get(position, Counter())
    if source.array is not None and low == -1 and whole and 0 in counts and high < FEW:
        return Column(Categorical(max(2, int(high) + 1)))
    if choice is Categorical or (whole and _are_categories(counts)):
        return _labelled(source, position, counts, None)
    if whole and low >= 0 and high < SMALL:
        return Column(DiscretizedLogistic(_headroom(high)))
    return Column(Gaussian(), whole=whole)


def _is_label_family(choice: Choice | None, counts: Counter[Label]) -> bool:
    """Other families read text as numbers; encoding reports any that is not."""
    if choice is None or choice is Categorical or isinstance(choice, Categorical):
        return True
    return isinstance(choice, Leaf) and choice.cardinality is not None and None in map(as_number, counts)


def _range(found: Survey, position: int) -> tuple[bool, float, float]:
    if position not in found.text:
        return bool(found.whole[position]), found.low[position], found.high[position]
    numbers = [float(as_number(label) or 0) for label in found.counts[position]]
    return all(number.is_integer() for number in numbers), min(numbers, default=0), max(numbers, default=0)


def _are_categories(counts: Counter[Label]) -> bool:
    if len(counts) <= 2 and set(counts) <= {-1, 0, 1}:
        return True
    return len(counts) <= FEW and min(counts.values()) >= RARE


def _headroom(high: float) -> int:
    """A count in new data may be several times the largest seen."""
    return max(SMALL, 4 * (int(max(high, 0)) + 1))


def _labelled(source: Source, position: int, counts: Counter[Label], choice: Choice | None) -> Column:
    start = f"{source.name}: {source.title(position)} has"
    if len(counts) > MAX_LABELS:
        raise InputError(f"{start} more categories than the limit of {MAX_LABELS:,}. Drop it, or choose another leaf.")
    labels = _order(set(counts))
    if isinstance(choice, Leaf) and choice.cardinality != len(labels):
        raise InputError(
            f"{start} {len(labels)} categories ({listing(labels)}), but {choice!r} takes {choice.cardinality}. "
            "Choose `categorical`, with no size."
        )
    leaf = choice if isinstance(choice, Leaf) else Categorical(len(labels))
    codes = all(type(label) is int and label == code for code, label in enumerate(labels))
    return Column(leaf, labels=None if codes else tuple(labels))


def _order(labels: set[Any]) -> list[Label]:
    """Sorted, except that a number which is also a code is its own code, so an array of either reads the same."""
    if labels and all(str(label).lower() in TRUTH for label in labels):
        return [False, True]
    if any(isinstance(label, str) for label in labels):
        return [*sorted(set(map(str, labels)))]
    numbers = {0, 1} if labels <= {0, 1} else {plain(label) for label in labels}
    others = iter(sorted(numbers.difference(range(len(numbers)))))
    return [code if code in numbers else next(others) for code in range(len(numbers))]


def _note_minus_one(source: Source, found: Survey, kept: list[int], columns: list[Column]) -> None:
    """Only in an array is it plain that -1 is missing."""
    for position, column in zip(kept, columns, strict=True):
        if source.array is None and found.low[position] == -1 and column.leaf.cardinality and not column.labels:
            source.notes.append(
                f"{source.name}: -1 is read as missing, first in {source.title(position)}. "
                "If it is a value, give the table a header or choose --leaf gaussian."
            )
            return
