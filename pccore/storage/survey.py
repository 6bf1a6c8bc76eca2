"""What the columns of a table hold, in bounded memory."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from pccore.circuit.columns import Label
from pccore.storage.source import Block, Source, no_rows
from pccore.storage.spelling import plain

MAX_LABELS = 2**16


@dataclass
class Survey:
    """One entry for each column. The numbers mean nothing for the columns in `text`."""

    rows: int
    present: np.ndarray
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray
    text: set[int]
    has_zero: bool = False
    counts: dict[int, Counter[Label]] = field(default_factory=dict)  # Counting stops once past MAX_LABELS.


def survey(source: Source) -> Survey:
    width = source.width
    found = Survey(
        0, np.zeros(width, int), np.full(width, np.inf), np.full(width, -np.inf), np.ones(width, bool), set()
    )
    for block in source.blocks():
        values = block.values
        found.rows += len(values)
        found.present += len(values)
        found.low = np.fmin(found.low, np.fmin.reduce(values))
        found.high = np.fmax(found.high, np.fmax.reduce(values))
        found.text |= block.texts.keys()
        found.has_zero = found.has_zero or not values.all()
        if values.dtype.kind == "f":
            found.present -= np.isnan(values).sum(0)
            found.whole &= ~(np.floor(values) < values).any(0)
    if not found.rows:
        raise no_rows(source.name)
    found.whole &= (found.low > -np.inf) & (found.high < np.inf)
    return found


def count_values(source: Source, found: Survey, positions: Collection[int]) -> None:
    """Fill in `found.counts` for these columns."""
    wanted = {position: Counter[Label]() for position in positions if position not in found.counts}
    if not wanted:
        return
    for block in source.blocks(frozenset(found.text)):
        for position, counts in wanted.items():
            if len(counts) <= MAX_LABELS:
                _count(block, position, source.missing, counts)
    found.counts |= wanted


def _count(block: Block, position: int, missing: frozenset[str], counts: Counter[Label]) -> None:
    values = block.values[:, position]
    values = values[~np.isnan(values)]
    if position in block.texts:
        labels = block.texts[position]
        times = np.bincount(values.astype(np.intp), minlength=len(labels))
    else:
        numbers, times = np.unique(values, return_counts=True)
        labels = [plain(number) for number in numbers[: MAX_LABELS + 1].tolist()]
    for label, count in zip(labels, times.tolist(), strict=False):
        if not isinstance(label, str) or (label.strip() and label.lower() not in missing):
            counts[label] += count
