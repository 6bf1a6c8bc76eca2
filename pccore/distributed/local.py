"""One worker, in this process. Each Ray actor wraps one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from pccore.distributed.interface import Partial, Result, Shards, Workers
from pccore.errors import InputError
from pccore.kernels import passes
from pccore.kernels.cuda.tiles import card_of
from pccore.kernels.devices import upload

if TYPE_CHECKING:
    from pccore.circuit.circuit import Circuit
    from pccore.storage.dataset import Dataset


class LocalWorkers(Workers):
    count = 1

    def __init__(self, threads: int | None = None, device: str | None = None) -> None:
        super().__init__()
        self._device = usable_device(device)
        self._held: dict[int, tuple[np.ndarray, np.ndarray | None, torch.Tensor | None]] = {}
        self._former_threads = None if threads is None else torch.get_num_threads()
        if threads is not None:
            torch.set_num_threads(threads)

    @property
    def device(self) -> torch.device:
        return self._device

    def _load(self, shards: Shards, data: Dataset, weights: np.ndarray | None) -> None:
        rows = data.read(0, len(data))
        # Rows that would crowd a GPU stay on the host, and go to it a batch at a time.
        fits = self.device.type != "cpu" and rows.nbytes <= card_of(self.device).memory // 4
        self._held[shards.key] = rows, weights, upload(rows, self.device) if fits else None

    def _free(self, key: int) -> None:
        self._held.pop(key, None)

    def _evaluate(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial:
        batch, weights, placed = self._held[shards.key]
        if rows is not None:
            batch, weights = batch[rows], None if weights is None else weights[rows]
            placed = None if placed is None else placed.index_select(0, upload(rows, self.device))
        with torch.no_grad():
            circuit = circuit.to(self.device)
            if not downward:
                return _totals(None, passes.log_prob(circuit, batch, placed=placed), weights)
            result = passes.flows(circuit, batch, weights, placed)
            return _totals(result.flows, result.log_prob, weights)

    def _map(self, function: Callable[[Any], Result], blocks: Iterable[Any]) -> Iterator[Result]:
        return (function(block) for block in blocks)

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


def _totals(flows: torch.Tensor | None, log_prob: torch.Tensor, weights: np.ndarray | None) -> Partial:
    impossible = log_prob.isneginf()
    scores = log_prob.masked_fill(impossible, 0)
    if weights is not None:
        factors = upload(weights, log_prob.device)
        scores, impossible = scores * factors, impossible & (factors > 0)
    weight = float(len(scores) if weights is None else weights.sum())
    return Partial(flows, torch.stack([scores, impossible]).sum(1), weight, len(scores))
