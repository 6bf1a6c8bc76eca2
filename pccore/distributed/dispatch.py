"""Sharing out batches among a team's members. Each method may be repeated from its start after any loss."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import ray

from pccore.distributed.actor import Answer, Order, Parcel
from pccore.distributed.collective import Meeting
from pccore.distributed.failures import Lost
from pccore.distributed.interface import Partial, Shards, Stride
from pccore.distributed.shared import Shared
from pccore.distributed.team import Member, Team
from pccore.distributed.transport import Transport, version
from pccore.storage.events import Worked, announce

if TYPE_CHECKING:
    from torch import Tensor

    from pccore.circuit.circuit import Circuit
    from pccore.circuit.structure import Structure

LARGE = 1 << 17  # Flows from which the collective transport is chosen.
GROUP_SECONDS = 24 * 3600  # torch's own limit on waiting. The driver ends a hung group long before.


class _Kept(NamedTuple):
    """What the last steps gave, and who has it without being sent it."""

    parameters: Tensor
    version: int
    memory: Tensor | None
    members: list[Member]


class Dispatcher:
    def __init__(self, team: Team, transport: str | None) -> None:
        self.team, self._choice, self._transport = team, transport, Transport(team)
        self._backend = "nccl" if team.placement.gpus == 1 else "gloo"  # NCCL takes one process for each GPU.
        self._structure: tuple[object, Parcel] | None = None
        self._grouped: list[Member] = []
        self._kept: _Kept | None = None

    def collective(self, circuit: Circuit) -> bool:
        """Whether workers should add up this circuit's flows themselves."""
        if self._choice:
            return self._choice == "collective"
        return bool(circuit.structure.flow_start[-1] >= LARGE) and self.team.placement.gpus in (0, 1)

    def load(self, shards: Shards) -> None:
        """Give each member its share of the rows, unless it has it."""
        shares = zip(self.team.members, shards.ranges(len(self.team.members)), strict=True)
        wanted = {member: span for member, span in shares if member.spans.get(shards.key) != span}
        calls = {}
        for member, span in wanted.items():
            shard = self.team.pack(shards.data.shard(span.start, span.stop), "the data")
            weights = None if shards.weights is None else shards.weights[span]
            member.spans[shards.key] = slice(None)  # Unknown, should this be interrupted.
            calls[member] = member.actor.load.remote(shards.key, shard, weights)
        self.team.gather(calls, ("load", type(shards.data)), len(shards) * shards.data.row_bytes)
        for member, span in wanted.items():
            member.spans[shards.key] = span

    def free(self, key: int) -> None:
        for member in self.team.members:
            if member.spans.pop(key, None):
                member.actor.free.remote(key)

    def evaluate(self, circuit: Circuit, shards: Shards, rows: np.ndarray | None, downward: bool) -> Partial:
        self.load(shards)
        began, members = time.perf_counter(), self.team.members
        # For one sum, the driver is as good as a group unless several actors must reach it over the network.
        together = downward and self.collective(circuit) and (self._choice or sum(not m.near for m in members) > 2)
        wanted = (
            ["sum", *["nothing"] * (len(members) - 1)]
            if together
            else ["flows" if downward else "scores"] * len(members)
        )
        with self._group(bool(together)):
            kept = self._keeps(circuit)
            calls = {
                member: member.actor.evaluate.remote(*self._order(circuit, shards, member, kept), part, want)
                for member, part, want in zip(members, shards.split(rows, len(members)), wanted, strict=True)
            }
            answers = self._gather(calls, circuit, len(shards if rows is None else rows), 1)
        flows = self._fetch(answers, "vector")
        sent = sum(offer.nbytes for answer in answers.values() for offer in answer.offers.values())
        reduced = flows.nbytes * len(members) if together and flows is not None else sent
        scores, covered = self._totals(answers, began, reduced)
        return Partial(flows, scores, shards.weight(rows), covered)

    def steps(
        self, stride: Stride, shards: Shards, batches: Sequence[np.ndarray | None], update: Parcel
    ) -> tuple[Stride, float]:
        """The stride after these steps, and the seconds that the members spent on them."""
        self.load(shards)
        began, members, circuit = time.perf_counter(), self.team.members, stride.circuit
        parts, weights = [shards.split(rows, len(members)) for rows in batches], list(map(shards.weight, batches))
        count = sum(len(shards if rows is None else rows) for rows in batches)
        with self._group(True):
            kept = self._keeps(circuit) and self._kept is not None and self._kept.memory is stride.memory
            memory = None if kept or stride.memory is None else ray.put(stride.memory.numpy(force=True))
            self._kept, calls = None, {}
            for rank, member in enumerate(members):
                own = [(part[rank], weight) for part, weight in zip(parts, weights, strict=True)]
                order = self._order(circuit, shards, member, kept)
                calls[member] = member.actor.steps.remote(*order, memory, update, own, rank == 0)
            answers = self._gather(calls, circuit, count, len(batches))
        parameters, remembered = self._fetch(answers, "vector"), self._fetch(answers, "memory")
        assert parameters is not None
        self._kept = _Kept(parameters, version(parameters), remembered, members)
        reduced = len(batches) * len(members) * int(circuit.structure.flow_start[-1]) * parameters.element_size()
        scores, covered = self._totals(answers, began, reduced)
        shards.require_covered(covered, count)
        counts = stride.steps + len(batches), stride.rows + count
        after = Stride(circuit.with_parameters(parameters), remembered, stride.scores + scores, *counts)
        return after, max(answer.seconds for answer in answers.values())

    def close(self) -> None:
        self._transport.close()
        self._structure = self._kept = None

    @contextmanager
    def _group(self, wanted: bool) -> Iterator[None]:
        """For calls that all members make together. After any failure the group is formed anew."""
        members, formed = self.team.members, False
        if not wanted:
            yield
            return
        try:
            if self._grouped != members:
                self._form(members)
            self._grouped, formed = members, True
            yield
        except BaseException as error:
            self._grouped = []
            # gloo tells the others of a loss at once. Under NCCL, or while meeting, they would go on waiting.
            if isinstance(error, Lost) and (self._backend == "nccl" or not formed):
                error.members = members
            raise

    def _form(self, members: list[Member]) -> None:
        one_machine = len({member.node for member in members}) == 1
        [place] = self.team.gather({members[0]: members[0].actor.host.remote(one_machine)}, "host")
        near = all(member.near for member in members)
        meeting = Meeting(place, len(members), self._backend, near, GROUP_SECONDS)
        self.team.gather(
            {member: member.actor.join.remote(meeting, rank) for rank, member in enumerate(members)}, "join"
        )

    def _keeps(self, circuit: Circuit) -> bool:
        """Whether every member has these parameters already."""
        if self._kept is None or self._kept.parameters is not circuit.parameters:
            return False
        return (self._kept.version, self._kept.members) == (version(circuit.parameters), self.team.members)

    def _order(
        self, circuit: Circuit, shards: Shards, member: Member, kept: bool
    ) -> tuple[Order, Shared | ray.ObjectRef | None]:
        from pccore.kernels.backends import chosen

        order = Order(self._put_structure(circuit.structure), shards.key, chosen(), member.near)
        return order, None if kept else self._transport.send(circuit.parameters, member.near)

    def _gather(
        self, calls: dict[Member, ray.ObjectRef], circuit: Circuit, rows: int, steps: int
    ) -> dict[Member, Answer]:
        size = len(circuit.parameters) * (rows / len(calls) + steps)
        return dict(zip(calls, self.team.gather(calls, "rows", size), strict=True))

    def _fetch(self, answers: dict[Member, Answer], name: str) -> Tensor | None:
        offers = {member: answer.offers[name] for member, answer in answers.items() if name in answer.offers}
        return self._transport.reduce(offers) if offers else None

    def _totals(self, answers: dict[Member, Answer], began: float, reduced: int) -> tuple[Tensor, int]:
        import torch

        rows = sum(answer.rows for answer in answers.values())
        computing = {member.slot: answer.computing for member, answer in answers.items()}
        announce(Worked(rows, time.perf_counter() - began, computing, reduced))
        return torch.from_numpy(np.sum([answer.scores for answer in answers.values()], 0)), rows

    def _put_structure(self, structure: Structure) -> Parcel:
        # A notebook can redefine a leaf family under the same name, which the fingerprint does not show.
        key = structure.fingerprint, [type(leaf) for leaf in structure.leaves]
        if self._structure is None or self._structure[0] != key:
            self._structure = key, self.team.parcel(structure, "the circuit's leaf families")
        return self._structure[1]
