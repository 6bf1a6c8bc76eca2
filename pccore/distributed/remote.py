"""Workers on Ray. Nothing that imports Ray is loaded until the session has set Ray's environment."""

from __future__ import annotations

import atexit
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from pccore.distributed.interface import Partial, Result, Shards, Workers
from pccore.distributed.placement import share_of_cores
from pccore.distributed.session import Session

if TYPE_CHECKING:
    import torch

    from pccore.circuit.circuit import Circuit
    from pccore.distributed.team import Team
    from pccore.storage.dataset import Dataset


class RayWorkers(Workers):
    def __init__(self, count: int | None, threads: int | None, address: str | None, device: str | None) -> None:
        super().__init__()
        self._request = count, threads, device
        self._team: Team | None = None
        self._dropped: deque[int] = deque()
        self._owner = os.getpid()
        self.count = count or 1
        self._session = Session.acquire(address, self.count, threads or share_of_cores(self.count))
        atexit.register(self.close)
        try:
            if not self._session.embedded:  # An embedded Ray is left to start until the first call needs it.
                self.count = len(self._ready().actors)
            elif device == "cuda":
                from pccore.distributed.local import usable_device

                usable_device(device)
        except BaseException:
            self.close()
            raise

    @property
    def device(self) -> torch.device:
        import torch

        return torch.device("cpu")

    def _load(self, shards: Shards, data: Dataset, weights: np.ndarray | None) -> None:
        self._ready().load(shards, data, weights)

    def _free(self, key: int) -> None:
        # A call into Ray from the garbage collector can deadlock, so the actors hear of it with the next request.
        self._dropped.append(key)

    def _evaluate(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial:
        return self._ready().evaluate(circuit, shards, rows, downward)

    def _map(self, function: Callable[[Any], Result], blocks: Iterable[Any]) -> Iterator[Result]:
        team = self._ready()
        from pccore.distributed.mapping import map_in_order

        for result in map_in_order(team, function, blocks):
            yield result
            self._require_open()

    def _close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() != self._owner:  # A forked child must not end its parent's workers.
            return
        team, self._team = self._team, None
        try:
            if team and not self._session.lost:
                team.disband()
        finally:
            self._session.release()

    def _ready(self) -> Team:
        self._require_open()
        if self._team is None:
            self._session.connect()
            from pccore.distributed.team import Team

            self._team = Team(*self._request, embedded=self._session.embedded is not None)
        while self._dropped:
            self._team.free(self._dropped.popleft())
        return self._team
