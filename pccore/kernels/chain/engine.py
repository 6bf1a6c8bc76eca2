"""The back end of wide tied chains: one matrix product a position and sweep, and one for all the transitions' flows."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from pccore.circuit.chains import chain_of
from pccore.circuit.circuit import Circuit
from pccore.circuit.memory import aligned, flow_vector
from pccore.kernels import backends
from pccore.kernels.chain.packing import packs
from pccore.kernels.chain.products import Operand
from pccore.kernels.chain.sweeps import Sweeps
from pccore.kernels.devices import upload
from pccore.kernels.engine import NO_BLOCKS, Batch, Engine, Update

if TYPE_CHECKING:
    from pccore.kernels.cuda.engine import CudaEngine

_SLOW_REDO = 1 << 30  # Terms of one row. Past this, one redone row would cost more than many waits.


def slots_in_pack(states: int, length: int, device: torch.device) -> int:
    """Enough rows for products at full speed. A pass holds four arrays [slot, state]."""
    if device.type == "cpu":
        return max(min(256 * length, (1 << 26) // states), length)
    return max(min(2048 * length, (1 << 28) // states), length)


class ChainEngine(Engine):
    """It computes likelihoods and their flows. The general back end does the rest, and redoes doubtful rows.

    Picking those rows out means waiting for the device. So on a GPU a slow kernel looks for them, until the host hears
    that there have been some.
    """

    def __init__(self, circuit: Circuit, supplied: np.ndarray = NO_BLOCKS) -> None:
        super().__init__(circuit, supplied)
        chain = chain_of(self.structure)
        assert chain is not None and not len(supplied)
        self.circuit, self.chain, self.device = circuit, chain, self.parameters.device
        self.totals: Tensor | None = None
        self.redone = False
        self._unchecked: list[tuple[Batch, Tensor, Tensor | None]] = []

    def upward(self, batch: Batch) -> Tensor:
        log_prob = self.swept(batch.rows)
        if self._trusting(log_prob):
            self._triton.redo(batch, log_prob)
        elif len(redo := _doubtful(log_prob)):
            log_prob[redo] = self._general.upward(batch.take(redo))
        return log_prob

    def downward(
        self, batch: Batch, weights: Tensor | None, reported: np.ndarray, accumulate: bool
    ) -> tuple[Tensor, Tensor]:
        if len(reported) or not accumulate:
            self.redone |= accumulate
            return self._general.downward(batch, weights, reported, accumulate)
        log_prob = self.swept(batch.rows, weights, downward=True)
        if self._trusting(log_prob):
            self._unchecked.append((batch, log_prob.clone(), weights))  # The totals are not yet ready for them.
            self._triton.redo(batch, log_prob)
        elif len(redo := _doubtful(log_prob)):
            self.redone, weights = True, None if weights is None else weights[redo]
            log_prob[redo] = self._general.downward(batch.take(redo), weights, reported, accumulate)[0]
        return log_prob, self.parameters.new_empty(0, len(log_prob))

    def swept(self, rows: np.ndarray, weights: Tensor | None = None, downward: bool = False) -> Tensor:
        """The part of a pass that never waits: the log-probabilities, with NaN for the rows to redo."""
        log_prob = self.parameters.new_empty(len(rows), dtype=torch.float64)
        for which, sweeps in self._sweeps(rows):
            if downward:
                sweeps.downward(None if weights is None else weights[which], self.chain.tables(self._totals()))
            log_prob[which] = sweeps.log_prob
        return log_prob

    def accumulated(self) -> Tensor:
        totals, self.totals = self._totals(), None
        self.chain.tables(totals).transitions.mul_(self.chain.tables(self.parameters).transitions)
        while self._unchecked:
            self._triton.redo(*self._unchecked.pop(), totals)
        return totals.add_(self._general.accumulated()) if self.redone else totals

    def choose(self, batch: Batch, key: int, first_row: int) -> tuple[Tensor, Tensor]:
        return self._general.choose(batch, key, first_row)

    def choose_freely(self, count: int, key: int, first_row: int) -> Tensor:
        return self._general.choose_freely(count, key, first_row)

    def draw_categories(self, units: Tensor, out: Tensor, key: int, first_row: int) -> None:
        self._general.draw_categories(units, out, key, first_row)

    def reestimate(self, flows: Tensor, update: Update) -> tuple[Tensor, Tensor]:
        return self._general.reestimate(flows, update)

    @cached_property
    def _general(self) -> Engine:
        return backends.general_engine(self.circuit, self.supplied)

    @property
    def _triton(self) -> "CudaEngine":
        return cast("CudaEngine", self._general)

    def _trusting(self, log_prob: Tensor) -> bool:
        """Whether to go on without waiting: no pass that the device has finished had a doubtful row."""
        terms = self.chain.states**2 * len(self.chain.variables)
        if self.parameters.is_cpu or terms > _SLOW_REDO or not hasattr(self._general, "redo"):
            return False
        there, here = self.structure.cached(("doubted", self.device), self._flags)
        trusting = not here
        here.copy_(there.logical_or_(log_prob.isnan().any()), non_blocking=True)
        return trusting

    @torch.inference_mode(False)
    def _flags(self) -> tuple[Tensor, Tensor]:
        return self.parameters.new_zeros((), dtype=torch.bool), torch.tensor(False, pin_memory=self.parameters.is_cuda)

    def _sweeps(self, rows: np.ndarray) -> Iterator[tuple[Tensor, Sweeps]]:
        states, length = self.chain.states, len(self.chain.variables)
        slots = min(slots_in_pack(states, length, self.device), rows.size)
        room = self._vector(3 * (slots + 2 * length) * states, flows=False).view(3, -1, states)
        transitions = Operand(self.chain.tables(self.parameters).transitions)
        for pack in packs(rows[:, self.chain.variables], slots):
            yield upload(pack.rows, self.device), Sweeps(self.chain.tables(self.parameters), transitions, pack, room)

    def _totals(self) -> Tensor:
        if self.totals is None:
            self.totals = self._vector(len(self.parameters), flows=True)
        return self.totals

    def _vector(self, count: int, flows: bool) -> Tensor:
        """Flows start from zero."""
        if self.parameters.is_cpu:
            return torch.from_numpy(
                (flow_vector if flows else aligned)(count, self.parameters[:0].numpy().dtype, flows)
            )
        return self.parameters.new_zeros(count) if flows else self.parameters.new_empty(count)


def _doubtful(log_prob: Tensor) -> np.ndarray:
    return np.flatnonzero(log_prob.isnan().numpy(force=True))
