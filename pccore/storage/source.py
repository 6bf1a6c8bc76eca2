"""A user's table before it is encoded. Every reader produces this one form."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from pccore.circuit.columns import Column, Label
from pccore.errors import InputError

BLOCK_CELLS = 2**22
CACHE_BYTES = 2**28
MAX_COLUMNS = 1_000_000


@dataclass
class Block:
    """Adjacent rows as numbers, NaN if missing. A column in `texts` holds positions in its list of labels."""

    values: np.ndarray
    texts: dict[int, Sequence[Label]] = field(default_factory=dict)
    start: int = 0
    lines: Sequence[int] | None = None

    def place(self, row: int) -> str:
        return f"row {self.start + row + 1}" + (f" (line {self.lines[row]})" if self.lines else "")


@dataclass
class Source:
    """A table that can be read many times. `read` is told which columns to keep as text even if they look numeric."""

    name: str
    width: int
    read: Callable[[frozenset[int]], Iterable[Block]]
    names: Sequence[str | int] | None = None
    array: np.ndarray | None = None  # A bare array of numbers, which may hold codes in place of labels.
    records: bool = False  # Dictionaries, which may leave columns out.
    missing: frozenset[str] = frozenset()  # Spellings of missing, in lower case.
    categories: int = 2  # The fewest categories of a table of codes.
    columns: tuple[Column, ...] | None = None  # Already decided, for a data set.
    nested: Mapping[int, str] = field(default_factory=dict)  # Columns of a type that no leaf models.
    notes: list[str] = field(default_factory=list)
    slow: bool = False  # Worth keeping in memory between passes.
    rows: int = 0  # Known after one pass.
    _kept: list[Block] | None = None

    def __post_init__(self) -> None:
        require_width(self.name, self.width)
        if self.names is None:
            return
        if all(name == str(position) for position, name in enumerate(self.names)) and not self.records:
            self.names = None
            return
        self.names = [position_name(position) if name == "" else name for position, name in enumerate(self.names)]
        if len(set(self.names)) < self.width:
            seen: dict[str | int, int] = {}
            twice = next(name for position, name in enumerate(self.names) if seen.setdefault(name, position) < position)
            raise InputError(f"{self.name} has two columns named {twice!r}. Rename one.")

    def blocks(self, text: frozenset[int] = frozenset()) -> Iterator[Block]:
        if self._kept is not None and all(text <= block.texts.keys() for block in self._kept):
            yield from self._kept
            return
        kept: list[Block] = []
        self._kept, size, start = None, 0, 0
        for block in self.read(text):
            block.start = start
            start += len(block.values)
            size += block.values.nbytes + 64 * sum(map(len, block.texts.values()))
            if len(block.values):
                kept.append(block)
                yield block
            if not self.slow or size > CACHE_BYTES:
                kept.clear()
        self.rows = start
        self._kept = kept or None

    def key(self, position: int) -> str:
        """What a user calls this column in --leaf and --drop."""
        return str(position if self.names is None else self.names[position])

    def title(self, position: int) -> str:
        return f"column {position if self.names is None else self.names[position]!r}"


def position_name(position: int) -> str:
    return f"column_{position}"


def block_rows(width: int) -> int:
    return max(1, BLOCK_CELLS // width)


def require_width(name: str, width: int) -> None:
    if width == 0:
        raise InputError(f"{name} is empty: it has no columns. Give a table with at least one.")
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Put one example in each row.")


def no_rows(name: str) -> InputError:
    return InputError(f"{name} is empty: it has no rows. Give a table with at least one.")


def listing(items: Iterable[object], most: int = 8) -> str:
    shown = [repr(item)[:60] for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


@contextmanager
def reading(name: object, form: str, *failures: type[Exception]) -> Iterator[None]:
    """Turn what a library raises on a bad file into one message."""
    failures = (OSError, EOFError, ValueError, *failures)
    try:
        yield
    except InputError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(
            f"Cannot read {name}: {error.strerror or error}. Check the path and its permissions."
        ) from error
    except failures as error:
        cause = str(error).partition("\n")[0].rstrip(". ")[:200]
        raise InputError(f"{name} is cut short, damaged or not {form} ({cause}). Copy or export it again.") from error
