"""What runs in a Ray actor: one in-process worker, fed by the driver."""

import os
import sys
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import ray

from pccore.distributed.interface import Partial, Shards
from pccore.distributed.parcels import pack, unpack
from pccore.distributed.partials import Piece, compacted
from pccore.distributed.shared import Inbox, Outbox, Shared


@dataclass(frozen=True)
class Parcel:
    """A value in the object store. Ray does not fetch a nested reference, so an actor fetches it only when new."""

    reference: ray.ObjectRef


class Actor:
    """Imports torch only once it has its thread count, and so that the driver can name this class without it."""

    def __init__(self, threads: int, device: str | None, folder: str, path: list[str]) -> None:
        with suppress(OSError):
            os.chdir(folder)
        sys.path.extend(entry for entry in path if entry not in sys.path)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        from pccore.distributed.local import LocalWorkers

        self._worker = LocalWorkers(threads, device)
        self._shards: dict[int, Shards] = {}
        self._opened: dict[str, tuple[Parcel, Any]] = {}
        self._inbox, self._outbox = Inbox(), Outbox(threads)
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # Kernels only read parameters.

    def load(self, key: int, shard: bytes, weights: np.ndarray | None) -> None:
        self._shards[key] = self._worker.load(unpack(shard), weights)

    def free(self, key: int) -> None:
        self._shards.pop(key, None)

    def answer(self, probe: Shared | None) -> Shared | None:
        """If the driver's shared memory is within reach, some of this actor's for the driver to try."""
        return self._outbox.probe() if self._inbox.reaches(probe) else None

    def evaluate(
        self,
        structure: Parcel,
        parameters: Shared | np.ndarray,
        key: int,
        rows: np.ndarray | None,
        downward: bool,
        choice: tuple[str, str],
    ) -> tuple[Partial, Shared | np.ndarray | None, list[Piece]]:
        """Flows go back the way that the parameters came."""
        import torch

        from pccore.circuit.circuit import Circuit
        from pccore.kernels.backends import backend

        vector = self._inbox.read(parameters) if isinstance(parameters, Shared) else parameters
        circuit = Circuit(self._open("structure", structure), torch.from_numpy(vector))
        with backend(*choice):
            total = (self._worker.flows if downward else self._worker.score)(circuit, self._shards[key], rows)
        total = replace(total, scores=total.scores.cpu())
        if total.flows is None:
            return total, None, []
        flows, pieces = compacted(circuit.structure, total.flows)
        sent = self._outbox.write(flows) if isinstance(parameters, Shared) else flows
        return replace(total, flows=None), sent, pieces

    def call(self, function: Parcel, block: bytes) -> bytes:
        return pack(self._open("function", function)(unpack(block)), "a block's result")

    def _open(self, slot: str, parcel: Parcel) -> Any:
        if slot not in self._opened or self._opened[slot][0] != parcel:
            self._opened[slot] = parcel, unpack(ray.get(parcel.reference))
        return self._opened[slot][1]
