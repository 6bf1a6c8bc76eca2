"""Vectors between the driver and its actors: through shared memory on its own machine, else the object store.

Whatever the number of actors, the driver holds one sum and a few buckets.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import ray

from pccore.circuit.memory import aligned
from pccore.distributed.actor import Offer
from pccore.distributed.failures import Lost
from pccore.distributed.partials import Bucket, buckets
from pccore.distributed.placement import usable_cores
from pccore.distributed.shared import Outbox, Shared, opened, read_into
from pccore.distributed.team import Member, Team
from pccore.distributed.vectors import BUCKET, in_parallel

if TYPE_CHECKING:
    from torch import Tensor

FAR_BUCKET = 1 << 21  # Entries.
UNDER_WAY = 3  # Buckets that are asked for ahead.


class Transport:
    def __init__(self, team: Team) -> None:
        self._team, self._threads = team, usable_cores()
        self._outbox = Outbox(self._threads)
        self._sent: tuple[Tensor, int, dict[bool, Shared | ray.ObjectRef]] | None = None

    def send(self, parameters: Tensor, near: bool) -> Shared | ray.ObjectRef:
        """Where an actor finds the parameters. Those that were sent last are not sent again."""
        if self._sent is None or self._sent[0] is not parameters or self._sent[1] != version(parameters):
            self._sent = parameters, version(parameters), {}
        places = self._sent[2]
        if near not in places:
            vector = parameters.detach().cpu().contiguous().numpy()
            places[near] = self._outbox.write(vector) if near else ray.put(vector)
        return places[near]

    def reduce(self, offers: Mapping[Member, Offer]) -> Tensor:
        """The sum, in the members' order. If one is lost meanwhile, what was added so far is dropped with the rest."""
        import torch

        first = next(iter(offers.values()))
        fresh = len(first.pieces) == 1  # The first offer covers the whole sum, so it need not be added to zeros.
        total = aligned(first.pieces[-1].stop, first.dtype, zeros=not fresh)
        for member, offer in offers.items():
            if isinstance(offer.where, Shared):
                self._add_near(total, member, offer, offer.where, fresh)
            elif offer.where is None:
                self._add_far(total, member, offer, fresh)
            else:
                for bucket in buckets(offer.pieces, BUCKET):
                    bucket.add(total, offer.where[bucket.sent], fresh)
            fresh = False
        return torch.from_numpy(total)

    def close(self) -> None:
        self._sent = None
        self._outbox.close()

    def _add_near(self, total: np.ndarray, member: Member, offer: Offer, shared: Shared, fresh: bool) -> None:
        """By reading, since pages that the driver mapped would count as its own."""
        every = list(buckets(offer.pieces, BUCKET))

        def add(start: int, stop: int) -> None:
            room = np.empty(max(bucket.sent.stop - bucket.sent.start for bucket in every), total.dtype)
            for bucket in (bucket for bucket in every if start <= bucket.sent.start < stop):
                values = total[bucket.sent] if fresh else room[: bucket.sent.stop - bucket.sent.start]
                read_into(values, file, bucket.sent.start)
                if not fresh:
                    bucket.add(total, values, fresh)

        try:
            with opened(shared) as file:
                in_parallel(add, shared.length, self._threads)
        except OSError as error:
            raise Lost([member], "Its shared memory is gone.") from error

    def _add_far(self, total: np.ndarray, member: Member, offer: Offer, fresh: bool) -> None:
        asked: deque[tuple[Bucket, ray.ObjectRef]] = deque()

        def add_oldest() -> None:
            bucket, call = asked.popleft()
            bucket.add(total, self._team.gather({member: call}, "bucket")[0], fresh)

        for bucket in buckets(offer.pieces, FAR_BUCKET):
            asked.append((bucket, member.actor.bucket.remote(offer.name, bucket.sent.start, bucket.sent.stop)))
            if len(asked) >= UNDER_WAY:
                add_oldest()
        while asked:
            add_oldest()


def version(tensor: Tensor) -> int:
    """Counts writes in place, as by an optimiser."""
    return 0 if tensor.is_inference() else tensor._version
