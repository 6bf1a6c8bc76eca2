"""From what users pass to what the kernels take, and back."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.memory import aligned
from pccore.circuit.scopes import require_tractable
from pccore.errors import InputError
from pccore.kernels.inputs import widest
from pccore.storage.dataset import Data, Dataset, dataset
from pccore.storage.encoding import encoder_for
from pccore.storage.options import find

Variable = int | str
SoftEvidence = Mapping[Variable, Any]  # For some discrete variables, a likelihood [value] or [row, value].


def training_data(data: Data) -> Dataset:
    """Infer the columns, and pass on any advice about them."""
    inferred = dataset(data)
    if not len(inferred):
        raise InputError(f"{inferred.name} has no rows to learn from.")
    for note in inferred.notes if inferred is not data else ():
        warnings.warn(note, stacklevel=3)
    return inferred


def rows_for(circuit: Circuit, data: Data | None, partial: bool = False) -> Dataset:
    """No data stands for one row in which everything is missing."""
    return dataset({} if data is None else data, circuit.columns, partial=partial or data is None)


def pieces(circuit: Circuit, data: Dataset) -> Iterable[tuple[slice, np.ndarray]]:
    """A data set that may be larger than memory, about 64 MB at a time."""
    step = max(1, (1 << 26) // (circuit.variables * data.dtype.itemsize) // 1024) * 1024
    for start in range(0, len(data), step):
        rows = data.read(start, start + step)
        if not circuit.structure.tractable and missing(rows).any():
            require_tractable(circuit, "A row with missing values")
        yield slice(start, start + len(rows)), rows


def missing(rows: np.ndarray) -> np.ndarray:
    return np.isnan(rows) if rows.dtype.kind == "f" else rows < 0


def without(rows: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """The rows with the values at `hidden` missing."""
    return np.where(hidden, np.nan, rows) if rows.dtype.kind == "f" else np.where(hidden, np.int8(-1), rows)


def positions(circuit: Circuit, variables: Iterable[Variable] | Variable | None) -> list[int]:
    """Variables are named by their column's name or position; None means all."""
    if variables is None:
        return list(range(circuit.variables))
    names = {column.name: v for v, column in enumerate(circuit.columns) if column.name}
    found = []
    for variable in variables if isinstance(variables, Iterable) and not isinstance(variables, str) else [variables]:
        position = find(variable, encoder_for(circuit.columns).index, circuit.variables)
        if position is None or (not isinstance(variable, str) and position != variable):
            known = f", or one of the names {', '.join(list(names)[:8])}{', ...' * (len(names) > 8)}" if names else ""
            raise InputError(f"There is no variable {variable!r}. Give a position below {circuit.variables}{known}.")
        found.append(position)
    return found


def likelihoods(circuit: Circuit, soft: SoftEvidence | None, rows: int) -> dict[int, Tensor]:
    """Soft evidence as [row, value] for each variable's position."""
    found, device = {}, circuit.parameters.device
    for variable, position in zip(soft or (), positions(circuit, soft or ()), strict=True):
        require_tractable(circuit, "Soft evidence")
        size = circuit.columns[position].leaf.cardinality
        if size is None:
            raise InputError(f"Soft evidence needs a discrete variable, and {variable!r} is continuous.")
        values = torch.as_tensor((soft or {})[variable], dtype=widest(device), device=device)
        if values.shape not in ((size,), (1, size), (rows, size)) or not ((values >= 0) & values.isfinite()).all():
            raise InputError(
                f"Soft evidence on {variable!r} must be {size} finite numbers of 0 or more, for all rows or for each; "
                f"got the shape {list(values.shape)}."
            )
        found[position] = values.expand(rows, size)
    return found


def require_possible(log_prob: Tensor, data: Dataset, first_row: int) -> None:
    impossible = (~(log_prob > -torch.inf)).nonzero()
    if len(impossible):
        raise InputError(
            f"{data.name}: row {first_row + int(impossible[0]) + 1} has probability zero, so nothing can be "
            "conditioned on it. Change or remove that row."
        )


def empty_rows(circuit: Circuit, count: int) -> Tensor:
    """Room for encoded rows that the circuit will make."""
    device = circuit.parameters.device
    discrete = all(leaf.cardinality for leaf in circuit.structure.leaves)
    if discrete and device.type == "cpu":
        return torch.from_numpy(aligned(count * circuit.variables, np.int32, zeros=False)).view(
            count, circuit.variables
        )
    return torch.empty(count, circuit.variables, dtype=torch.int32 if discrete else widest(device), device=device)


def keep_observed(made: Tensor, rows: np.ndarray) -> Tensor:
    return torch.where(torch.tensor(missing(rows), device=made.device), made, torch.tensor(rows).to(made))


def own_numbers(circuit: Circuit, codes: Tensor) -> Tensor:
    """Codes become labels where those are numbers, so that a returned array reads like the table that was learned."""
    numbered = circuit.structure.cached(
        "numbered", lambda: {v: column.numbers for v, column in enumerate(circuit.columns) if column.numbers}
    )
    if numbered:
        codes = codes.to(widest(codes.device))
    for v, labels in numbered.items():
        codes[:, v] = codes.new_tensor(labels)[codes[:, v].long()]
    return codes
