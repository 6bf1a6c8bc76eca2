"""The layout of a delimited text file, from its first lines: separator, title, header and decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import multimode

from pccore.circuit.columns import Column
from pccore.storage.source import no_rows, require_width
from pccore.storage.spelling import COMMA_NUMBER, NO_NUMBER, NUMBER, TRUTH, unescape_formula

SEPARATORS = "\t;,|"  # A tie goes to the first: commas inside the others are decimal marks or prose.
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Layout:
    separator: str  # A space stands for any run of white space.
    skip: int  # Lines above the first row of data.
    fields: int
    width: int  # Fewer than `fields` if every line ends in a separator.
    names: list[str] | None
    decimal_comma: bool
    notes: list[str]


@dataclass(frozen=True)
class _Line:
    cells: list[str]
    before: int
    end: int


def find_layout(name: str, sample: list[str], header: bool | None, columns: Sequence[Column] | None) -> Layout:
    separator = _separator(sample)
    lines = _split(sample, separator)
    if not lines:
        raise no_rows(name)
    require_width(name, len(lines[0].cells))
    title = _title_lines(lines, header, columns)
    notes = [f"{name}: the text above line {lines[title].before + 1} is skipped as a title."] if title else []
    first, rows = lines[title], [line.cells for line in lines[title:]]
    if header is None and _counts_columns(rows):
        header = True
        notes.append(f"{name}: the row 0, 1, 2, ... is taken for a header. If it is data, pass header=False.")
    elif header is None:
        header = _is_header(rows, columns)
    width = fields = len(first.cells)
    while width > (len(columns or ()) or 1) and not any(row[width - 1] for row in rows if len(row) == fields):
        width -= 1
    names = [unescape_formula(cell) for cell in first.cells[:width]] if header else None
    comma = separator != "," and _has_decimal_comma(rows[header:])
    return Layout(separator, first.end if header else first.before, fields, width, names, comma, notes)


def _split(sample: list[str], separator: str) -> list[_Line]:
    if separator == " ":
        sample = [" ".join(line.split()) for line in sample]
    # numpy.savetxt writes its header as a comment.
    reader = csv.reader((line.removeprefix("# ") + "\n" for line in sample), delimiter=separator)
    lines, before = [], 0
    try:
        for cells in reader:
            if sample[before].replace(separator, "").strip():
                lines.append(_Line([cell.strip() for cell in cells], before, reader.line_num))
            before = reader.line_num
    except csv.Error:  # A field of over 128 kB: the wrong separator, or an open quote that the reader will report.
        return lines or [_Line([sample[before]], before, before + 1)]
    return lines


def _separator(sample: list[str]) -> str:
    """The one that splits the most lines into the same number of cells."""
    sample = sample[:30]

    def agreement(separator: str) -> float:
        if not any(separator in line for line in sample):
            return 0
        widths = Counter(len(line.cells) for line in _split(sample, separator))
        return max((count / widths.total() for width, count in widths.items() if width > 1), default=0)

    scores = {separator: agreement(separator) for separator in SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] < 0.5 and (spaces := agreement(" ")) >= 0.5:
        last = _split(sample, " ")[-1].cells
        if all(map(_is_number, last)) or spaces == 1:
            return " "
    return best if scores[best] else ","


def _title_lines(lines: list[_Line], header: bool | None, columns: Sequence[Column] | None) -> int:
    """A title is prose, on lines of one cell (which a spreadsheet pads), or on short lines above a header."""
    width = max(multimode(len(line.cells) for line in lines))
    count = 0
    for line in lines[:-1]:
        filled = [cell for cell in line.cells if cell]
        short = len(line.cells) < width or (width > 1 and filled == line.cells[:1]) or 2 * len(filled) < width
        if not (short and filled and _is_word(filled[0])):
            break
        count += 1
    padded = width > 2 and not any(_is_word(line.cells[0]) for line in lines[count:])
    if all(
        len(line.cells) == 1 or line.cells[0] == "sep=" or (padded and not any(line.cells[1:]))
        for line in lines[:count]
    ):
        return count
    return count if header is not False and _is_header([line.cells for line in lines[count:]], columns) else 0


def _is_header(rows: list[list[str]], columns: Sequence[Column] | None) -> bool:
    first = rows[0]
    if columns:
        names = {column.name.strip().casefold() for column in columns if column.name}
        cells = {unescape_formula(cell).casefold() for cell in first}
        if names and names <= cells:
            return True
        if len(first) == len(columns) and any(
            _is_word(cell) and cell in (column.labels or ()) for cell, column in zip(first, columns, strict=True)
        ):
            return False
        if any(map(_is_word, names & cells)):
            return True
    words = [position for position, cell in enumerate(first) if _is_word(cell)]
    rest = [row for row in rows[1:] if len(row) == len(first)]
    others = [row for row in rest if row != first]
    numbers = [cell for cell in first if _is_number(cell)]
    years = len(numbers) > 1 and numbers[0].isdecimal() and 1900 < float(numbers[0]) < 2100
    years = years and numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]
    if not words or (len(numbers) > len(words) and not years):
        return False
    for position in words:
        below = [row[position] for row in others if row[position].lower() not in NO_NUMBER]
        if below and not any(map(_is_word, below)):
            return True
    if any(row[position] == first[position] for position in words for row in rest):
        return False
    return years or not numbers


def _counts_columns(rows: list[list[str]]) -> bool:
    """Whether the first row is the 0, 1, 2, ... that pandas writes over unnamed columns, and unlike the others."""
    first = rows[0][1:] if rows[0][0] == "" else rows[0]
    if len(first) < 3 or len(rows) < 10 or any(cell != str(position) for position, cell in enumerate(first)):
        return False
    return rows[0][0] == "" or not any(first[-1] in row for row in rows[1:])


def _has_decimal_comma(rows: list[list[str]]) -> bool:
    """Numbers such as 1,234 decide nothing."""
    cells = set().union(*rows)
    return any("," in cell and COMMA_NUMBER.match(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)


def _is_number(cell: str) -> bool:
    return bool(NUMBER.match(cell) or COMMA_NUMBER.match(cell))


def _is_word(cell: str) -> bool:
    return not (_is_number(cell) or cell.lower() in NO_NUMBER or cell.lower() in TRUTH)
