"""Results go to standard output, and all else to standard error. No text is ever read as markup."""

import json
import math
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

MOST_COLUMN_LINES = 40
MOST_LABELS = 8


@dataclass(frozen=True)
class Result:
    values: Mapping[str, Any]  # What `--json` prints.
    lines: Sequence[str] | None = None  # What people read; by default, `facts(values)`.
    status: int = 0  # To exit with, once it is printed.


def print_result(result: Result, notes: Sequence[str], as_json: bool) -> None:
    if as_json:
        print(json.dumps(_for_json({**result.values, "notes": notes}), allow_nan=False), flush=True)
    else:
        lines = facts(result.values) if result.lines is None else result.lines
        print("\n".join(map(printable, lines)), flush=True)


def tell(*lines: str) -> None:
    print("\n".join(map(printable, lines)), file=sys.stderr, flush=True)


def note(*texts: str) -> None:
    """Advice that is shown at once, and listed under `notes` in the JSON."""
    for text in texts:
        warnings.warn(text, stacklevel=2)


@contextmanager
def collected_notes() -> Iterator[list[str]]:
    """Show each warning once, as a plain note."""
    notes: list[str] = []

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := str(message)) not in notes:
            notes.append(text)
            tell(f"Note: {text}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = show
        yield notes


def facts(values: Mapping[str, Any]) -> list[str]:
    """A line for each value that is a single thing."""
    return table((label(key), value) for key, value in values.items() if not isinstance(value, list | dict | None))


def label(key: str) -> str:
    return key.replace("log_", "log-").replace("_", " ")


def table(rows: Iterable[Iterable[Any]]) -> list[str]:
    cells = [[_shown(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def column_table(columns: Sequence[Mapping[str, Any]]) -> list[str]:
    """For the entries of `describe_columns`. Neighbours that are alike share a line."""
    rows = []
    for (leaf, labels), run in groupby(columns, lambda entry: (entry["leaf"], entry["labels"] or [])):
        entries = list(run)
        name = " to ".join(dict.fromkeys((entries[0]["name"], entries[-1]["name"])))
        listed = ", ".join(map(str, labels[:MOST_LABELS])) + ", ..." * (len(labels) > MOST_LABELS)
        rows.append((name, sum(entry["count"] for entry in entries), leaf, listed))
    rest = sum(row[1] for row in rows[MOST_COLUMN_LINES:])
    lines = table([("column", "count", "leaf", "labels"), *rows[:MOST_COLUMN_LINES]])
    return [*lines, f"and {rest:,} more columns, which --json lists"] if rest else lines


def printable(text: str) -> str:
    """Control characters in a user's names must not reach the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _for_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
