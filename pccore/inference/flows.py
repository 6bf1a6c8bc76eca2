"""Flows: how often each unit and edge is used in making the data."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.structure import Kind, ranges
from pccore.errors import InputError
from pccore.inference.evidence import pieces, rows_for
from pccore.kernels import passes
from pccore.kernels.devices import resident
from pccore.storage.dataset import Data


def flows(circuit: Circuit, data: Data, weights: Any = None) -> Tensor:
    """Expected counts over all rows: one for each sum edge, and then the leaves' statistics. They add across data."""
    data = rows_for(circuit, data)
    weights = row_weights(weights, len(data))
    total = None
    for part, rows in pieces(circuit, data):
        found = passes.flows(circuit, rows, None if weights is None else weights[part]).flows
        total = found if total is None else total.add_(found)
    return passes.flows(circuit, data.read()).flows if total is None else total


def edge_flows(circuit: Circuit, data: Data, weights: Any = None) -> Tensor:
    """The expected number of rows that use each sum edge."""
    return flows(circuit, data, weights)[: circuit.edges]


@torch.no_grad()
def unit_flows(circuit: Circuit, data: Data | None) -> Tensor:
    """[row, unit] The probability that each unit was used in making each row."""
    data, blocks = rows_for(circuit, data), np.arange(circuit.structure.blocks)
    out = circuit.parameters.new_empty(len(data), circuit.units)
    for piece, rows in pieces(circuit, data):
        for part, _, found in passes.unit_flows(circuit, rows, blocks):
            out[piece][part] = found.T
    return out


def top_down(circuit: Circuit) -> Tensor:
    """[unit] The probability that a sample passes through each unit."""
    return unit_flows(circuit, None)[0]


def top_down_by_row(circuit: Circuit) -> Tensor:
    """The same for each row of parameters; tied units add up."""
    s, through = circuit.structure, top_down(circuit)
    blocks = np.flatnonzero(s.kind != Kind.PRODUCT)

    def make() -> np.ndarray:
        return np.stack([ranges(s.group_row[s.group[blocks]], s.size[blocks]), s.units_of(blocks)])

    rows, units = resident(s, "rows of units", through.device, make)
    return through.new_zeros(len(s.fixed)).index_add_(0, rows, through[units])


def row_weights(weights: Any, rows: int) -> np.ndarray | None:
    if weights is None:
        return None
    values = np.array(weights.numpy(force=True) if isinstance(weights, Tensor) else weights, np.float64)
    if values.shape != (rows,) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"Row weights must be {rows:,} finite numbers of 0 or more, one for each row.")
    return values
