"""Reading the data that a command names."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pccore as pc
from pccore.cli.options import pairs
from pccore.cli.output import note
from pccore.cli.progress import progress_bar
from pccore.errors import InputError


def read_data(path: Path, columns: Sequence[pc.Column] | None = None, **options: Any) -> pc.Dataset:
    """`pc.dataset`, with its notes shown."""
    with progress_bar(f"Reading {path.name}"):
        data = pc.dataset(path, columns, **options)
    if not len(data):
        raise InputError(f"{path} has no rows. Give a table with at least one.")
    note(*data.notes)
    return data


def read_evidence(
    circuit: pc.Circuit, values: Sequence[str] | None, path: Path | None, header: bool | None, place: str = "--given"
) -> pc.Dataset | None:
    """One row of NAME=VALUE pairs, or a file of rows. Whatever they leave out is missing."""
    if values and path:
        raise InputError(f"{place} and --evidence both give evidence. Keep one.")
    if path:
        return read_data(path, circuit.columns, header=header, partial=True)
    if not values:
        return None
    data = pc.dataset(pairs(values, place), circuit.columns, partial=True)
    data.name = " ".join(values)
    return data
