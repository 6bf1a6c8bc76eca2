"""The CUDA back end. A pass asks nothing of the device, so the host runs ahead of it."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.structure import ranges
from pccore.kernels.cuda import exact, launching, reestimation, sampling
from pccore.kernels.cuda.plan import plan_for
from pccore.kernels.cuda.tiles import Tiles, card_of
from pccore.kernels.cuda.workspace import Workspace
from pccore.kernels.devices import resident, upload
from pccore.kernels.engine import Batch, Engine, Update
from pccore.kernels.inputs import flow_dtype
from pccore.kernels.layered.engine import TorchEngine

_EXACT_ROWS = 8192  # Totals of more rows than this are float64. A tied block counts each of its uses.


class CudaEngine(Engine):
    def __init__(self, circuit: Circuit, supplied: np.ndarray, tiles: Tiles) -> None:
        super().__init__(circuit, supplied)
        self.circuit, self.tiles, self.parameters = circuit, tiles, self.parameters.contiguous()
        self.device = self.parameters.device
        self.totals: Tensor | None = None
        self._counted, self._token = 0, object()

    def upward(self, batch: Batch) -> Tensor:
        scores = torch.empty(len(batch.rows), dtype=torch.float64, device=self.device)
        for part, count, space in self._passes(len(scores), batch):
            space.sweep(down=False)
            space.redo(self.parameters, count)
            scores[part] = space.m.scores[:count]
        return scores

    def downward(
        self, batch: Batch, weights: Tensor | None, reported: np.ndarray, accumulate: bool
    ) -> tuple[Tensor, Tensor]:
        scores, reports = torch.empty(len(batch.rows), dtype=torch.float64, device=self.device), []
        weights, gain = self._at_most_one(weights)
        units, places = self._reported(reported)
        for part, count, space in self._passes(len(scores), batch, weights):
            fresh = self.totals is None
            totals = self._totals(count * space.plan.ties) if accumulate else None
            space.sweep(down=True)
            if totals is not None:
                space.count_edges(self.parameters, totals, gain, fresh)
                space.count_tables(totals, gain)
            report = self.parameters.new_empty(0, count)
            if len(units):
                report = space.matrix(space.m.flows, space.plan.flows)[:, :count].index_select(0, places).mul_(gain)
            space.redo(self.parameters, count, gain, totals, (report, units))
            scores[part] = space.m.scores[:count]
            reports.append(report)
        if len(reports) != 1:
            reports = [torch.cat([self.parameters.new_empty(len(units), 0), *reports], 1)]
        return scores, reports[0]

    def redo(self, batch: Batch, scores: Tensor, weights: Tensor | None = None, totals: Tensor | None = None) -> None:
        """For another back end: replace its NaN `scores`, and add those rows' flows to any `totals`."""
        (weights, gain), count = self._at_most_one(weights), len(scores)
        weights = self.parameters.new_ones(count) if weights is None else weights.float()
        codes, leaves = batch.codes(self.device).T.int().contiguous(), self.parameters[self.structure.edges :]
        rows = exact.Pass(count, codes, scores.new_empty(0), weights, scores, leaves)
        with self._on_device():
            self.workspace().redo(self.parameters, count, None if totals is None else gain, totals, rows=rows)

    def accumulated(self) -> Tensor:
        return self._totals(0).to(flow_dtype(self.circuit))

    def choose(self, batch: Batch, key: int, first_row: int) -> tuple[Tensor, Tensor]:
        scores = torch.empty(len(batch.rows), dtype=torch.float64, device=self.device)
        chosen = torch.zeros(self.structure.variables, len(scores), dtype=torch.int64, device=self.device)
        for part, count, space in self._passes(len(scores), batch):
            space.sweep(down=False)
            space.choose(self.parameters, key, first_row + part.start, evidence=True)
            self._read_choices(space, chosen[:, part])
            scores[part] = space.m.scores[:count]
        if len(redo := scores.isnan().nonzero()[:, 0]):
            plain = TorchEngine(self.circuit, self.supplied, torch.float64)
            scores[redo], chosen[:, redo] = plain.choose(batch.take(redo.cpu().numpy()), key, first_row)
        return scores, chosen

    def choose_freely(self, count: int, key: int, first_row: int) -> Tensor:
        chosen = torch.zeros(self.structure.variables, count, dtype=torch.int64, device=self.device)
        for part, _, space in self._passes(count):
            space.choose(self.parameters, key, first_row + part.start, evidence=False)
            self._read_choices(space, chosen[:, part])
        return chosen

    def draw_categories(self, units: Tensor, out: Tensor, key: int, first_row: int) -> None:
        with self._on_device():
            blocks = torch.searchsorted(resident(self.structure, "unit_start", self.device), units, right=True) - 1
            programs = len(units) * -(-len(out) // sampling.DRAWS.value)
            arguments = self.parameters, units, blocks, out, *out.shape, key, first_row
            launching.launch(sampling.draw, (programs,), self.workspace().graph, *arguments)

    def reestimate(self, flows: Tensor, update: Update) -> tuple[Tensor, Tensor]:
        with self._on_device():
            return reestimation.reestimate(self.structure, self.parameters, flows, update)

    def _at_most_one(self, weights: Tensor | None) -> tuple[Tensor | None, Tensor]:
        """Row weights over the largest of them, and that one."""
        if weights is None or not len(weights):
            return weights, resident(self.structure, "one", self.device, lambda: np.ones(1))
        gain = weights.abs().amax(0, keepdim=True).double().clamp(min=1e-300)
        return weights / gain, gain

    def _on_device(self) -> torch.cuda.device:
        return torch.cuda.device(self.device if self.device.type == "cuda" else -1)

    def workspace(self) -> Workspace:
        s, device = self.structure, self.device
        stream = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
        return s.cached(
            ("workspace", device, stream, self.tiles, self.supplied.tobytes()),
            lambda: Workspace(s, plan_for(s, self.supplied, self.tiles), device, card_of(device)),
        )

    def _passes(
        self, rows: int, batch: Batch | None = None, weights: Tensor | None = None
    ) -> Iterator[tuple[slice, int, Workspace]]:
        """Load as many rows at a time as fit."""
        space = self.workspace()
        for start in range(0, rows, space.most_rows):
            part = slice(start, min(start + space.most_rows, rows))
            count = part.stop - start
            with space.lock, self._on_device():
                m = space.load(self._token, self.parameters, count)
                if batch is not None:
                    piece = batch.take(part)
                    _fill(space.matrix(m.codes, self.structure.variables), piece.codes(self.device).T, -1)
                    _fill(space.matrix(m.weights, 1), 1 if weights is None else weights[None, part], 0, count)
                    if len(piece.supplied):
                        _fill(space.matrix(m.supplied, len(piece.supplied)), piece.supplied.detach(), 0)
                yield part, count, space

    def _totals(self, rows: int) -> Tensor:
        self._counted += rows
        dtype = torch.float64 if self._counted > _EXACT_ROWS else torch.float32
        if self.totals is None:
            self.totals = torch.empty(int(self.structure.flow_start[-1]), dtype=dtype, device=self.device)
            self.totals[self.structure.edges if rows else 0 :].zero_()  # A pass sees to the edges.
        self.totals = self.totals.to(dtype)
        return self.totals

    def _reported(self, blocks: np.ndarray) -> tuple[Tensor, Tensor]:
        """The blocks' units, and the places of their flows. Those that training asks for at each step are kept."""
        s = self.structure

        def make() -> np.ndarray:
            return np.stack([s.units_of(blocks), ranges(self.workspace().plan.flow_at[blocks], s.size[blocks])])

        if blocks is self.supplied or len(blocks) == s.blocks:
            units, places = resident(s, ("reported", blocks.tobytes()), self.device, make)
        else:
            units, places = upload(make(), self.device)
        return units, places

    def _read_choices(self, space: Workspace, chosen: Tensor) -> None:
        s = self.structure
        variable, first, place = resident(
            s,
            "inputs' flows",
            self.device,
            lambda: np.stack([s.variable, s.unit_start[:-1], space.plan.flow_at])[:, s.inputs],
        )
        reached = space.matrix(space.m.flows, space.plan.flows)[place, : chosen.shape[1]].long()
        chosen.index_add_(0, variable, (reached + first[:, None]) * (reached > 0)).sub_(1)


def _fill(matrix: Tensor, values: Tensor | int, padding: int, count: int | None = None) -> None:
    count = values.shape[1] if isinstance(values, Tensor) else count
    matrix[:, :count] = values
    if count != matrix.shape[1]:
        matrix[:, count:] = padding
