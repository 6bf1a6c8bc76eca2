"""The CPU back end: threads share out tiles of rows, and the few rows that underflow are redone."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.circuit import Circuit
from pccore.circuit.memory import aligned, flow_vector
from pccore.kernels.cpu import ancestral, exact, machine, tables
from pccore.kernels.cpu.fetching import CAPACITY
from pccore.kernels.cpu.folding import Folding
from pccore.kernels.cpu.jit import in_threads
from pccore.kernels.cpu.lanes import STRIP, TILE
from pccore.kernels.cpu.program import Goal, Program, compile_program
from pccore.kernels.engine import NO_BLOCKS, Batch, Engine, Update
from pccore.kernels.graph import graph_of
from pccore.kernels.inputs import flow_dtype
from pccore.kernels.layered.engine import TorchEngine

_EXACT_ROWS = 8192  # A thread adds up this many rows in float32 before it moves the totals to float64.
_HEADROOM = 2.0**-20  # Edge totals lack their weights, so they could overflow without it.


@dataclass
class _Workspace:
    """One thread's buffers. They go back to the structure's pool with `totals` at zero."""

    arena: np.ndarray
    totals: np.ndarray
    spare: np.ndarray


@dataclass(frozen=True)
class _Outputs:
    log_prob: np.ndarray
    report: np.ndarray
    chosen: np.ndarray


class CpuEngine(Engine):
    def __init__(self, circuit: Circuit, supplied: np.ndarray = NO_BLOCKS) -> None:
        super().__init__(circuit, supplied)
        self.theta = self.parameters.contiguous().numpy()
        self.circuit = circuit
        self.folding = self.structure.cached(("folding", supplied.tobytes()), lambda: Folding(self.structure, supplied))
        self.redone: list[tuple[Batch, np.ndarray]] = []  # Rows and weights whose flows are still to be added.
        self.pool: list[_Workspace] = self.structure.cached("workspaces", list)
        self.workspaces: list[_Workspace] = []
        self.bounds = np.zeros((torch.get_num_threads(), 2 * self.structure.sum_groups), np.float32)
        self.threads = len(self.bounds)
        self.pending, self.scale = 0, 1.0  # Rows in the threads' totals, and what they were multiplied by.
        self.spilled: np.ndarray | None = None

    def __del__(self) -> None:
        if not self.pending:
            self.pool += self.workspaces

    def upward(self, batch: Batch) -> Tensor:
        log_prob = self._run(Goal.LIKELIHOOD, batch).log_prob
        if len(redo := np.flatnonzero(np.isnan(log_prob))):
            log_prob[redo] = exact.redo(self.structure, self.theta, self.supplied, batch.take(redo))[0]
        return torch.from_numpy(log_prob)

    def downward(
        self, batch: Batch, weights: Tensor | None, reported: np.ndarray, accumulate: bool
    ) -> tuple[Tensor, Tensor]:
        factors = np.ones(len(batch.rows)) if weights is None else weights.numpy().astype(np.float64)
        scale = 2.0 ** -math.frexp(np.abs(factors).max(initial=0))[1] * (_HEADROOM if accumulate else 1)
        pieces, step = [], _EXACT_ROWS * self.threads
        for start in range(0, max(len(factors), 1), step):
            rows = slice(start, start + step)
            if accumulate:
                if self.pending and (scale != self.scale or self.pending + len(factors[rows]) > step):
                    self._spill()
                self.pending, self.scale = self.pending + len(factors[rows]), scale
            goal = Goal.FLOWS if accumulate else Goal.REPORT
            pieces.append(self._run(goal, batch.take(rows), factors[rows] * scale, reported))
        log_prob = np.concatenate([piece.log_prob for piece in pieces])
        report = pieces[0].report if len(pieces) == 1 else np.hstack([piece.report for piece in pieces])
        report *= np.float32(1 / scale)
        if len(redo := np.flatnonzero(np.isnan(log_prob))):
            failed = batch.take(redo), factors[redo]
            needed = failed[0], failed[1] if len(reported) else None
            log_prob[redo], report[:, redo] = exact.redo(self.structure, self.theta, self.supplied, *needed, reported)
            self.redone += [failed] * accumulate
        return torch.from_numpy(log_prob), torch.from_numpy(report)

    def accumulated(self) -> Tensor:
        dtype = flow_dtype(self.circuit)
        if self.spilled is None and dtype == torch.float32 and sum(len(rows) for _, rows in self.redone) < _EXACT_ROWS:
            totals = self._collect(flow_vector(self.structure.flow_start[-1], np.float32, zeros=False), add=False)
        else:
            totals = self._spill()
        while self.redone:
            exact.redo(self.structure, self.theta, self.supplied, *self.redone.pop(), totals=totals)
        return torch.from_numpy(totals).to(dtype)

    def choose(self, batch: Batch, key: int, first_row: int) -> tuple[Tensor, Tensor]:
        out = self._run(Goal.CHOICES, batch, key=key, first_row=first_row)
        if len(redo := np.flatnonzero(np.isnan(out.log_prob))):
            again = TorchEngine(self.circuit, self.supplied, torch.float64).choose(batch.take(redo), key, first_row)
            out.log_prob[redo], out.chosen[:, redo] = again[0].numpy(), again[1].numpy()
        return torch.from_numpy(out.log_prob), torch.from_numpy(out.chosen)

    def choose_freely(self, count: int, key: int, first_row: int) -> Tensor:
        return torch.from_numpy(self._sampler.descend(count, key, first_row))

    def draw_categories(self, units: Tensor, out: Tensor, key: int, first_row: int) -> None:
        self._sampler.draw(units.numpy(), out.numpy(), key, first_row)

    def reestimate(self, flows: Tensor, update: Update) -> tuple[Tensor, Tensor]:
        new, totals = tables.reestimate(self.structure, self.theta, flows.contiguous().numpy(), update, self.threads)
        return torch.from_numpy(new), torch.from_numpy(totals)

    @cached_property
    def _sampler(self) -> ancestral.Sampler:
        return ancestral.Sampler(self.structure, self.theta, self.threads)

    @cached_property
    def _folded(self) -> np.ndarray:
        return self.folding.tables(self.theta, self.threads)

    def _spill(self) -> np.ndarray:
        if self.spilled is None:
            self.spilled = np.zeros(self.structure.flow_start[-1])
        return self._collect(self.spilled, add=True)

    def _collect(self, out: np.ndarray, add: bool) -> np.ndarray:
        parts = [workspace.totals for workspace in self.workspaces if len(workspace.totals)]
        cases = slice(len(out) + 1, len(out) + 1 + self.folding.size)
        if self.pending and len(self._folded):
            used = [part for part in parts if len(part) >= cases.stop]
            self.folding.unfold(
                np.sum([part[cases] for part in used], 0), self._folded, self.theta, used[0], self.threads
            )
            for part in used:
                part[cases] = 0
        tables.collect(out, parts, self.theta[: self.structure.edges], 1 / self.scale, add, self.threads)
        self.pending = 0
        return out

    def _workspace(self, thread: int, program: Program, goal: Goal) -> _Workspace:
        workspace = self.workspaces[thread]
        if len(workspace.arena) < program.vectors * TILE:
            workspace.arena = aligned(program.vectors * TILE)
        if goal == Goal.FLOWS and len(workspace.totals) <= self.structure.flow_start[-1] + self.folding.size:
            workspace.totals = aligned(int(self.structure.flow_start[-1]) + 1 + self.folding.size)
        return workspace

    def _borrow(self) -> _Workspace:
        try:
            return self.pool.pop()
        except IndexError:
            nothing = np.empty(0, np.float32)
            return _Workspace(nothing, nothing, np.ones((2, self.structure.size.max() + STRIP), np.float32))

    def _run(
        self,
        goal: Goal,
        batch: Batch,
        weights: np.ndarray | float = 1.0,
        reported: np.ndarray = NO_BLOCKS,
        key: int = 0,
        first_row: int = 0,
    ) -> _Outputs:
        structure, count = self.structure, len(batch.rows)
        folds = goal in (Goal.LIKELIHOOD, Goal.FLOWS) and np.isin(reported, self.supplied).all()
        folded, tiles = self._folded if folds else self.theta[:0], -(-count // TILE)
        program = compile_program(structure, goal, self.supplied, reported, self.folding.blocks if len(folded) else {})
        padded = tiles * TILE
        logs, factors = np.zeros((len(batch.supplied), padded)), np.zeros(padded, np.float32)
        logs[:, :count], factors[:count] = batch.supplied.numpy(force=True), weights
        log_prob, report = np.empty(padded), np.empty((structure.size[reported].sum(), padded), np.float32)
        chosen = np.full((structure.variables * (goal == Goal.CHOICES), padded), -1)
        threads = max(1, min(self.threads, tiles))
        self.workspaces += [self._borrow() for _ in range(threads - len(self.workspaces))]
        rows = np.ascontiguousarray(batch.rows).view()
        rows.flags.writeable = False  # One compiled version serves both kinds.
        # Enough tiles a call to hide Python, and few enough to stay in the cache and to notice Ctrl-C.
        step = max(1, min(2**17 // (structure.variables * TILE), 2**24 // len(self.theta), tiles // threads))
        # A thread that is free takes the next tiles, except for flows, whose rounding would then vary from run to run.
        unclaimed = iter(range(0, tiles, step))

        def work(thread: int) -> None:
            space = self._workspace(thread, program, goal)
            buffer = aligned((step * structure.variables + STRIP) * TILE, zeros=False)[: -STRIP * TILE]
            addresses = np.zeros(TILE + CAPACITY + 2, np.int64)
            last = tiles * (thread + 1) // threads if goal == Goal.FLOWS else tiles
            for tile in range(tiles * thread // threads, last, step) if goal == Goal.FLOWS else unclaimed:
                codes = buffer.reshape(step, -1, TILE)[: last - tile]
                machine.load_tiles(rows[tile * TILE : (tile + len(codes)) * TILE], codes)
                machine.run(
                    *(program.code, program.index, graph_of(structure), self.theta, folded, self.folding.variables),
                    *(space.arena[: program.vectors * TILE], space.spare, addresses, self.bounds[thread], space.totals),
                    *(codes, tile * TILE, logs, factors, log_prob, report, chosen, key, first_row),
                )

        in_threads(work, threads)
        return _Outputs(log_prob[:count], report[:, :count], chosen[:, :count])
