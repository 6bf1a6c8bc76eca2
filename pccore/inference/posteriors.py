"""Every variable's distribution given a row, from one upward and one downward pass."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.scopes import require_tractable
from pccore.inference.evidence import SoftEvidence, Variable, likelihoods, pieces, positions, rows_for
from pccore.kernels import passes
from pccore.kernels.inputs import Selection, Strip, widest
from pccore.storage.dataset import Data, Dataset


class Moments(NamedTuple):
    mean: Tensor
    variance: Tensor


@torch.no_grad()
def posteriors(
    circuit: Circuit,
    data: Data | None = None,
    variables: Iterable[Variable] | Variable | None = None,
    *,
    soft: SoftEvidence | None = None,
) -> Tensor:
    """[row, variable, value] given each row's observed values; all variables unless some are named.

    A variable with fewer values than the others is padded with zeros. A continuous variable, and an impossible row,
    get NaN.
    """
    query = _Query(circuit, data, variables, soft)
    sizes = [circuit.columns[v].leaf.cardinality for v in query.variables]
    out = circuit.parameters.new_zeros(len(query.data), len(sizes), max(filter(None, sizes), default=1))
    for part, rows, strip, flow in query.flows():
        leaf, (x, unseen) = strip.run.leaf, strip.observed(rows, out.device)
        if leaf.cardinality is None:
            continue
        tables = leaf.table(strip.parameters(circuit.parameters)).to(flow.dtype).transpose(0, 1)
        found = tables @ flow
        for k, variable in enumerate(strip.variables.tolist() if query.soft else ()):
            if variable in query.soft:
                likelihood, table = query.soft[variable][part], tables[k].to(x.dtype)
                found[k] = likelihood.T * (table @ (flow[k] / (likelihood @ table).T).nan_to_num(0, 0))
        found.mul_(unseen[:, None]).scatter_add_(1, x.long()[:, None], (flow.sum(1) * ~unseen)[:, None])
        out[part, :, : leaf.cardinality].index_add_(1, query.places(strip), found.permute(2, 0, 1).to(out.dtype))
    return query.in_order(out.div_(out.sum(2, keepdim=True)))


@torch.no_grad()
def posterior_moments(
    circuit: Circuit, data: Data | None = None, variables: Iterable[Variable] | Variable | None = None
) -> Moments:
    """The mean and variance [row, variable] given each row's observed values. Text categories count by their codes."""
    query, device = _Query(circuit, data, variables, None), circuit.parameters.device
    sums = torch.zeros(3, len(query.data), len(query.variables), dtype=widest(device), device=device)
    # Moments are taken about one unit's mean, or a variance far smaller than the mean squared would cancel.
    centres = torch.full_like(sums[0, :1], torch.nan)
    for part, rows, strip, flow in query.flows():
        (x, unseen), places = strip.observed(rows, device), query.places(strip)
        mean, variance = strip.run.leaf.moments(strip.parameters(circuit.parameters).to(x.dtype))
        for k, variable in enumerate(strip.variables.tolist()):
            if (labels := circuit.columns[variable].numbers) is not None:
                table, values = strip.run.leaf.table(strip.parameters(circuit.parameters)[:, k]), x.new_tensor(labels)
                mean[k], x[k] = values @ table.to(x.dtype), values[x[k].long()]
                variance[k] = ((values[:, None] - mean[k]) ** 2 * table).sum(0)
        centres[0, places] = torch.where(centres[0, places].isnan(), mean[:, 0], centres[0, places])
        mean, x = mean - centres[0, places, None], x - centres[0, places, None]
        found = torch.stack([torch.ones_like(mean), mean, variance + mean**2], 1) @ flow.to(x.dtype)
        found = torch.where(unseen[:, None], found, found[:, :1] * torch.stack([torch.ones_like(x), x, x * x], 1))
        sums[:, part].index_add_(2, places, found.permute(1, 2, 0))
    mean = sums[1] / sums[0]
    return Moments(query.in_order(mean + centres), query.in_order((sums[2] / sums[0] - mean**2).clamp(min=0)))


class _Query:
    def __init__(
        self, circuit: Circuit, data: Data, variables: Iterable[Variable] | Variable | None, soft: SoftEvidence | None
    ) -> None:
        require_tractable(circuit, "A posterior")
        self.circuit = circuit
        self.data: Dataset = rows_for(circuit, data, partial=True)
        self.soft = likelihoods(circuit, soft, len(self.data))
        self.variables, self.order = np.unique(np.array(positions(circuit, variables), int), return_inverse=True)

    def flows(self) -> Iterator[tuple[slice, np.ndarray, Strip, Tensor]]:
        """Which rows, their values, some input blocks, and those blocks' flows [block, unit, row]."""
        s = self.circuit.structure
        asked = Selection(s, s.inputs[np.isin(s.variable[s.inputs], self.variables)])
        for piece, rows in pieces(self.circuit, self.data):
            soft = {v: likelihood[piece] for v, likelihood in self.soft.items()}
            for part, _, flows in passes.unit_flows(self.circuit, rows, asked.blocks, soft):
                here = slice(piece.start + part.start, piece.start + part.start + flows.shape[1])
                for strip in asked.strips(flows.shape[1], flows.device):
                    yield here, rows[part], strip, strip.of(flows)

    def places(self, strip: Strip) -> Tensor:
        return torch.tensor(np.searchsorted(self.variables, strip.variables), device=self.circuit.parameters.device)

    def in_order(self, out: Tensor) -> Tensor:
        return out if np.array_equal(self.order, np.arange(len(self.variables))) else out[:, self.order]
