"""What runs in a Ray actor: one in-process worker, fed by the driver."""

from __future__ import annotations

import os
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import ray

from pccore.circuit.memory import lending
from pccore.distributed.collective import Broken, Group, Meeting
from pccore.distributed.interface import Shards, Stride
from pccore.distributed.parcels import pack, unpack
from pccore.distributed.partials import Piece, compacted, whole
from pccore.distributed.shared import Inbox, Outbox, Shared

if TYPE_CHECKING:
    from torch import Tensor

    from pccore.circuit.circuit import Circuit

INLINE_BYTES = 1 << 16  # A vector so short travels in the answer itself.


@dataclass(frozen=True)
class Parcel:
    """A value in the object store. Ray does not fetch a nested reference, so an actor fetches it only when new."""

    reference: ray.ObjectRef


class Order(NamedTuple):
    """What every pass over rows needs."""

    structure: Parcel
    key: int  # Of the data set.
    backend: tuple[str, str]
    near: bool  # Whether the driver can read this actor's shared memory.


class Offer(NamedTuple):
    """A vector that the driver may fetch, until this actor's next pass."""

    name: str
    dtype: str
    pieces: list[Piece]
    where: Shared | np.ndarray | None  # None for `Actor.bucket`.

    @property
    def nbytes(self) -> int:
        return sum(piece.length for piece in self.pieces) * np.dtype(self.dtype).itemsize


class Answer(NamedTuple):
    scores: np.ndarray
    rows: int
    computing: float  # Seconds.
    seconds: float  # With its waits for the others.
    offers: dict[str, Offer]


class Actor:
    """Imports torch only once it has its thread count, and so that the driver can name this class without it."""

    def __init__(
        self,
        slot: int,
        threads: int,
        device: str | None,
        memory: int | None,
        neighbours: int,
        cwd: str,
        path: list[str],
    ) -> None:
        self._slot, self._threads = slot, threads
        with suppress(OSError):
            os.chdir(cwd)
        sys.path.extend(entry for entry in path if entry not in sys.path)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        from pccore.distributed.holding import usable_memory
        from pccore.distributed.local import LocalWorkers

        self._worker = LocalWorkers(threads, device, memory or usable_memory() // neighbours)
        self._group = Group(ray.util.get_node_ip_address(), ray.get_runtime_context().get_temp_dir(), threads)
        self._shards: dict[int, Shards] = {}
        self._opened: dict[str, tuple[Parcel, Any]] = {}
        self._inbox = Inbox()
        self._outboxes = {name: Outbox(threads) for name in ("vector", "memory")}
        self._offered: dict[str, np.ndarray] = {}
        self._kept: tuple[Tensor, Tensor | None] | None = None  # The parameters and memory after the last steps.
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # Kernels only read parameters.

    def __repr__(self) -> str:
        return f"worker {self._slot}"

    def start(self, probe: Shared | None) -> tuple[str, Shared | None]:
        """Its node; and if the driver's shared memory is within reach, some of its own for the driver to try."""
        own = self._outboxes["vector"].probe() if self._inbox.reaches(probe) else None
        return ray.get_runtime_context().get_node_id(), own

    def load(self, key: int, shard: bytes, weights: np.ndarray | None) -> None:
        self.free(key)
        self._shards[key] = self._worker.load(unpack(shard), weights)

    def free(self, key: int) -> None:
        self._shards.pop(key, None)

    def host(self, one_machine: bool) -> str | tuple[str, int]:
        return self._group.host(one_machine)

    def join(self, meeting: Meeting, rank: int) -> Broken | None:
        return self._together(lambda: self._group.join(meeting, rank))

    def evaluate(
        self, order: Order, parameters: Shared | np.ndarray | None, rows: np.ndarray | None, wanted: str
    ) -> Answer | Broken:
        """`wanted` is "scores", "flows", or after adding up everybody's flows, "sum" or "nothing"."""
        from pccore.kernels.backends import backend

        def work() -> Answer:
            began, circuit, offers = time.perf_counter(), self._circuit(order, parameters), {}
            with backend(*order.backend):
                run = self._worker.score if wanted == "scores" else self._worker.flows
                total = run(circuit, self._shards[order.key], rows)
            scores, computing = total.scores.numpy(force=True), time.perf_counter() - began
            if total.flows is not None and wanted != "flows":
                total = replace(total, flows=self._group.add_up(total.flows))
            if total.flows is not None and wanted != "nothing":
                offers["vector"] = self._offer("vector", *compacted(circuit.structure, total.flows), order.near)
            return Answer(scores, total.rows, computing, computing, offers)

        self._offered.clear()
        return work() if wanted in ("scores", "flows") else self._together(work)

    def steps(
        self,
        order: Order,
        parameters: Shared | np.ndarray | None,
        memory: np.ndarray | None,
        update: Parcel,
        batches: Sequence[tuple[np.ndarray | None, float]],
        report: bool,
    ) -> Answer | Broken:
        """Every worker makes the same updates. A batch is this worker's rows, and the weight of everybody's."""
        import torch

        from pccore.kernels.backends import backend

        def work() -> Answer:
            began, waiting, device = time.perf_counter(), 0.0, self._worker.device
            circuit, scores = self._circuit(order, parameters), torch.zeros(2, dtype=torch.float64, device=device)
            if parameters is None and self._kept:
                stride = Stride(circuit, self._kept[1], scores)
            else:  # The driver writes its shared memory again.
                own = circuit.with_parameters(circuit.parameters.to(device, copy=True))
                stride = Stride(own, None if memory is None else torch.tensor(memory, device=device), scores)
                del own
            self._kept = None
            del circuit
            for rows, weight in batches:
                with backend(*order.backend):
                    with lending(self._group.room):
                        found = self._worker.flows(stride.circuit, self._shards[order.key], rows)
                    assert found.flows is not None
                    paused = time.perf_counter()
                    found = replace(found, flows=self._group.add_up(found.flows), weight=weight)
                    waiting += time.perf_counter() - paused
                    stride = stride.after(found, self._open("update", update))
                    stride = _apart(stride, self._group.room)
                del found
            self._kept = stride.circuit.parameters, stride.memory
            scores, seconds = stride.scores.cpu(), time.perf_counter() - began
            offers = {
                name: self._offer(name, *whole(vector), order.near)
                for name, vector in zip(("vector", "memory"), self._kept, strict=True)
                if report and vector is not None
            }
            return Answer(scores.numpy(), stride.rows, seconds - waiting, seconds, offers)

        self._offered.clear()
        return self._together(work)

    def bucket(self, name: str, start: int, stop: int) -> np.ndarray:
        return self._offered[name][start:stop]

    def block(self, function: Parcel, block: bytes) -> tuple[bytes, float]:
        began = time.perf_counter()
        return pack(self._open("function", function)(unpack(block)), "a block's result"), time.perf_counter() - began

    def _together(self, work: Callable[[], Any]) -> Any:
        """Whoever fails leaves the group, so that nobody goes on waiting."""
        try:
            return work()
        except Exception as error:
            traceback.clear_frames(error.__traceback__)
            failure = Broken(error.cause) if isinstance(error, Broken) else error
        self._group.leave()
        if isinstance(failure, Broken):
            return failure
        raise failure

    def _circuit(self, order: Order, parameters: Shared | np.ndarray | None) -> Circuit:
        """Without `parameters`, the one that the last steps gave."""
        import torch

        from pccore.circuit.circuit import Circuit

        structure = self._open("structure", order.structure)
        if parameters is None:
            assert self._kept is not None
            return Circuit(structure, self._kept[0])
        vector = self._inbox.read(parameters) if isinstance(parameters, Shared) else parameters
        return Circuit(structure, torch.from_numpy(vector))

    def _offer(self, name: str, vector: np.ndarray, pieces: list[Piece], near: bool) -> Offer:
        if vector.nbytes <= INLINE_BYTES:
            return Offer(name, vector.dtype.str, pieces, vector)
        if near:
            return Offer(name, vector.dtype.str, pieces, self._outboxes[name].write(vector))
        self._offered[name] = vector
        return Offer(name, vector.dtype.str, pieces, None)

    def _open(self, slot: str, parcel: Parcel) -> Any:
        if slot not in self._opened or self._opened[slot][0] != parcel:
            self._opened[slot] = parcel, unpack(ray.get(parcel.reference))
        return self._opened[slot][1]


def _apart(stride: Stride, room: np.ndarray | None) -> Stride:
    """An optimizer may have kept the flows themselves, which the next step writes over."""

    def own(tensor: Tensor) -> Tensor:
        shared = room is not None and 0 <= tensor.data_ptr() - room.ctypes.data < room.nbytes
        return tensor.clone() if shared else tensor

    circuit = stride.circuit.with_parameters(own(stride.circuit.parameters))
    return stride._replace(circuit=circuit, memory=None if stride.memory is None else own(stride.memory))
