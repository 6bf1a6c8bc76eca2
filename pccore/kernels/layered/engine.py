"""The torch back end: any device and precision, in log space, level by level. It defines the right answer."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.families import Categorical
from pccore.circuit.structure import Structure, ranges
from pccore.kernels import inputs
from pccore.kernels.engine import NO_BLOCKS, Batch, Engine, Update
from pccore.kernels.layered import sums
from pccore.kernels.layered.plan import Products, levels


@dataclass(frozen=True)
class _Lookups:
    """For each unit of some input blocks: its number, its variable, its first parameter and flow, and their stride."""

    unit: Tensor
    variable: Tensor
    parameter: Tensor
    flow: Tensor
    stride: Tensor

    @classmethod
    def of(cls, s: Structure, blocks: np.ndarray, device: torch.device) -> "_Lookups":
        sizes, groups = s.size[blocks], s.group[blocks]
        firsts = (ranges(start[groups], sizes) for start in (s.parameter_start, s.flow_start))
        arrays = s.units_of(blocks), np.repeat(s.variable[blocks], sizes), *firsts, np.repeat(sizes, sizes)
        return cls(*(torch.tensor(array, device=device) for array in arrays))

    def positions(self, first: Tensor, codes: Tensor) -> Tensor:
        return torch.addcmul(first[:, None], codes[self.variable].clamp(min=0), self.stride[:, None])


class TorchEngine(Engine):
    def __init__(self, circuit: Circuit, supplied: np.ndarray = NO_BLOCKS, dtype: torch.dtype | None = None) -> None:
        super().__init__(circuit, supplied)
        self.device, self.dtype = self.parameters.device, dtype or self.parameters.dtype
        self.wide, self.flow_dtype = inputs.widest(self.device), inputs.flow_dtype(circuit)
        self.totals: Tensor | None = None

    def upward(self, batch: Batch) -> Tensor:
        return torch.cat([self._values(piece)[-1].clone() for piece, _ in self._pieces(batch)])

    def downward(
        self, batch: Batch, weights: Tensor | None, reported: np.ndarray, accumulate: bool
    ) -> tuple[Tensor, Tensor]:
        totals = self._totals() if accumulate else None
        units, results = self._units(reported), []
        for piece, rows in self._pieces(batch):
            values = self._values(piece)
            flows = torch.zeros_like(values, dtype=self.dtype)
            flows[-1] = (values[-1] > -math.inf) * (1 if weights is None else weights[rows])
            theta = self.parameters[: self.structure.edges].to(self.dtype)
            for step in reversed(levels(self.structure, self.device)):
                if isinstance(step, Products):
                    flows.index_add_(0, step.child, flows[step.unit])
                else:
                    sums.downward(step, theta, values, flows, totals)
            if totals is not None:
                tables, codes = self._lookups()[0], self._codes(piece)
                seen = flows[tables.unit] * (codes >= 0)[tables.variable]
                totals.index_add_(0, tables.positions(tables.flow, codes).flatten(), seen.flatten().to(self.wide))
            results.append((values[-1].clone(), flows[units]))
        return torch.cat([first for first, _ in results]), torch.cat([second for _, second in results], 1)

    def accumulated(self) -> Tensor:
        return self._totals().to(self.flow_dtype)

    def choose(self, batch: Batch, key: int, first_row: int) -> tuple[Tensor, Tensor]:
        return self._choose(batch, inputs.generator(self.device, key, first_row, 0))

    def choose_best(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """`choose` by max-product."""
        return self._choose(batch, None)

    def choose_freely(self, count: int, key: int, first_row: int) -> Tensor:
        noise, step = inputs.generator(self.device, key, first_row, 0), 8 * self._step()
        return torch.cat([self._descend(None, min(step, count - at), noise) for at in range(0, count, step)], 1)

    def draw_categories(self, units: Tensor, out: Tensor, key: int, first_row: int) -> None:
        noise = inputs.generator(self.device, key, first_row, 1)
        for leaf, place, parameters in inputs.chosen(self.structure, self.parameters, units, inputs.is_fused):
            out[place] = leaf.sample(parameters, noise).to(out.dtype)

    def reestimate(self, flows: Tensor, update: Update) -> tuple[Tensor, Tensor]:
        s, old = self.structure, self.parameters
        fixed, lengths = torch.tensor(s.fixed, device=self.device), torch.tensor(s.row_length, device=self.device)
        new, totals = old.clone(), torch.zeros(len(fixed), dtype=self.wide, device=self.device)
        keep = torch.zeros_like(totals) if update.keep is None else update.keep
        row = torch.repeat_interleave(lengths)
        counts = update.scale * flows[: s.edges].to(self.wide) + update.sum_pseudocount / lengths[row].to(self.wide)
        kept = keep + update.inertia * totals.index_add_(0, row, counts)
        totals[: len(lengths)] += kept[: len(lengths)]
        estimate = (counts + kept[row] * old[: s.edges]) / totals[row]
        new[: s.edges] = torch.where((fixed | (totals <= 1e-25))[row], old[: s.edges], estimate)
        for run in s.leaf_runs:
            if isinstance(run.leaf, Categorical):
                counts = update.scale * run.flows(flows).to(self.wide) + update.leaf_pseudocount / run.leaf.width
                kept = run.rows(keep) + update.inertia * counts.sum(0)
                total = run.rows(totals).copy_(counts.sum(0) + kept)
                estimate = (counts + kept * run.parameters(old)) / total
                run.parameters(new).copy_(
                    torch.where(run.rows(fixed) | (total <= 1e-25), run.parameters(old), estimate)
                )
        return new, totals

    def _totals(self) -> Tensor:
        if self.totals is None:
            self.totals = torch.zeros(int(self.structure.flow_start[-1]), dtype=self.wide, device=self.device)
        return self.totals

    def _step(self) -> int:
        return max(1, (1 << (23 if self.device.type == "cpu" else 27)) // int(self.structure.unit_start[-1]))

    def _pieces(self, batch: Batch) -> Iterator[tuple[Batch, slice]]:
        for start in range(0, len(batch.rows), self._step()):
            rows = slice(start, start + self._step())
            yield batch.take(rows), rows

    def _units(self, blocks: np.ndarray) -> Tensor:
        return torch.tensor(self.structure.units_of(blocks), device=self.device)

    def _lookups(self) -> tuple[_Lookups, _Lookups]:
        """Those of the tables, and those of the indicators."""

        def make() -> tuple[_Lookups, _Lookups]:
            s = self.structure
            blocks = np.setdiff1d(s.inputs, self.supplied)
            table = np.array([isinstance(leaf, Categorical) for leaf in s.leaves])[s.family[s.group[blocks]]]
            return _Lookups.of(s, blocks[table], self.device), _Lookups.of(s, blocks[~table], self.device)

        return self.structure.cached(("lookups", self.device, self.supplied.tobytes()), make)

    def _codes(self, batch: Batch) -> Tensor:
        """[variable, row]; -1 where missing."""
        return batch.codes(self.device).T.long()

    def _values(self, batch: Batch, maximize: bool = False) -> Tensor:
        values = torch.zeros(int(self.structure.unit_start[-1]), len(batch.rows), dtype=self.wide, device=self.device)
        (tables, indicators), codes = self._lookups(), self._codes(batch)
        logs = self.parameters[tables.positions(tables.parameter, codes)].to(self.dtype).log()
        values[tables.unit] = logs.masked_fill_((codes < 0)[tables.variable], 0).to(self.wide)
        seen = codes[indicators.variable]
        values[indicators.unit] = (
            ((seen < 0) | (seen == self.parameters[indicators.parameter, None])).to(self.wide).log()
        )
        values[self._units(self.supplied)] = batch.supplied.detach().to(self.wide)
        theta = self.parameters[: self.structure.edges].to(self.dtype)
        for step in levels(self.structure, self.device):
            if isinstance(step, Products):
                values.index_add_(0, step.unit, values[step.child])
            else:
                sums.upward(step, theta, values, maximize)
        return values

    def _choose(self, batch: Batch, noise: torch.Generator | None) -> tuple[Tensor, Tensor]:
        results = []
        for piece, _ in self._pieces(batch):
            values = self._values(piece, maximize=noise is None)
            results.append((values[-1].clone(), self._descend(values, len(piece.rows), noise)))
        return torch.cat([first for first, _ in results]), torch.cat([second for _, second in results], 1)

    def _descend(self, values: Tensor | None, count: int, noise: torch.Generator | None) -> Tensor:
        s = self.structure
        active = torch.zeros(int(s.unit_start[-1]), count, dtype=torch.bool, device=self.device)
        active[-1] = True if values is None else values[-1] > -math.inf
        for step in reversed(levels(s, self.device)):
            if isinstance(step, Products):
                entry, row = active[step.unit].nonzero(as_tuple=True)
                active[step.child[entry], row] = True
            else:
                sums.choose(step, self.parameters, values, active, noise)
        units = self._units(s.inputs)
        variables = torch.tensor(np.repeat(s.variable[s.inputs], s.size[s.inputs]), device=self.device)
        entry, row = active[units].nonzero(as_tuple=True)
        chosen = torch.full((s.variables, count), -1, device=self.device)
        chosen[variables[entry], row] = units[entry]
        return chosen
