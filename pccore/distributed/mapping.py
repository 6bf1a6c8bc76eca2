"""Handing blocks of work to whichever member is free, and a lost member's block to another."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import ray

from pccore.distributed.failures import POLL_SECONDS, Lost, result
from pccore.distributed.parcels import unpack
from pccore.distributed.team import Member, Team
from pccore.storage.events import Worked, announce

LOOK_AHEAD = 4  # Blocks for each worker that may be started before their results are taken.


@dataclass(eq=False)
class _Job:
    block: bytes
    attempts: int = 0
    member: Member | None = None  # While it runs.
    began: float = 0.0
    waited: float = 0.0
    outcome: bytes | Exception | None = None


class Mapping:
    def __init__(self, team: Team, function: Callable[[Any], Any], blocks: Iterable[Any]) -> None:
        self._team, self._parcel = team, team.parcel(function, "the function")
        self._blocks = (team.pack(block, "a block") for block in blocks)
        self._jobs: deque[_Job] = deque()
        self._running: dict[ray.ObjectRef, _Job] = {}
        self._kind = object()  # Only this function's blocks say how long the next may take.

    def __iter__(self) -> Iterator[Any]:
        while True:
            self._team.surely(self._hand_out)
            if not self._jobs:
                return
            if (outcome := self._jobs[0].outcome) is not None:
                self._jobs.popleft()
                if isinstance(outcome, Exception):
                    raise outcome
                yield unpack(outcome)
            if self._running:
                self._collect(POLL_SECONDS if outcome is None else 0)

    def _hand_out(self) -> None:
        busy = {job.member for job in self._running.values()}
        for member in (member for member in self._team.members if member not in busy):
            job = next((job for job in self._jobs if job.member is None and job.outcome is None), None)
            if job is None:
                if len(self._jobs) >= LOOK_AHEAD * self._team.placement.count or not (block := next(self._blocks, b"")):
                    return
                self._jobs.append(job := _Job(block))
            job.member, job.began, job.waited = member, time.monotonic(), 0.0
            self._running[member.actor.block.remote(self._parcel, job.block)] = job

    def _collect(self, seconds: float) -> None:
        deadlines, began = self._team.deadlines, time.monotonic()
        ready, _ = ray.wait(list(self._running), timeout=seconds)
        waited = min(time.monotonic() - began, seconds)
        for reference, job in list(self._running.items()):
            member, job.waited = job.member, job.waited + waited
            assert member is not None
            if reference not in ready and job.waited <= deadlines.allowed(self._kind, 1):
                continue
            del self._running[reference]
            job.member = None
            try:
                if reference not in ready:
                    raise deadlines.missed([member], job.waited)
                job.outcome, computing = result(member, reference)
            except Lost as lost:
                job.attempts += 1
                self._team.recover(lost, job.attempts)
            except Exception as error:  # It is raised in its turn, after the blocks before it.
                job.outcome = error
            else:
                deadlines.saw(self._kind, 1, computing)
                if job.attempts:
                    deadlines.recovered()
                announce(Worked(0, time.monotonic() - job.began, {member.slot: computing}))
