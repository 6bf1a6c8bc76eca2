"""One worker, in this process. Each Ray actor wraps one."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pccore.distributed.holding import Streamed, held, pieces, usable_memory
from pccore.distributed.interface import Partial, Shards, Workers
from pccore.errors import InputError
from pccore.kernels import passes
from pccore.kernels.cuda.tiles import card_of
from pccore.kernels.devices import upload
from pccore.kernels.inputs import flow_dtype
from pccore.storage.events import Worked, announce

if TYPE_CHECKING:
    from pccore.circuit.circuit import Circuit


@dataclass
class _Held:
    rows: np.ndarray | Streamed
    weights: np.ndarray | None
    placed: torch.Tensor | None  # The rows, on the device.
    at_once: int


class LocalWorkers(Workers):
    count = 1

    def __init__(self, threads: int | None = None, device: str | None = None, memory: int | None = None) -> None:
        super().__init__()
        self._device, self._memory = usable_device(device), memory or usable_memory()
        self._held: dict[int, _Held] = {}
        self._former_threads = None if threads is None else torch.get_num_threads()
        if threads is not None:
            torch.set_num_threads(threads)

    @property
    def device(self) -> torch.device:
        return self._device

    def _load(self, shards: Shards) -> None:
        (rows, at_once), placed = held(shards.data, self._memory), None
        # Rows that would crowd a GPU stay on the host, and go to it a batch at a time.
        if self.device.type != "cpu" and isinstance(rows, np.ndarray):
            placed = upload(rows, self.device) if rows.nbytes <= card_of(self.device).memory // 4 else None
        self._held[shards.key] = _Held(rows, shards.weights, placed, at_once)

    def _free(self, key: int) -> None:
        self._held.pop(key, None)

    def _evaluate(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial:
        """A batch that is too large for the device is taken in halves, or quarters. Its totals stay the same."""
        began, own, circuit = time.perf_counter(), self._held[shards.key], circuit.to(self.device)
        while True:
            try:
                parts = pieces(rows, len(shards), own.at_once)
                total = reduce(_added, (self._pass(circuit, own, part, downward) for part in parts))
                break
            except torch.OutOfMemoryError as error:
                if (half := min(own.at_once, len(shards if rows is None else rows)) // 2) == 0:
                    raise MemoryError(str(error)) from None
                own.at_once, own.placed = half, None
        announce(Worked(total.rows, seconds := time.perf_counter() - began, {0: seconds}))
        return total if total.flows is None else replace(total, flows=total.flows.to(flow_dtype(circuit)))

    @torch.no_grad()
    def _pass(self, circuit: Circuit, own: _Held, rows: slice | np.ndarray, downward: bool) -> Partial:
        batch, weights, placed = own.rows[rows], None if own.weights is None else own.weights[rows], own.placed
        if placed is not None:
            placed = placed[rows] if isinstance(rows, slice) else placed.index_select(0, upload(rows, self.device))
        if not downward:
            return _totals(None, passes.log_prob(circuit, batch, placed=placed), weights)
        result = passes.flows(circuit, batch, weights, placed)
        return _totals(result.flows, result.log_prob, weights)

    def _map[Result](self, function: Callable[[Any], Result], blocks: Iterable[Any]) -> Iterator[Result]:
        for block in blocks:
            began = time.perf_counter()
            result = function(block)
            announce(Worked(0, seconds := time.perf_counter() - began, {0: seconds}))
            yield result

    def _close(self) -> None:
        self._held.clear()
        if self._former_threads is not None:
            torch.set_num_threads(self._former_threads)


def usable_device(name: str | None) -> torch.device:
    """The device named, or else a GPU if there is one."""
    gpus = torch.cuda.device_count()
    device = torch.device(name or ("cuda" if gpus else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= gpus:
        raise InputError(f"The device {name} was asked for, but torch sees {gpus} GPUs here. Use the device cpu.")
    return device


def _added(total: Partial, more: Partial) -> Partial:
    flows = total.flows
    if flows is not None and more.flows is not None:
        # A stream has thousands of pieces. A GPU has few, and no room to spare.
        flows = (flows.double() if flows.is_cpu else flows).add_(more.flows)
    return Partial(flows, total.scores + more.scores, total.weight + more.weight, total.rows + more.rows)


def _totals(flows: torch.Tensor | None, log_prob: torch.Tensor, weights: np.ndarray | None) -> Partial:
    impossible = log_prob.isneginf()
    scores = log_prob.masked_fill(impossible, 0)
    if weights is not None:
        factors = upload(weights, log_prob.device)
        scores, impossible = scores * factors, impossible & (factors > 0)
    weight = float(len(scores) if weights is None else weights.sum())
    return Partial(flows, torch.stack([scores, impossible]).sum(1), weight, len(scores))
