"""CSV and its relatives as a source, read a few megabytes at a time."""

import io
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np

from pccore.circuit.columns import Column
from pccore.errors import InputError
from pccore.storage.arrays import open_bytes
from pccore.storage.layout import Layout, find_layout
from pccore.storage.source import Block, Source, reading
from pccore.storage.spelling import MISSING

BLOCK_CHARACTERS = 2**23
MAX_ROW_CHARACTERS = 2**25
SAMPLE_LINES = 200
_TOTAL = re.compile(r'(?i)"?(grand )?totals?:?"?[,;\t|]')


def delimited_source(path: Path, header: bool | None, columns: Sequence[Column] | None) -> Source:
    name = str(path)
    with _open(path) as file:
        sample: list[str] = []
        size = 0
        while len(sample) < SAMPLE_LINES and (size < 2**19 or len(sample) < 12) and (line := _line(file, name)):
            if "\0" in line:
                raise _not_text(path)
            sample.append(line.rstrip("\n"))
            size += len(line)
    layout = find_layout(name, sample, header, columns)

    def read(text: frozenset[int]) -> Iterator[Block]:
        with _open(path) as file:
            for _ in range(layout.skip):
                file.readline()
            rows: list[str] = []
            for rows, numbers in _chunks(file, name, layout):
                block = _parse(name, rows, numbers, layout, text)
                block.lines = numbers
                yield _without_margin(name, block, layout.width)
            if len(rows) > 1 and _TOTAL.match(rows[-1]) and not any(map(_TOTAL.match, rows[:-1])):
                raise InputError(f"{name}, line {numbers[-1]}: the last row holds totals, not an example. Remove it.")

    return Source(name, layout.width, read, layout.names, missing=MISSING, notes=layout.notes, slow=True)


@contextmanager
def _open(path: Path) -> Iterator[IO[str]]:
    with reading(path, "a text table", zlib.error), io.TextIOWrapper(open_bytes(path), "utf-8-sig") as file:
        try:
            yield file
        except UnicodeDecodeError:
            raise _not_text(path) from None


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8, or give a Parquet, Arrow, .npy or idx file.")


def _line(file: IO[str], name: str) -> str:
    line = file.readline(MAX_ROW_CHARACTERS)
    if len(line) == MAX_ROW_CHARACTERS:
        raise InputError(f"{name} has a line past the limit of {MAX_ROW_CHARACTERS:,} characters. Put one row on each.")
    return line


def _chunks(file: IO[str], name: str, layout: Layout) -> Iterator[tuple[list[str], Sequence[int]]]:
    """Whole rows, less the empty ones, with the line on which each starts."""
    separator = re.escape(layout.separator)
    closed = re.compile(rf'(?:[^"]++|(?<=[^{separator}\n])"|"(?:[^"]++|"")*+")*+')
    filled = re.compile(rf"[^\s{separator}]")
    number = layout.skip
    while chunk := file.read(BLOCK_CHARACTERS):
        pending = iter((chunk + _line(file, name)).removesuffix("\n").split("\n"))
        rows, numbers = [], []
        for row in pending:
            start = number = number + 1
            row = " ".join(row.split()) if layout.separator == " " else row
            parts, size = [row], 0
            is_open = '"' in row and not closed.fullmatch(row)
            while is_open:
                more = next(pending, None)
                if more is None:
                    more = line.removesuffix("\n") if (line := _line(file, name)) else None
                if more is None or (size := size + len(more) + 1) > BLOCK_CHARACTERS:
                    raise InputError(f'{name}, line {start}: a quote (") is never closed. Close it, or remove it.')
                parts.append(more)
                number += 1
                is_open = not closed.fullmatch('"' + more)
            if filled.search(row):
                rows.append("\n".join(parts))
                numbers.append(start)
        if rows:
            yield rows, numbers


def _parse(name: str, rows: list[str], numbers: Sequence[int], layout: Layout, text: frozenset[int]) -> Block:
    # On wide tables of plain numbers NumPy is five times faster than pyarrow, which works column by column.
    for dtype in () if text or layout.decimal_comma else (np.uint8, np.float64):
        with suppress(ValueError):
            values = np.loadtxt(rows, dtype, comments=None, delimiter=layout.separator, ndmin=2)
            if values.shape[1] == layout.fields:
                return Block(values)
    from pccore.storage.cells import parse_cells

    return parse_cells(name, rows, numbers, layout, text)


def _without_margin(name: str, block: Block, width: int) -> Block:
    filled = ~np.isnan(block.values[:, width:]).all(1)
    if filled.any():
        raise InputError(
            f"{name}, {block.place(int(filled.argmax()))}: a value lies beyond the {width} columns of the first rows. "
            "Remove it, or give its column a name in a header."
        )
    block.values = block.values[:, :width]
    return block
