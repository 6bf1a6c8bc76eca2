"""A plan on a device: its arrays, its buffers, and the launches of a pass."""

import threading
import weakref
from collections import deque
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from pccore.circuit.structure import Structure
from pccore.kernels.cuda import counts, downward, exact, launching, matrices, sampling, upward
from pccore.kernels.cuda.plan import Plan
from pccore.kernels.cuda.scaling import Memory
from pccore.kernels.cuda.schedule import Stages
from pccore.kernels.cuda.tiles import Card, padded
from pccore.kernels.devices import resident, upload
from pccore.kernels.graph import Graph, graph_of

REDO_BYTES, REDO_ROWS = 1 << 30, 512  # For the rows that are redone at once.


class Workspace:
    """Hold its `lock` from `load` to the end of a pass. Only the latest two workspaces keep their buffers."""

    _latest: deque[weakref.ref["Workspace"]] = deque()  # noqa: RUF012
    _memory: Memory | None
    _copies: tuple[Tensor, ...]
    _owner: object
    _capacity: int

    def __init__(self, s: Structure, plan: Plan, device: torch.device, card: Card) -> None:
        self.plan, self.device, self.most_rows = plan, device, plan.most_rows(card)
        self.lock, self.blocks, self.edges = threading.Lock(), s.blocks, s.edges
        self.units, self.widest = int(s.unit_start[-1]), int(s.fan_in.max())
        self.graph = Graph(*(upload(array, device) for array in graph_of(s)))  # type: ignore[arg-type]
        self._fixed = [upload(a, device) for a in (plan.records, plan.factors, plan.patterns.index)]
        self._fixed.append(resident(s, "index", device))
        self._arrays: dict[str, Tensor] = {}
        self._lanes = [upload(stages.lanes, device) for stages in (plan.schedule.upward, plan.schedule.downward)]
        tiles, self._shape = plan.tiles, launching.constant(plan.tiles)
        self._options = {"T": self._shape, "num_warps": tiles.warps, "num_stages": tiles.stages}
        self._release()

    def load(self, owner: object, parameters: Tensor, rows: int) -> Memory:
        """Make room for `rows`, and take `owner`'s parameters unless they are here."""
        self._claim()
        stride = padded(max(rows, 1), max(self.plan.tiles.rows, 32, 1 << max(rows.bit_length() - 4, 0)))
        if self._memory is None:
            self._copies = self._parameter_buffers(parameters)
        if self._memory is None or stride > self._capacity:
            self._memory, self._replays = None, launching.Replays(self.device)
            self._memory = Memory._make([0, *self._row_buffers(stride), *self._copies, *self._fixed])
            self._capacity = stride
        self.m = m = self._memory._replace(stride=stride)
        if owner is not self._owner:
            m.leaves.copy_(parameters[self.edges :])
            m.edges.copy_(parameters[: len(m.edges)])
            squares = self._array("packed_squares")
            launching.launch(matrices.pack, (len(squares),), m, squares, parameters, T=self._shape)
            self._owner = owner
        return m

    def matrix(self, buffer: Tensor, lines: int) -> Tensor:
        return buffer[: lines * self.m.stride].view(lines, self.m.stride)

    def sweep(self, down: bool) -> None:
        def launches() -> None:
            if self.plan.schedule.shares:
                self.matrix(self.m.ranges, 3 * len(self.plan.records)).zero_()
            self._stages(upward.upward, self.plan.schedule.upward, self._lanes[0])
            tiles = self.plan.tiles
            launching.launch(upward.score, (self.m.stride // tiles.rows,), self.m, self.plan.root, T=self._shape)
            if down:
                self._descend(downward.downward)

        self._replays.run((self.m.stride, down), launches)

    def choose(self, parameters: Tensor, key: int, first_row: int, evidence: bool) -> None:
        if not evidence:
            self.matrix(self.m.flows, self.plan.flows)[int(self.plan.flow_at[-1])].fill_(1)
        self._descend(sampling.descend, self.graph, parameters, key, first_row, evidence)

    def count_edges(self, parameters: Tensor, totals: Tensor, gain: Tensor, fresh: bool) -> None:
        """Add to `totals`; or if they are `fresh`, replace whatever they hold."""
        squares, runs, tiles = self._array("squares"), self._array("edge_runs"), self.plan.tiles
        alone = fresh and self.plan.ties == 1 and self.m.stride <= counts.RUN.value
        if fresh and not alone:
            totals[: self.edges].zero_()
        options = {"T": self._shape, "num_warps": tiles.counting_warps, "num_stages": tiles.counting_stages}
        arguments = parameters, totals, gain, int(alone)
        launching.launch(counts.dense_counts, self._grid(squares), self.m, squares, *arguments, **options)
        launching.launch(counts.sparse_counts, self._grid(runs), self.m, runs, *arguments)

    def count_tables(self, totals: Tensor, gain: Tensor) -> None:
        strips = self._array("table_strips")
        launching.launch(counts.table_counts, self._grid(strips), self.m, strips, totals, gain, T=self._shape)

    def redo(
        self,
        parameters: Tensor,
        count: int,
        gain: Tensor | None = None,
        totals: Tensor | None = None,
        report: tuple[Tensor, Tensor] | None = None,
        rows: exact.Pass | None = None,
    ) -> None:
        """Those `rows` that scored NaN, by default of the ones loaded.

        With a `gain`, flows too: into `totals`, and of some units into a matrix.
        """
        rows = rows or exact.Pass(*(getattr(self.m, name) for name in exact.Pass._fields))
        size = 2 * (self.units + self.widest)
        programs = max(1, min(count, REDO_ROWS, REDO_BYTES // (8 * size)))
        floats, numbers = self._nothing
        job = exact.Job(
            *(self._array("source"), self._array("source_at"), parameters),
            *(floats.double() if gain is None else gain, floats if totals is None else totals),
            *(report or (floats, numbers)),
        )
        scratch = torch.empty(programs * size, dtype=torch.float64, device=self.device)
        sizes = count, self.blocks, self.widest, len(job.reported), int(gain is not None), int(totals is not None)
        launching.launch(exact.redo, (programs,), rows, self.graph, job, scratch, *sizes, num_stages=1)

    @cached_property
    def _nothing(self) -> tuple[Tensor, Tensor]:
        return torch.empty(0, dtype=torch.float32, device=self.device), torch.empty(
            0, dtype=torch.int64, device=self.device
        )

    def _descend(self, kernel: Any, *arguments: Any) -> None:
        if self.plan.zeroed:
            self.matrix(self.m.flows, self.plan.zeroed).zero_()
        stages = self.plan.schedule.downward
        self._stages(kernel, Stages(stages.lanes, stages.spans[::-1]), self._lanes[1], *arguments)

    def _stages(self, kernel: Any, stages: Stages, lanes: Tensor, *arguments: Any) -> None:
        for first, last in stages.spans:
            programs = (last - first) * (self.m.stride // self.plan.tiles.rows)
            launching.launch(kernel, (programs,), self.m, lanes, first, *arguments, **self._options)

    def _grid(self, pieces: Tensor) -> tuple[int, int]:
        return len(pieces), -(-self.m.stride // counts.RUN.value)

    def _array(self, name: str) -> Tensor:
        if name not in self._arrays:
            self._arrays[name] = upload(getattr(self.plan, name), self.device)
        return self._arrays[name]

    @torch.inference_mode(False)  # Later passes may be outside that mode.
    def _row_buffers(self, rows: int) -> list[Tensor]:
        plan, ops = self.plan, len(self.plan.records)
        lines = plan.values, plan.flows, 3 * ops, ops, plan.variables, plan.supplied, 1, 1
        single, double, whole = torch.float32, torch.float64, torch.int32
        kinds = single, single, whole, double, whole, double, single, double
        return [torch.empty(n * rows, dtype=kind, device=self.device) for n, kind in zip(lines, kinds, strict=True)]

    @torch.inference_mode(False)
    def _parameter_buffers(self, parameters: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return (
            parameters.new_empty(len(parameters) - self.edges),
            parameters.new_empty(self.edges if len(self.plan.edge_runs) else 0),
            parameters.new_empty(self.plan.patterns.packed, dtype=torch.bfloat16 if self.plan.tiles.planes else None),
        )

    def _claim(self) -> None:
        if self._memory is None:
            self._latest.append(weakref.ref(self))
        while len(self._latest) > 2:
            old = self._latest.popleft()()
            if old is not None and old.lock.acquire(blocking=False):
                old._release()
                old.lock.release()

    def _release(self) -> None:
        self._memory, self._copies, self._owner = None, (), None
        self._capacity, self._replays = 0, launching.Replays(self.device)
        self.m = Memory(*[None] * len(Memory._fields))
