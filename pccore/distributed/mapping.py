"""Handing blocks of work to whichever actor is free."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import ray

from pccore.distributed.failures import gather
from pccore.distributed.parcels import unpack
from pccore.distributed.team import Team

LOOK_AHEAD = 4  # Blocks for each actor that may be started before their results are taken.


def map_in_order(team: Team, function: Callable[[Any], Any], blocks: Iterable[Any]) -> Iterator[Any]:
    parcel = team.parcel(function, "the function")
    blocks = iter(blocks)
    idle = deque(team.actors)
    running: dict[ray.ObjectRef, Any] = {}
    results: deque[ray.ObjectRef] = deque()
    while True:
        for block in islice(blocks, min(len(idle), LOOK_AHEAD * len(team.actors) - len(results))):
            actor = idle.popleft()
            results.append(actor.call.remote(parcel, team.pack(block, "a block")))
            running[results[-1]] = actor
        if not results:
            return
        oldest_finished = results[0] not in running
        if oldest_finished:
            yield unpack(gather([results.popleft()])[0])
        if running:
            finished, _ = ray.wait(list(running), timeout=0 if oldest_finished else None, fetch_local=False)
            idle.extend(running.pop(reference) for reference in finished)
