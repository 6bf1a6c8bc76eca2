"""Columns that should not be modelled as they stand: identifiers, dates, empty ones, and numbers spoilt by text."""

import shlex

from pccore.errors import InputError
from pccore.storage.source import Source, listing, position_name
from pccore.storage.spelling import DATE, FORMATTED_NUMBER, IDENTIFIER, NO_NUMBER, NUMBER
from pccore.storage.survey import MAX_LABELS, Survey

MIN_IDENTIFIER_ROWS = 20  # With fewer rows, values are all different by chance.


def may_be_identifier(source: Source, found: Survey, position: int) -> bool:
    """For a column of numbers, before its values are counted."""
    present, span = found.present[position], found.high[position] - found.low[position] + 1
    if not found.whole[position] or source.width == 1 or span < present or present < 3:
        return False
    return _has_identifier_name(source, position) or span == present >= MIN_IDENTIFIER_ROWS


def objection(source: Source, found: Survey, position: int) -> str | None:
    """Why the column should be left out, if it should."""
    if position in source.nested:
        return f"holds {source.nested[position]} values, which no leaf models"
    counts = +found.counts[position] if position in found.counts else None
    if not found.present[position] or (counts is not None and not counts):
        return "has no values"
    if counts is None:
        return None
    distinct, total = len(counts), counts.total()
    if position not in found.text:
        return "looks like an identifier" if distinct == total and may_be_identifier(source, found, position) else None
    if all(isinstance(label, str) and DATE.fullmatch(label) for label in counts):
        return "holds dates, which are not modelled unless they are turned into numbers"
    if not _has_identifier_name(source, position):
        _require_clean_numbers(source, found, position)
    if distinct == total >= (3 if _has_identifier_name(source, position) else MIN_IDENTIFIER_ROWS):
        return "looks like an identifier"
    if distinct > MAX_LABELS or distinct > max(100, total / 2):
        return "looks like an identifier or free text, since most of its values differ"
    return None


def advice(source: Source, position: int, reason: str, left_out: bool) -> str:
    key = shlex.quote(source.key(position))
    start = f"{source.name}: {source.title(position)} {reason}"
    if not left_out:
        return f"{start}. Drop it with --drop {key}."
    keep = "" if position in source.nested else f", or keep it with --leaf {key}=FAMILY"
    return f"{start}, so it is left out. Drop it with --drop {key}{keep}."


def text_advice(source: Source, found: Survey, position: int) -> list[str]:
    """Categories that were probably meant to be something else."""
    labels = [label for label in found.counts[position] if isinstance(label, str)]
    start = f"{source.name}: {source.title(position)}"
    words = [label for label in labels if not NUMBER.match(label)]
    if source.missing and 0 < len(words) < len(labels):
        return [f"{start} mixes numbers with text ({listing(words, 3)}), so all its values are categories."]
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(label.strip().casefold(), label)) != label:
            return [f"{start} has both {other!r} and {label!r}, as two categories. If they are one, spell them alike."]
    return []


def _has_identifier_name(source: Source, position: int) -> bool:
    name = source.key(position)
    return bool(IDENTIFIER.fullmatch(name)) or name == position_name(0)


def _require_clean_numbers(source: Source, found: Survey, position: int) -> None:
    """In a text file, one typing error or thousands separator would silently turn numbers into categories."""
    if not source.missing:
        return
    counts = {str(label): n for label, n in found.counts[position].items() if str(label).lower() not in NO_NUMBER}
    words = {label: count for label, count in counts.items() if not NUMBER.match(label)}
    stray = sum(words.values()) <= 0.1 * sum(counts.values()) and (len(counts) > 16 or set(words.values()) == {1})
    if not words or not (stray or all(map(FORMATTED_NUMBER.fullmatch, words))):
        return
    for block in source.blocks(frozenset(found.text)):
        labels = block.texts[position]
        for row, index in enumerate(block.values[:, position].tolist()):
            if labels[int(index)] in words:
                raise InputError(
                    f"{source.name}, {block.place(row)}, {source.title(position)}: {labels[int(index)]!r} is not a "
                    "plain number, in a column of numbers. Write it like 1234.5, leave it empty if it is missing, "
                    f"or pass --leaf {shlex.quote(source.key(position))}=categorical."
                )
