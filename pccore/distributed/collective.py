"""Workers that add up their flows among themselves: by NCCL, by gloo, or on one machine through shared memory."""

from __future__ import annotations

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pccore.distributed.shared import Outbox, writable
from pccore.distributed.vectors import BUCKET, copy_into, in_parallel

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class Broken(Exception):
    """The group failed under this worker, which is itself well."""

    cause: str


class Meeting(NamedTuple):
    """How a group forms."""

    place: str | tuple[str, int]  # A file, or the first worker's address and port.
    size: int
    backend: str
    near: bool  # Whether all share memory.
    seconds: float  # That any operation may take. The driver's own deadline comes sooner.


class Group:
    """It holds torch's default process group, so a process has one at a time."""

    def __init__(self, address: str, folder: str, threads: int) -> None:
        self._address, self._folder, self._threads = address, folder, threads
        self._listener: socket.socket | None = None
        self._unset = [name for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME") if name not in os.environ]
        self._box = Outbox(threads)
        self._boxes: list[np.ndarray] = []

    def host(self, one_machine: bool) -> str | tuple[str, int]:
        """A new place to meet. Left alone, torch would listen on every interface."""
        if one_machine:
            return os.path.join(self._folder, f"meeting-{secrets.token_hex(8)}")
        family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
        self._listener = socket.create_server((self._address, 0), family=family)
        return self._address, self._listener.getsockname()[1]

    def join(self, meeting: Meeting, rank: int) -> None:
        import psutil
        import torch.distributed as dist

        self.leave()
        self._rank, self._meeting, timeout = rank, meeting, timedelta(seconds=meeting.seconds)
        address = "127.0.0.1" if isinstance(meeting.place, str) else self._address
        for name, addresses in psutil.net_if_addrs().items():
            if any(own.address == address for own in addresses):
                os.environ.update(dict.fromkeys(self._unset, name))
        with _as_broken():
            store: Any
            if isinstance(meeting.place, str):
                store = dist.FileStore(meeting.place, meeting.size)
            else:
                listening = self._listener.detach() if self._listener and rank == 0 else None
                store = dist.TCPStore(*meeting.place, meeting.size, rank == 0, timeout, master_listen_fd=listening)
            dist.init_process_group(meeting.backend, timeout=timeout, world_size=meeting.size, rank=rank, store=store)

    def leave(self) -> None:
        """Its connections close, which frees the workers that wait for this one."""
        import torch.distributed as dist

        self._boxes = []
        if dist.is_initialized():
            dist.destroy_process_group()

    @property
    def room(self) -> np.ndarray | None:
        """Flows that are made here need no copying."""
        return self._boxes[self._rank] if self._boxes else None

    def add_up(self, flows: Tensor) -> Tensor:
        """The sum of everybody's. It may be in `flows` or in `room`, and lasts until the next pass."""
        import torch
        import torch.distributed as dist

        with _as_broken():
            if self._meeting.near and flows.is_cpu:
                return torch.from_numpy(self._exchange(flows.numpy()))
            dist.all_reduce(flows)
        return flows

    def _exchange(self, flows: np.ndarray) -> np.ndarray:
        """Each worker adds up one slice of all the boxes, and writes the sum to them all."""
        import torch.distributed as dist

        boxes = self._boxes_for(flows)
        box, others = boxes[self._rank], [other for rank, other in enumerate(boxes) if rank != self._rank]
        offset, end = (len(box) * rank // len(boxes) for rank in (self._rank, self._rank + 1))

        def add(start: int, stop: int) -> None:
            for first in range(offset + start, offset + stop, BUCKET // 2):
                total = box[span := slice(first, min(first + BUCKET // 2, offset + stop))]
                for other in others:
                    total += other[span]
                for other in others:
                    other[span] = total

        if flows.ctypes.data != box.ctypes.data:
            copy_into(box, flows, self._threads)
        dist.barrier()
        in_parallel(add, end - offset, self._threads)
        dist.barrier()
        return box

    def _boxes_for(self, flows: np.ndarray) -> list[np.ndarray]:
        import torch.distributed as dist

        if not self._boxes or (self._boxes[0].shape, self._boxes[0].dtype) != (flows.shape, flows.dtype):
            self._box.close()  # Others may still be reading the old one.
            found: list[Any] = [None] * self._meeting.size
            box, shared = self._box.reserve(len(flows), flows.dtype)
            dist.all_gather_object(found, shared)
            self._boxes = [box if rank == self._rank else writable(other) for rank, other in enumerate(found)]
        return self._boxes


@contextmanager
def _as_broken() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError) as error:
        cause = " ".join(str(error).split())[:300]
        raise Broken(f"{cause} (PCCORE_TRANSPORT=driver needs no such link.)") from None
