"""The actors of one set of workers. One that is lost is left out at once, and its replacement joins when ready."""

from __future__ import annotations

import logging
import os
import secrets
import sys
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from pccore.distributed.actor import Actor, Parcel
from pccore.distributed.collective import Broken
from pccore.distributed.failures import POLL_SECONDS, Deadlines, Lost, result
from pccore.distributed.interface import WorkerError
from pccore.distributed.parcels import pack
from pccore.distributed.placement import Placement, place
from pccore.distributed.session import Session
from pccore.distributed.settings import Settings
from pccore.distributed.shared import Inbox, Outbox
from pccore.storage.events import Recovered, announce

RESERVE_SECONDS = 30
START_SECONDS = 900  # With no worker at all. An autoscaler needs minutes to bring a machine.
STRAGGLER_SECONDS = 60  # For the others, once the first has started.
SPARE_ATTEMPTS = 3  # A piece of work is given up once it has lost every worker, and this many more.

log = logging.getLogger("pccore")


@dataclass(eq=False)
class Member:
    slot: int  # Its bundle of the placement group.
    actor: Any
    node: str = ""
    near: bool = False  # Whether it shares memory with the driver.
    spans: dict[int, slice] = field(default_factory=dict)  # The rows that it holds of each data set.


class Team:
    def __init__(
        self, session: Session, workers: int | None, threads: int | None, device: str | None, settings: Settings
    ) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self.placement = place(nodes, workers, threads, device, embedded=session.embedded is not None)
        self.deadlines = Deadlines(settings.patience)
        self.members: list[Member] = []
        self._session, self._foreign = session, len(nodes) > 1
        self._group = _reserve(self.placement)
        self._class = ray.remote(num_cpus=self.placement.cpus, num_gpus=self.placement.gpus, max_restarts=0)(Actor)
        device, neighbours = device if self.placement.gpus else "cpu", -(-self.placement.count // len(nodes))
        path = [] if self._foreign else [os.path.abspath(entry) for entry in sys.path]
        self._arguments = self.placement.threads, device, settings.memory, neighbours, os.getcwd(), path
        self._name, self._hired = secrets.token_hex(2), count()
        self._beacon = Outbox(1)
        self._probe = self._beacon.probe()
        self._recruits: dict[ray.ObjectRef, Member] = {}
        for slot in range(self.placement.count):
            self._hire(slot)
        self._stragglers: float = STRAGGLER_SECONDS

    def surely[T](self, work: Callable[[], T]) -> T:
        """Do `work` with the members of the moment, and from its start again whenever some are lost."""
        attempt = 0
        while True:
            try:
                self.muster()
                found = work()
                if attempt:
                    self.deadlines.recovered()
                return found
            except Lost as lost:
                self.recover(lost, attempt := attempt + 1)

    def muster(self) -> None:
        """Take in the recruits that have started. Only a team with no member waits for them."""
        if not self._recruits:
            return
        seconds = 0.0
        if not self.members:
            if not ray.wait(list(self._recruits), timeout=START_SECONDS)[0]:
                raise WorkerError(f"No worker could be had for {START_SECONDS} s. Add machines, and run again.")
            seconds, self._stragglers = self._stragglers, 1
        for reference in ray.wait(list(self._recruits), num_returns=len(self._recruits), timeout=seconds)[0]:
            recruit = self._recruits[reference]
            recruit.node, probe = result(recruit, reference)
            recruit.near = Inbox().reaches(probe)
            del self._recruits[reference]
            self.members = sorted([*self.members, recruit], key=lambda member: member.slot)

    def recover(self, lost: Lost, attempt: int) -> None:
        if self._session.lost:
            raise WorkerError("Ray has died. If memory ran out, use fewer workers; then run again.") from lost
        gone = [member for member in (*self.members, *self._recruits.values()) if member in lost.members]
        working = [str(member.slot) for member in self.members if member in gone]
        self.members = [member for member in self.members if member not in gone]
        self._recruits = {reference: member for reference, member in self._recruits.items() if member not in gone}
        for member in gone:
            ray.kill(member.actor)
            self._hire(member.slot)
        if attempt > self.placement.count + SPARE_ATTEMPTS:
            raise WorkerError(
                f"The same work failed {attempt} times. If memory ran out, use fewer workers or a smaller model. "
                f"The last cause: {' '.join(str(lost.__cause__ or lost).split())}"
            ) from lost
        if working or not lost.members:  # A recruit that never started has lost no work.
            cause = f"Lost worker {', '.join(working)}. {lost}" if working else f"The workers lost touch. {lost}"
            log.warning("%s %d of %d go on.", cause, len(self.members), self.placement.count)
            announce(Recovered(cause, len(self.members)))

    def gather(self, calls: Mapping[Member, ray.ObjectRef], kind: Hashable, size: float = 1) -> list[Any]:
        """The results in order. Calls of one `kind` are expected to take time in proportion to their `size`."""
        pending, results = {reference: member for member, reference in calls.items()}, {}
        began, waited = time.monotonic(), 0.0
        while pending:
            ready, late = ray.wait(list(pending), num_returns=len(pending), timeout=POLL_SECONDS)
            for reference in ready:
                member = pending.pop(reference)
                results[member] = result(member, reference)
                if not isinstance(results[member], Broken):
                    self.deadlines.saw(kind, size, time.monotonic() - began)
            if late and (waited := waited + POLL_SECONDS) > self.deadlines.allowed(kind, size):
                raise self.deadlines.missed(pending.values(), waited)
        for found in results.values():
            if isinstance(found, Broken):  # Nobody died or raised an exception, which would have been the cause.
                raise Lost([], found.cause)
        return [results[member] for member in calls]

    def pack(self, value: object, what: str) -> bytes:
        return pack(value, what, self._foreign)

    def parcel(self, value: object, what: str) -> Parcel:
        return Parcel(ray.put(self.pack(value, what)))

    def disband(self) -> None:
        self._beacon.close()
        if ray.is_initialized():
            for member in (*self.members, *self._recruits.values()):
                ray.kill(member.actor)
            remove_placement_group(self._group)

    def _hire(self, slot: int) -> None:
        """Ray moves the bundles of a lost node as soon as there is room for them."""
        name = f"pccore-worker-{slot}-{self._name}-{next(self._hired)}"
        where = PlacementGroupSchedulingStrategy(self._group, slot)
        actor: Any = self._class.options(name=name, scheduling_strategy=where).remote(slot, *self._arguments)
        self._recruits[actor.start.remote(self._probe)] = Member(slot, actor)


def _reserve(placement: Placement) -> Any:
    group = placement_group([placement.bundle] * placement.count)
    try:
        if not group.wait(RESERVE_SECONDS):
            raise WorkerError(
                f"The cluster had no room for {placement.count} workers of {placement.bundle} each within "
                f"{RESERVE_SECONDS} s. Wait for its other jobs, or ask for fewer workers or threads."
            )
    except BaseException:
        remove_placement_group(group)
        raise
    return group
