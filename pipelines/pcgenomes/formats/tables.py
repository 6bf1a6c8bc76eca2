"""The small text tables beside genotypes: lists of samples, panels and legends."""

import csv
from pathlib import Path

from pccore import InputError
from pcgenomes.formats import bgzf
from pcgenomes.formats.records import reading


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that hold anything, with their numbers."""
    with reading(path), bgzf.open_text(path) as file:
        lines = enumerate(file.read().decode("utf-8-sig").splitlines(), 1)
    found = [(number, line) for number, line in lines if line.strip(" \t,;")]
    if not found:
        raise InputError(f"{path} is empty. Check that it is the file you meant.")
    return found


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Cells are separated by what the first line uses: tabs, commas, semicolons or else spaces. Comments go."""
    lines = read_lines(path)
    lines = [(number, line) for number, line in lines if not line.startswith("# ") or "\t" in line] or lines
    separator = next((mark for mark in "\t,;" if mark in lines[0][1]), " ")
    with reading(path, csv.Error):
        return [(number, _cells(line, separator)) for number, line in lines]


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line.strip(" ").rstrip("\t" + separator)], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]
