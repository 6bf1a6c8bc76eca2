"""How parameters reach the actors and flows come back: shared memory on the driver's machine, else the object store."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import ray

from pccore.distributed.failures import gather, lost
from pccore.distributed.interface import Partial
from pccore.distributed.partials import Piece, expanded_sum
from pccore.distributed.placement import usable_cores
from pccore.distributed.shared import Inbox, Outbox, Shared
from pccore.distributed.vectors import ordered_sum

if TYPE_CHECKING:
    from torch import Tensor


class Transport:
    def __init__(self, actors: Sequence[Any]) -> None:
        self._threads = usable_cores()
        self._outbox = Outbox(self._threads)
        self._inboxes = [Inbox() for _ in actors]
        probe = self._outbox.probe()
        replies = gather([actor.answer.remote(probe) for actor in actors])
        self.near = [inbox.reaches(reply) for inbox, reply in zip(self._inboxes, replies, strict=True)]
        self._sent: tuple[Tensor, int, list[Shared | ray.ObjectRef | None]] | None = None

    def send(self, parameters: Tensor) -> list[Shared | ray.ObjectRef | None]:
        """Where each actor finds the parameters. Those that were sent last are not sent again."""
        version = 0 if parameters.is_inference() else parameters._version  # Counts writes in place, as by an optimiser.
        if self._sent is None or self._sent[0] is not parameters or self._sent[1] != version:
            self._sent = None  # Lets the store reuse the old pages.
            vector = parameters.detach().cpu().contiguous().numpy()
            shared = self._outbox.write(vector) if any(self.near) else None
            stored = None if all(self.near) else ray.put(vector)
            self._sent = parameters, version, [shared if near else stored for near in self.near]
        return self._sent[2]

    def reduce(self, results: Sequence[tuple[Partial, Shared | np.ndarray | None, list[Piece]]]) -> Partial:
        """The sum of the actors' results, in their order."""
        import torch

        totals, sent, layouts = zip(*results, strict=True)
        parts = [self._receive(rank, flows) for rank, flows in enumerate(sent) if flows is not None]
        add = partial(expanded_sum, layouts=layouts) if any(layouts) else ordered_sum
        return Partial(
            flows=torch.from_numpy(add(parts, threads=self._threads)) if parts else None,
            scores=torch.stack([total.scores for total in totals]).sum(0),
            weight=sum(total.weight for total in totals),
            rows=sum(total.rows for total in totals),
        )

    def close(self) -> None:
        self._sent = None
        self._outbox.close()

    def _receive(self, rank: int, flows: Shared | np.ndarray) -> np.ndarray:
        try:
            return self._inboxes[rank].read(flows) if isinstance(flows, Shared) else flows
        except OSError as error:
            raise lost(error) from error
