"""Workers on Ray. Nothing that imports Ray is loaded until the session has set Ray's environment."""

from __future__ import annotations

import atexit
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from pccore.distributed.interface import Partial, Shards, Stride, Update, Workers
from pccore.distributed.placement import share_of_cores
from pccore.distributed.session import Session
from pccore.distributed.settings import Settings

if TYPE_CHECKING:
    import torch

    from pccore.circuit.circuit import Circuit
    from pccore.distributed.dispatch import Dispatcher

# A call of several steps lasts at least, and at most, about so long. Only its end can be checkpointed.
CALL_SECONDS = 1.0, 120.0
COMMIT_SHARE = 0.02  # Of a call, for fetching its result. A call grows until that is so.


class RayWorkers(Workers):
    def __init__(
        self, count: int | None, threads: int | None, address: str | None, device: str | None, settings: Settings
    ) -> None:
        super().__init__()
        self._request, self._settings = (count, threads, device), settings
        self._dispatcher: Dispatcher | None = None
        self._pace: tuple[object, int] = None, 1  # The steps in a call, and for what work.
        self._dropped: deque[int] = deque()
        self._owner = os.getpid()
        self.count = count or 1
        self._session = Session.acquire(address, self.count, threads or share_of_cores(self.count))
        atexit.register(self.close)
        try:
            if not self._session.embedded:  # An embedded Ray is left to start until the first call needs it.
                self.count = self._ready().team.placement.count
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

    def steps(
        self, stride: Stride, shards: Shards, batches: Iterable[np.ndarray | None], update: Update, pure: bool = False
    ) -> Iterator[Stride]:
        dispatcher, batches = self._ready(), iter(batches)
        if not (pure and dispatcher.collective(stride.circuit)):
            alone = super().steps(stride, shards, batches, update)
            del stride  # Or the first circuit would be held until the last.
            yield from alone
            return
        parcel, work = (
            dispatcher.team.parcel(update, "the optimizer"),
            (stride.circuit.structure.fingerprint, len(shards)),
        )
        count = self._pace[1] if self._pace[0] == work else 1
        while some := [self._checked(shards, rows) for rows in islice(batches, count)]:
            began = time.perf_counter()
            stride, busy = dispatcher.team.surely(partial(dispatcher.steps, stride, shards, some, parcel))
            if len(some) == count:
                seconds = time.perf_counter() - began
                wanted = np.clip((seconds - busy) / COMMIT_SHARE, *CALL_SECONDS)
                self._pace = work, (count := int(np.clip(count * wanted / seconds, 1, 4 * count)))
            yield stride

    def _load(self, shards: Shards) -> None:
        dispatcher = self._ready()
        dispatcher.team.surely(partial(dispatcher.load, shards))

    def _free(self, key: int) -> None:
        # A call into Ray from the garbage collector can deadlock, so the actors hear of it with the next request.
        self._dropped.append(key)

    def _evaluate(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial:
        dispatcher = self._ready()
        return dispatcher.team.surely(partial(dispatcher.evaluate, circuit, shards, rows, downward))

    def _map[Result](self, function: Callable[[Any], Result], blocks: Iterable[Any]) -> Iterator[Result]:
        team = self._ready().team
        from pccore.distributed.mapping import Mapping

        for result in Mapping(team, function, blocks):
            yield result
            self._require_open()

    def _close(self) -> None:
        atexit.unregister(self.close)
        if os.getpid() != self._owner:  # A forked child must not end its parent's workers.
            return
        dispatcher, self._dispatcher = self._dispatcher, None
        try:
            if dispatcher:
                dispatcher.close()
                if not self._session.lost:
                    dispatcher.team.disband()
        finally:
            self._session.release()

    def _ready(self) -> Dispatcher:
        self._require_open()
        if self._dispatcher is None:
            self._session.connect()
            from pccore.distributed.dispatch import Dispatcher
            from pccore.distributed.team import Team

            self._dispatcher = Dispatcher(Team(self._session, *self._request, self._settings), self._settings.transport)
        while self._dropped:
            self._dispatcher.free(self._dropped.popleft())
        return self._dispatcher
